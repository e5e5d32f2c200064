//! Changes of mode, owner, times and extended attributes, which Landlock does not govern.
//!
//! Letting such a call proceed after a look at its path would be a race. So the broker opens the
//! file, checks where it is, and makes the change itself on that very file.

use std::ffi::c_long;
use std::os::fd::OwnedFd;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{AtFlags, CWD, Gid, Mode, RenameFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::broker::Broker;
use super::paths::{open_descriptor, open_path};
use crate::files;
use crate::seccomp::{Answer, Call};

/// It has one number on every architecture, and the libc crate lacks it on some.
const SYS_FCHMODAT2: c_long = 452;
const LARGEST_XATTR: u64 = 1 << 16;

pub(super) const CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const SYS_RENAMEAT: c_long = 38;

/// The first Landlock ABI refuses these between any two folders.
pub(super) const MOVE_CALLS: &[c_long] = &[
    libc::SYS_linkat,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

pub(super) fn perform(broker: &Broker, call: &Call) -> Result<Answer> {
    let request = Request { broker, call };
    let by_descriptor = || request.descriptor(call.int(0));
    let by_path = |flags| request.file(AT_FDCWD, 0, flags);
    let from_folder = |flags| request.file(call.int(0), 1, flags);
    // With no path, the calls that set times mean the descriptor itself.
    let either = |flags| if call.arguments[1] == 0 { by_descriptor() } else { from_folder(flags) };
    match call.number {
        libc::SYS_fchmod => request.set_mode(by_descriptor()?, 1),
        libc::SYS_fchmodat => request.set_mode(from_folder(0)?, 2),
        SYS_FCHMODAT2 => request.set_mode(from_folder(call.int(3))?, 2),
        libc::SYS_fchown => request.set_owner(by_descriptor()?, 1),
        libc::SYS_fchownat => request.set_owner(from_folder(call.int(4))?, 2),
        libc::SYS_utimensat => request.set_times(either(call.int(3))?, 2, Some(1)),
        libc::SYS_setxattr => request.set_xattr(by_path(0)?),
        libc::SYS_lsetxattr => request.set_xattr(by_path(AT_SYMLINK_NOFOLLOW)?),
        libc::SYS_fsetxattr => request.set_xattr(by_descriptor()?),
        libc::SYS_removexattr => request.remove_xattr(by_path(0)?),
        libc::SYS_lremovexattr => request.remove_xattr(by_path(AT_SYMLINK_NOFOLLOW)?),
        libc::SYS_fremovexattr => request.remove_xattr(by_descriptor()?),
        libc::SYS_truncate => request.truncate(by_path(0)?),
        libc::SYS_linkat => {
            let follow = if call.int(4) & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
            request.link(from_folder(follow | (call.int(4) & AT_EMPTY_PATH))?, (call.int(2), 3))
        }
        SYS_RENAMEAT => request.rename((call.int(0), 1), (call.int(2), 3), 0),
        libc::SYS_renameat2 => request.rename((call.int(0), 1), (call.int(2), 3), call.int(4)),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            libc::SYS_chmod => request.set_mode(by_path(0)?, 1),
            libc::SYS_chown => request.set_owner(by_path(0)?, 1),
            libc::SYS_lchown => request.set_owner(by_path(AT_SYMLINK_NOFOLLOW)?, 1),
            libc::SYS_utime => request.set_times(by_path(0)?, 1, None),
            libc::SYS_utimes => request.set_times(by_path(0)?, 1, Some(1000)),
            libc::SYS_futimesat => request.set_times(either(0)?, 2, Some(1000)),
            libc::SYS_link => request.link(by_path(AT_SYMLINK_NOFOLLOW)?, (AT_FDCWD, 1)),
            libc::SYS_rename => request.rename((AT_FDCWD, 0), (AT_FDCWD, 1), 0),
            _ => Err(Errno::NOSYS),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Err(Errno::NOSYS),
    }?;
    Ok(Answer::Done)
}

/// A folder's descriptor, and the index of the argument that holds a path from there.
type Place = (i32, usize);

/// Parameters named `at` are indexes of the call's arguments.
struct Request<'a> {
    broker: &'a Broker,
    call: &'a Call,
}

impl Request<'_> {
    fn descriptor(&self, descriptor: i32) -> Result<OwnedFd> {
        self.broker.if_writable(self.call, open_descriptor(self.call, descriptor)?)
    }

    fn file(&self, folder: i32, at: usize, flags: i32) -> Result<OwnedFd> {
        let path = self.call.string(at)?;
        if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
            return self.descriptor(folder);
        }
        self.broker
            .if_writable(self.call, open_path(self.call, folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)?)
    }

    /// The folder that holds a path, and the last name in it.
    fn entry(&self, (folder, at): Place) -> Result<(OwnedFd, Vec<u8>)> {
        let path = self.call.string(at)?;
        let end = path.iter().rposition(|&byte| byte != b'/').ok_or(Errno::NOENT)?;
        let start = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let parent = open_path(self.call, folder, &[&path[..start], b"."].concat(), true)?;
        Ok((self.broker.if_writable(self.call, parent)?, path[start..].to_vec()))
    }

    fn set_mode(&self, file: OwnedFd, at: usize) -> Result<()> {
        rustix::fs::chmod(files::path_of(&file), Mode::from_raw_mode(self.call.int(at) as u32))
    }

    fn set_owner(&self, file: OwnedFd, at: usize) -> Result<()> {
        let id = |at| Some(self.call.int(at) as u32).filter(|&id| id != u32::MAX);
        let (user, group) = (id(at).map(Uid::from_raw), id(at + 1).map(Gid::from_raw));
        match rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH) {
            // As with namespaces, root's `tar` and `cp -a` are humoured.
            Err(Errno::PERM) if rustix::process::geteuid().is_root() => Ok(()),
            outcome => outcome,
        }
    }

    /// Each of the two times is in seconds, then in units of so many nanoseconds if there is a `unit`.
    fn set_times(&self, file: OwnedFd, at: usize, unit: Option<i64>) -> Result<()> {
        let mut times = [Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW }; 2];
        if self.call.arguments[at] != 0 {
            let bytes = self.call.bytes(at, if unit.is_some() { 32 } else { 16 })?;
            let mut fields = bytes.as_chunks().0.iter().map(|&field| i64::from_ne_bytes(field));
            for time in &mut times {
                time.tv_sec = fields.next().unwrap_or(0);
                time.tv_nsec = unit.map_or(0, |unit| fields.next().unwrap_or(0).saturating_mul(unit));
            }
        }
        let times = Timestamps { last_access: times[0], last_modification: times[1] };
        rustix::fs::utimensat(CWD, files::path_of(&file), &times, AtFlags::empty())
    }

    fn set_xattr(&self, file: OwnedFd) -> Result<()> {
        let size = Some(self.call.arguments[3]).filter(|&size| size <= LARGEST_XATTR).ok_or(Errno::TOOBIG)?;
        let (name, value) = (self.call.string(1)?, self.call.bytes(2, size as usize)?);
        let flags = XattrFlags::from_bits_retain(self.call.int(4) as u32);
        rustix::fs::setxattr(files::path_of(&file), name, &value, flags)
    }

    fn remove_xattr(&self, file: OwnedFd) -> Result<()> {
        rustix::fs::removexattr(files::path_of(&file), self.call.string(1)?)
    }

    fn truncate(&self, file: OwnedFd) -> Result<()> {
        nix::unistd::truncate(&files::path_of(&file), self.call.arguments[1] as i64)
            .map_err(|error| Errno::from_raw_os_error(error as i32))
    }

    fn link(&self, file: OwnedFd, to: Place) -> Result<()> {
        let (folder, name) = self.entry(to)?;
        rustix::fs::linkat(CWD, files::path_of(&file), folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn rename(&self, from: Place, to: Place, flags: i32) -> Result<()> {
        let ((old_folder, old_name), (new_folder, new_name)) = (self.entry(from)?, self.entry(to)?);
        let flags = RenameFlags::from_bits_retain(flags as u32);
        rustix::fs::renameat_with(old_folder, old_name, new_folder, new_name, flags)
    }
}
