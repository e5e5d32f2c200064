//! Answers the system calls that the filter refers to the supervisor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;

use super::opens::{self, StandIn};
use super::owned::Owned;
use super::paths::Writable;
use super::sockets::Sockets;
use super::temporary::Temporary;
use super::{metadata, peers, terminals};
use crate::access::ABI_REFER;
use crate::processes::Family;
use crate::seccomp::{Answer, Call, Listener};

pub(crate) struct Broker {
    pub(super) listener: Listener,
    pub(super) landlock_abi: u32,
    pub(super) family: Family,
    pub(super) writable: Writable,
    pub(super) stand_ins: Vec<StandIn>,
    pub(super) owned: Owned,
    pub(super) temporary: Temporary,
    pub(super) sockets: Sockets,
}

impl Broker {
    pub fn serve_one(&mut self) {
        let Ok(call) = self.listener.receive() else { return };
        let answer = self
            .open(&call)
            .or_else(|| self.sockets.answer(&call))
            .or_else(|| terminals::answer(&call, &self.owned))
            .or_else(|| self.temporary.answer(&call))
            .or_else(|| peers::answer(&call, self.family))
            .or_else(|| self.is_left_to_landlock(&call).then_some(Ok(Answer::Proceed)))
            .unwrap_or_else(|| metadata::perform(self, &call));
        self.listener.answer(&call, answer);
    }

    /// When [`Broker::catch_up`] has work, though no call has come.
    pub fn next_due(&self) -> Option<Instant> {
        self.sockets.next_due()
    }

    pub fn catch_up(&mut self) {
        self.sockets.catch_up().into_iter().for_each(|(call, answer)| self.listener.answer(&call, answer));
    }

    /// Serves the few files that no rule can describe. Every other open proceeds, and Landlock decides.
    fn open(&self, call: &Call) -> Option<Result<Answer>> {
        let at = match call.number {
            libc::SYS_openat => 1,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => 0,
            _ => return None,
        };
        let path = call.string(at).unwrap_or_default();
        let flags = OFlags::from_bits_retain(call.int(at + 1) as u32);
        let is_read = !flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC);
        let file = terminals::open(call, &path, flags, &self.owned)
            .or_else(|| self.temporary.open(call, &path, flags, Mode::from_raw_mode(call.int(at + 2) as u32)))
            .or_else(|| is_read.then(|| opens::read(call, &path, &self.stand_ins, self.family))?.map(Ok));
        let opened = |file| Answer::Opened { file, close_on_exec: flags.contains(OFlags::CLOEXEC) };
        Some(file.map_or(Ok(Answer::Proceed), |file| file.map(opened)))
    }

    /// Whether the call was referred only in case it was about `/dev/shm`.
    fn is_left_to_landlock(&self, call: &Call) -> bool {
        super::filter::UNLINK_CALLS.contains(&call.number)
            || self.landlock_abi >= ABI_REFER && metadata::MOVE_CALLS.contains(&call.number)
    }

    pub(super) fn if_writable(&self, call: &Call, handle: OwnedFd) -> Result<OwnedFd> {
        self.listener.confirm(call)?;
        self.writable.check(handle)
    }
}

impl AsFd for Broker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
