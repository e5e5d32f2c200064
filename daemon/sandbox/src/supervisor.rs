//! The process that starts one command, and stays until the last of its processes is gone.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};

use crate::error::Context;
use crate::fallback::Broker;
use crate::keeper::Tier;
use crate::message::{Control, Reply, Task};
use crate::spec::{Exit, Limits, Mount};
use crate::watchdog::Watchdog;
use crate::wire::Channel;
use crate::{exec, job, processes, sys};

/// How long processes may outlive the command: the reader in `> >(tee log)` is not a straggler.
const GRACE: Duration = Duration::from_millis(100);
const KILL_INTERVAL: Duration = Duration::from_millis(5);
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Started {
    /// Also the id of the command's session and process group.
    pub pid: Pid,
    pub broker: Option<Broker>,
    pub mount: Option<Mount>,
}

pub(crate) fn serve<T: Tier>(tier: &T, daemon: &Channel, children: SignalFd) -> ! {
    // The keeper's group has no id in the PID namespace.
    let ready = rustix::process::setpgid(None, None)
        .cannot("start a process group")
        .and_then(|()| processes::adopt_orphans())
        .and_then(|()| tier.prepare());
    daemon.report(&ready, &[]);
    let Ok(prepared) = ready else { sys::exit(0) };
    let Ok((task, mut descriptors)) = daemon.receive::<Task>() else { sys::exit(0) };

    let mount = descriptors.pop_if(|_| task.is_mounted);
    let started = exec::disarm_folders(&mut descriptors)
        .and_then(|()| tier.launch(prepared, &task, &descriptors, mount));
    drop::<Vec<OwnedFd>>(descriptors);
    let Ok(mut started) = started else {
        daemon.report(&started, &[]);
        sys::exit(0)
    };
    let mount = started.mount.take();
    let is_reusable = mount.as_ref().is_some_and(|mount| mount.is_reusable);
    let _ = daemon
        .send(&Reply::Started { is_reusable }, mount.as_ref().map(|mount| mount.top.as_fd()).as_slice());
    drop(mount);

    let mut tree = Tree { started, children, status: None, limits: task.limits, paused: Vec::new() };
    let mut end = tree.watch(daemon, false);
    if end == End::Left && task.may_leave_job && !job::is_only_build_servers() {
        tree.paused = job::pause();
        let _ = daemon.send(&Reply::Ended { exit: Exit { has_job: true, ..tree.exit(End::Gone) } }, &[]);
        end = tree.watch(daemon, true);
    }
    tree.kill();
    let _ = daemon.send(&Reply::Ended { exit: tree.exit(end) }, &[]);
    // Leaving unmounts the view. That can wait until the daemon has answered its caller.
    while daemon.receive::<Control>().is_ok() {}
    sys::exit(0)
}

/// Why a supervisor stops watching.
#[derive(PartialEq)]
enum End {
    /// No process is left.
    Gone,
    /// The first process has ended, and others have not.
    Left,
    Asked,
    /// They went past a limit, which this says.
    Limit(String),
}

/// The processes of a command. Orphans among them become this process's children.
struct Tree {
    started: Started,
    children: SignalFd,
    /// Of the first process, once it has ended.
    status: Option<WaitStatus>,
    limits: Limits,
    paused: Vec<Pid>,
}

impl Tree {
    fn watch(&mut self, daemon: &Channel, is_job: bool) -> End {
        let mut watchdog = Watchdog::new(self.limits, is_job);
        let mut grace_ends = None;
        loop {
            let (child_ended, daemon_spoke) =
                self.sleep(Some(daemon), grace_ends.unwrap_or(watchdog.next_sample()));
            if child_ended && !self.reap() {
                return End::Gone;
            } else if child_ended && is_job && job::is_only_build_servers() {
                return End::Left;
            }
            if daemon_spoke {
                match daemon.receive() {
                    Ok((Control::Signal { number }, _)) => self.signal(number),
                    Ok((Control::Describe, _)) => {
                        drop(daemon.send(&Reply::Described { status: job::status() }, &[]))
                    }
                    Ok((Control::Resume, _)) => job::resume(&std::mem::take(&mut self.paused)),
                    Ok((Control::Kill, _)) | Err(_) => return End::Asked,
                }
            }
            if self.status.is_some() && !is_job {
                if Instant::now() >= *grace_ends.get_or_insert_with(|| Instant::now() + GRACE) {
                    return End::Left;
                }
            } else if let Some(limit) = watchdog.exceeded() {
                return End::Limit(limit);
            }
        }
    }

    fn exit(&self, end: End) -> Exit {
        let signal = self.status.and_then(WaitStatus::terminating_signal);
        let code =
            self.status.and_then(WaitStatus::exit_status).unwrap_or(128 + signal.unwrap_or(libc::SIGKILL));
        let (stragglers, file_mb) = (end == End::Left, self.limits.file_mb);
        let limit = match end {
            End::Limit(limit) => Some(limit),
            _ => (code == 128 + libc::SIGXFSZ && file_mb > 0)
                .then(|| format!("a file grew past the limit of {file_mb} MB")),
        };
        Exit { code, stragglers, has_job: false, limit }
    }

    /// Waits for an event, and serves the broker's. Says whether a child ended, and whether the daemon spoke.
    fn sleep(&mut self, daemon: Option<&Channel>, deadline: Instant) -> (bool, bool) {
        let broker = self.started.broker.as_mut().filter(|_| daemon.is_some());
        let deadline =
            broker.as_ref().and_then(|broker| broker.next_due()).map_or(deadline, |due| due.min(deadline));
        let sources =
            [Some(self.children.as_fd()), daemon.map(AsFd::as_fd), broker.as_deref().map(AsFd::as_fd)];
        let mut polled: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout =
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
        if rustix::event::poll(&mut polled, Some(&timeout)).is_err_and(|error| error != Errno::INTR) {
            // Something took away the means to watch the command, so it may not go on.
            processes::kill_descendants();
            return (true, false);
        }
        let [child, daemon, call] =
            [0, 1, 2].map(|index| polled.get(index).map_or(PollFlags::empty(), PollFd::revents));
        if let Some(broker) = broker {
            if call.contains(PollFlags::IN) {
                broker.serve_one();
            }
            broker.catch_up();
        }
        (!child.is_empty(), !daemon.is_empty())
    }

    /// Collects the children that have ended, and says whether any are left.
    fn reap(&mut self) -> bool {
        let _ = self.children.read_signal();
        loop {
            match rustix::process::wait(WaitOptions::NOHANG | processes::ANY_CHILD) {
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
        let start = Instant::now();
        while self.reap() {
            if start.elapsed() > KILL_PATIENCE {
                // They fork faster than they can be listed. The keeper answers this by ending all in the sandbox.
                sys::exit(1);
            }
            processes::kill_descendants();
            self.sleep(None, Instant::now() + KILL_INTERVAL);
        }
    }
}
