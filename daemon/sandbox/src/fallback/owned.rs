//! The listening sockets and terminals that a grant has open.
//!
//! Port and terminal numbers belong to the whole machine, and pass to somebody else once they are closed. An epoll
//! instance forgets a file just before that, and does not keep it open. So the keeper makes one, which serves all
//! its supervisors as a set of weak references.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Result;

#[derive(Clone, Copy)]
pub(super) enum Key {
    /// The address may be 0.0.0.0.
    Ipv4Listener(std::net::Ipv4Addr, u16),
    /// On `::1`, or on `::` for IPv6 alone.
    Ipv6Listener(u16),
    /// On `::`, for both versions.
    DualListener(u16),
    UnixListener,
    Terminal(u32),
}

impl Key {
    fn number(self) -> u64 {
        let (kind, port, rest) = match self {
            Self::Ipv4Listener(address, port) => (1, port, address.to_bits()),
            Self::Ipv6Listener(port) => (2, port, 0),
            Self::DualListener(port) => (3, port, 0),
            Self::UnixListener => (4, 0, 0),
            Self::Terminal(index) => (5, 0, index),
        };
        kind << 48 | u64::from(port) << 32 | u64::from(rest)
    }
}

#[derive(Clone)]
pub(super) struct Owned(Rc<OwnedFd>);

struct Member {
    number: u64,
    inode: u64,
    has_hung_up: bool,
}

impl Owned {
    pub fn new() -> Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?.into()))
    }

    pub fn add(&self, file: impl AsFd, key: Key) -> Result<()> {
        epoll::add(&self.0, file, EventData::new_u64(key.number()), EventFlags::ONESHOT)
    }

    /// A listener that was shut down is still open, but has given up its port.
    pub fn has_listener(&self, keys: &[Key]) -> bool {
        let is_wanted = |member: &Member| keys.iter().any(|key| key.number() == member.number);
        self.members().iter().any(|member| !member.has_hung_up && is_wanted(member))
    }

    pub fn is_listening(&self, inode: u64) -> bool {
        self.members().iter().any(|member| !member.has_hung_up && member.inode == inode)
    }

    pub fn has_terminal(&self, index: u32) -> bool {
        self.members().iter().any(|member| member.number == Key::Terminal(index).number())
    }

    /// None after an error, which allows nothing.
    fn members(&self) -> Vec<Member> {
        // Delivering a hang-up disarms its entry, which every supervisor can then see.
        let mut events = [const { MaybeUninit::uninit() }; 64];
        loop {
            match epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
                Ok(([], _)) => break,
                Ok(_) => {}
                Err(_) => return Vec::new(),
            }
        }
        let listing = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()));
        listing.unwrap_or_default().lines().filter_map(Member::parse).collect()
    }
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let field = |name| u64::from_str_radix(line.split_once(name)?.1.split_whitespace().next()?, 16).ok();
        let has_hung_up = field("events:")? & u64::from(EventFlags::HUP.bits()) == 0;
        Some(Self { number: field("data:")?, inode: field("ino:")?, has_hung_up })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_listener_counts_until_it_is_shut_down() {
        let (owned, listener) = (Owned::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        let key = Key::Ipv4Listener(Ipv4Addr::LOCALHOST, address.port());
        owned.add(&listener, key).unwrap();
        let _waiting = TcpStream::connect(address).unwrap();
        assert!(owned.has_listener(&[key]) && !owned.has_listener(&[Key::Ipv6Listener(address.port())]));
        rustix::net::shutdown(&listener, rustix::net::Shutdown::Both).unwrap();
        assert!(!owned.has_listener(&[key]));
    }
}
