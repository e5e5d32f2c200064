//! Short names for the landlock tier's temporary directories.
//!
//! Those lie deep in the state directory, and a socket's path has at most 107 bytes. Chromium alone adds 46 to `TMPDIR`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use portero_protocol::Home;
use portero_tree::disk;

/// A directory of symlinks beside the daemon's sockets, whose place is short for the same reason.
pub struct ShortTmp(PathBuf);

impl ShortTmp {
    pub fn new(home: &Home) -> Self {
        Self(home.sockets.join("t"))
    }

    /// The same for as long as `dir` lasts, since commands note it down.
    fn name_for(&self, dir: &Path) -> PathBuf {
        self.0.join(format!("{:08x}", crc32fast::hash(dir.as_os_str().as_bytes())))
    }

    pub fn existing(&self, dir: &Path) -> Option<PathBuf> {
        let dir = dir.canonicalize().ok()?;
        Some(self.name_for(&dir)).filter(|link| fs::read_link(link).is_ok_and(|target| target == dir))
    }

    /// `dir` itself if the name is taken, or cannot be made.
    pub fn make(&self, dir: &Path) -> PathBuf {
        let _ = disk::private_dir(&self.0).and_then(|()| symlink(dir, self.name_for(dir)));
        self.existing(dir).unwrap_or_else(|| dir.into())
    }

    pub fn remove_dangling(&self) {
        let links = self.0.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        links.filter(|link| !link.exists()).for_each(|link| _ = fs::remove_file(link));
    }
}
