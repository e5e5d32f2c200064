//! Which files a grant has made itself, as opposed to those that it found or only renamed.

use std::collections::{HashMap, HashSet};

use portero_policy::RelPath;
use portero_store::Operation;
use portero_tree::{Node, PathChange};

#[derive(Default)]
pub struct Provenance {
    /// As the grant last left each.
    created: HashMap<RelPath, Node>,
    /// For a file that is somebody else's under a new name, the path that it first had.
    moved_from: HashMap<RelPath, RelPath>,
}

/// What stays the same when a file is renamed. A directory has nothing of the kind.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Substance<'a> {
    File(portero_tree::ContentId),
    Symlink(&'a str),
}

pub(super) fn substance(node: &Node) -> Option<Substance<'_>> {
    match node {
        Node::Symlink { target } => Some(Substance::Symlink(target)),
        _ => node.content().map(Substance::File),
    }
}

impl Provenance {
    /// `operations` are those of a grant that are in effect, oldest first.
    pub fn of(operations: &[Operation]) -> Self {
        let (mut all, mut found) = (Self::default(), HashSet::new());
        for Operation { changes, .. } in operations {
            let mut sources = HashMap::<_, Vec<_>>::new();
            for change in changes.iter().filter(|change| change.old.exists() && !all.is_own(change)) {
                found.insert(&change.path);
                if let Some(moved) = substance(&change.old).filter(|_| !change.new.exists()) {
                    sources.entry(moved).or_default().push(all.origin_of(&change.path).clone());
                }
            }
            for PathChange { path, new, .. } in changes {
                let source = substance(new).and_then(|moved| sources.get_mut(&moved)?.pop());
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
