//! What the C library keeps at fixed places: POSIX semaphores and shared memory in `/dev/shm`, and the nameless file
//! of `tmpfile` in `/tmp`. The broker puts them in the grant's private directories.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Result;

use super::paths::umask_of;
use crate::files;
use crate::seccomp::{Answer, Call};
use crate::spec::{SHARED_MEMORY, TEMPORARY};

pub(super) struct Temporary {
    pub scratch: PathBuf,
}

impl Temporary {
    /// `None` if `path` is none of these.
    pub fn open(&self, call: &Call, path: &[u8], flags: OFlags, mode: Mode) -> Option<Result<OwnedFd>> {
        let (dir, name) = if flags.contains(OFlags::TMPFILE) {
            (TEMPORARY.iter().find(|(seen_at, _)| seen_at.as_bytes() == path)?.1, &b"."[..])
        } else {
            (SHARED_MEMORY, shared_name(path)?)
        };
        let open = || {
            // The command can put a symlink or a FIFO there.
            let careful = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = rustix::fs::openat(self.dir(dir)?, name, careful, mode & !umask_of(call)?)?;
            rustix::fs::fcntl_setfl(&file, flags).map(|()| file)
        };
        Some(open())
    }

    /// Answers `link` and `unlink`. `None` if the call is of another kind, or about other files.
    pub fn answer(&self, call: &Call) -> Option<Result<Answer>> {
        let name = |at| Some(shared_name(&call.string(at).ok()?)?.to_vec());
        let (old, new) = match call.number {
            libc::SYS_unlinkat => (name(1)?, None),
            libc::SYS_linkat => (name(1)?, Some(name(3)?)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => (name(0)?, None),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => (name(0)?, Some(name(1)?)),
            _ => return None,
        };
        let done = self.dir(SHARED_MEMORY).and_then(|dir| match new {
            Some(new) => rustix::fs::linkat(&dir, old, &dir, new, AtFlags::empty()),
            None => rustix::fs::unlinkat(&dir, old, AtFlags::empty()),
        });
        Some(done.map(|()| Answer::Done))
    }

    fn dir(&self, name: &str) -> Result<OwnedFd> {
        files::handle(self.scratch.join(name))
    }
}

fn shared_name(path: &[u8]) -> Option<&[u8]> {
    path.strip_prefix(b"/dev/shm/")
        .filter(|name| !name.contains(&b'/') && !matches!(*name, b"" | b"." | b".."))
}
