//! Pseudo-terminals. A rule for `/dev/pts` would open the user's own terminals too, so the broker opens the grant's.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::owned::{Key, Owned};
use super::paths::{OWN_DESCRIPTORS, open_path};
use crate::seccomp::{Answer, Call};
use crate::{files, processes};

const DIR: &str = "/dev/pts";
const SLAVE_MAJOR: u32 = 136;

/// `None` if `path` is no terminal of the grant's.
pub(super) fn open(call: &Call, path: &[u8], flags: OFlags, owned: &Owned) -> Option<Result<OwnedFd>> {
    if matches!(path, b"/dev/ptmx" | b"/dev/pts/ptmx") {
        return Some(open_master(flags, owned));
    }
    let mut starts = OWN_DESCRIPTORS.iter().map(|(start, _)| *start).chain([DIR]);
    starts.find(|start| path.starts_with(start.as_bytes()))?;
    open_slave(&open_path(call, libc::AT_FDCWD, path, true).ok()?, flags, owned)
}

/// Answers `TIOCGPTPEER`, which opens a master's slave. `None` if the call is of another kind.
pub(super) fn answer(call: &Call, owned: &Owned) -> Option<Result<Answer>> {
    let flags = (call.number == libc::SYS_ioctl).then(|| OFlags::from_bits_retain(call.int(2) as u32))?;
    let slave = index_of(&format!("{}/fdinfo/{}", call.thread, call.int(0)))
        .and_then(|index| open_slave(&files::handle(format!("{DIR}/{index}")).ok()?, flags, owned));
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    Some(slave.unwrap_or(Err(Errno::NOTTY)).map(|file| Answer::Opened { file, close_on_exec }))
}

fn open_master(flags: OFlags, owned: &Owned) -> Result<OwnedFd> {
    let master = rustix::fs::open("/dev/ptmx", for_broker(flags), Mode::empty())?;
    let index = index_of(&format!("self/fdinfo/{}", master.as_raw_fd())).ok_or(Errno::NODEV)?;
    owned.add(&master, Key::Terminal(index)).map(|()| master)
}

/// The handle comes before the check: if its number has changed hands in between, it opens nothing.
fn open_slave(handle: &OwnedFd, flags: OFlags, owned: &Owned) -> Option<Result<OwnedFd>> {
    let stat = rustix::fs::fstat(handle).ok()?;
    let is_own = FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
        && rustix::fs::major(stat.st_rdev) == SLAVE_MAJOR
        && stat.st_dev == rustix::fs::stat(DIR).ok()?.st_dev
        && owned.has_terminal(rustix::fs::minor(stat.st_rdev));
    is_own.then(|| rustix::fs::open(files::path_of(handle), for_broker(flags), Mode::empty()))
}

fn index_of(fdinfo: &str) -> Option<u32> {
    processes::field(fdinfo, "tty-index:")?.parse().ok()
}

fn for_broker(flags: OFlags) -> OFlags {
    flags & (OFlags::RWMODE | OFlags::NONBLOCK | OFlags::APPEND) | OFlags::NOCTTY | OFlags::CLOEXEC
}
