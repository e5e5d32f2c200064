//! Takes secrets that appear while a command runs out of its view.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use portero_policy::RelPath;
use portero_tree::{Root, disk};

use super::Live;
use super::target::{Bytes, Content, Target};
use crate::workspace::{Secrets, WorkspaceSnapshot};

/// All that has been secret since the view was made. Nothing stops being so.
pub struct Hidden {
    /// What the view was made without.
    first: Arc<Secrets>,
    /// The same, and the files that are lent to the command, which stay as they are.
    known: Arc<Secrets>,
    /// Each with its stand-in, if it has one.
    later: BTreeMap<RelPath, Option<Vec<u8>>>,
}

impl Hidden {
    pub fn new(known: &Arc<Secrets>, first: &Arc<Secrets>) -> Self {
        Self { first: first.clone(), known: known.clone(), later: BTreeMap::new() }
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.known.hides(path)
            || !self.later.is_empty() && path.ancestors().any(|above| self.later.contains_key(above))
    }

    pub fn lent(&self) -> impl Iterator<Item = &RelPath> {
        let may_differ = !Arc::ptr_eq(&self.known, &self.first);
        self.known.paths().iter().take_while(move |_| may_differ).filter(|path| !self.first.hides(path))
    }

    /// Notes the secrets that are new or have a new stand-in, and gives them.
    fn update(&mut self, now: &Secrets) -> Vec<RelPath> {
        let stand_in =
            |secrets: &Secrets, path: &RelPath| secrets.stand_ins().get(path).map(|one| one.content.clone());
        let old_git = BTreeSet::from_iter(self.first.git_tops());
        let mut news = Vec::new();
        for path in now.paths().iter().chain(now.git_tops().filter(|top| !old_git.contains(top))) {
            let is_lent = self.known.hides(path) && !self.first.hides(path);
            let first = || self.first.hides(path).then(|| stand_in(&self.first, path));
            if !is_lent && self.later.get(path).cloned().or_else(first) != Some(stand_in(now, path)) {
                self.later.insert(path.clone(), stand_in(now, path));
                news.push(path.clone());
            }
        }
        news
    }
}

impl Live {
    pub(super) fn hide_new_secrets(
        &mut self,
        target: &Target<'_>,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<()> {
        self.hidden
            .update(&snapshot.secrets)
            .iter()
            .try_for_each(|path| self.hide(target, &snapshot.root, path))?;
        self.hide_again(target, &snapshot.root)
    }

    /// A secret's cover goes with the directory that it is in, and the secret may come back, or show only then.
    pub(super) fn hide_again(&mut self, target: &Target<'_>, workspace: &Root) -> io::Result<()> {
        let is_bare = |path: &&RelPath| !matches!(target.stored(path), Ok(Some(meta)) if !meta.is_dir());
        let bare = Vec::from_iter(self.hidden.later.keys().filter(is_bare).cloned());
        bare.iter().try_for_each(|path| self.hide(target, workspace, path))
    }

    fn hide(&mut self, target: &Target<'_>, workspace: &Root, path: &RelPath) -> io::Result<()> {
        self.is_exact = false;
        match self.try_hide(target, workspace, path) {
            Err(error) if disk::is_absent(&error) => Ok(()),
            other => {
                other.map_err(|error| io::Error::other(format!("cannot hide the new secret {path}: {error}")))
            }
        }
    }

    fn try_hide(&mut self, target: &Target<'_>, workspace: &Root, path: &RelPath) -> io::Result<()> {
        let Some((_, like)) = workspace.lstat(path)?.filter(|_| !self.is_private_top(path)) else {
            return Ok(());
        };
        let stand_in = self.hidden.later.get(path).cloned().flatten().filter(|_| like.is_file());
        match stand_in {
            Some(_) if target.is_commands(&self.marks, path)? => Ok(()),
            Some(bytes) => {
                // In place, an overlay would first copy the secret up.
                let bytes = Bytes::Replacing(&mut &bytes[..]);
                let content = Content { bytes, like: &like, modified: SystemTime::now() };
                target.write(&mut self.marks, path, None, content)
            }
            None => self.take_out(target, path),
        }
    }

    /// What the command itself has written there stays.
    fn take_out(&mut self, target: &Target<'_>, path: &RelPath) -> io::Result<()> {
        let Some(shown) = target.shown(path)? else { return target.cover(&mut self.marks, path) };
        for child in target.view.children(path)? {
            self.take_out(target, &child)?;
        }
        if target.is_commands(&self.marks, path)? || !target.view.children(path)?.is_empty() {
            return Ok(());
        }
        target.unlink(&mut self.marks, path, shown.is_dir())
    }
}
