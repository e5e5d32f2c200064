//! The process that holds a sandbox, and forks a supervisor for each command.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, Pid, WaitOptions};

use crate::error::{Context, Result};
use crate::message::{Blueprint, Order, Task};
use crate::spec::Confinement;
use crate::supervisor::{self, Started};
use crate::wire::Channel;
use crate::{fallback, namespaces, processes, sys};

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
        processes::adopt_orphans()?;
        Ok((tier, watch_children()?))
    });
    daemon.report(&tier, &[]);
    let Ok((mut tier, children)) = tier else { sys::exit(0) };

    while let Some((order, mut sockets)) = next_order(&daemon, &children) {
        match order {
            Order::Supervise => {
                let Some(channel) = sockets.pop().map(Channel::from) else { continue };
                let forked: Result<Option<Pid>> = sys::fork(T::NAMESPACES).cannot("fork a supervisor");
                match forked {
                    Ok(None) => {
                        drop(daemon);
                        supervisor::serve(&tier, &channel, children)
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
            Order::Socket { is_ipv6 } => {
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                let socket =
                    rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None)
                        .cannot("make a socket on the private loopback");
                daemon.report(&socket, &Vec::from_iter(socket.iter().map(AsFd::as_fd)));
            }
            Order::ForgetLookups => {
                let forgotten = sockets.iter().try_for_each(namespaces::forget_lookups);
                daemon.report(&forgotten.cannot("refresh the view"), &[]);
            }
            Order::Rebuild => daemon.report(&tier.rebuild(), &[]),
            Order::Mapped => {}
        }
    }
    sys::exit(0)
}

/// A descriptor that becomes readable when a child ends or stops. Supervisors inherit it, and with it their
/// deafness to every signal that can be blocked: a `pkill` in the sandbox can reach them.
fn watch_children() -> Result<SignalFd> {
    sys::reap_children_automatically(false);
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SigSet::all()
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&Signal::SIGCHLD.into(), flags))
        .cannot("watch for child processes")
}

/// `None` once the daemon has let go of the sandbox.
fn next_order(daemon: &Channel, children: &SignalFd) -> Option<(Order, Vec<OwnedFd>)> {
    loop {
        let mut watched = [PollFd::new(children, PollFlags::IN), PollFd::new(daemon, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None)).ok()?;
        if watched[0].revents().is_empty() {
            return daemon.receive().ok();
        }
        let _ = children.read_signal();
        if has_lost_a_supervisor() {
            // Nothing would hold that one's processes to their limits.
            processes::kill_descendants();
            while matches!(rustix::process::wait(processes::ANY_CHILD), Ok(_) | Err(Errno::INTR)) {
                processes::kill_descendants();
            }
        }
    }
}

/// Collects the supervisors that have ended, and says whether one was killed or stopped.
fn has_lost_a_supervisor() -> bool {
    let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | processes::ANY_CHILD;
    std::iter::from_fn(|| rustix::process::wait(options).ok()?)
        .any(|(_, status)| status.exit_status() != Some(0))
}
