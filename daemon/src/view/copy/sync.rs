//! Brings paths of the workspace over into a copy.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};

use portero_policy::RelPath;
use portero_tree::clock::{self, changed_at};
use portero_tree::disk::{self, Unlocked};
use portero_tree::{ScratchDir, is_staging_name};

use super::stamps::{Dirty, FileStamps, Stamps, content_stamp, stamp};
use crate::view::duplicate::duplicate;
use crate::view::kept::Kept;
use crate::view::relocate::Relocation;
use crate::workspace::Secrets;

pub struct Transfer<'a> {
    pub copy: &'a Path,
    pub source: &'a Path,
    pub in_place: bool,
    pub secrets: &'a Secrets,
    pub kept: &'a Kept,
    pub scratch: &'a ScratchDir,
    pub dirty: &'a mut Dirty,
    /// Hears how many files it has written.
    pub progress: &'a mut dyn FnMut(u64) -> io::Result<()>,
    pub written: u64,
}

impl Transfer<'_> {
    /// Brings over `path`, or the first folder above it that the copy lacks.
    pub fn path(&mut self, path: &RelPath, mut entries: &mut Stamps) -> io::Result<()> {
        let mut unlocked = Unlocked::default();
        for step in path.descent() {
            if step == *path || entries.get(step.name()).is_none_or(|entry| entry.children.is_none()) {
                return self.entry(&step, entries);
            }
            let at = self.copy.join(&step);
            unlocked.add(&at, &at.symlink_metadata()?)?;
            entries = entries.entry(step.name().into()).or_default().children.get_or_insert_default();
        }
        Ok(())
    }

    /// Where the view's version of `path` is, if it has one that is no stand-in.
    fn source_of(&self, path: &RelPath) -> Option<PathBuf> {
        match self.secrets.git_top(path) {
            _ if self.secrets.hides(path) || is_staging_name(path.name()) => None,
            Some(_) => Some(self.secrets.git.as_ref()?.dir.join(path)),
            None => Some(self.source.join(path)),
        }
    }

    pub fn folder(&mut self, folder: &RelPath, entries: &mut Stamps) -> io::Result<()> {
        let listed = self.source_of(folder).into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut names: BTreeSet<Box<OsStr>> = listed.map(|entry| entry.file_name().into()).collect();
        names.extend(entries.keys().cloned());
        names.iter().try_for_each(|name| self.entry(&folder.child(name), entries))
    }

    fn entry(&mut self, path: &RelPath, entries: &mut Stamps) -> io::Result<()> {
        if self.kept.holds(path) {
            self.dirty.add(path);
            return Ok(());
        }
        if let Some(stand_in) = self.secrets.stand_ins().get(path) {
            return self.stand_in(path, &stand_in.content, entries);
        }
        let (from, to) = (self.source_of(path).unwrap_or_default(), self.copy.join(path));
        let meta =
            from.symlink_metadata().ok().filter(|meta| meta.is_dir() || meta.is_file() || meta.is_symlink());
        let is_folder = meta.as_ref().is_some_and(Metadata::is_dir);
        // A git layer's file never changes, though each later layer gives it a new name and so a new change time.
        let is_git = self.secrets.git_top(path).is_some();
        let source_stamp = |meta: &Metadata| if is_git { content_stamp(meta).into() } else { stamp(meta) };
        let mut entry = entries.remove(path.name()).unwrap_or_default();
        if !is_folder && meta.as_ref().is_some_and(|meta| entry.source == source_stamp(meta)) {
            entries.insert(path.name().into(), entry);
            return Ok(());
        }
        if entry.own != 0 && !(is_folder && entry.children.is_some()) {
            self.scratch.discard(&to)?;
            entry = FileStamps::default();
        }
        let Some(meta) = meta else { return Ok(()) };
        if is_folder {
            if entry.own == 0 { fs::create_dir(&to) } else { disk::set_mode(&to, 0o700) }?;
            self.folder(path, entry.children.get_or_insert_default())?;
            disk::imitate(&to, &meta)?;
        } else {
            // A file written within this tick could change again and keep its stamp.
            entry.source =
                if is_git || changed_at(&meta) < clock::file_time() { source_stamp(&meta) } else { 0 };
            entry.base = if meta.is_file() && !is_git { content_stamp(&meta) } else { 0 };
            self.written += 1;
            (self.progress)(self.written)?;
            let relocation = self.in_place.then_some(Relocation { workspace: self.source, copy: self.copy });
            match duplicate(&from, &to, &meta, relocation.as_ref()) {
                Err(error) if disk::is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                    return disk::remove(&to);
                }
                other => other?,
            }
        }
        entry.own = stamp(&to.symlink_metadata()?);
        entries.insert(path.name().into(), entry);
        Ok(())
    }

    fn stand_in(&mut self, path: &RelPath, content: &[u8], entries: &mut Stamps) -> io::Result<()> {
        let (to, source) =
            (self.copy.join(path), BuildHasherDefault::<DefaultHasher>::new().hash_one(content) | 1);
        if entries.get(path.name()).is_none_or(|entry| entry.source != source) {
            self.scratch.discard(&to).and_then(|()| fs::write(&to, content))?;
            self.written += 1;
            let own = stamp(&to.symlink_metadata()?);
            entries.insert(path.name().into(), FileStamps { source, own, ..FileStamps::default() });
        }
        Ok(())
    }
}
