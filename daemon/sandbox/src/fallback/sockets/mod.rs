//! Sockets without a network namespace.
//!
//! The broker makes each socket, and binds, listens and connects on its own descriptor of it, with its own copy of the
//! address. None of these calls ever proceeds in the command, which could swap the descriptor or the address meanwhile.

mod address;
mod connect;
mod held;
mod unix;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Instant;

use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use self::address::Address;
use self::connect::Pending;
use self::held::{Held, inode_of};
use super::owned::{Key, Owned};
use super::paths::Writable;
use crate::seccomp::{Answer, Call};
use crate::sys;

pub(super) const CALLS: &[std::ffi::c_long] =
    &[libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect];
pub(super) const TYPE_MASK: i32 = 0xf;

/// The daemon's listeners, which stand for what the grant may reach.
pub(super) struct Granted {
    /// See [`crate::loopback`].
    pub ports: PathBuf,
    /// Each listener, and the path by which commands ask for it.
    pub sockets: Vec<(PathBuf, PathBuf)>,
}

pub(super) struct Sockets {
    owned: Owned,
    writable: Writable,
    granted: Granted,
    landlock_abi: u32,
    held: Held,
    pending: Vec<Pending>,
    next_retry: Instant,
}

impl Sockets {
    pub fn new(owned: Owned, writable: Writable, granted: Granted, landlock_abi: u32) -> Self {
        let (held, next_retry) = (Held::new(), Instant::now());
        Self { owned, writable, granted, landlock_abi, held, pending: Vec::new(), next_retry }
    }

    /// `None` if the call is of another kind.
    pub fn answer(&mut self, call: &Call) -> Option<Result<Answer>> {
        Some(match call.number {
            libc::SYS_socket => self.make(call),
            libc::SYS_bind => self.with_free_ports(|sockets| sockets.bind(call)),
            libc::SYS_listen => self.with_free_ports(|sockets| sockets.listen(call)),
            libc::SYS_connect => self.connect(call),
            _ => return None,
        })
    }

    /// When [`Sockets::catch_up`] has work.
    pub fn next_due(&self) -> Option<Instant> {
        self.held.next_sweep().into_iter().chain((!self.pending.is_empty()).then_some(self.next_retry)).min()
    }

    /// Gives the calls that waited and now have their outcome.
    pub fn catch_up(&mut self) -> Vec<(Call, Result<Answer>)> {
        if self.held.next_sweep().is_some_and(|due| due <= Instant::now()) {
            self.held.sweep();
        }
        if self.next_retry <= Instant::now() { self.retry() } else { Vec::new() }
    }

    fn make(&mut self, call: &Call) -> Result<Answer> {
        let (family, kind, protocol) = (call.int(0), call.int(1) & TYPE_MASK, call.int(2));
        match (family, kind, protocol) {
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
            | (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, 0)
            // Runtimes list the interfaces this way. Changing anything takes a capability.
            | (libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_DGRAM, libc::NETLINK_ROUTE) => {}
            // Each datagram names its destination, in memory that the command can change.
            _ => return Err(Errno::PROTONOSUPPORT),
        }
        let flags = SocketFlags::from_bits_retain((call.int(1) & !TYPE_MASK) as u32);
        let file = rustix::net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32),
            flags | SocketFlags::CLOEXEC,
            None,
        )?;
        if matches!(family, libc::AF_INET | libc::AF_INET6) {
            sys::tie_to_loopback(&file)?;
        }
        self.held.add(&file)?;
        Ok(Answer::Opened { file, close_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    /// A socket that the command has closed keeps its port until the broker lets go of it too.
    fn with_free_ports(&mut self, step: impl Fn(&mut Self) -> Result<()>) -> Result<Answer> {
        match step(self) {
            Err(Errno::ADDRINUSE) if self.held.sweep() => step(self),
            outcome => outcome,
        }
        .map(|()| Answer::Done)
    }

    fn bind(&mut self, call: &Call) -> Result<()> {
        let inode = inode_of(call)?;
        let socket = self.held.get(inode).ok_or(Errno::INVAL)?;
        match Address::read(call, &socket)? {
            Address::Inet(address) if address::loopback_of(address).is_none() => Err(Errno::ADDRNOTAVAIL),
            Address::Inet(address) => rustix::net::bind(&socket, &address),
            Address::Path(path) => unix::bind(call, &socket, &path, &self.writable, self.landlock_abi),
            // Those names belong to the whole machine, and its programs trust whoever answers at some.
            Address::Abstract => Err(Errno::ACCESS),
            Address::Netlink { groups } => {
                self.held.release(inode);
                rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups))
            }
        }
    }

    fn listen(&mut self, call: &Call) -> Result<()> {
        let inode = inode_of(call)?;
        let Some(socket) = self.held.get(inode) else {
            // Servers that inherit a listener say so again. It keeps its first backlog.
            return if self.owned.is_listening(inode) { Ok(()) } else { Err(Errno::INVAL) };
        };
        if sockopt::socket_domain(&socket)? == AddressFamily::UNIX && !unix::has_path(&socket)? {
            return Err(Errno::INVAL);
        }
        rustix::net::listen(&socket, call.int(1))?;
        self.held.release(inode);
        self.owned.add(&socket, listener_key(&socket)?)
    }
}

fn listener_key(socket: &OwnedFd) -> Result<Key> {
    let Ok(address) = SocketAddr::try_from(rustix::net::getsockname(socket)?) else {
        return Ok(Key::UnixListener);
    };
    Ok(match address.ip().to_canonical() {
        IpAddr::V4(ip) => Key::Ipv4Listener(ip, address.port()),
        IpAddr::V6(ip) if ip.is_unspecified() && !sockopt::ipv6_v6only(socket)? => {
            Key::DualListener(address.port())
        }
        IpAddr::V6(_) => Key::Ipv6Listener(address.port()),
    })
}
