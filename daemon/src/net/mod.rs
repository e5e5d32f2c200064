//! Network by grant.
//!
//! A sandbox has only its own loopback. For a grant with `--net`, the daemon listens there: a proxy
//! for each command, and a forwarded listener for each local port and Unix socket. Nothing else leads out.

mod dial;
mod forward;
mod log;
mod proxy;
mod publish;
mod relay;
mod resets;
mod service;
mod upstream;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use portero_ledger::{Entry, Ledger};
use portero_policy::net::Reach;
use portero_policy::{Authority, Policy, settings};
use portero_protocol::{Home, Socket, short_address};
use portero_sandbox::{Acceptor, RunSpec, Sandbox};
use portero_tree::{Scratch, ScratchDir, lock};
use tokio::task::JoinHandle;

use crate::error::{Context, Error, Result};
use forward::PortForward;
use log::ConnectionLog;
pub use log::Traffic;
pub use publish::{MakeSocket, Published, Reserved};
use service::Service;
use upstream::Upstream;
pub use upstream::without_password;

/// One grant's listeners and connections. There are none while it has no command and no job.
#[derive(Default)]
pub struct Network(Mutex<Arc<Mutex<Option<Served>>>>);

struct Served {
    service: Service,
    /// Each Unix socket's listener, in a folder of its own, and the path at which commands see it.
    sockets: Vec<(Scratch, PathBuf)>,
}

/// What decides and records one command's connections.
struct Command {
    reach: Reach,
    settings: settings::Network,
    upstream: Upstream,
    gate_sockets: [PathBuf; 2],
    log: ConnectionLog,
}

/// What one command may reach, and where that is recorded.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub settings: &'a settings::Network,
    /// The grant's `--net` entries.
    pub entries: &'a [String],
    pub parent_env: &'a [(OsString, OsString)],
    pub home: &'a Home,
    pub scratch: &'a ScratchDir,
    pub ledger: &'a Arc<Ledger>,
    /// The request's record.
    pub request: &'a Entry,
}

impl Network {
    /// Opens what the grant may reach to the command in `spec`, which is about to start in `sandbox`.
    pub fn attach(&self, access: Access<'_>, sandbox: &Sandbox, spec: &mut RunSpec) -> Result<Attached> {
        spec.env.retain(|(name, _)| !upstream::names_proxy(name));
        let Access { settings, entries, .. } = access;
        if entries.is_empty() && settings.allow.is_empty() {
            return Ok(Attached::default());
        }
        let command = Arc::new(Command {
            reach: Reach::new(settings, entries)
                .cannot("open the grant's network under the policy as it is now")?,
            settings: settings.clone(),
            upstream: Upstream::new(access.parent_env),
            gate_sockets: gate_sockets(access.home),
            log: ConnectionLog::new(access.ledger.clone(), access.request),
        });
        let mut share = Share { served: lock(&self.0).clone(), command, proxy: None };
        share.open(access.scratch, sandbox, spec)?;
        Ok(Attached(Some(share)))
    }

    /// The grant's sandbox is going away. Commands that still run in it keep their connections.
    pub fn close(&self) {
        *lock(&self.0) = Arc::default();
    }
}

/// Checks a grant's `--net` entries.
pub fn vet(policy: &Policy, authority: &Authority, home: &Home) -> Result<()> {
    if authority.net.is_empty() {
        return Ok(());
    }
    let reach = Reach::new(&policy.settings().network, &authority.net).map_err(Error::usage)?;
    if let Some(path) = reach.sockets().iter().find(|path| forward::is_among(path, &gate_sockets(home))) {
        return Err(Error::usage(format!(
            "unix:{} is the gate's own socket, which no command may reach",
            path.display()
        )));
    }
    Ok(())
}

fn gate_sockets(home: &Home) -> [PathBuf; 2] {
    [Socket::Gate, Socket::Control].map(|which| home.socket(which))
}

/// A command's share of the network. Dropping it ends the command's connections through the proxy.
#[derive(Default)]
pub struct Attached(Option<Share>);

struct Share {
    served: Arc<Mutex<Option<Served>>>,
    command: Arc<Command>,
    proxy: Option<JoinHandle<()>>,
}

impl Share {
    fn open(&mut self, scratch: &ScratchDir, sandbox: &Sandbox, spec: &mut RunSpec) -> Result<()> {
        const OPEN: &str = "open the grant's network";
        let (mut served, reach) = (lock(&self.served), &self.command.reach);
        let Served { service, sockets } = match &mut *served {
            Some(served) => served,
            none => none.insert(Served { service: Service::start().cannot(OPEN)?, sockets: Vec::new() }),
        };
        service.shared.running().push(self.command.clone());
        // It only explains refusals, so a kernel without raw sockets is no obstacle.
        if !service.has(None)
            && let Ok(resets) = sandbox.refusals()
        {
            service.watch(None, resets).cannot(OPEN)?;
        }
        for &address in reach.local_ports() {
            let forward = PortForward::Port(address);
            if service.has(Some(&forward)) {
                continue;
            }
            let has_ipv4 = reach.local_ports().contains(&(Ipv4Addr::LOCALHOST, address.port()).into());
            match sandbox.listen(address) {
                // `localhost` on a machine without IPv6.
                Err(_) if address.is_ipv6() && has_ipv4 => {}
                listener => {
                    let listener = listener.cannot(OPEN)?;
                    service.watch(Some((forward, listener.acceptor)), listener.socket).cannot(OPEN)?;
                }
            }
        }
        for path in reach.sockets() {
            let known = sockets.iter().position(|(_, seen_at)| seen_at == path);
            if known.is_none() {
                let folder = scratch.make_dir().cannot(OPEN)?;
                let listener =
                    short_address(&folder.join("socket"), |path| UnixListener::bind(path)).cannot(OPEN)?;
                let forward = (PortForward::Socket(path.clone()), Acceptor::default());
                service.watch(Some(forward), listener.into()).cannot(OPEN)?;
                sockets.push((folder, path.clone()));
            }
            let (folder, _) = &sockets[known.unwrap_or(sockets.len() - 1)];
            spec.sockets.push((folder.join("socket"), path.clone()));
        }

        // Last, so that its port is none of the granted ones.
        let listener = sandbox.listen((Ipv4Addr::LOCALHOST, 0).into()).cannot(OPEN)?;
        upstream::point_at(listener.address, reach, &mut spec.env);
        let _inside = service.shared.runtime.enter();
        let socket = relay::register(listener.socket).cannot(OPEN)?;
        let proxy =
            proxy::serve(socket, listener.acceptor, self.command.clone(), service.shared.slots.clone());
        self.proxy = Some(tokio::spawn(proxy));
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut served = lock(&self.served);
        let Some(Served { service, .. }) = &*served else { return };
        self.proxy.take().into_iter().for_each(|proxy| service.end(proxy));
        if service.release(&self.command) {
            *served = None;
        }
    }
}

impl Attached {
    /// What the command has done, for one whose job goes on using the network.
    pub fn so_far(&self) -> Option<Traffic> {
        Some(self.0.as_ref()?.command.log.so_far())
    }

    /// `None` if the command had no network.
    pub fn finish(self) -> Option<Traffic> {
        let command = self.0.as_ref()?.command.clone();
        drop(self);
        Some(command.log.end())
    }
}
