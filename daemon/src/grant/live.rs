//! One grant as the running daemon has it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, RelPath};
use portero_store::{GrantId, GrantRecord, GrantState, Operation, Store};
use portero_tree::clock::{self, FileTime};
use portero_tree::lock;

use super::compiled::CompiledGrant;
use super::resources::Resources;
use crate::changes::log::{self, Edits};
use crate::error::{Context, Error, Result};
use crate::net::{MakeSocket, Reserved};
use crate::tally::Tally;
use crate::workspace::Workspace;

type ChangeTimes = Vec<(RelPath, Option<FileTime>)>;

pub struct Grant {
    pub id: GrantId,
    pub workspace: Arc<Workspace>,
    /// Holds its private home and temporary files.
    pub dir: PathBuf,
    /// The parent's whole environment, proxy passwords included. After a restart, what was stored of it.
    pub parent_env: Vec<(OsString, OsString)>,
    pub resources: Resources,
    /// How many requests are using it.
    pub busy: Tally,
    /// Held while its pending native edits are turned into operations. For each that has not happened, the
    /// change time that its paths had at the last look.
    pub settling: Mutex<HashMap<String, ChangeTimes>>,
    store: Arc<Store>,
    compiled: Mutex<Arc<CompiledGrant>>,
    /// As much of the history as has been read from the store.
    history: Mutex<Arc<Vec<Event>>>,
    pub(super) used_at: AtomicU64,
}

impl Grant {
    pub(super) fn new(compiled: CompiledGrant, workspace: Arc<Workspace>, store: &Arc<Store>) -> Self {
        Self {
            id: compiled.record.id,
            workspace,
            dir: store.grant_dir(compiled.record.id),
            parent_env: compiled.env.clone(),
            resources: Resources::default(),
            busy: Tally::default(),
            settling: Mutex::default(),
            store: store.clone(),
            compiled: Mutex::new(compiled.into()),
            history: Mutex::default(),
            used_at: clock::now_ms().into(),
        }
    }

    /// A twin with the same authority and none of this grant's views and sandboxes. It lasts for one request.
    pub fn throw_away(&self) -> Self {
        let mut compiled = CompiledGrant::clone(&self.compiled());
        compiled.record.state = GrantState::Once;
        Self {
            parent_env: self.parent_env.clone(),
            ..Self::new(compiled, self.workspace.clone(), &self.store)
        }
    }

    pub fn compiled(&self) -> Arc<CompiledGrant> {
        lock(&self.compiled).clone()
    }

    pub fn state(&self) -> GrantState {
        lock(&self.compiled).record.state
    }

    pub fn is_lasting(&self) -> bool {
        self.state().is_lasting()
    }

    /// Changes the record, in the store first. A closed grant stays as it is.
    pub fn update(&self, change: impl FnOnce(&mut GrantRecord)) -> Result<()> {
        let mut compiled = lock(&self.compiled);
        if compiled.record.state.is_lasting() {
            let mut record = compiled.record.clone();
            change(&mut record);
            let new = CompiledGrant::new(record)?;
            self.store.save_grant(&new.record).cannot("store the grant")?;
            *compiled = new.into();
        }
        Ok(())
    }

    /// Changes the state in memory alone, and gives the old one.
    pub(super) fn replace_state(&self, state: GrantState) -> GrantState {
        std::mem::replace(&mut Arc::make_mut(&mut lock(&self.compiled)).record.state, state)
    }

    pub fn history(&self) -> Result<Arc<Vec<Event>>> {
        let mut history = lock(&self.history);
        let later = self.store.events_after(self.id, history.len()).cannot("read the grant's history")?;
        if !later.is_empty() {
            Arc::make_mut(&mut history).extend(later);
        }
        Ok(history.clone())
    }

    /// Adds to the history, unless the grant does not outlive its request.
    pub fn remember(&self, event: &Event) -> Result<()> {
        if self.is_lasting() {
            self.store.add_event(self.id, event).cannot("write the grant's history")
        } else {
            Ok(())
        }
    }

    pub(super) fn drop_cached_history(&self) {
        *lock(&self.history) = Arc::default();
    }

    /// All that it has landed and that is not undone.
    pub fn edits(&self) -> Result<Edits> {
        self.operations_in_effect().map(log::edits)
    }

    pub fn operations_in_effect(&self) -> Result<Vec<Operation>> {
        Ok(log::in_effect(self.store.operations(self.id).cannot("read what the grant landed")?))
    }

    /// Notes that its view keeps something, so that losing that in a crash can be announced.
    pub fn note_view_in_use(&self) {
        if self.is_lasting() && !self.resources.is_view_noted.load(Ordering::Relaxed) {
            self.resources
                .is_view_noted
                .store(self.store.save_view(self.id, None).is_ok(), Ordering::Relaxed);
        }
    }

    /// Takes the ports that `authority` publishes, but for those that this grant has.
    pub fn reserve_ports(&self, authority: &Authority) -> Result<Reserved> {
        let is_own = |port| {
            let jobs = self.resources.sandboxes.jobs.all();
            jobs.iter().filter_map(|job| job.status()).any(|status| status.ports.contains(&port))
        };
        self.resources.published.reserve(&authority.published_ports().map_err(Error::usage)?, is_own)
    }

    pub fn serve_ports(self: &Arc<Self>, reserved: Reserved) -> Result<()> {
        let grant = Arc::downgrade(self);
        let make_socket: MakeSocket = Arc::new(move |is_ipv6| {
            let confined = grant.upgrade().and_then(|grant| grant.resources.sandboxes.with_loopback());
            Ok(confined.ok_or(io::ErrorKind::ConnectionRefused)?.sandbox.tcp_socket(is_ipv6)?)
        });
        self.resources.published.serve(reserved, &make_socket)?;
        // It may have ended meanwhile.
        if matches!(self.state(), GrantState::Ended | GrantState::Closed) {
            self.resources.published.close();
        }
        Ok(())
    }

    /// Publishes all of its ports that are not published now.
    pub fn publish(self: &Arc<Self>) -> Result<()> {
        let compiled = self.compiled();
        if compiled.authority().publish.is_empty() {
            Ok(())
        } else {
            self.serve_ports(self.reserve_ports(compiled.authority())?)
        }
    }

    /// A ledger record that names this grant.
    pub fn entry(&self, event: Kind) -> Entry {
        let compiled = self.compiled();
        Entry {
            event,
            grant: Some(self.id.to_string()),
            name: compiled.record.name.clone(),
            agent_type: compiled.record.agent_type.clone(),
            role: Some(compiled.authority().role.clone()),
            workspace: Some(self.workspace.root.to_string_lossy().into()),
            authority: (compiled.record.state == GrantState::Once).then(|| compiled.authority().clone()),
            ..Entry::default()
        }
    }

    pub fn touch(&self) {
        self.used_at.store(clock::now_ms(), Ordering::Relaxed);
    }

    /// Whether it is idle since `time`, and has no job.
    pub fn is_unused_since(&self, time: u64) -> bool {
        self.is_idle_since(time) && self.resources.sandboxes.jobs.count_running() == 0
    }

    /// Whether no request has used it since `time`, in milliseconds.
    pub fn is_idle_since(&self, time: u64) -> bool {
        self.busy.count() == 0 && self.used_at.load(Ordering::Relaxed) < time
    }
}
