//! The process that starts one command, and stays until the last of its processes is gone.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal as NixSignal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use crate::error::{Context, Result};
use crate::fallback::Broker;
use crate::keeper::Tier;
use crate::message::{Control, Reply, Task};
use crate::spec::{Exit, Limits};
use crate::watchdog::Watchdog;
use crate::wire::Channel;
use crate::{exec, processes, sys};

/// How long processes may outlive the command: the reader in `> >(tee log)` is not a straggler.
const GRACE: Duration = Duration::from_millis(100);
const KILL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Started {
    /// Also the id of the command's session and process group.
    pub pid: Pid,
    pub broker: Option<Broker>,
    /// The overlay, if a later command can attach it too.
    pub mount: Option<OwnedFd>,
}

pub(crate) fn serve<T: Tier>(tier: &T, daemon: &Channel) -> ! {
    let ready = watch_children().and_then(|children| Ok((children, tier.prepare()?)));
    daemon.report(&ready, &[]);
    let Ok((children, prepared)) = ready else { sys::exit(0) };
    let Ok((task, mut descriptors)) = daemon.receive::<Task>() else { sys::exit(0) };

    let mount = descriptors.pop_if(|_| task.is_mounted);
    let mut started = exec::disarm_folders(&mut descriptors)
        .and_then(|()| tier.launch(prepared, &task, &descriptors, mount));
    drop::<Vec<OwnedFd>>(descriptors);
    let mount = started.as_mut().ok().and_then(|started| started.mount.take());
    daemon.report(&started, mount.as_ref().map(AsFd::as_fd).as_slice());
    drop(mount);
    let Ok(started) = started else { sys::exit(0) };

    let exit = Tree { started, children, status: None }.supervise(daemon, task.limits);
    let _ = daemon.send(&Reply::Ended { exit }, &[]);
    // Leaving unmounts the view. That can wait until the daemon has answered its caller.
    while daemon.receive::<Control>().is_ok() {}
    sys::exit(0)
}

/// A descriptor that becomes readable when a child ends.
fn watch_children() -> Result<SignalFd> {
    sys::reap_children_automatically(false);
    let signals = SigSet::from(NixSignal::SIGCHLD);
    signals
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK))
        .cannot("watch for child processes")
}

/// The processes of a command. Orphans among them become this process's children.
struct Tree {
    started: Started,
    children: SignalFd,
    /// Of the first process, once it has ended.
    status: Option<WaitStatus>,
}

impl Tree {
    fn supervise(mut self, daemon: &Channel, limits: Limits) -> Exit {
        let mut watchdog = Watchdog::new(limits);
        let mut grace_ends = None;
        let mut limit = None;
        let mut stragglers = false;
        let alive = loop {
            let (child_ended, daemon_spoke) =
                self.sleep(Some(daemon), grace_ends.unwrap_or(watchdog.next_sample()));
            if child_ended && !self.reap() {
                break false;
            }
            if daemon_spoke {
                match daemon.receive() {
                    Ok((Control::Signal { number }, _)) => self.signal(number),
                    Ok((Control::Kill, _)) | Err(_) => break true,
                }
            }
            if self.status.is_some() {
                stragglers = Instant::now() >= *grace_ends.get_or_insert_with(|| Instant::now() + GRACE);
            } else {
                limit = watchdog.exceeded();
            }
            if stragglers || limit.is_some() {
                break true;
            }
        };
        if alive {
            self.kill();
        }

        let signal = self.status.and_then(WaitStatus::terminating_signal);
        let code =
            self.status.and_then(WaitStatus::exit_status).unwrap_or(128 + signal.unwrap_or(libc::SIGKILL));
        if code == 128 + libc::SIGXFSZ && limits.file_mb > 0 {
            limit = Some(format!("a file grew past the limit of {} MB", limits.file_mb));
        }
        Exit { code, stragglers, limit }
    }

    /// Waits for an event, and serves the broker's. Says whether a child ended, and whether the daemon spoke.
    fn sleep(&self, daemon: Option<&Channel>, deadline: Instant) -> (bool, bool) {
        let broker = self.started.broker.as_ref().filter(|_| daemon.is_some());
        let sources = [Some(self.children.as_fd()), daemon.map(AsFd::as_fd), broker.map(AsFd::as_fd)];
        let mut polled: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout =
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
        if rustix::event::poll(&mut polled, Some(&timeout)).is_err_and(|error| error != Errno::INTR) {
            // Something took away the means to watch the command, so it may not go on.
            processes::kill_descendants();
            return (true, false);
        }
        let events = |index: usize| polled.get(index).map_or(PollFlags::empty(), PollFd::revents);
        if let Some(broker) = broker
            && events(2).contains(PollFlags::IN)
        {
            broker.serve_one();
        }
        (!events(0).is_empty(), !events(1).is_empty())
    }

    /// Collects the children that have ended, and says whether any are left.
    fn reap(&mut self) -> bool {
        let _ = self.children.read_signal();
        let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
        loop {
            match rustix::process::wait(WaitOptions::NOHANG | any_kind) {
                Ok(Some((pid, status))) if pid == self.started.pid && self.status.is_none() => {
                    self.status = Some(status);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn signal(&self, number: i32) {
        // Once the first process is reaped, its id may be someone else's.
        if let (None, Some(signal)) = (self.status, Signal::from_named_raw(number)) {
            let _ = rustix::process::kill_process_group(self.started.pid, signal);
        }
    }

    fn kill(&mut self) {
        self.signal(libc::SIGKILL);
        while self.reap() {
            processes::kill_descendants();
            self.sleep(None, Instant::now() + KILL_INTERVAL);
        }
    }
}
