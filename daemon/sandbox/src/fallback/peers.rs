//! Calls that act on another process, which must be one of the command's own.
//!
//! Their targets are plain numbers, which the caller cannot change while it waits.

use std::ffi::c_long;

use rustix::io::{Errno, Result};

use crate::processes;
use crate::seccomp::{Answer, Call};

/// The first argument is a process or a thread, or zero for the caller.
pub(super) const TUNING_CALLS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

pub(super) const SIGNAL_CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// `None` if the call is of another kind.
pub(super) fn answer(call: &Call) -> Option<Result<Answer>> {
    let (first, second) = (call.int(0), call.int(1));
    let target = match call.number {
        libc::SYS_fcntl => Some(call.int(2)),
        // Their first argument says whether the second is a process, a group or a whole user.
        libc::SYS_setpriority => [second, second.saturating_neg()].get(first as usize).copied(),
        libc::SYS_ioprio_set => {
            [second, second.saturating_neg()].get(first.wrapping_sub(1) as usize).copied()
        }
        number if TUNING_CALLS.contains(&number) || SIGNAL_CALLS.contains(&number) => Some(first),
        _ => return None,
    };
    Some(target.ok_or(Errno::PERM).and_then(check).map(|()| Answer::Proceed))
}

/// `target` is as for `kill`: a process, zero for the caller's own, or a negated group.
fn check(target: i32) -> Result<()> {
    match target {
        0 => Ok(()),
        -1 => Err(Errno::PERM),
        1.. => match processes::is_descendant(target) {
            Some(true) => Ok(()),
            Some(false) => Err(Errno::PERM),
            None => Err(Errno::SRCH),
        },
        // A group lies within one session, and the command's sessions hold no one else.
        _ => {
            let own = processes::descendants().unwrap_or_default();
            own.iter()
                .any(|process| process.group == target.saturating_neg())
                .then_some(())
                .ok_or(Errno::SRCH)
        }
    }
}
