//! A workspace's secrets at one moment.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use portero_policy::{Policy, RelPath};
use portero_tree::{Scratch, ScratchDir, disk, lock};

use super::index::Found;

#[derive(Default)]
pub struct Secrets {
    pub(super) found: Found,
    mask: Mutex<Option<Arc<Scratch>>>,
}

impl Secrets {
    pub(super) fn new(found: Found) -> Arc<Self> {
        Arc::new(Self { found, mask: Mutex::default() })
    }

    pub fn paths(&self) -> &BTreeSet<RelPath> {
        &self.found.hidden
    }

    /// Files outside the workspace that links in it name as secrets.
    pub fn outside(&self) -> &[PathBuf] {
        &self.found.outside
    }

    pub fn hides(&self, path: &Path) -> bool {
        !self.found.hidden.is_empty() && path.ancestors().any(|above| self.found.hidden.contains(above))
    }

    /// Whether settings are read from `path` through a link, so that it is protected like them.
    pub fn is_linked_setting(&self, root: &Path, policy: &Policy, path: &RelPath) -> bool {
        self.found.protected_links.iter().any(|link| {
            let target =
                root.join(link).canonicalize().ok().and_then(|target| RelPath::within(root, &target));
            let rest = target.and_then(|target| path.strip_prefix(target).ok());
            rest.and_then(|rest| RelPath::new(link.join(rest))).is_some_and(|name| policy.is_protected(&name))
        })
    }

    /// The same, but for the files that policy lends to a check.
    pub fn without(&self, lent: &[RelPath]) -> Arc<Self> {
        let mut found = self.found.clone();
        found.hidden.retain(|path| !lent.contains(path));
        Self::new(found)
    }

    /// An overlay layer in which each secret is a whiteout. `None` if there is nothing to hide.
    pub fn mask(&self, root: &Path, scratch: &ScratchDir) -> io::Result<Option<Arc<Scratch>>> {
        let mut mask = lock(&self.mask);
        if mask.is_none() && !self.found.hidden.is_empty() {
            let dir = scratch.make_dir()?;
            for path in
                self.found.hidden.iter().filter(|path| !path.folder().is_some_and(|up| self.hides(&up)))
            {
                if let Some(_unlocked) = disk::make_parents(&dir, root, path)? {
                    disk::whiteout(&dir.join(path))?;
                }
            }
            *mask = Some(dir.into());
        }
        Ok(mask.clone())
    }
}
