//! All grants, and the workspaces that they share.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use portero_policy::{Tier, decode};
use portero_protocol::is_token;

use super::terms::hash_of;
use super::{Grant, Record, State, Terms};
use crate::disk::{self, Trash, stored};
use crate::error::{Context, Error, Result, lock};
use crate::view::View;
use crate::workspace::Workspace;
use crate::{ids, words};

/// Present in a grant's folder while a view keeps something that only a clean stop saves.
const UNSAVED: &str = "view-in-use";

pub struct Registry {
    dir: PathBuf,
    trash: Trash,
    grants: Mutex<BTreeMap<u64, Arc<Grant>>>,
    workspaces: Mutex<HashMap<PathBuf, Arc<Workspace>>>,
    /// Held while surfaces are compared and given out.
    pub(super) admission: Mutex<()>,
}

impl Registry {
    pub fn load(dir: PathBuf, trash: &Trash) -> Result<Self> {
        disk::private_folder(&dir).cannot("make the folder for grants")?;
        let (grants, workspaces, admission) = Default::default();
        let registry = Self { dir, trash: trash.clone(), grants, workspaces, admission };
        for entry in fs::read_dir(&registry.dir).cannot("list the grants")?.flatten() {
            // One grant that cannot be read stays on the disk, and does not keep the others from working.
            if let Err(error) = registry.load_grant(&entry.path()) {
                tracing::error!("{error}");
            }
        }
        Ok(registry)
    }

    fn load_grant(&self, dir: &Path) -> Result<()> {
        let Some(record) = stored::load::<Record>(&dir.join("grant.json")).cannot("read a grant")? else {
            return self.trash.discard(dir).cannot("remove a half-made grant");
        };
        let grant = self.make(Terms::new(record)?);
        let written = ["grant.json", "history.jsonl"]
            .iter()
            .filter_map(|name| dir.join(name).metadata().ok()?.modified().ok());
        let used_at = written.max().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        grant.used_at.store(used_at.as_millis() as u64, Ordering::Relaxed);
        match View::restore(dir, &grant.workspace, &self.trash) {
            Ok(Some(view)) => drop(lock(&grant.views).insert((Tier::Overlay, false), view.into())),
            _ => grant.lost_view.store(fs::remove_file(dir.join(UNSAVED)).is_ok(), Ordering::Relaxed),
        }
        self.insert(grant.into());
        Ok(())
    }

    pub fn workspace(&self, root: PathBuf) -> Arc<Workspace> {
        lock(&self.workspaces).entry(root).or_insert_with_key(|root| Workspace::new(root.clone())).clone()
    }

    pub(super) fn make(&self, terms: Terms) -> Grant {
        let (workspace, dir) =
            (self.workspace(decode(&terms.record.workspace).into()), self.dir.join(&terms.record.id));
        Grant::new(terms, workspace, dir)
    }

    pub fn insert(&self, grant: Arc<Grant>) {
        lock(&self.grants).insert(ids::number(&grant.id).unwrap_or(0), grant);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Grant>> {
        lock(&self.grants).values().cloned().collect()
    }

    pub fn by_id(&self, id: &str) -> Option<Arc<Grant>> {
        lock(&self.grants).get(&ids::number(id)?).filter(|grant| grant.id == id).cloned()
    }

    pub fn by_token(&self, token: &str) -> Result<Arc<Grant>> {
        let hash = hash_of(token);
        let found = lock(&self.grants).values().find(|grant| grant.terms().is_opened_by(&hash)).cloned();
        found.ok_or_else(|| {
            Error::usage(if is_token(token) {
                "unknown token: its grant was closed or has expired, or another daemon made it".into()
            } else {
                format!("unknown token `{}`: a token is what `portero grant` prints", words::excerpt(token))
            })
        })
    }

    /// By token, id or name. Of several with one name, the newest in `workspace` is meant, else the newest.
    pub fn find(&self, wanted: &str, workspace: Option<&Path>) -> Result<Arc<Grant>> {
        if is_token(wanted) {
            return self.by_token(wanted);
        }
        let named =
            self.all().into_iter().filter(|grant| grant.terms().record.name.as_deref() == Some(wanted));
        let found = self
            .by_id(wanted)
            .or_else(|| named.max_by_key(|grant| Some(&*grant.workspace.root) == workspace));
        found.ok_or_else(|| {
            Error::usage(format!("unknown grant `{}`; `portero status` lists them", words::excerpt(wanted)))
        })
    }

    /// Frees all that a grant has. With `holds_something` its record stays, for the parent's decision.
    pub fn close(&self, grant: &Grant, holds_something: bool) -> Result<()> {
        let _admission = lock(&self.admission);
        let updated = grant.update(|record| record.state = State::Closed);
        grant.rest();
        grant.drop_views();
        grant.forget_history();
        if !holds_something {
            lock(&self.grants).retain(|_, other| other.id != grant.id);
            return self.trash.discard(&grant.dir).cannot("remove the grant");
        }
        updated?;
        let mut rest = fs::read_dir(&grant.dir)
            .cannot("list the grant")?
            .flatten()
            .filter(|entry| entry.file_name() != "grant.json");
        rest.try_for_each(|entry| self.trash.discard(&entry.path())).cannot("free the grant's disk")
    }

    /// Lets go of what no request has used since `time`, in milliseconds.
    pub fn rest_unused_since(&self, time: u64) {
        let all = self.all();
        for grant in all.iter().filter(|grant| grant.is_idle_since(time)) {
            grant.rest();
            grant.forget_history();
        }
        let workspaces: Vec<_> = lock(&self.workspaces).values().cloned().collect();
        for workspace in workspaces {
            if all.iter().all(|grant| !Arc::ptr_eq(&grant.workspace, &workspace) || grant.is_idle_since(time))
            {
                workspace.rest_if_unused_since(time);
            }
        }
        lock(&self.workspaces)
            .retain(|_, workspace| Arc::strong_count(workspace) > 1 || workspace.is_awake());
    }

    /// Saves what can outlive the daemon.
    pub fn shut_down(&self) {
        for grant in std::mem::take(&mut *lock(&self.grants)).into_values() {
            grant.rest();
            if let Some(view) = lock(&grant.views).remove(&(Tier::Overlay, false))
                && let Err(error) = view.save(&grant.dir)
            {
                tracing::warn!("cannot save the view of {}: {error}", grant.id);
            }
        }
    }
}

impl Grant {
    /// Notes that its view keeps something, so that losing that can be announced.
    pub fn mark_view_in_use(&self) {
        if self.is_lasting() {
            let _ = fs::File::create_new(self.dir.join(UNSAVED));
        }
    }
}
