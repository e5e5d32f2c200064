//! Answers the system calls that the filter refers to the supervisor.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::opens::{self, StandIn};
use super::{metadata, peers};
use crate::files;
use crate::seccomp::{Call, Listener};

pub(crate) struct Broker {
    listener: Listener,
    writable: Vec<PathBuf>,
    stand_ins: Vec<StandIn>,
}

impl Broker {
    pub(super) fn new(listener: OwnedFd, writable: Vec<PathBuf>, stand_ins: Vec<StandIn>) -> Self {
        Self { listener: Listener::new(listener), writable, stand_ins }
    }

    pub fn serve_one(&self) {
        let Ok(call) = self.listener.receive() else { return };
        let answer = opens::answer(&call, &self.stand_ins)
            .or_else(|| peers::answer(&call))
            .unwrap_or_else(|| metadata::perform(self, &call));
        self.listener.answer(&call, answer);
    }

    /// Passes a handle only if the command may write the file. The handle pins the file, and
    /// the command cannot move anything out of its writable folders.
    pub(super) fn if_writable(&self, call: &Call, handle: OwnedFd) -> Result<OwnedFd> {
        self.listener.confirm(call)?;
        let place = rustix::fs::readlink(files::path_of(&handle), Vec::new())?;
        let place = place.as_bytes();
        let is_nameless = !place.starts_with(b"/") || place.starts_with(b"/memfd:");
        let is_inside =
            self.writable.iter().any(|folder| Path::new(OsStr::from_bytes(place)).starts_with(folder));
        if is_nameless || is_inside { Ok(handle) } else { Err(Errno::PERM) }
    }
}

impl AsFd for Broker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// A handle on what the caller has open as `descriptor`, or on its current folder.
pub(super) fn open_descriptor(call: &Call, descriptor: i32) -> Result<OwnedFd> {
    let name = if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
    files::handle(format!("/proc/{}/{name}", call.thread))
        .map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
}

/// A handle on what `path` means to the caller.
pub(super) fn open_path(call: &Call, folder: i32, path: &[u8], follow: bool) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
    if !path.starts_with(b"/") {
        return rustix::fs::openat(open_descriptor(call, folder)?, path, flags, Mode::empty());
    }
    let own = ["/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"];
    let path = match own.iter().find_map(|prefix| path.strip_prefix(prefix.as_bytes())) {
        Some(rest) => [format!("/proc/{}/fd/", call.thread).as_bytes(), rest].concat(),
        None => path.to_vec(),
    };
    rustix::fs::open(path, flags, Mode::empty())
}
