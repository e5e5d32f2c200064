//! The directories into which nothing is pushed.

use std::collections::HashMap;

use portero_policy::RelPath;
use portero_tree::Root;

/// Whether `dir` is a build tool's own. Files of another build would only confuse the one that runs there.
pub fn is_tool_cache(tree: &Root, dir: &RelPath) -> bool {
    let has = |name| matches!(tree.lstat(&dir.child(name)), Ok(Some(_)));
    !dir.is_root() && has("CACHEDIR.TAG") && !has("pyvenv.cfg")
}

/// Remembers for each directory whether it lies in a build tool's own cache.
#[derive(Default)]
pub struct ToolCaches(HashMap<RelPath, bool>);

impl ToolCaches {
    pub fn hold(&mut self, tree: &Root, path: &RelPath) -> bool {
        let Some(dir) = path.folder() else { return false };
        if !self.0.contains_key(&dir) {
            let is_held = self.hold(tree, &dir) || is_tool_cache(tree, &dir);
            self.0.insert(dir.clone(), is_held);
        }
        self.0[&dir]
    }
}
