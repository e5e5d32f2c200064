//! The supervisor's end of seccomp user notification.

use std::ffi::{c_long, c_ulong};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::Filter;
use crate::sys;

const RECEIVE: c_ulong = 0xc050_2100;
const SEND: c_ulong = 0xc018_2101;
const ID_VALID: c_ulong = 0x4008_2102;
const ADD_DESCRIPTOR: c_ulong = 0x4018_2103;
const SET_FLAGS: c_ulong = 0x4008_2104;
const WAKE_ON_SAME_CORE: usize = 1;

impl Filter {
    /// Like `install`, for a filter with `Notify` rules. The descriptor is for a [`Listener`].
    pub fn install_with_listener(&self) -> Result<OwnedFd> {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // Since Linux 5.19 a call that the broker has taken up can be kept from being interrupted.
        let number = match self.install_with(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::INVAL) => self.install_with(flags),
            outcome => outcome,
        }?;
        // SAFETY: with this flag the call returns a new descriptor, which nothing else owns.
        Ok(unsafe { OwnedFd::from_raw_fd(number as i32) })
    }
}

pub(crate) struct Listener(OwnedFd);

/// A system call that waits for an answer.
#[derive(Clone)]
pub(crate) struct Call {
    id: u64,
    pub thread: i32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

pub(crate) enum Answer {
    /// The kernel carries on, and reads the caller's memory again: never decide this on that memory.
    Proceed,
    /// The broker has done it.
    Done,
    /// The caller goes on waiting, for another answer.
    Later,
    /// The call returns this file.
    Opened { file: OwnedFd, close_on_exec: bool },
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its flags by value. It only saves time, so it may fail.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), SET_FLAGS as _, WAKE_ON_SAME_CORE) };
        Self(descriptor)
    }

    pub fn receive(&self) -> Result<Call> {
        // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel insists on it.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `seccomp_notif`.
        sys::checked(unsafe { libc::ioctl(self.0.as_raw_fd(), RECEIVE as _, &mut notice) })?;
        let (thread, number) = (notice.pid as i32, notice.data.nr.into());
        Ok(Call { id: notice.id, thread, number, arguments: notice.data.args })
    }

    /// Fails if the caller has gone, in which case its id may have meant another process.
    pub fn confirm(&self, call: &Call) -> Result<()> {
        // SAFETY: this request reads one `u64`.
        sys::checked(unsafe { libc::ioctl(self.0.as_raw_fd(), ID_VALID as _, &call.id) }).map(drop)
    }

    pub fn answer(&self, call: &Call, answer: Result<Answer>) {
        let outcome = match answer {
            Ok(Answer::Later) => return,
            Ok(Answer::Proceed) => Ok((0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)),
            Ok(Answer::Done) => Ok((0, 0)),
            Ok(Answer::Opened { file, close_on_exec }) => {
                self.give(call, &file, close_on_exec).map(|number| (number, 0))
            }
            Err(error) => Err(error),
        };
        let (val, flags) = outcome.unwrap_or_default();
        let error = outcome.err().map_or(0, |error| -error.raw_os_error());
        let response = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller has gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SEND as _, &response) };
    }

    fn give(&self, call: &Call, file: &OwnedFd, close_on_exec: bool) -> Result<c_long> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let srcfd = file.as_raw_fd() as u32;
        let request = libc::seccomp_notif_addfd { id: call.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        sys::checked(unsafe { libc::ioctl(self.0.as_raw_fd(), ADD_DESCRIPTOR as _, &request) })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Call {
    /// An argument of type `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// The bytes that an argument points to.
    pub fn bytes(&self, index: usize, length: usize) -> Result<Vec<u8>> {
        self.read(self.arguments[index] as usize, length)
    }

    /// The C string that an argument points to, without its terminator.
    pub fn string(&self, index: usize) -> Result<Vec<u8>> {
        // Aligned pieces never straddle the end of a mapping.
        const PIECE: usize = 512;
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let address = (self.arguments[index] as usize).wrapping_add(text.len());
            let piece = self.read(address, PIECE - address % PIECE)?;
            let end = piece.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    fn read(&self, address: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: length };
        // SAFETY: `local` describes `bytes`. `remote` is only an address in the other process.
        let count =
            sys::checked(unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) } as c_long)?;
        if count as usize == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }
}
