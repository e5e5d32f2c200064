//! What a workspace keeps from commands at one moment, and what they get in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use portero_ledger::Redactor;
use portero_policy::RelPath;
use portero_tree::{Scratch, ScratchDir, disk, lock};

use super::git_layer::GitLayer;
use super::index::{Found, StandIn};
use crate::host::is_telling;

#[derive(Default)]
pub struct Secrets {
    pub(super) found: Found,
    /// Without it, views have no git directories.
    pub git: Option<Arc<GitLayer>>,
    /// Knows the values in dotenv files that could not be in a text by chance.
    pub redactor: Redactor,
    mask: Mutex<Option<Arc<Scratch>>>,
}

impl Secrets {
    pub(super) fn new(found: Found) -> Arc<Self> {
        let telling = found.values.iter().filter(|value| is_telling(value.as_bytes()));
        Arc::new(Self { redactor: Redactor::new(telling.cloned().collect()), found, ..Self::default() })
    }

    /// A bare repository has no private twin, so one with a secret in it loses its objects.
    pub(super) fn with_git(&self, git: Arc<GitLayer>, root: &Path) -> Arc<Self> {
        let mut found = self.found.clone();
        let tainted = self.found.bare.iter().filter(|bare| git.facts.tainted.contains(&root.join(bare)));
        found.hidden.extend(tainted.flat_map(|bare| ["objects", "lfs"].map(|name| bare.child(name))));
        Arc::new(Self { found, git: Some(git), redactor: self.redactor.clone(), mask: Mutex::default() })
    }

    pub fn paths(&self) -> &BTreeSet<RelPath> {
        &self.found.hidden
    }

    /// Files outside the workspace that links in it name as secrets.
    pub fn outside(&self) -> &[PathBuf] {
        &self.found.outside
    }

    /// The secret values in dotenv files.
    pub fn values(&self) -> &[String] {
        &self.found.values
    }

    /// `text` without those values, and without what looks like a secret.
    pub fn conceal(&self, text: &str) -> String {
        self.redactor.apply(text).into_owned()
    }

    /// Whether commands are kept from the real file at `path`.
    pub fn hides(&self, path: &Path) -> bool {
        !self.found.hidden.is_empty() && path.ancestors().any(|above| self.found.hidden.contains(above))
    }

    pub fn stand_ins(&self) -> &BTreeMap<RelPath, StandIn> {
        &self.found.stand_ins
    }

    /// The file without its credentials, if `path` is configuration that has some. It may be named and read.
    pub fn sanitized(&self, path: &Path) -> Option<&[u8]> {
        self.found
            .stand_ins
            .get(path)
            .filter(|stand_in| !stand_in.is_dotenv)
            .map(|stand_in| &*stand_in.content)
    }

    /// Each `.git` and `.jj`, real or private.
    pub fn git_tops(&self) -> impl Iterator<Item = &RelPath> {
        self.found.metadata.iter().chain(self.git.iter().flat_map(|git| &git.facts.tops))
    }

    /// The one of those that is `path` or holds it.
    pub fn git_top<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_top = |above: &&Path| {
            self.found.metadata.contains(*above)
                || self.git.as_ref().is_some_and(|git| git.facts.tops.contains(*above))
        };
        path.ancestors()
            .filter(|above| above.file_name().is_some_and(crate::git::is_metadata_name))
            .find(is_top)
    }

    /// Whether `path` is one of a repository's own files that may have a secret's content in it.
    pub fn is_git_store(&self, path: &Path) -> bool {
        let in_bare = || path.ancestors().skip(1).find(|above| self.found.bare.contains(*above));
        let rest = self.git_top(path).or_else(in_bare).and_then(|top| path.strip_prefix(top).ok());
        rest.is_some_and(|rest| rest.file_name().is_some() && !crate::git::is_copied(rest))
    }

    /// The names that `path` has through symlinks by which settings are read.
    pub fn linked_names<'a>(&'a self, root: &'a Path, path: &'a RelPath) -> impl Iterator<Item = RelPath> {
        self.found.setting_links.iter().filter_map(move |link| {
            let target = RelPath::within(root, &root.join(link).canonicalize().ok()?)?;
            RelPath::new(link.join(path.strip_prefix(target).ok()?))
        })
    }

    /// The same, but for the files that policy lends to a command.
    pub fn without(&self, lent: &[RelPath]) -> Arc<Self> {
        let mut found = self.found.clone();
        found.hidden.retain(|path| !lent.contains(path));
        found.stand_ins.retain(|path, _| !lent.contains(path));
        Arc::new(Self {
            found,
            git: self.git.clone(),
            redactor: self.redactor.clone(),
            mask: Mutex::default(),
        })
    }

    /// An overlay layer with the stand-ins, in which each other secret and each real git directory is a whiteout.
    /// `None` if there is nothing to hide.
    pub fn mask(&self, root: &Path, scratch: &ScratchDir) -> io::Result<Option<Arc<Scratch>>> {
        let mut mask = lock(&self.mask);
        if mask.is_none() && !(self.found.hidden.is_empty() && self.found.metadata.is_empty()) {
            let dir = scratch.make_dir()?;
            let all = self.found.hidden.union(&self.found.metadata);
            for path in all.filter(|path| {
                !path.folder().is_some_and(|up| self.hides(&up) || self.git_top(&up).is_some())
            }) {
                if let Some(_unlocked) = disk::make_parents(&dir, root, path)? {
                    match self.found.stand_ins.get(path) {
                        Some(stand_in) => fs::write(dir.join(path), &stand_in.content)?,
                        None => disk::whiteout(&dir.join(path))?,
                    }
                }
            }
            *mask = Some(dir.into());
        }
        Ok(mask.clone())
    }
}
