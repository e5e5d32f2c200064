//! Watches a running command: its clock, its disk, its caller and its grant.

use std::time::{Duration, Instant};

use portero_protocol::{Connection, MAX_MESSAGE, Request};
use portero_sandbox::{Exit, Running};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::grant::State;

const TICK: Duration = Duration::from_millis(100);
/// How long a command may take to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// Why a command did not come to its own end. Nothing of it lands.
#[derive(Debug)]
pub enum Cut {
    Timeout(Duration),
    /// The caller passed on a signal.
    Signal,
    /// By a rule, for a reason.
    Stopped(&'static str, String),
}

pub fn disk_limit(megabytes: u64) -> Cut {
    Cut::Stopped("limit", format!("it went past the disk limit of {megabytes} MB (limits.disk_mb)"))
}

/// Returns once no process of the command is left. `is_too_big` measures its disk.
pub fn wait(
    call: &Call<'_>,
    running: &mut Running,
    caller: &mut Connection,
    timeout: Duration,
    is_too_big: impl Fn() -> bool,
) -> Result<(Exit, Option<Cut>)> {
    let start = Instant::now();
    let (mut deadline, mut measure_at, mut cut) = (timeout, Duration::from_secs(1), None);
    loop {
        let mut watched = [PollFd::new(&running, PollFlags::IN), PollFd::new(caller, PollFlags::IN)];
        let pause = if caller.has_line() {
            Duration::ZERO
        } else {
            TICK.min(deadline.saturating_sub(start.elapsed()))
        };
        let _ = poll(&mut watched, Timespec::try_from(pause).ok().as_ref());
        let [ended, spoke] = watched.map(|fd| !fd.revents().is_empty());
        let stopped = |why: &str| Some(Cut::Stopped("interrupted", why.into()));
        let mut end = None;
        if spoke || caller.has_line() {
            match caller.line(MAX_MESSAGE).ok().and_then(|line| serde_json::from_slice(&line).ok()) {
                Some(Request::Signal { number }) => {
                    running.signal(number);
                    (cut, deadline) = (Some(Cut::Signal), deadline.min(start.elapsed() + GRACE));
                }
                _ => end = stopped("its caller went away"),
            }
        } else if matches!(call.grant.state(), State::Closed | State::Ended) {
            end = stopped("its grant was ended");
        } else if ended {
            break;
        } else if call.gate.is_stopping() {
            end = stopped("the daemon was stopped");
        } else if start.elapsed() >= deadline {
            end = cut.take().or(Some(Cut::Timeout(timeout)));
        } else if start.elapsed() >= measure_at {
            let before = Instant::now();
            end = is_too_big().then(|| disk_limit(call.policy.settings().limits.disk_mb));
            // Measuring takes a fiftieth of one core at most.
            measure_at = start.elapsed() + Duration::from_secs(1).max(before.elapsed() * 50);
        }
        if end.is_some() {
            running.kill();
            cut = end;
            break;
        }
    }
    let mut exit = running.wait().map_err(Error::failed)?;
    let over_limit = exit.limit.take().map(|limit| Cut::Stopped("limit", limit));
    Ok((exit, cut.or(over_limit)))
}
