//! Asks the kernel whether a file is open for writing. It is in this crate because it is `unsafe`.

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::io::Errno;

use crate::sys::checked;

/// From `<asm-generic/fcntl.h>`; the libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Whether the kernel refuses a read lease on `file`, which must be open only for reading. On a local file
/// system it does so while any process has the file open or mapped for writing. False if the caller may
/// not take leases on the file.
pub fn is_lease_refused(file: &File) -> bool {
    // SAFETY: the descriptor is open, and each of these commands takes an integer and touches no memory.
    let control =
        |command, value: libc::c_int| checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // A writer who arrives during the lease signals its holder, and the default of SIGIO would kill it.
    let taken = control(F_SETSIG, libc::SIGURG).and_then(|_| control(libc::F_SETLEASE, libc::F_RDLCK));
    taken.and_then(|_| control(libc::F_SETLEASE, libc::F_UNLCK)) == Err(Errno::AGAIN)
}
