//! What is at one path, and a step from one such thing to another.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use portero_policy::{Change, ChangeKind, RelPath, encode};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::disk;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Absent,
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        hash: String,
    },
    Link {
        target: String,
    },
    /// A pipe, a socket or a device.
    Special,
}

impl Node {
    pub fn read(path: &Path, meta: &Metadata) -> io::Result<Self> {
        let mode = disk::mode_of(meta);
        Ok(if meta.is_dir() {
            Self::Folder { mode }
        } else if meta.is_file() {
            let hash = blake3::Hasher::new().update_reader(disk::open_regular(path)?)?.finalize();
            Self::File { mode, hash: hash.to_hex().to_string() }
        } else if meta.is_symlink() {
            Self::Link { target: encode(fs::read_link(path)?.as_os_str()) }
        } else {
            Self::Special
        })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn exists(&self) -> bool {
        *self != Self::Absent
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub path: RelPath,
    pub old: Node,
    pub new: Node,
}

impl Step {
    pub fn kind(&self) -> ChangeKind {
        match (&self.old, &self.new) {
            (Node::Absent, _) => ChangeKind::Created,
            (_, Node::Absent) => ChangeKind::Deleted,
            (Node::Folder { .. }, Node::Folder { .. }) => ChangeKind::Mode,
            (Node::File { hash: old, .. }, Node::File { hash: new, .. }) if old == new => ChangeKind::Mode,
            (Node::File { .. }, Node::File { .. }) | (Node::Link { .. }, Node::Link { .. }) => {
                ChangeKind::Modified
            }
            _ => ChangeKind::Replaced,
        }
    }

    pub fn change(&self) -> Change {
        let folder = if self.new.exists() { self.new.is_folder() } else { self.old.is_folder() };
        Change { path: self.path.clone(), kind: self.kind(), folder }
    }
}

/// Where the content of a step's file is kept.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// At the step's path in this tree.
    Tree(&'a Path),
    /// Under its hash in this folder.
    Blobs(&'a Path),
}

impl Source<'_> {
    pub fn open(self, path: &RelPath, hash: &str) -> io::Result<File> {
        match self {
            Self::Tree(top) => disk::open_regular(&Root::open(top)?.entry(path)?.path),
            Self::Blobs(dir) => File::open(dir.join(hash)),
        }
    }

    /// Copies the content of `node`, if it has any, into the folder `blobs`.
    pub fn keep(self, path: &RelPath, node: &Node, blobs: &Path) -> io::Result<()> {
        let Node::File { hash, .. } = node else { return Ok(()) };
        let kept = blobs.join(hash);
        if !kept.exists() {
            let draft = blobs.join(format!("{hash}.new"));
            let mut file = File::create(&draft)
                .or_else(|_| disk::private_folder(blobs).and_then(|()| File::create(&draft)))?;
            io::copy(&mut self.open(path, hash)?, &mut file)?;
            fs::rename(draft, kept)?;
        }
        Ok(())
    }
}

/// A tree in which no link is ever followed, whatever others do to it meanwhile.
pub struct Root(OwnedFd);

/// One name in a folder that is held open.
pub struct Entry {
    pub folder: OwnedFd,
    /// Reaches the name through that descriptor.
    pub path: PathBuf,
}

impl Entry {
    /// Another name in the same folder.
    pub fn sibling(&self, name: impl AsRef<OsStr>) -> PathBuf {
        through(&self.folder).join(name.as_ref())
    }
}

fn through(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}/", folder.as_raw_fd()).into()
}

impl Root {
    pub fn open(top: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(top, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Fails as if the path were absent when a link stands in for a folder above it.
    pub fn entry(&self, path: &RelPath) -> io::Result<Entry> {
        let above = path.parent().filter(|above| !above.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let folder = rustix::fs::openat2(&self.0, above, flags, Mode::empty(), resolve)
            .map_err(|error| if error == Errno::LOOP { Errno::NOTDIR } else { error })?;
        let path = through(&folder).join(if path.is_root() { OsStr::new(".") } else { path.name() });
        Ok(Entry { folder, path })
    }

    pub fn lstat(&self, path: &RelPath) -> io::Result<Option<(Entry, Metadata)>> {
        match self.entry(path) {
            Ok(entry) => Ok(disk::lstat(&entry.path)?.map(|meta| (entry, meta))),
            Err(error) if disk::is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn node(&self, path: &RelPath) -> io::Result<Node> {
        self.lstat(path)?.map_or(Ok(Node::Absent), |(entry, meta)| Node::read(&entry.path, &meta))
    }

    pub fn is_folder(&self, path: &RelPath) -> bool {
        matches!(self.lstat(path), Ok(Some((_, meta))) if meta.is_dir())
    }

    /// The paths directly in `folder`; none if it is no folder.
    pub fn children(&self, folder: &RelPath) -> io::Result<Vec<RelPath>> {
        match self.lstat(folder)? {
            Some((entry, meta)) if meta.is_dir() => {
                fs::read_dir(&entry.path)?.map(|child| Ok(folder.child(child?.file_name()))).collect()
            }
            _ => Ok(Vec::new()),
        }
    }
}
