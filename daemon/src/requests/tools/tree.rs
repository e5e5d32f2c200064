//! The workspace merged with what a grant keeps, through descriptors that follow no link.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::RelPath;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

use crate::view::Private;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// One folder, in every layer that contributes to it.
pub struct Folder {
    pub path: RelPath,
    /// The private one first, each with whether it is that.
    layers: Vec<(OwnedFd, bool)>,
    /// On the tiers that copy, what says which paths the private layer stands for.
    copy: Option<Arc<Private>>,
}

/// One name in a folder.
pub struct Entry {
    pub path: RelPath,
    pub kind: FileType,
    pub inode: u64,
    /// It is the grant's own, not the workspace's.
    pub private: bool,
    layer: usize,
}

impl Folder {
    pub fn top(root: &Path, private: Option<&Arc<Private>>) -> io::Result<Self> {
        let paths = private.map(|private| (private.dir.as_path(), true)).into_iter().chain([(root, false)]);
        let layers =
            paths.map(|(path, is_private)| Ok((rustix::fs::open(path, FOLDER, Mode::empty())?, is_private)));
        let copy = private.filter(|private| !private.is_layer).cloned();
        Ok(Self { path: RelPath::default(), layers: layers.collect::<io::Result<_>>()?, copy })
    }

    /// Whether a layer has a say about `path`. A copy is outdated but for what it keeps.
    fn speaks(&self, private: bool, path: &RelPath) -> bool {
        self.copy.as_ref().is_none_or(|copy| {
            let is_above_kept =
                || copy.tops.range::<RelPath, _>(path..).next().is_some_and(|top| top.starts_with(path));
            if copy.holds(path) { private } else { !private || is_above_kept() }
        })
    }

    pub fn entry(&self, name: &OsStr) -> io::Result<Option<Entry>> {
        let path = self.path.child(name);
        for (layer, (dir, private)) in self.layers.iter().enumerate() {
            let stat = match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                _ if !self.speaks(*private, &path) => continue,
                Err(Errno::NOENT) => continue,
                stat => stat?,
            };
            let kind = FileType::from_raw_mode(stat.st_mode);
            let entry = Entry { path, kind, inode: stat.st_ino, private: *private, layer };
            return Ok(Some(entry).filter(|entry| !entry.is_whiteout()));
        }
        Ok(None)
    }

    /// Lists the folder, once: its descriptors are left at their end.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut above: HashSet<OsString> = HashSet::new();
        let mut entries = Vec::new();
        for (layer, (dir, private)) in self.layers.iter().enumerate() {
            let mut listing = RawDir::new(dir, &mut buffer);
            while let Some(raw) = listing.next() {
                let raw = raw?;
                let name = OsStr::from_bytes(raw.file_name().to_bytes());
                if name == "." || name == ".." || above.contains(name) {
                    continue;
                }
                let path = self.path.child(name);
                if !self.speaks(*private, &path) {
                    continue;
                }
                if *private {
                    above.insert(name.to_owned());
                }
                entries.extend(match raw.file_type() {
                    FileType::Unknown => self.entry(name)?,
                    kind => Some(Entry { path, kind, inode: raw.ino(), private: *private, layer }),
                });
            }
        }
        entries.retain(|entry| !entry.is_whiteout());
        Ok(entries)
    }

    pub fn enter(&self, entry: &Entry) -> io::Result<Self> {
        let mut layers = Vec::new();
        for (dir, private) in
            self.layers[entry.layer..].iter().filter(|layer| self.speaks(layer.1, &entry.path))
        {
            let inner = match rustix::fs::openat(dir, entry.path.name(), FOLDER, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                Err(Errno::NOTDIR | Errno::LOOP) => break,
                inner => inner?,
            };
            let mut mark = [0];
            let is_opaque = *private
                && self.copy.is_none()
                && rustix::fs::fgetxattr(&inner, "user.overlay.opaque", &mut mark).is_ok()
                && mark == *b"y";
            layers.push((inner, *private));
            if is_opaque {
                break;
            }
        }
        Ok(Self { path: entry.path.clone(), layers, copy: self.copy.clone() })
    }

    /// Never waits, should the file have become a pipe since it was listed.
    pub fn open(&self, entry: &Entry) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.layers[entry.layer].0, entry.path.name(), flags, Mode::empty())?.into())
    }

    pub fn link_target(&self, entry: &Entry) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(&self.layers[entry.layer].0, entry.path.name(), Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }
}

impl Entry {
    /// No command can make a device, so any in a private layer marks a deletion.
    fn is_whiteout(&self) -> bool {
        self.private && self.kind == FileType::CharacterDevice
    }
}
