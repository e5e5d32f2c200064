//! The daemon's handles on a grant's keeper and on a running command.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Kind, Result};
use crate::launcher::Launcher;
use crate::message::{Blueprint, Control, Order, Reply, Task};
use crate::namespaces::HostSockets;
use crate::spec::{Confinement, Exit, Job, SandboxSpec};
use crate::wire::Channel;

/// What the commands of one grant share: a home, temporary folders, caches and loopback.
#[derive(Debug)]
pub struct Sandbox {
    launcher: Launcher,
    blueprint: Blueprint,
    host_sockets: Option<HostSockets>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    keeper: Channel,
    spare: Option<Spare>,
}

/// A supervisor that waits for its command.
#[derive(Debug)]
struct Spare {
    channel: Channel,
    known_ready: bool,
}

impl State {
    fn order_spare(&self) -> Result<Spare> {
        let (channel, far) = Channel::pair()?;
        self.keeper.send(&Order::Supervise, &[far.as_fd()])?;
        Ok(Spare { channel, known_ready: false })
    }
}

impl Sandbox {
    pub(crate) fn new(launcher: Launcher, blueprint: Blueprint) -> Result<Self> {
        let mut state = State { keeper: launcher.keeper(&blueprint)?, spare: None };
        let spare = state.order_spare()?;
        spare.channel.reply()?;
        state.spare = Some(Spare { known_ready: true, ..spare });
        let host_sockets = HostSockets::unless_landlock_covers(&blueprint);
        Ok(Self { launcher, blueprint, host_sockets, state: Mutex::new(state) })
    }

    pub fn spec(&self) -> &SandboxSpec {
        &self.blueprint.spec
    }

    /// The private home folder, as a command sees it.
    pub fn home(&self) -> PathBuf {
        self.private(&self.spec().exposure.home, crate::fallback::HOME)
    }

    /// The private temporary folder, as a command sees it.
    pub fn tmp(&self) -> PathBuf {
        self.private(Path::new("/tmp"), "tmp")
    }

    /// The private home and temporary directories: the host's path that each stands for, and where its files are.
    pub fn private_dirs(&self) -> Vec<(PathBuf, PathBuf)> {
        let SandboxSpec { tier, scratch, exposure, .. } = self.spec();
        let home = if *tier == Confinement::Landlock { crate::fallback::HOME } else { "home" };
        let temporary = crate::namespaces::TEMPORARY.map(|(path, name)| (path.into(), scratch.join(name)));
        [(exposure.home.clone(), scratch.join(home))].into_iter().chain(temporary).collect()
    }

    fn private(&self, mounted_at: &Path, name: &str) -> PathBuf {
        match self.spec().tier {
            Confinement::Namespaces => mounted_at.to_owned(),
            Confinement::Landlock => self.spec().scratch.join(name),
        }
    }

    /// Has the next command's supervisor made ready, without waiting for it.
    pub fn prepare(&self) {
        let mut state = self.state();
        if state.spare.is_none() {
            // A failure comes up again in `start`, which can report it.
            state.spare = state.order_spare().ok();
        }
    }

    /// Returns once the command is confined and started.
    pub fn start(&self, job: Job) -> Result<Running> {
        let Job {
            view,
            mount,
            program,
            argv,
            env,
            cwd,
            umask,
            stdio,
            extra_fd,
            mut hidden,
            configs,
            sockets,
            limits,
        } = job;
        if let Some(host_sockets) = &self.host_sockets {
            hidden.extend(host_sockets.list()?);
        }
        let task = Task {
            view,
            is_mounted: mount.is_some(),
            program,
            argv,
            env,
            cwd,
            umask,
            hidden,
            configs,
            sockets,
            limits,
        };
        let descriptors: Vec<_> = stdio.iter().chain(&extra_fd).chain(&mount).map(AsFd::as_fd).collect();

        let mut retries = 2;
        let (channel, mount) = loop {
            match self.hand_over(&task, &descriptors) {
                Ok(Ok(started)) => break started,
                Ok(Err(error)) => return Err(error),
                Err(error) if retries == 0 => return Err(error),
                Err(error) => self.mend(error)?,
            }
            retries -= 1;
        };
        Ok(Running { channel, exit: None, mount })
    }

    /// The outer error is one after which the command has certainly not started, so it may be tried again.
    fn hand_over(
        &self,
        task: &Task,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Result<(Channel, Option<OwnedFd>)>> {
        let spare = {
            let mut state = self.state();
            state.spare.take().map_or_else(|| state.order_spare(), Ok)?
        };
        if !spare.known_ready {
            spare.channel.reply()?;
        }
        spare.channel.send(task, descriptors)?;
        match spare.channel.reply() {
            Err(error) if error.kind == Kind::Stale => Err(error),
            started => Ok(started.map(|(_, mut mount)| (spare.channel, mount.pop()))),
        }
    }

    fn mend(&self, error: Error) -> Result<()> {
        let mut state = self.state();
        state.spare = None;
        match error.kind {
            Kind::Stale => {
                state.keeper.send(&Order::Rebuild, &[]).and_then(|()| state.keeper.reply()).map(drop)
            }
            Kind::Gone => {
                if state.order_spare().and_then(|spare| spare.channel.reply()).is_err() {
                    state.keeper = self.launcher.keeper(&self.blueprint)?;
                }
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// A listener on the loopback that the sandbox's commands see.
    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener> {
        self.socket(&Order::Listen { address: address.to_string() }).map(TcpListener::from)
    }

    /// A socket that yields the IPv4 and TCP headers of each refusal of a connection on that loopback.
    pub fn resets(&self) -> Result<OwnedFd> {
        self.socket(&Order::WatchResets)
    }

    fn socket(&self, order: &Order) -> Result<OwnedFd> {
        if self.spec().tier == Confinement::Landlock {
            return Err(Error::new("the landlock tier has no network"));
        }
        let ask = || {
            let state = self.state();
            state.keeper.send(order, &[]).and_then(|()| state.keeper.reply())
        };
        let (_, mut descriptors) = ask().or_else(|error| self.mend(error).and_then(|()| ask()))?;
        descriptors.pop().ok_or_else(|| Error::new("the keeper sent no socket"))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A started command. Its descriptor becomes readable when it has ended.
///
/// Dropping this kills the command and unmounts its view, so drop it after the reply.
#[derive(Debug)]
pub struct Running {
    channel: Channel,
    exit: Option<Exit>,
    mount: Option<OwnedFd>,
}

impl Running {
    /// The command's overlay, with all that it has looked up, for a later [`Job::mount`]. `None` before
    /// Linux 6.15. Closing it may unmount it, which takes a while.
    pub fn take_mount(&mut self) -> Option<OwnedFd> {
        self.mount.take()
    }

    /// Signals the command's process group, as a terminal would.
    pub fn signal(&self, number: i32) {
        let _ = self.channel.send(&Control::Signal { number }, &[]);
    }

    /// Ends every process of the command.
    pub fn kill(&self) {
        let _ = self.channel.send(&Control::Kill, &[]);
    }

    /// Returns when no process of the command is left.
    pub fn wait(&mut self) -> Result<Exit> {
        if self.exit.is_none()
            && let (Reply::Ended { exit }, _) = self.channel.reply()?
        {
            self.exit = Some(exit);
        }
        self.exit.clone().ok_or_else(|| Error::new("the supervisor reported no exit"))
    }
}

impl AsFd for Running {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.exit.is_none() {
            self.kill();
            let _ = self.wait();
        }
    }
}
