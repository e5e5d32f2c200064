//! Granted local ports and Unix sockets: a listener in the sandbox for each, relayed to the host's.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::net::Host;
use portero_protocol::short_address;
use portero_sandbox::Acceptor;
use tokio::net::UnixStream;

use super::dial::{connect, unreachable};
use super::log::Failure;
use super::service::Shared;
use super::{Command, relay};

/// What lies behind a listener, on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortForward {
    Port(SocketAddr),
    Socket(PathBuf),
}

impl PortForward {
    /// As `--net` spells it.
    fn target(&self) -> String {
        match self {
            Self::Port(address) => address.to_string(),
            Self::Socket(path) => format!("unix:{}", path.display()),
        }
    }

    fn is_open_to(&self, command: &Command) -> bool {
        match self {
            Self::Port(address) => command.reach.local_ports().contains(address),
            Self::Socket(path) => command.reach.sockets().contains(path),
        }
    }

    /// Records and relays one connection that waits at `listener`. Its error is why there was none.
    pub fn admit(&self, listener: &OwnedFd, acceptor: &Acceptor, shared: &Shared) -> io::Result<()> {
        // Held throughout, so that a command cannot end between a connection and its record.
        let running = shared.running();
        let client = acceptor.accept(listener)?;
        // Overlapping commands share the loopback, so any of them may be the client.
        let Some(command) = running.iter().rev().find(|command| self.is_open_to(command)).cloned() else {
            return Ok(());
        };
        let target = self.target();
        let allowed = self.check(&command).and_then(|()| shared.slots.take(&command)).and_then(|slot| {
            command.log.allowed(&target, &[("by", "relay".into())])?;
            Ok(slot)
        });
        match allowed {
            Ok(slot) => {
                running.iter().for_each(|command| command.log.may_have_connected());
                let forward = self.clone();
                shared.runtime.spawn(async move {
                    forward.relay(client, &command).await;
                    drop(slot);
                });
            }
            Err(failure) => drop(command.log.failed(&target, &failure)),
        }
        Ok(())
    }

    fn check(&self, command: &Command) -> Result<(), Failure> {
        match self {
            Self::Socket(path) if is_among(path, &command.gate_sockets) => Err(own_socket()),
            _ => Ok(()),
        }
    }

    async fn relay(&self, client: OwnedFd, command: &Arc<Command>) {
        match self.connect(command).await {
            Ok(server) => {
                let _ = rustix::net::sockopt::set_tcp_nodelay(&client, true);
                let _ = relay::both_ways(client, server).await;
            }
            Err(failure) => drop(command.log.failed(&self.target(), &failure)),
        }
    }

    async fn connect(&self, command: &Command) -> Result<OwnedFd, Failure> {
        match self {
            Self::Port(address) => {
                // A client of `localhost` stops at the first address that accepts, and here both do.
                let mut addresses =
                    command.reach.local_addresses(&Host::Name("localhost".into()), address.port());
                addresses = if addresses.contains(address) { addresses } else { vec![*address] };
                addresses.sort_by_key(|other| other != address);
                connect(addresses).await.and_then(relay::descriptor).map_err(unreachable)
            }
            Self::Socket(path) => {
                let server = connect_socket(path).await.map_err(unreachable)?;
                // Whatever the path has come to mean since it was checked.
                if server.peer_cred().map_err(unreachable)?.pid() == i32::try_from(std::process::id()).ok() {
                    return Err(own_socket());
                }
                Ok(server.into_std().map_err(unreachable)?.into())
            }
        }
    }
}

async fn connect_socket(path: &Path) -> io::Result<UnixStream> {
    let path = path.to_owned();
    // It blocks while the server's queue is full.
    let connect = move || short_address(&path, |path| std::os::unix::net::UnixStream::connect(path));
    let server = tokio::task::spawn_blocking(connect).await??;
    server.set_nonblocking(true)?;
    UnixStream::from_std(server)
}

fn own_socket() -> Failure {
    Failure::Refused("net-gate", "that is the gate's own socket, which no command may reach".into())
}

/// Whether `path` is one of `sockets`, under any name.
pub fn is_among(path: &Path, sockets: &[PathBuf]) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    sockets
        .iter()
        .any(|socket| socket == path || identity(path).is_some_and(|found| Some(found) == identity(socket)))
}
