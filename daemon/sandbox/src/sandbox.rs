//! The daemon's handle on a grant's keeper.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Context, Error, Kind, Result};
use crate::files;
use crate::launcher::Launcher;
use crate::loopback::{self, Listener};
use crate::message::{Blueprint, Order, Reply, Task};
use crate::namespaces::HostSockets;
use crate::running::Running;
use crate::spec::{Confinement, Mount, RunSpec, SandboxSpec, TEMPORARY};
use crate::wire::Channel;

/// What the commands of one grant share: a home, temporary folders, caches, process ids and loopback.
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

/// The private temporary directories of a sandbox in `scratch`: the path that each stands for, and where its files are.
pub fn temporary_dirs(scratch: &Path) -> Vec<(PathBuf, PathBuf)> {
    TEMPORARY.iter().map(|(path, name)| (path.into(), scratch.join(name))).collect()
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

    /// Makes a directory in that folder, and in it a symlink to each of `files`, under that file's name.
    pub fn make_in_home(&self, dir: &Path, files: &[PathBuf]) -> std::io::Result<()> {
        let dir = files::make_folder(files::handle(&self.private_dirs()[0].1)?, dir)?;
        let named = files.iter().filter_map(|file| Some((Path::new(file.file_name()?), file)));
        named.into_iter().try_for_each(|(name, file)| files::make_link(&dir, name, file))
    }

    /// The private temporary folder, as a command sees it.
    pub fn tmp(&self) -> PathBuf {
        self.private(Path::new("/tmp"), "tmp")
    }

    /// Where the files of that folder are.
    pub fn stored_tmp(&self) -> PathBuf {
        self.spec().scratch.join("tmp")
    }

    /// The private home and temporary directories: the host's path that each stands for, and where its files are.
    pub fn private_dirs(&self) -> Vec<(PathBuf, PathBuf)> {
        let SandboxSpec { tier, scratch, exposure, .. } = self.spec();
        let home = if *tier == Confinement::Landlock { crate::fallback::HOME } else { "home" };
        [(exposure.home.clone(), scratch.join(home))].into_iter().chain(temporary_dirs(scratch)).collect()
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
    pub fn start(&self, spec: RunSpec) -> Result<(Running, Option<Mount>)> {
        let RunSpec {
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
            may_leave_job,
        } = spec;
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
            may_leave_job,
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
        Ok((Running::new(channel), mount))
    }

    /// The outer error is one after which the command has certainly not started, so it may be tried again.
    fn hand_over(
        &self,
        task: &Task,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Result<(Channel, Option<Mount>)>> {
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
            started => Ok(started.map(|(reply, mut mount)| {
                let is_reusable = matches!(reply, Reply::Started { is_reusable: true });
                (spare.channel, mount.pop().map(|top| Mount { top, is_reusable }))
            })),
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
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        let listener = match self.spec().tier {
            Confinement::Namespaces => {
                Listener::direct(self.socket(&Order::Listen { address: address.to_string() })?)
            }
            Confinement::Landlock => Listener::handed_over(&loopback::dir_in(&self.spec().scratch), address),
        };
        listener.cannot(format_args!("listen on {address}"))
    }

    /// A socket from which [`crate::next_refusal`] reads each refusal of a connection on that loopback.
    pub fn refusals(&self) -> Result<OwnedFd> {
        match self.spec().tier {
            Confinement::Namespaces => self.socket(&Order::WatchResets),
            Confinement::Landlock => loopback::watch_refusals(&loopback::dir_in(&self.spec().scratch))
                .cannot("watch for refused connections"),
        }
    }

    /// A TCP socket of that loopback, which does not block and is not connected.
    pub fn tcp_socket(&self, is_ipv6: bool) -> Result<OwnedFd> {
        self.socket(&Order::Socket { is_ipv6 })
    }

    /// Has a running command's overlay look up anew each path that nothing has open.
    pub fn forget_lookups(&self, mount: BorrowedFd<'_>) -> Result<()> {
        let state = self.state();
        state.keeper.send(&Order::ForgetLookups, &[mount]).and_then(|()| state.keeper.reply()).map(drop)
    }

    fn socket(&self, order: &Order) -> Result<OwnedFd> {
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
