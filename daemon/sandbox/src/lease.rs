//! Leases, which tell whether others have a file open. They are in this crate because they are `unsafe`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::sys::checked;

/// From `<asm-generic/fcntl.h>`; the libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Whether the kernel refuses a read lease on `file`, which must be open only for reading. On a local file
/// system it does so while any process has the file open or mapped for writing. False if the caller may
/// not take leases on the file.
pub fn is_lease_refused(file: &File) -> bool {
    take(file, libc::F_RDLCK).and_then(|()| control(file, libc::F_SETLEASE, libc::F_UNLCK))
        == Err(Errno::AGAIN)
}

/// Has whoever opens `file` wait until it is closed, once nobody else has it open. Gives up on that after `patience`,
/// and at once if the caller may not take leases on it.
pub fn keep_others_out(file: &File, patience: Duration) {
    let start = Instant::now();
    while take(file, libc::F_WRLCK) == Err(Errno::AGAIN) && start.elapsed() < patience {
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn take(file: &File, kind: libc::c_int) -> Result<(), Errno> {
    // One who arrives during the lease signals its holder, and the default of SIGIO would kill it.
    control(file, F_SETSIG, libc::SIGURG).and_then(|()| control(file, libc::F_SETLEASE, kind))
}

fn control(file: &File, command: libc::c_int, value: libc::c_int) -> Result<(), Errno> {
    // SAFETY: the descriptor is open, and each command used here takes an integer and touches no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) }).map(drop)
}
