//! The dependency directories that a linked work tree borrows from the main checkout.

use std::path::{Path, PathBuf};

use portero_policy::{Policy, RelPath};
use portero_sandbox::expand;

use crate::git::Repository;

/// Beside the policy's build caches.
const DEPENDENCIES: [&str; 5] = ["vendor", "deps", "Pods", "bower_components", ".yarn"];

/// Where a symlink in `workspace` leads to the directory of the same path in the main checkout, and nowhere else.
pub fn linked_dirs(policy: &Policy, workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let Some(repository) = Repository::around(workspace, home).filter(|own| own.dir != own.common) else {
        return Vec::new();
    };
    let main = repository.common.with_file_name("");
    let candidates =
        ["*", "*/node_modules", "*/*/node_modules", "*/.venv"].map(|glob| expand(&workspace.join(glob)));
    let targets = candidates.iter().flatten().filter(|link| link.is_symlink()).filter_map(|link| {
        let name = RelPath::within(&repository.top, link)?;
        let target =
            link.canonicalize().ok().filter(|target| *target == main.join(&name) && target.is_dir())?;
        (policy.is_build_cache(&name) || DEPENDENCIES.iter().any(|known| name.name() == *known))
            .then_some(target)
    });
    targets.collect()
}
