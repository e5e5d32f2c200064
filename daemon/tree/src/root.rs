//! A tree that is held by a descriptor.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use portero_policy::RelPath;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::{Node, disk};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A directory beneath which no symlink is ever followed. It stays the same directory when it is renamed.
pub struct Root(OwnedFd);

/// One name in a directory that is held open.
pub struct Located {
    pub parent: Root,
    /// Reaches the name through the parent's descriptor.
    pub path: PathBuf,
}

impl From<OwnedFd> for Root {
    fn from(dir: OwnedFd) -> Self {
        Self(dir)
    }
}

impl Root {
    pub fn open(top: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(top, HANDLE, Mode::empty())?))
    }

    /// A path that reaches this directory through its descriptor, for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/", self.0.as_raw_fd()).into()
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.path().metadata()
    }

    /// Whether `path` still names this directory.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |meta: io::Result<Metadata>| meta.ok().map(|meta| (meta.dev(), meta.ino()));
        identity(path.metadata()).is_some_and(|found| Some(found) == identity(self.metadata()))
    }

    /// Fails as if the directory were absent when a symlink stands in for it, or for one above it.
    pub fn subdir(&self, path: &Path) -> io::Result<Self> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let opened = rustix::fs::openat2(&self.0, path, HANDLE, Mode::empty(), resolve);
        Ok(Self(opened.map_err(|error| if error == Errno::LOOP { Errno::NOTDIR } else { error })?))
    }

    pub fn locate(&self, path: &RelPath) -> io::Result<Located> {
        let parent = self.subdir(path.parent().unwrap_or(path))?;
        let path = parent.path().join(if path.is_root() { OsStr::new(".") } else { path.name() });
        Ok(Located { parent, path })
    }

    pub fn lstat(&self, path: &RelPath) -> io::Result<Option<(Located, Metadata)>> {
        match self.locate(path) {
            Ok(found) => Ok(disk::lstat(&found.path)?.map(|meta| (found, meta))),
            Err(error) if disk::is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn node(&self, path: &RelPath) -> io::Result<Node> {
        match self.lstat(path)?.map(|(found, meta)| Node::read(&found.path, &meta)) {
            Some(Err(error)) if disk::is_absent(&error) => Ok(Node::Absent),
            read => read.unwrap_or(Ok(Node::Absent)),
        }
    }

    pub fn open_file(&self, path: &RelPath) -> io::Result<File> {
        disk::open_regular(&self.locate(path)?.path)
    }

    pub fn is_dir(&self, path: &RelPath) -> bool {
        self.subdir(path).is_ok()
    }

    /// The paths directly in `dir`; none if it is not a directory.
    pub fn children(&self, dir: &RelPath) -> io::Result<Vec<RelPath>> {
        match self.subdir(dir) {
            Ok(open) => fs::read_dir(open.path())?.map(|child| Ok(dir.child(child?.file_name()))).collect(),
            Err(error) if disk::is_absent(&error) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
