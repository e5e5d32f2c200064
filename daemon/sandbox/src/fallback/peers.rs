//! Calls that act on another process, which must be one of the command's own or, for `kill`, of its grant's.
//!
//! Their targets are plain numbers, which the caller cannot change while it waits.

use std::ffi::c_long;

use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::processes::{self, Family, Kin};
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
pub(super) fn answer(call: &Call, family: Family) -> Option<Result<Answer>> {
    let (first, second) = (call.int(0), call.int(1));
    let target = match call.number {
        libc::SYS_kill if let Some(sent) = kill_siblings(first, second, family) => return Some(sent),
        libc::SYS_fcntl => Some(call.int(2)),
        // Their first argument says whether the second is a process, a group or a whole user.
        libc::SYS_setpriority => [second, second.saturating_neg()].get(first as usize).copied(),
        libc::SYS_ioprio_set => {
            [second, second.saturating_neg()].get(first.wrapping_sub(1) as usize).copied()
        }
        number if TUNING_CALLS.contains(&number) || SIGNAL_CALLS.contains(&number) => Some(first),
        _ => return None,
    };
    Some(target.ok_or(Errno::PERM).and_then(|target| check(target, family)).map(|()| Answer::Proceed))
}

/// `target` is as for `kill`: a process, zero for the caller's own, or a negated group.
fn check(target: i32, family: Family) -> Result<()> {
    match target {
        0 => Ok(()),
        _ if target == -1 || target == -processes::own_pid() => Err(Errno::PERM),
        1.. => match family.kin(target) {
            Some(Kin::Own) => Ok(()),
            Some(Kin::Sibling | Kin::Stranger) => Err(Errno::PERM),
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

/// Landlock keeps a command's signals within that command, so the broker sends those for the grant's jobs. `None` if
/// `target` is no such process or group.
fn kill_siblings(target: i32, number: i32, family: Family) -> Option<Result<Answer>> {
    let is_sibling = |pid: i32| family.kin(pid) == Some(Kin::Sibling);
    let mut pids = match target {
        -1 | 0 => return None,
        1.. => vec![target],
        _ => {
            let others = processes::trees().ok()?.1.into_iter().flatten();
            others
                .filter(|process| process.group == target.saturating_neg())
                .map(|process| process.pid)
                .collect()
        }
    };
    pids.retain(|&pid| is_sibling(pid));
    let send = |pid: i32| {
        // The descriptor comes before the check, so that an id which is used again gets no signal.
        let process = pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        match Signal::from_named_raw(number) {
            _ if !is_sibling(pid) => Err(Errno::SRCH),
            Some(signal) => pidfd_send_signal(process, signal),
            None if number == 0 => Ok(()),
            None => Err(Errno::INVAL),
        }
    };
    Some(pids.into_iter().map(send).reduce(Result::or)?.map(|()| Answer::Done))
}
