//! Decides on a destination, and connects to the very address that was checked.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use portero_policy::net::{Host, scope};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Command;
use super::log::Failure;
use super::upstream::Via;

pub const PATIENCE: Duration = Duration::from_secs(30);
/// Behind a company's proxy the local resolver often never answers for outside names.
const PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// How long one address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

/// A recorded connection: to the destination, or to the user's proxy if that is named.
pub async fn dial(
    command: &Command,
    host: &Host,
    port: u16,
    is_tunnel: bool,
) -> Result<(TcpStream, Option<Via>), Failure> {
    if !command.reach.covers(host, port) {
        return Err(Failure::NotGranted);
    }
    let mut addresses = command.reach.local_addresses(host, port);
    let mut via = None;
    if addresses.is_empty() {
        via = command.upstream.via(host, port, is_tunnel).map_err(Failure::Unreachable)?;
        addresses = match (&via, resolve(command, host, port, via.is_some()).await) {
            // The user's proxy may know names that this machine does not.
            (Some(_), Err(_)) => Vec::new(),
            (_, found) => admitted(command, host, found.map_err(unreachable)?)?,
        };
    }
    if let Some(via) = &via {
        let found = within(PATIENCE, lookup_host((via.host.as_str(), via.port))).await;
        addresses = found.map_err(|error| unreachable(format!("your own proxy: {error}")))?.collect();
    }
    let whose = if via.is_some() { "your own proxy: " } else { "" };
    let stream = connect(addresses).await.map_err(|error| unreachable(format!("{whose}{error}")))?;
    let peer = (
        if via.is_some() { "proxy" } else { "address" },
        stream.peer_addr().map_err(unreachable)?.to_string(),
    );
    let by = ("by", if is_tunnel { "tunnel" } else { "http" }.to_owned());
    command.log.allowed(&format!("{host}:{port}"), &[by, peer])?;
    Ok((stream, via))
}

async fn resolve(
    command: &Command,
    host: &Host,
    port: u16,
    is_behind_proxy: bool,
) -> io::Result<Vec<SocketAddr>> {
    let name = match host {
        Host::Address(address) => return Ok(vec![(*address, port).into()]),
        Host::Name(name) => name.as_str(),
    };
    if let Some((_, address)) =
        command.settings.hosts.iter().find(|(fixed, _)| Host::parse(fixed).as_ref() == Ok(host))
    {
        return Ok(vec![(*address, port).into()]);
    }
    let patience = if is_behind_proxy { PATIENCE_BEHIND_PROXY } else { PATIENCE };
    Ok(within(patience, lookup_host((name, port))).await?.collect())
}

fn admitted(command: &Command, host: &Host, found: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Failure> {
    let (admitted, inward): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|&address| command.reach.admits(host, address));
    match inward.first().map(SocketAddr::ip) {
        Some(address) if admitted.is_empty() => Err(Failure::Refused(
            "net-private",
            format!(
                "it is at {address}, a {} address. Only an admin can allow that, by listing {host} in the policy's \
                 network.private; return status: blocked",
                scope(address)
            ),
        )),
        _ => Ok(admitted),
    }
}

/// The first of `addresses` to answer. One that is silent does not hold up the rest.
pub async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut untried, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(within(PATIENCE, TcpStream::connect(address)));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            },
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

pub fn unreachable(cause: impl ToString) -> Failure {
    Failure::Unreachable(cause.to_string())
}
