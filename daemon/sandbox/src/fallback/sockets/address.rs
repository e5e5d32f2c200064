//! The broker's copy of the address in a call.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};

use crate::seccomp::Call;

/// A firewall rule in every Docker container sends connections from here to Docker's DNS resolver, whoever listens.
const DOCKER_RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);

pub(super) enum Address {
    Inet(SocketAddr),
    Path(Vec<u8>),
    Abstract,
    Netlink { groups: u32 },
}

impl Address {
    /// From the arguments of `bind` or `connect`.
    pub fn read(call: &Call, socket: &OwnedFd) -> Result<Self> {
        let length = usize::try_from(call.int(2)).ok();
        let length = length.filter(|&length| length <= size_of::<libc::sockaddr_storage>());
        let bytes = call.bytes(1, length.ok_or(Errno::INVAL)?)?;
        let family = u16::from_ne_bytes(field(&bytes, 0)?);
        if family != rustix::net::sockopt::socket_domain(socket)?.as_raw() {
            return Err(Errno::AFNOSUPPORT);
        }
        let inet = |ip: IpAddr| Ok(Self::Inet((ip, u16::from_be_bytes(field(&bytes, 2)?)).into()));
        match i32::from(family) {
            libc::AF_INET => inet(field::<4>(&bytes, 4)?.into()),
            libc::AF_INET6 => inet(field::<16>(&bytes, 8)?.into()),
            libc::AF_NETLINK => Ok(Self::Netlink { groups: u32::from_ne_bytes(field(&bytes, 8)?) }),
            _ => Ok(match bytes[2..].split(|&byte| byte == 0).next() {
                None | Some([]) => Self::Abstract,
                Some(path) => Self::Path(path.to_vec()),
            }),
        }
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}

/// The loopback address that a connection to `address` ends at, if it stays on the machine.
pub(super) fn loopback_of(address: SocketAddr) -> Option<SocketAddr> {
    let ip = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    (ip.is_loopback() && ip != DOCKER_RESOLVER).then_some((ip, address.port()).into())
}

/// `target`, as a socket of the same family as `model` spells it.
pub(super) fn in_family_of(model: SocketAddr, target: SocketAddr) -> SocketAddr {
    match target.ip() {
        IpAddr::V4(ip) if model.is_ipv6() => (ip.to_ipv6_mapped(), target.port()).into(),
        _ => target,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_has_one_meaning_and_nothing_else_has_any() {
        let meaning = |text: &str| loopback_of(text.parse().unwrap()).map(|address| address.to_string());
        for spelling in ["127.0.0.1:80", "0.0.0.0:80", "[::ffff:127.0.0.1]:80", "[::ffff:0.0.0.0]:80"] {
            assert_eq!(meaning(spelling).unwrap(), "127.0.0.1:80");
        }
        assert_eq!(meaning("[::]:80").unwrap(), "[::1]:80");
        for other in ["192.0.2.1:80", "[::ffff:192.0.2.1]:80", "[::127.0.0.1]:80", "127.0.0.11:53"] {
            assert_eq!(meaning(other), None);
        }
    }
}
