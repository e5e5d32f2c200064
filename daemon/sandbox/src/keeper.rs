//! The process that holds a sandbox, and forks a supervisor for each command.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;
use rustix::process::{DumpableBehavior, Pid};

use crate::error::{Context, Result};
use crate::message::{Blueprint, Order, Task};
use crate::spec::Confinement;
use crate::supervisor::{self, Started};
use crate::wire::Channel;
use crate::{fallback, namespaces, sys};

/// One way of confining commands.
pub(crate) trait Tier: Sized {
    /// What a supervisor gets ready while it waits for its command.
    type Prepared;
    /// The namespaces that each command has to itself.
    const NAMESPACES: CloneFlags;

    /// In the keeper, once.
    fn set_up(blueprint: Blueprint, daemon: &Channel) -> Result<Self>;
    /// In the keeper, after a command has disturbed the sandbox.
    fn rebuild(&mut self) -> Result<()>;
    /// In the supervisor, ahead of the request.
    fn prepare(&self) -> Result<Self::Prepared>;
    /// In the supervisor, on the request's path.
    fn launch(
        &self,
        prepared: Self::Prepared,
        task: &Task,
        descriptors: &[OwnedFd],
        mount: Option<OwnedFd>,
    ) -> Result<Started>;
}

pub(crate) fn serve(daemon: Channel) -> ! {
    let Ok((blueprint, _)) = daemon.receive::<Blueprint>() else { sys::exit(0) };
    match blueprint.spec.tier {
        Confinement::Namespaces => keep::<namespaces::Namespaces>(blueprint, daemon),
        Confinement::Landlock => keep::<fallback::Fallback>(blueprint, daemon),
    }
}

fn keep<T: Tier>(blueprint: Blueprint, daemon: Channel) -> ! {
    let tier = T::set_up(blueprint, &daemon).and_then(|tier| {
        // Commands run as the same user, and must not trace their supervisor or borrow its descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("forbid tracing")?;
        Ok(tier)
    });
    daemon.report(&tier, &[]);
    let Ok(mut tier) = tier else { sys::exit(0) };

    while let Ok((order, mut sockets)) = daemon.receive() {
        match order {
            Order::Supervise => {
                let Some(channel) = sockets.pop().map(Channel::from) else { continue };
                let forked: Result<Option<Pid>> = sys::fork(T::NAMESPACES).cannot("fork a supervisor");
                match forked {
                    Ok(None) => {
                        drop(daemon);
                        supervisor::serve(&tier, &channel)
                    }
                    Ok(Some(_)) => {}
                    Err(_) => channel.report(&forked, &[]),
                }
            }
            Order::Listen { address } => {
                let listener = TcpListener::bind(&address).cannot(format_args!("listen on {address}"));
                daemon.report(&listener, &Vec::from_iter(listener.iter().map(AsFd::as_fd)));
            }
            Order::WatchResets => {
                let socket = sys::watch_resets().cannot("watch for refused connections");
                daemon.report(&socket, &Vec::from_iter(socket.iter().map(AsFd::as_fd)));
            }
            Order::Rebuild => daemon.report(&tier.rebuild(), &[]),
            Order::Mapped => {}
        }
    }
    sys::exit(0)
}
