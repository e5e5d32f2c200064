//! Watches a running command: its clock, its disk, its output, its view, its caller and its grant.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use portero_protocol::{Connection, MAX_MESSAGE, Request};
use portero_sandbox::{Exit, Running, Sandbox};
use portero_tree::disk_usage;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::output::Output;
use crate::error::{Error, Result};
use crate::view::Session;

pub const TICK: Duration = Duration::from_millis(100);
/// How long a command may take to end after a signal, and its caller to read the rest of its output after that.
const GRACE: Duration = Duration::from_secs(3);

/// Why a command did not come to its own end. Nothing of it lands.
#[derive(Debug)]
pub enum Cut {
    Timeout(Duration),
    /// The caller passed on this signal.
    Signal(i32),
    /// It went past a limit, which this says.
    Limit(String),
    /// Its caller, its grant or the daemon is gone, or its view is no longer safe, which this says.
    Interrupted(String),
}

impl Cut {
    pub fn disk_limit(megabytes: u64) -> Self {
        Self::Limit(over_disk(megabytes))
    }
}

pub fn over_disk(megabytes: u64) -> String {
    format!("it went past the disk limit of {megabytes} MB (limits.disk_mb)")
}

/// Measures a command's use of the disk now and then.
pub struct DiskWatch {
    pub megabytes: u64,
    bytes: u64,
    due: Instant,
}

impl DiskWatch {
    pub fn new(limits: &portero_policy::settings::Limits, session: &dyn Session) -> Self {
        Self {
            megabytes: limits.disk_mb,
            bytes: limits.disk_bytes(),
            due: Self::due_after(session.time_to_measure()),
        }
    }

    pub fn is_over(&mut self, session: &dyn Session, sandbox: &Sandbox) -> bool {
        let start = Instant::now();
        if start < self.due {
            return false;
        }
        let is_over = session.exceeds(self.bytes, disk_usage(&sandbox.spec().scratch, 0));
        self.due = Self::due_after(start.elapsed());
        is_over
    }

    /// Measuring takes a fiftieth of one core at most.
    fn due_after(cost: Duration) -> Instant {
        Instant::now() + Duration::from_secs(1).max(cost * 50)
    }
}

/// Waits until one of `sources` is ready, and says which are.
pub fn sleep<'a>(sources: impl Iterator<Item = (BorrowedFd<'a>, PollFlags)>, longest: Duration) -> Vec<bool> {
    let mut watched = Vec::from_iter(sources.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)));
    let _ = poll(&mut watched, Timespec::try_from(longest).ok().as_ref());
    watched.iter().map(|fd| !fd.revents().is_empty()).collect()
}

pub struct Wait<'a> {
    pub running: &'a mut Running,
    pub output: &'a mut Output,
    pub session: &'a mut dyn Session,
    pub sandbox: &'a Sandbox,
    pub disk: &'a mut DiskWatch,
    pub is_live: bool,
    pub timeout: Duration,
    /// Called a few times a second.
    pub upkeep: &'a dyn Fn(),
    /// Gives the reason once the command should be stopped.
    pub interruption: &'a dyn Fn() -> Option<&'static str>,
}

impl Wait<'_> {
    /// Returns once the command has ended and `caller` has its output. Only one that is not cut leaves a job.
    pub fn run(mut self, caller: &mut Connection) -> Result<(Exit, Option<Cut>)> {
        let (mut exit, cut) = self.watch(caller)?;
        if cut.is_some() {
            exit = Some(self.running.kill().map_err(Error::failed)?);
            self.output.note_end();
            let start = Instant::now();
            while !self.output.is_delivered() && start.elapsed() < GRACE {
                sleep(self.output.interests(), TICK);
                self.output.relay();
            }
        }
        let mut exit = exit.map_or_else(|| self.running.wait(), Ok).map_err(Error::failed)?;
        let over_limit = exit.limit.take().map(Cut::Limit);
        Ok((exit, cut.or(over_limit)))
    }

    fn watch(&mut self, caller: &mut Connection) -> Result<(Option<Exit>, Option<Cut>)> {
        let start = Instant::now();
        let (mut deadline, mut follow_at) = (self.timeout, TICK / 2);
        let (mut exit, mut cut) = (None, None);
        let mut upkeep_at = TICK;
        while exit.is_none() || !self.output.is_delivered() {
            let pause = if caller.has_line() {
                Duration::ZERO
            } else {
                TICK.min(deadline.saturating_sub(start.elapsed()))
            };
            let is_running = exit.is_none();
            let wakeup = self.session.wakeup().filter(|_| self.is_live && is_running);
            let own = [Some(caller.as_fd()), is_running.then(|| self.running.as_fd()), wakeup];
            let has_wakeup = wakeup.is_some();
            let ready = sleep(
                own.into_iter().flatten().map(|fd| (fd, PollFlags::IN)).chain(self.output.interests()),
                pause,
            );
            self.output.relay();
            let now = start.elapsed();
            if self.is_live && is_running && now >= upkeep_at {
                (self.upkeep)();
                upkeep_at = start.elapsed() + (TICK * 2).max((start.elapsed() - now) * 10);
            }

            if ready[0] || caller.has_line() {
                let Some(Request::Signal { number }) =
                    caller.line(MAX_MESSAGE).ok().and_then(|line| serde_json::from_slice(&line).ok())
                else {
                    return Ok((exit, Some(Cut::Interrupted("its caller went away".into()))));
                };
                self.running.signal(number);
                cut = Some(Cut::Signal(number));
                deadline = deadline.min(start.elapsed() + GRACE);
            } else if let Some(why) = (self.interruption)() {
                return Ok((exit, Some(Cut::Interrupted(why.into()))));
            } else if is_running && ready[1] {
                exit = Some(self.running.wait().map_err(Error::failed)?);
                self.output.note_end();
            } else if start.elapsed() >= deadline {
                return Ok((exit, cut.or(Some(Cut::Timeout(self.timeout)))));
            } else if self.disk.is_over(self.session, self.sandbox) {
                return Ok((exit, Some(Cut::disk_limit(self.disk.megabytes))));
            } else if self.is_live && is_running && (has_wakeup && ready[2] || start.elapsed() >= follow_at) {
                follow_at = start.elapsed() + TICK / 2;
                if let Err(error) = self.session.follow(self.sandbox) {
                    return Ok((exit, Some(Cut::Interrupted(error.to_string()))));
                }
            }
        }
        Ok((exit, cut))
    }
}
