//! Which files a grant has made itself, as opposed to those that it found or only renamed.

use std::collections::{HashMap, HashSet};

use portero_policy::RelPath;
use portero_store::Operation;
use portero_tree::{Node, PathChange};

use super::moves::old_names;

#[derive(Default)]
pub struct Provenance {
    /// As the grant last left each.
    created: HashMap<RelPath, Node>,
    /// For a file that is somebody else's under a new name, the path that it first had.
    moved_from: HashMap<RelPath, RelPath>,
}

impl Provenance {
    /// `operations` are those of a grant that are in effect, oldest first.
    pub fn of(operations: &[Operation]) -> Self {
        let (mut all, mut found) = (Self::default(), HashSet::new());
        for Operation { changes, .. } in operations {
            let foreign: Vec<_> =
                changes.iter().filter(|change| change.old.exists() && !all.is_own(change)).collect();
            found.extend(foreign.iter().map(|change| &change.path));
            let old_names = old_names(foreign.into_iter().filter(|change| !change.new.exists()), changes);
            for PathChange { path, new, .. } in changes {
                let source = old_names.get(path).map(|old| all.origin_of(old).clone());
                if source.is_none() && new.exists() && !found.contains(path) {
                    all.created.insert(path.clone(), new.clone());
                } else {
                    all.created.remove(path);
                }
                all.moved_from.extend(source.map(|source| (path.clone(), source)));
            }
        }
        all
    }

    /// Whether what `change` displaces is a file that the grant created and nobody else has edited.
    pub fn is_own(&self, change: &PathChange) -> bool {
        self.created.get(&change.path) == Some(&change.old)
    }

    /// The path that the file at `path` had before the grant renamed it, else `path`.
    pub fn origin_of<'a>(&'a self, path: &'a RelPath) -> &'a RelPath {
        self.moved_from.get(path).unwrap_or(path)
    }
}
