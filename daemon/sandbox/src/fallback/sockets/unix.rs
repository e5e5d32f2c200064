//! Named Unix sockets, which must lie in the view or in a private directory.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sched::CloneFlags;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::SocketAddrUnix;
use rustix::process::{WaitOptions, waitpid};

use crate::access::Rules;
use crate::fallback::paths::{OWN_DESCRIPTORS, Writable, open_path, umask_of};
use crate::seccomp::Call;
use crate::{files, sys};

/// Programs read the name back, so the kernel has to get the path as it was written, and resolves it anew. A child
/// under Landlock does that, so that no symlink can lead it out.
pub(super) fn bind(call: &Call, socket: &OwnedFd, path: &[u8], writable: &Writable, abi: u32) -> Result<()> {
    // A way round the limit on a name's length, which here would lead through the broker's own descriptors.
    let is_by_descriptor = OWN_DESCRIPTORS.iter().any(|(start, _)| path.starts_with(start.as_bytes()));
    let name_at =
        path.iter().rposition(|&byte| byte == b'/').filter(|_| is_by_descriptor).map_or(0, |slash| slash + 1);
    let cwd = open_path(call, libc::AT_FDCWD, &[&path[..name_at], b"."].concat(), true)?;
    let (address, umask) = (SocketAddrUnix::new(&path[name_at..])?, umask_of(call)?);
    let confine = || Rules::new(abi, false).and_then(|rules| writable.allow_in(rules)?.enforce());
    let Some(child) = sys::fork(CloneFlags::empty())? else {
        rustix::process::umask(umask);
        let bound = rustix::process::fchdir(&cwd)
            .and_then(|()| confine().map_err(|_| Errno::ACCESS))
            .and_then(|()| rustix::net::bind(socket, &address));
        sys::exit(bound.err().map_or(0, Errno::raw_os_error))
    };
    match retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?.and_then(|(_, end)| end.exit_status())
    {
        Some(0) => Ok(()),
        code => Err(code.map_or(Errno::IO, Errno::from_raw_os_error)),
    }
}

/// If not, it is unnamed, or the kernel has given it an abstract name.
pub(super) fn has_path(socket: &OwnedFd) -> Result<bool> {
    Ok(SocketAddrUnix::try_from(rustix::net::getsockname(socket)?)?.path().is_some())
}

/// A handle on the socket that the command reaches by `path`.
pub(super) fn destination(
    call: &Call,
    path: &[u8],
    writable: &Writable,
    granted: &[(PathBuf, PathBuf)],
) -> Result<OwnedFd> {
    let open = |path: &[u8]| open_path(call, libc::AT_FDCWD, path, true);
    let resolved = |path: &Path| {
        let handle = open(path.as_os_str().as_bytes()).ok()?;
        std::fs::read_link(files::path_of(&handle)).ok()
    };
    // A granted socket need not exist where the command looks for it.
    let meaning =
        |path: &Path| resolved(path).or_else(|| Some(resolved(path.parent()?)?.join(path.file_name()?)));
    let asked = Path::new(OsStr::from_bytes(path));
    let is_asked_for =
        |name: &Path| name == asked || meaning(name).is_some_and(|name| Some(name) == meaning(asked));
    match granted.iter().find(|(_, name)| is_asked_for(name)) {
        Some((listener, _)) => files::handle(listener),
        None => open(path).and_then(|handle| writable.check(handle).map_err(|_| Errno::ACCESS)),
    }
}
