//! The daemon's sockets on the loopback that a sandbox's commands see.
//!
//! With namespaces they are ordinary sockets. Without, a real listener would be open to every user of the machine, and a
//! granted port is taken by its server. So the daemon listens on a Unix socket that is named after the address, in a
//! directory that commands cannot reach, and supervisors hand it connections that they have made.

use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::files;
use crate::wire::Channel;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const REFUSALS: &str = "refusals";
/// A supervisor asks first whether the daemon listens, and makes the connection then.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn dir_in(scratch: &Path) -> PathBuf {
    scratch.join("ports")
}

/// Takes the TCP connections that commands make to one address.
#[derive(Debug)]
pub struct Listener {
    pub address: SocketAddr,
    /// Does not block, and is readable when a connection waits.
    pub socket: OwnedFd,
    pub acceptor: Acceptor,
}

/// How connections are taken from a listening socket.
#[derive(Debug, Default)]
pub struct Acceptor {
    is_handed_over: bool,
    /// Keeps a port that the daemon picked from being given to a command's server.
    _reservation: Option<OwnedFd>,
}

impl Acceptor {
    /// The connection does not block.
    pub fn accept(&self, listener: impl AsFd) -> io::Result<OwnedFd> {
        if !self.is_handed_over {
            return Ok(rustix::net::accept_with(listener, FLAGS)?);
        }
        let supervisor = rustix::net::accept_with(listener, SocketFlags::CLOEXEC)?;
        sockopt::set_socket_timeout(&supervisor, Timeout::Recv, Some(HANDOVER_PATIENCE))?;
        let connection = Channel::from(supervisor).receive::<bool>()?.1.pop();
        let connection = connection.ok_or(io::ErrorKind::ConnectionAborted)?;
        rustix::io::ioctl_fionbio(&connection, true)?;
        Ok(connection)
    }
}

impl Listener {
    pub(crate) fn direct(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self { address: local_address(&socket)?, socket, acceptor: Acceptor::default() })
    }

    pub(crate) fn handed_over(dir: &Path, address: SocketAddr) -> io::Result<Self> {
        let reserve = || -> io::Result<_> {
            let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
            let socket = rustix::net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
            Ok(rustix::net::bind(&socket, &address).map(|()| socket)?)
        };
        forget_closed(dir);
        let reservation = (address.port() == 0).then(reserve).transpose()?;
        let address = reservation.as_ref().map_or(Ok(address), local_address)?;
        let socket = bind(dir, &address.to_string(), SocketType::STREAM)?;
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Self { address, socket, acceptor: Acceptor { is_handed_over: true, _reservation: reservation } })
    }
}

/// Each command's proxy has another port, whose name would stay for as long as the grant.
fn forget_closed(dir: &Path) {
    for name in
        dir.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
    {
        // An open listener refuses a socket of this type with another error, and does not hear of it.
        if connect(dir, &name, SocketType::SEQPACKET)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            let _ = fs::remove_file(dir.join(name));
        }
    }
}

fn local_address(socket: &OwnedFd) -> io::Result<SocketAddr> {
    Ok(rustix::net::getsockname(socket)?.try_into()?)
}

/// A supervisor's way to one of the daemon's listeners.
pub(crate) struct Handover(Channel);

impl Handover {
    /// `None` if the daemon does not listen at `address`.
    pub fn to(dir: &Path, address: SocketAddr) -> Option<Self> {
        connect(dir, &address.to_string(), SocketType::STREAM).ok().map(|socket| Self(socket.into()))
    }

    pub fn send(&self, connection: OwnedFd) -> io::Result<()> {
        Ok(self.0.send(&true, &[connection.as_fd()])?)
    }
}

/// A socket on which supervisors report the connections that they refuse.
pub(crate) fn watch_refusals(dir: &Path) -> io::Result<OwnedFd> {
    bind(dir, REFUSALS, SocketType::DGRAM)
}

pub(crate) fn report_refusal(dir: &Path, address: SocketAddr) {
    if let Ok(daemon) = connect(dir, REFUSALS, SocketType::DGRAM) {
        let _ = rustix::net::send(daemon, address.to_string().as_bytes(), SendFlags::NOSIGNAL);
    }
}

/// Takes one message from [`crate::Sandbox::refusals`], and gives the IPv4 address that refused a connection.
pub fn next_refusal(socket: impl AsFd) -> io::Result<Option<SocketAddrV4>> {
    let mut message = [0; 80];
    let length = rustix::io::read(&socket, &mut message)?;
    let message = &message[..length];
    Ok(match sockopt::socket_domain(socket)? {
        AddressFamily::UNIX => String::from_utf8_lossy(message).parse().ok(),
        _ => sender_of(message),
    })
}

/// From the IPv4 and TCP headers of a packet.
fn sender_of(packet: &[u8]) -> Option<SocketAddrV4> {
    let address = *packet.get(12..)?.first_chunk::<4>()?;
    let port = *packet.get(usize::from(packet[0] & 0xf) * 4..)?.first_chunk()?;
    Some(SocketAddrV4::new(address.into(), u16::from_be_bytes(port)))
}

/// The directory's own path may be too long for a socket's address.
fn bind(dir: &Path, name: &str, kind: SocketType) -> io::Result<OwnedFd> {
    fs::create_dir_all(dir)?;
    let _ = fs::remove_file(dir.join(name));
    let (dir, socket) =
        (files::handle(dir)?, rustix::net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)?);
    rustix::net::bind(&socket, &SocketAddrUnix::new(files::path_of(&dir).join(name))?)?;
    Ok(socket)
}

fn connect(dir: &Path, name: &str, kind: SocketType) -> io::Result<OwnedFd> {
    let file = files::handle(dir.join(name))?;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(files::path_of(&file))?)?;
    Ok(socket)
}
