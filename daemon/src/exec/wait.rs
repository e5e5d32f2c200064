//! Watches a running command: its clock, its disk, its caller and its grant.

use std::time::{Duration, Instant};

use portero_protocol::{Connection, MAX_MESSAGE, Request};
use portero_sandbox::{Exit, Running};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};

const TICK: Duration = Duration::from_millis(100);
/// How long a command may take to end after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// Why a command did not come to its own end. Nothing of it lands.
#[derive(Debug)]
pub enum Cut {
    Timeout(Duration),
    /// The caller passed on this signal.
    Signal(i32),
    /// It went past a limit, which this says.
    Limit(String),
    /// Its caller, its grant or the daemon is gone, which this says.
    Interrupted(&'static str),
}

impl Cut {
    pub fn disk_limit(megabytes: u64) -> Self {
        Self::Limit(format!("it went past the disk limit of {megabytes} MB (limits.disk_mb)"))
    }
}

/// Returns once no process of the command is left. `interruption` is asked often, and `over_disk` seldom.
pub fn wait(
    running: &mut Running,
    caller: &mut Connection,
    timeout: Duration,
    interruption: &dyn Fn() -> Option<&'static str>,
    over_disk: impl Fn() -> Option<Cut>,
) -> Result<(Exit, Option<Cut>)> {
    let start = Instant::now();
    let mut deadline = timeout;
    let mut measure_at = Duration::from_secs(1);
    let mut cut = None;
    loop {
        let mut watched = [PollFd::new(&running, PollFlags::IN), PollFd::new(caller, PollFlags::IN)];
        let pause = if caller.has_line() {
            Duration::ZERO
        } else {
            TICK.min(deadline.saturating_sub(start.elapsed()))
        };
        let _ = poll(&mut watched, Timespec::try_from(pause).ok().as_ref());
        let [ended, spoke] = watched.map(|fd| !fd.revents().is_empty());
        let mut end = None;
        if spoke || caller.has_line() {
            match caller.line(MAX_MESSAGE).ok().and_then(|line| serde_json::from_slice(&line).ok()) {
                Some(Request::Signal { number }) => {
                    running.signal(number);
                    cut = Some(Cut::Signal(number));
                    deadline = deadline.min(start.elapsed() + GRACE);
                }
                _ => end = Some(Cut::Interrupted("its caller went away")),
            }
        } else if let Some(why) = interruption() {
            end = Some(Cut::Interrupted(why));
        } else if ended {
            break;
        } else if start.elapsed() >= deadline {
            end = cut.take().or(Some(Cut::Timeout(timeout)));
        } else if start.elapsed() >= measure_at {
            let before = Instant::now();
            end = over_disk();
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
    let over_limit = exit.limit.take().map(Cut::Limit);
    Ok((exit, cut.or(over_limit)))
}
