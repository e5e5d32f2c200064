//! The grants that are not closed, and the workspaces that they share.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use portero_ledger::Entry;
use portero_policy::decode;
use portero_protocol::is_token;
use portero_store::{GrantId, GrantRecord, GrantState, Store};
use portero_tree::{ScratchDir, lock};

use super::compiled::{CompiledGrant, hash_of};
use super::live::Grant;
use crate::error::{Context, Error, Result};
use crate::workspace::Workspace;
use crate::{view, words};

pub struct Registry {
    store: Arc<Store>,
    scratch: ScratchDir,
    grants: Mutex<BTreeMap<GrantId, Arc<Grant>>>,
    workspaces: Mutex<HashMap<PathBuf, Arc<Workspace>>>,
}

impl Registry {
    pub fn load(store: &Arc<Store>, scratch: &ScratchDir) -> Result<Self> {
        let registry = Self {
            store: store.clone(),
            scratch: scratch.clone(),
            grants: Mutex::default(),
            workspaces: Mutex::default(),
        };
        for (record, used_at) in store.lasting_grants().cannot("read the grants")? {
            match registry.make(record) {
                Ok(grant) => {
                    grant.used_at.store(used_at, Ordering::Relaxed);
                    registry.insert(grant.into());
                }
                Err(error) => tracing::error!("cannot load a grant: {error}"),
            }
        }
        for (id, saved) in store.take_views().cannot("read the grants' views")? {
            let Some(grant) = registry.by_id(id) else { continue };
            match saved.map(|record| view::restore(&grant.dir, &record, &grant.workspace, scratch)) {
                Some(Ok(view)) => {
                    grant.resources.restore_view(view);
                    grant.note_view_in_use();
                }
                _ => grant.resources.has_lost_view.store(true, Ordering::Relaxed),
            }
        }
        for dir in store.orphaned_grant_dirs(|id| registry.by_id(id).is_some()) {
            scratch
                .discard(&dir)
                .unwrap_or_else(|error| tracing::warn!("cannot remove {}: {error}", dir.display()));
        }
        Ok(registry)
    }

    pub fn workspace(&self, root: PathBuf) -> Arc<Workspace> {
        lock(&self.workspaces).entry(root).or_insert_with_key(|root| Workspace::new(root.clone())).clone()
    }

    /// A grant that is not registered.
    pub fn make(&self, record: GrantRecord) -> Result<Grant> {
        let workspace = self.workspace(decode(&record.workspace).into());
        Ok(Grant::new(CompiledGrant::new(record)?, workspace, &self.store))
    }

    pub fn insert(&self, grant: Arc<Grant>) {
        lock(&self.grants).insert(grant.id, grant);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Grant>> {
        lock(&self.grants).values().cloned().collect()
    }

    /// The other open grants of `grant`'s workspace, oldest first.
    pub fn open_beside(&self, grant: &Grant) -> Vec<Arc<Grant>> {
        let mut others = self.all();
        others.retain(|other| {
            other.id != grant.id
                && other.state() == GrantState::Open
                && other.workspace.root == grant.workspace.root
        });
        others
    }

    pub fn by_id(&self, id: GrantId) -> Option<Arc<Grant>> {
        lock(&self.grants).get(&id).cloned()
    }

    pub fn by_token(&self, token: &str) -> Result<Arc<Grant>> {
        let hash = hash_of(token);
        self.all().into_iter().find(|grant| grant.compiled().is_opened_by(&hash)).ok_or_else(|| {
            Error::usage(if is_token(token) {
                "unknown token: its grant was closed or has expired, or another daemon made it".into()
            } else {
                format!("unknown token `{}`: a token is what `portero grant` prints", words::excerpt(token))
            })
        })
    }

    /// By id, also if it is closed.
    pub fn stored(&self, id: GrantId) -> Result<Arc<Grant>> {
        if let Some(grant) = self.by_id(id) {
            return Ok(grant);
        }
        let record = self.store.grant(id).cannot(format_args!("read the grant {id}"))?;
        Ok(self.make(record.ok_or_else(|| unknown(&id.to_string()))?.closed())?.into())
    }

    /// By token, id or name, also if it is closed. Of several with one name, one in `workspace` is meant, then
    /// one that is not closed, then the newest.
    pub fn find(&self, wanted: &str, workspace: Option<&Path>) -> Result<Arc<Grant>> {
        let closed = |key: &str| -> Result<Vec<Arc<Grant>>> {
            let records = self.store.closed_grants(key).cannot("read the closed grants")?;
            records.into_iter().map(|record| Ok(self.make(record)?.into())).collect()
        };
        if is_token(wanted) {
            return self.by_token(wanted).or_else(|unknown| closed(&hash_of(wanted))?.pop().ok_or(unknown));
        } else if let Some(Ok(grant)) = GrantId::parse(wanted).map(|id| self.stored(id)) {
            return Ok(grant);
        }
        let all = closed(wanted)?.into_iter().chain(self.all());
        let named = all.filter(|grant| grant.compiled().record.name.as_deref() == Some(wanted));
        named.max_by_key(|grant| Some(&*grant.workspace.root) == workspace).ok_or_else(|| unknown(wanted))
    }

    /// Frees all that a grant has, and records `entry`. Its holds and operations stay.
    pub fn close(&self, grant: &Grant, entry: &Entry) -> Result<()> {
        let state = grant.replace_state(GrantState::Closed);
        grant.resources.release_processes("its grant was closed");
        grant.resources.drop_views();
        // The disk is freed first, because it may be too full to record anything.
        let freed = self.scratch.discard(&grant.dir);
        let record = || self.store.close_grant(&grant.compiled().record, entry);
        let recorded = record().or_else(|_| {
            self.scratch.flush();
            record()
        });
        if recorded.is_err() {
            grant.replace_state(state);
            grant.resources.has_lost_view.store(true, Ordering::Relaxed);
        }
        recorded.cannot("record that the grant is closed")?;
        lock(&self.grants).remove(&grant.id);
        freed.cannot("free the grant's disk")
    }

    /// Ends the sandboxes of the grants that have no job, and that no request has used since `time`, in milliseconds.
    pub fn release_processes_unused_since(&self, time: u64) {
        for grant in self.all().iter().filter(|grant| grant.is_unused_since(time)) {
            grant.resources.sandboxes.clear_if(|| grant.is_unused_since(time));
            grant.resources.unmount();
        }
    }

    /// The same for what takes only memory, and is slower to make again.
    pub fn release_unused_since(&self, time: u64) {
        let all = self.all();
        all.iter().filter(|grant| grant.is_idle_since(time)).for_each(|grant| grant.drop_cached_history());
        let workspaces: Vec<_> = lock(&self.workspaces).values().cloned().collect();
        for workspace in workspaces {
            if all
                .iter()
                .all(|grant| !Arc::ptr_eq(&grant.workspace, &workspace) || grant.is_unused_since(time))
            {
                workspace.release_if_unused_since(time);
            }
        }
        lock(&self.workspaces)
            .retain(|_, workspace| Arc::strong_count(workspace) > 1 || workspace.is_awake());
    }

    /// Saves what can outlive the daemon.
    pub fn shut_down(&self) {
        for grant in std::mem::take(&mut *lock(&self.grants)).into_values() {
            grant.resources.release_processes("the daemon was stopped");
            let save = || {
                let saved =
                    grant.resources.used_view().map(|view| view.save(&grant.dir)).transpose()?.flatten();
                saved.map_or(Ok(()), |record| self.store.save_view(grant.id, Some(&record)))
            };
            save().unwrap_or_else(|error| tracing::warn!("cannot save the view of {}: {error}", grant.id));
        }
    }
}

fn unknown(wanted: &str) -> Error {
    let wanted = words::excerpt(wanted);
    Error::usage(format!(
        "unknown grant `{wanted}`; `portero status` lists them, and a closed one is kept for limits.keep_days"
    ))
}
