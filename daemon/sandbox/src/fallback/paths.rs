//! What a call's paths and descriptors mean to its caller, and whether the command may write there.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::access::{Right, Rules};
use crate::error::Context;
use crate::seccomp::Call;
use crate::{files, processes};

/// Names that lead through `/proc/self`, which would be the broker's, and how each goes on in `fd/`.
pub(super) const OWN_DESCRIPTORS: [(&str, &str); 6] = [
    ("/proc/self/fd/", ""),
    ("/proc/thread-self/fd/", ""),
    ("/dev/fd/", ""),
    ("/dev/stdin", "0"),
    ("/dev/stdout", "1"),
    ("/dev/stderr", "2"),
];

/// The view and the private directories.
#[derive(Clone)]
pub(super) struct Writable(pub Vec<PathBuf>);

impl Writable {
    /// Passes a handle only if the command may write the file. The handle pins the file, and
    /// the command cannot move anything out of its writable folders.
    pub fn check(&self, handle: OwnedFd) -> Result<OwnedFd> {
        let place = rustix::fs::readlink(files::path_of(&handle), Vec::new())?;
        let place = place.as_bytes();
        let is_nameless = !place.starts_with(b"/") || place.starts_with(b"/memfd:");
        let is_inside = self.0.iter().any(|folder| Path::new(OsStr::from_bytes(place)).starts_with(folder));
        if is_nameless || is_inside { Ok(handle) } else { Err(Errno::PERM) }
    }

    pub fn allow_in(&self, mut rules: Rules) -> crate::Result<Rules> {
        for dir in &self.0 {
            rules.allow(files::handle(dir).cannot(format_args!("open {}", dir.display()))?, Right::Write)?;
        }
        Ok(rules)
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
    let own = OWN_DESCRIPTORS.iter().find_map(|(start, number)| {
        let rest = path.strip_prefix(start.as_bytes())?;
        Some([format!("/proc/{}/fd/{number}", call.thread).as_bytes(), rest].concat())
    });
    rustix::fs::open(own.as_deref().unwrap_or(path), flags, Mode::empty())
}

pub(super) fn umask_of(call: &Call) -> Result<Mode> {
    let mask = processes::field(&format!("{}/status", call.thread), "Umask:").ok_or(Errno::SRCH)?;
    u32::from_str_radix(&mask, 8).map(Mode::from_raw_mode).map_err(|_| Errno::INVAL)
}
