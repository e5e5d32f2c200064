//! Folders in overlayfs's format: reading an upper layer, and folding it into a grant's private one.
//!
//! A private layer hides a workspace's path by a whiteout alone, never by an opaque folder, so taking
//! any path out of it shows the workspace's again.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::disk::{self, Unlocked, make_parents, whiteout};
use portero_tree::{Root, ScratchDir};

use crate::changes::Classifier;

pub fn is_whiteout(meta: &Metadata) -> bool {
    meta.file_type().is_char_device() && meta.rdev() == 0
}

const OPAQUE: &str = "user.overlay.opaque";

pub fn make_opaque(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::lsetxattr(folder, OPAQUE, b"y", rustix::fs::XattrFlags::empty())?)
}

pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

/// Shows `classifier` all that `layer` holds. Gives the folders that were made anew.
pub fn classify(
    layer: &Path,
    classifier: &mut Classifier<'_>,
    unlocked: &mut Unlocked,
) -> io::Result<BTreeSet<RelPath>> {
    unlocked.add(layer, &layer.metadata()?)?;
    let mut remade = BTreeSet::new();
    let mut waiting = vec![(RelPath::default(), false)];
    while let Some((folder, is_new)) = waiting.pop() {
        if is_new {
            classifier.remade(&folder)?;
            remade.insert(folder.clone());
        }
        for entry in fs::read_dir(layer.join(&folder))? {
            let entry = entry?;
            let (path, meta) = (folder.child(entry.file_name()), entry.metadata()?);
            if is_whiteout(&meta) {
                classifier.gone(&path)?;
                continue;
            }
            unlocked.add(&entry.path(), &meta)?;
            if classifier.present(&path, &meta)? {
                waiting.push((path, is_new || is_opaque(&entry.path())));
            }
        }
    }
    Ok(remade)
}

/// Moves paths from one command's upper layer into the private one, by rename.
pub struct Merge<'a> {
    pub upper: &'a Path,
    pub private: &'a Path,
    pub workspace: &'a Root,
    pub scratch: &'a ScratchDir,
}

impl Merge<'_> {
    /// `is_new` says that a folder above `top` was made anew, so that nothing older shows through.
    pub fn take(&self, top: &RelPath, is_new: bool) -> io::Result<()> {
        let _source = make_parents(self.upper, self.upper, top)?;
        let Some(_target) = make_parents(self.private, self.upper, top)? else { return Ok(()) };
        self.entry(top, is_new)
    }

    fn entry(&self, path: &RelPath, mut is_new: bool) -> io::Result<()> {
        let (from, to) = (self.upper.join(path), self.private.join(path));
        let Some(meta) = disk::lstat(&from)?.filter(|meta| !is_whiteout(meta)) else {
            self.scratch.discard(&to)?;
            return if self.workspace.lstat(path)?.is_some() { whiteout(&to) } else { Ok(()) };
        };
        if !meta.is_dir() {
            return self.scratch.discard(&to).and_then(|()| fs::rename(from, to));
        }
        disk::set_mode(&from, 0o700)?;
        is_new |= is_opaque(&from);
        let adds = !is_new && disk::lstat(&to)?.is_some_and(|old| old.is_dir());
        if adds {
            disk::set_mode(&to, 0o700)?;
        } else {
            self.scratch.discard(&to)?;
            if !self.workspace.is_dir(path) {
                return fs::rename(from, &to).and_then(|()| disk::set_mode(&to, disk::mode_of(&meta)));
            }
            fs::create_dir(&to)?;
        }
        let names = fs::read_dir(&from)?.map(|entry| Ok(path.child(entry?.file_name())));
        let mut children = names.collect::<io::Result<BTreeSet<_>>>()?;
        if is_new {
            children.extend(self.workspace.children(path)?);
        }
        children.iter().try_for_each(|child| self.entry(child, is_new))?;
        disk::imitate(&to, &meta)
    }
}

/// Takes `path` out of `layer`, with the folders above it that held nothing else and that `stays` does not keep.
pub fn take_out(
    layer: &Path,
    path: &RelPath,
    scratch: &ScratchDir,
    stays: impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let Some(_unlocked) = make_parents(layer, layer, path)? else { return Ok(()) };
    scratch.discard(&layer.join(path))?;
    let mut above = path.ancestors().skip(1).take_while(|folder| folder.parent().is_some() && !stays(folder));
    above.all(|folder| fs::remove_dir(layer.join(folder)).is_ok());
    Ok(())
}

/// Fills the empty `to` with hard links to all in `from`. Nothing writes to a lower layer's files.
pub fn link_all(from: &Path, to: &Path) -> io::Result<()> {
    let mut unlocked = Unlocked::default();
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (meta, twin) = (entry.metadata()?, to.join(entry.file_name()));
        if meta.is_dir() {
            unlocked.add(&entry.path(), &meta)?;
            fs::create_dir(&twin)?;
            link_all(&entry.path(), &twin)?;
            disk::imitate(&twin, &meta)?;
        } else if is_whiteout(&meta) {
            whiteout(&twin)?;
        } else {
            fs::hard_link(entry.path(), twin)?;
        }
    }
    Ok(())
}
