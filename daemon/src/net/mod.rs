//! Network by grant.
//!
//! A sandbox has only its private loopback. For a grant with `--net`, the daemon listens there: a proxy
//! for each command, and a door for each local port and Unix socket. Nothing else leads out.

mod dial;
mod doors;
mod proxy;
mod relay;
mod resets;
mod service;
mod upstream;
mod witness;

use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use portero_ledger::Entry;
use portero_policy::net::Reach;
use portero_policy::{Authority, Judgement, Place, Policy, Tier, judge, settings};
use portero_protocol::{Home, Socket, short_address};
use portero_sandbox::{Cell, Job};
use tokio::task::JoinHandle;

use crate::call::Call;
use crate::disk::Scratch;
use crate::error::{Context, Error, Result, lock};
use doors::Door;
use service::Service;
use upstream::Upstream;
pub use upstream::without_password;
use witness::Witness;

const NO_NETWORK_TIER: &str = "--net cannot be enforced on the landlock tier, which has no private network, so it is \
    refused. `portero doctor` says how to get a higher tier.";

/// One grant's listeners and connections. There are none between its commands.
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
    witness: Witness,
}

impl Network {
    /// The grant's cell is going away. Commands that still run in it keep their connections.
    pub fn close(&self) {
        *lock(&self.0) = Arc::default();
    }
}

/// Checks a grant's `--net` entries. `tier` is set if it is known not to be the highest.
pub fn vet(policy: &Policy, authority: &Authority, home: &Home, tier: Option<Tier>) -> Result<()> {
    if authority.net.is_empty() {
        return Ok(());
    }
    let reach = Reach::new(&policy.settings().network, &authority.net).map_err(Error::usage)?;
    if let Some(path) = reach.sockets().iter().find(|path| doors::is_among(path, &gate_sockets(home))) {
        return Err(Error::usage(format!(
            "unix:{} is the gate's own socket, which no command may reach",
            path.display()
        )));
    }
    if tier == Some(Tier::Landlock) { Err(Error::failed(NO_NETWORK_TIER)) } else { Ok(()) }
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

/// Opens what the grant may reach to `job`, which is about to start in `cell`.
pub fn attach(call: &Call<'_>, tier: Tier, cell: &Cell, request: &Entry, job: &mut Job) -> Result<Attached> {
    job.env.retain(|(name, _)| !upstream::names_proxy(name));
    let (settings, entries) = (&call.policy.settings().network, &call.terms.authority().net);
    // On the landlock tier the policy's standing entries open nothing, and refuse no grant.
    if entries.is_empty() && (settings.allow.is_empty() || tier == Tier::Landlock) {
        return Ok(Attached::default());
    }
    if tier == Tier::Landlock {
        return Err(Error::failed(format!("{NO_NETWORK_TIER} Nothing was run.")));
    }
    let command = Arc::new(Command {
        reach: Reach::new(settings, entries)
            .cannot("open the grant's network under the policy as it is now")?,
        settings: settings.clone(),
        upstream: Upstream::new(&call.grant.parent_env),
        gate_sockets: gate_sockets(&call.gate.home),
        witness: Witness::new(call.gate.ledger.clone(), request),
    });
    let mut share = Share { served: lock(&call.grant.network.0).clone(), command, proxy: None };
    share.open(call, cell, job)?;
    Ok(Attached(Some(share)))
}

impl Share {
    fn open(&mut self, call: &Call<'_>, cell: &Cell, job: &mut Job) -> Result<()> {
        const OPEN: &str = "open the grant's network";
        let (mut served, reach) = (lock(&self.served), &self.command.reach);
        let Served { service, sockets } = match &mut *served {
            Some(served) => served,
            none => none.insert(Served { service: Service::start().cannot(OPEN)?, sockets: Vec::new() }),
        };
        service.shared.running().push(self.command.clone());
        // It only explains refusals, so a kernel without raw sockets is no obstacle.
        if !service.has(None)
            && let Ok(resets) = cell.resets()
        {
            service.watch(None, resets).cannot(OPEN)?;
        }
        for &address in reach.local_ports() {
            let door = Door::Port(address);
            if service.has(Some(&door)) {
                continue;
            }
            let has_ipv4 = reach.local_ports().contains(&(Ipv4Addr::LOCALHOST, address.port()).into());
            match cell.listen(address) {
                // `localhost` on a machine without IPv6.
                Err(_) if address.is_ipv6() && has_ipv4 => {}
                listener => service.watch(Some(door), listener.cannot(OPEN)?.into()).cannot(OPEN)?,
            }
        }
        for path in reach.sockets() {
            let known = sockets.iter().position(|(_, seen_at)| seen_at == path);
            if known.is_none() {
                let folder = call.gate.trash.folder().cannot(OPEN)?;
                let listener =
                    short_address(&folder.join("socket"), |path| UnixListener::bind(path)).cannot(OPEN)?;
                service.watch(Some(Door::Socket(path.clone())), listener.into()).cannot(OPEN)?;
                sockets.push((folder, path.clone()));
            }
            let (folder, _) = &sockets[known.unwrap_or(sockets.len() - 1)];
            job.sockets.push((folder.join("socket"), path.clone()));
        }

        // Last, so that its port is none of the granted ones.
        let listener = cell.listen((Ipv4Addr::LOCALHOST, 0).into()).cannot(OPEN)?;
        upstream::point_at(listener.local_addr().cannot(OPEN)?, reach, &mut job.env);
        let _inside = service.shared.runtime.enter();
        let listener =
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener));
        let proxy = proxy::serve(listener.cannot(OPEN)?, self.command.clone(), service.shared.slots.clone());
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
    /// Notes for stderr, and whether the command connected to anything.
    pub fn finish(
        self,
        call: &Call<'_>,
        judgement: Option<&Judgement>,
        exit_code: i32,
    ) -> (Vec<String>, bool) {
        if let Some(share) = self.0 {
            let command = share.command.clone();
            drop(share);
            return command.witness.end(call.grant.is_lasting());
        }
        let is_likely = exit_code != 0 && judgement.is_some_and(|judgement| needs_network(call, judgement));
        (is_likely.then(|| hint(call)).into_iter().collect(), false)
    }
}

/// Whether the grant let an installer or a migration through, which seldom work without a network.
fn needs_network(call: &Call<'_>, judgement: &Judgement) -> bool {
    // Under a bare wildcard the judge names the rule that the grant lifted.
    let bare = Authority {
        role: call.terms.authority().role.clone(),
        allow: vec!["*".into()],
        ..Authority::default()
    };
    let place = Place { workspace: call.root(), cwd: &call.cwd, home: call.root(), is_secret: &|_| false };
    let granted = judgement.commands.iter().filter(|judged| judged.origin == "grant");
    let mut judged = granted.flat_map(|judged| judge(&call.policy, &bare, &place, &judged.text).commands);
    judged.any(|judged| matches!(judged.rule.as_str(), "install" | "migrate"))
}

fn hint(call: &Call<'_>) -> String {
    let remedy = match (call.tier().0, call.grant.is_lasting()) {
        (Tier::Landlock, _) => "the landlock tier cannot give it one".into(),
        (_, true) => {
            format!("the parent can give it one: portero amend --grant {} --net HOST[:PORT]", call.grant.id)
        }
        (_, false) => "add --net HOST[:PORT]".into(),
    };
    format!("this grant has no network. If that is why the command failed, {remedy}")
}
