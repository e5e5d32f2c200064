//! Finds where among its by-products a command has moved the files that it deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::{ContentId, Next, Node, PathChange, Root, disk, walk};

use super::Rules;

pub struct Deleted<'a> {
    workspace: &'a Root,
    paths: HashSet<RelPath>,
    names: HashSet<OsString>,
    /// Of the files that are not empty.
    sizes: HashSet<u64>,
    contents: HashMap<ContentId, RelPath>,
}

impl<'a> Deleted<'a> {
    /// `None` if nothing is deleted but outputs, which an installer clears out without moving them.
    pub fn of(changes: &BTreeMap<RelPath, PathChange>, rules: &Rules<'a>) -> Option<Self> {
        let workspace = &rules.snapshot.root;
        let mut deleted = Self {
            workspace,
            paths: HashSet::new(),
            names: HashSet::new(),
            sizes: HashSet::new(),
            contents: HashMap::new(),
        };
        for PathChange { path, old, .. } in
            changes.values().filter(|change| !change.new.exists() && !rules.outputs.covers(&change.path))
        {
            deleted.paths.insert(path.clone());
            deleted.names.insert(path.name().to_owned());
            if let (Some(content), Ok(Some((_, meta)))) = (old.content(), workspace.lstat(path)) {
                deleted.sizes.extend(Some(meta.len()).filter(|&size| size > 0));
                deleted.contents.insert(content, path.clone());
            }
        }
        (!deleted.paths.is_empty()).then_some(deleted)
    }

    /// The topmost new paths at or under `top`, a by-product in `tree`, that are deleted ones under another name.
    /// With `trusts_name`, a new `top` that has a deleted path's name is one.
    pub fn moved_into(&self, top: &RelPath, tree: &Path, trusts_name: bool) -> io::Result<Vec<RelPath>> {
        let is_new = |path: &RelPath| matches!(self.workspace.lstat(path), Ok(None));
        if trusts_name
            && self.names.contains(top.name())
            && is_new(top)
            && disk::lstat(&tree.join(top))?.is_some()
        {
            return Ok(vec![top.clone()]);
        }
        let mut moved = BTreeSet::new();
        // A directory that cannot be listed was not filled by a rename of files that could be read.
        let _ = walk(&tree.join(top), |rest, reachable, meta| {
            let mut to = top.descendant(rest);
            let is_candidate = meta.is_file()
                && self.sizes.contains(&meta.len())
                && !to.ancestors().any(|above| moved.contains(above))
                && is_new(&to);
            let content = is_candidate.then(|| Node::read(reachable, meta).ok()?.content()).flatten();
            if let Some(mut from) = content.and_then(|content| self.contents.get(&content).cloned()) {
                // The file's directory has moved with it, if that is deleted too.
                while let (true, Some(from_dir), Some(to_dir)) =
                    (from.name() == to.name() && to != *top, from.folder(), to.folder())
                    && self.paths.contains(&from_dir)
                    && is_new(&to_dir)
                {
                    from = from_dir;
                    to = to_dir;
                }
                moved.insert(to);
            }
            Ok(Next::Enter)
        });
        let mut moved: Vec<RelPath> = moved.into_iter().collect();
        moved.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(moved)
    }
}
