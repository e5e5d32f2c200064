//! Shows ports of a grant's loopback on the host's 127.0.0.1.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use portero_tree::lock;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::relay;
use super::service::{RETRY_ACCEPT, Service};
use crate::error::{Context, Error, Result};

/// Further connections to one port wait in its queue.
const MOST_CONNECTIONS: usize = 256;

/// Makes a TCP socket on the grant's loopback, for IPv6 or not. It may block.
pub type MakeSocket = Arc<dyn Fn(bool) -> io::Result<OwnedFd> + Send + Sync>;

/// Ports that are taken for a grant, and not yet served.
pub struct Reserved(Vec<(u16, TcpListener)>);

#[derive(Default)]
pub struct Published {
    served: Mutex<Option<Served>>,
    /// Set once the grant's servers are known to use the host's own port numbers. These are then only listed.
    shared: Mutex<Option<BTreeSet<u16>>>,
}

struct Served {
    service: Service,
    ports: BTreeMap<u16, JoinHandle<()>>,
}

impl Published {
    /// Takes those of `ports` that it does not have, or none. `is_own` says whether the grant's server has a port.
    pub fn reserve(&self, ports: &BTreeSet<u16>, is_own: impl Fn(u16) -> bool) -> Result<Reserved> {
        if let Some(shared) = &mut *lock(&self.shared) {
            let mut others = ports.difference(shared).filter(|&&port| !is_own(port));
            others.try_for_each(|&port| take(port).map(drop))?;
            shared.extend(ports);
            return Ok(Reserved(Vec::new()));
        }
        let served = lock(&self.served);
        let new =
            ports.iter().filter(|port| served.as_ref().is_none_or(|served| !served.ports.contains_key(port)));
        new.map(|&port| Ok((port, take(port)?))).collect::<Result<_>>().map(Reserved)
    }

    pub fn serve(&self, reserved: Reserved, make_socket: &MakeSocket) -> Result<()> {
        let mut served = lock(&self.served);
        for (port, listener) in reserved.0 {
            let step = format!("publish port {port}");
            let Served { service, ports } = match &mut *served {
                Some(served) => served,
                none => {
                    none.insert(Served { service: Service::start().cannot(&step)?, ports: BTreeMap::new() })
                }
            };
            let _inside = service.shared.runtime.enter();
            let listener =
                listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
            ports.insert(port, tokio::spawn(accept(listener.cannot(&step)?, port, make_socket.clone())));
        }
        Ok(())
    }

    pub fn ports(&self) -> Vec<u16> {
        let shared = lock(&self.shared).clone();
        Vec::from_iter(shared.unwrap_or_else(|| self.served_ports()))
    }

    fn served_ports(&self) -> BTreeSet<u16> {
        lock(&self.served).iter().flat_map(|served| served.ports.keys().copied()).collect()
    }

    /// Leaves the ports to the grant's servers, which listen on the host's loopback themselves.
    pub fn give_way(&self) {
        lock(&self.shared).get_or_insert_default().extend(self.served_ports());
        self.stop_serving();
    }

    pub fn close(&self) {
        lock(&self.shared).take();
        self.stop_serving();
    }

    /// Returns once the ports are free.
    fn stop_serving(&self) {
        if let Some(Served { service, ports }) = lock(&self.served).take() {
            ports.into_values().for_each(|task| service.end(task));
        }
    }
}

fn take(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::refused(format!(
            "cannot publish port {port}: it is in use on 127.0.0.1, by another grant or program. Free it, or choose \
             another; `portero status` lists the grants' ports"
        )),
        _ => Error::refused(format!("cannot publish port {port}: {error}")),
    })
}

async fn accept(listener: tokio::net::TcpListener, port: u16, make_socket: MakeSocket) {
    let (slots, mut connections) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), JoinSet::new());
    while let Ok(slot) = slots.clone().acquire_owned().await {
        while connections.try_join_next().is_some() {}
        let Ok((client, _)) = listener.accept().await else {
            sleep(RETRY_ACCEPT).await;
            continue;
        };
        let make_socket = make_socket.clone();
        connections.spawn(async move {
            let _slot = slot;
            // A server on `localhost` may have either address.
            let server = match connect((Ipv4Addr::LOCALHOST, port).into(), &make_socket).await {
                Err(_) => connect((Ipv6Addr::LOCALHOST, port).into(), &make_socket).await?,
                Ok(server) => server,
            };
            relay::both_ways(relay::descriptor(client)?, relay::descriptor(server)?).await
        });
    }
}

async fn connect(address: SocketAddr, make_socket: &MakeSocket) -> io::Result<TcpStream> {
    let make_socket = make_socket.clone();
    let socket = spawn_blocking(move || make_socket(address.is_ipv6())).await??;
    TcpSocket::from_std_stream(socket.into()).connect(address).await
}
