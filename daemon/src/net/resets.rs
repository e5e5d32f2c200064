//! Notices a command that wants a local port which it was not granted.
//!
//! Such a connection never leaves the sandbox, which refuses it. This only explains that.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use super::log::Failure;
use super::service::Shared;

/// Takes one refusal from `socket`. Its error is why there was none.
pub fn notice(socket: &OwnedFd, shared: &Shared) -> io::Result<()> {
    let running = shared.running();
    let refused = portero_sandbox::next_refusal(socket)?;
    // With no server on the host either, the command is only waiting for one of its own.
    if let (Some(address), Some(command)) = (refused, running.last())
        && command.log.is_first_refusal(address)
        && host_listens(address)
    {
        command.log.failed(&address.to_string(), &Failure::NotGranted);
    }
    Ok(())
}

/// Goes by the kernel's table: a port that was not granted is not even probed.
fn host_listens(wanted: SocketAddrV4) -> bool {
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default());
    let mut listeners = tables.iter().flat_map(|table| table.lines()).filter_map(listener);
    listeners
        .any(|(address, port)| port == wanted.port() && (address.is_unspecified() || address == *wanted.ip()))
}

fn listener(line: &str) -> Option<(IpAddr, u16)> {
    const LISTENING: &str = "0A";
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':').filter(|_| fields.nth(1) == Some(LISTENING))?;
    // The table prints an address as 32-bit words in the machine's byte order.
    let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 16]>::try_from(&bytes[..]) {
        Ok(long) => Ipv6Addr::from(long).to_canonical(),
        Err(_) => Ipv4Addr::from(*bytes.first_chunk::<4>()?).into(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
}
