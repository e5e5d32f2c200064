//! Connects a command to a listener of its own grant, or to one of the daemon's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{Shutdown, SocketAddrUnix};

use super::address::{Address, in_family_of, loopback_of};
use super::held::inode_of;
use super::{Sockets, unix};
use crate::fallback::owned::Key;
use crate::loopback::{Handover, report_refusal};
use crate::seccomp::{Answer, Call};
use crate::{files, sys};

const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// For a connection to the broker's own listener, whose queue is empty.
const HANDSHAKE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// A connection that waits for room in its listener's queue.
pub(super) struct Pending {
    /// `None` if the socket does not block, so that the call has returned.
    call: Option<Call>,
    inode: u64,
    socket: Rc<OwnedFd>,
    destination: Destination,
}

enum Destination {
    Port(SocketAddr),
    Socket(OwnedFd),
}

impl Destination {
    fn connect(&self, socket: &OwnedFd) -> Result<()> {
        match self {
            Self::Port(address) => connect_briefly(socket, address),
            Self::Socket(handle) => connect_briefly(socket, &SocketAddrUnix::new(files::path_of(handle))?),
        }
    }
}

impl Sockets {
    pub(super) fn connect(&mut self, call: &Call) -> Result<Answer> {
        let inode = inode_of(call)?;
        let socket = self.held.get(inode).ok_or(Errno::ISCONN)?;
        let destination = match Address::read(call, &socket)? {
            Address::Inet(asked) => {
                let target = loopback_of(asked).ok_or(Errno::NETUNREACH)?;
                if !self.is_own(target) {
                    self.connect_to_daemon(&socket, asked, target)?;
                    self.held.release(inode);
                    return Ok(Answer::Done);
                }
                Destination::Port(in_family_of(asked, target))
            }
            Address::Path(path) => {
                Destination::Socket(unix::destination(call, &path, &self.writable, &self.granted.sockets)?)
            }
            Address::Abstract => return Err(Errno::CONNREFUSED),
            // It talks to the kernel as it is, and can talk to nobody else.
            Address::Netlink { .. } => return Ok(Answer::Done),
        };
        let (call, answer) = match destination.connect(&socket) {
            Err(Errno::INTR) => (Some(call.clone()), Ok(Answer::Later)),
            Err(Errno::INPROGRESS) if is_connecting(&socket) => (None, Err(Errno::INPROGRESS)),
            outcome @ (Ok(()) | Err(Errno::INPROGRESS)) => {
                self.held.release(inode);
                return outcome.map(|()| Answer::Done);
            }
            Err(error) => return Err(error),
        };
        self.pending.push(Pending { call, inode, socket, destination });
        answer
    }

    pub(super) fn retry(&mut self) -> Vec<(Call, Result<Answer>)> {
        let mut finished = Vec::new();
        for pending in std::mem::take(&mut self.pending) {
            let Some(outcome) = self.outcome_of(&pending) else {
                self.pending.push(pending);
                continue;
            };
            if outcome.is_ok() {
                self.held.release(pending.inode);
            }
            finished.extend(pending.call.map(|call| (call, outcome.map(|()| Answer::Done))));
        }
        self.next_retry = Instant::now() + RETRY_INTERVAL;
        finished
    }

    fn outcome_of(&self, Pending { socket, destination, .. }: &Pending) -> Option<Result<()>> {
        let Destination::Port(address) = *destination else {
            return Some(destination.connect(socket)).filter(|outcome| *outcome != Err(Errno::INTR));
        };
        if is_connecting(socket) {
            if self.is_own(address) {
                return None;
            }
            // The kernel would go on asking for minutes, and a server of the host may get the port meanwhile.
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
        }
        Some(rustix::net::getpeername(socket).map(drop).map_err(|_| Errno::CONNREFUSED))
    }

    /// No other socket can listen where one of these does, since the filter keeps `SO_REUSEPORT` off them.
    fn is_own(&self, target: SocketAddr) -> bool {
        let port = target.port();
        match target.ip().to_canonical() {
            IpAddr::V4(ip) => self.owned.has_listener(&[
                Key::Ipv4Listener(ip, port),
                Key::Ipv4Listener(Ipv4Addr::UNSPECIFIED, port),
                Key::DualListener(port),
            ]),
            IpAddr::V6(_) => self.owned.has_listener(&[Key::Ipv6Listener(port), Key::DualListener(port)]),
        }
    }

    /// Connects to a listener that lasts for this one connection, and hands the far end to the daemon.
    fn connect_to_daemon(&self, socket: &OwnedFd, asked: SocketAddr, target: SocketAddr) -> Result<()> {
        let Some(daemon) = Handover::to(&self.granted.ports, target) else {
            report_refusal(&self.granted.ports, target);
            return Err(Errno::CONNREFUSED);
        };
        let pair = || -> std::io::Result<()> {
            let listener = TcpListener::bind((target.ip(), 0))?;
            listener.set_nonblocking(true)?;
            match connect_briefly(socket, &in_family_of(asked, listener.local_addr()?)) {
                Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let near = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
            loop {
                poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&HANDSHAKE))?;
                let (far, peer) = listener.accept()?;
                // Any user of the machine may have come first.
                if peer == (near.ip().to_canonical(), near.port()).into() {
                    return daemon.send(far.into());
                }
            }
        };
        pair().map_err(|_| {
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
            Errno::CONNREFUSED
        })
    }
}

/// The command decides whether the socket blocks, and its supervisor must not. `EINTR` means that it would have.
fn connect_briefly(socket: &OwnedFd, address: &impl SocketAddrArg) -> Result<()> {
    sys::interrupting(|| rustix::net::connect(socket, address))
}

fn is_connecting(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
        && rustix::net::getpeername(socket).is_err()
}
