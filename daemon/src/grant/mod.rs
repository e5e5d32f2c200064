//! A grant: one role, one workspace and one task's authority, with all that the daemon keeps for it.

mod held;
mod open;
mod past;
mod registry;
mod terms;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use portero_ledger::{Entry, Kind};
use portero_policy::Tier;
use portero_policy::delegation::history::Event;

use crate::clock;
use crate::disk::{self, Trash, stored};
use crate::error::{Context, Result, lock};
use crate::run::Cells;
use crate::view::View;
use crate::workspace::Workspace;
pub use held::{Held, Holds};
pub use past::Effects;
pub use registry::Registry;
pub use terms::{Record, State, Terms};

pub struct Grant {
    pub id: String,
    pub workspace: Arc<Workspace>,
    /// Holds its record, its history and its private folders.
    pub dir: PathBuf,
    /// The parent's whole environment, proxy passwords included. After a restart, what was stored of it.
    pub parent_env: Vec<(OsString, OsString)>,
    pub cells: Cells,
    pub network: crate::net::Network,
    /// Set while the baseline's view holds the baseline commit.
    pub baseline_ready: Mutex<Option<crate::run::Ready>>,
    /// How many requests are using it.
    pub busy: crate::tally::Tally,
    /// The daemon stopped without saving what this grant's view kept.
    pub lost_view: AtomicBool,
    terms: Mutex<Arc<Terms>>,
    /// By tier, and by whether it is the baseline's.
    views: Mutex<HashMap<(Tier, bool), Arc<View>>>,
    /// Read from the disk when first needed.
    history: Mutex<Option<Arc<Vec<Event>>>>,
    used_at: AtomicU64,
}

impl Grant {
    fn new(terms: Terms, workspace: Arc<Workspace>, dir: PathBuf) -> Self {
        Self {
            id: terms.record.id.clone(),
            workspace,
            dir,
            parent_env: terms.env.clone(),
            cells: Cells::default(),
            network: Default::default(),
            baseline_ready: Mutex::default(),
            busy: Default::default(),
            lost_view: AtomicBool::new(false),
            terms: Mutex::new(terms.into()),
            views: Mutex::default(),
            history: Mutex::default(),
            used_at: clock::now_ms().into(),
        }
    }

    pub fn terms(&self) -> Arc<Terms> {
        lock(&self.terms).clone()
    }

    pub fn state(&self) -> State {
        lock(&self.terms).record.state
    }

    /// Whether its history and the old contents of its edits are kept.
    pub fn is_lasting(&self) -> bool {
        matches!(self.state(), State::Open | State::Ended)
    }

    /// Changes the record, on the disk first.
    pub fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut terms = lock(&self.terms);
        let mut record = terms.record.clone();
        change(&mut record);
        let new = Terms::new(record)?;
        let saved = disk::private_folder(&self.dir)
            .and_then(|()| stored::save(&self.dir.join("grant.json"), &new.record));
        saved.cannot("store the grant")?;
        *terms = new.into();
        Ok(())
    }

    pub fn view(&self, tier: Tier, is_baseline: bool, trash: &Trash) -> Arc<View> {
        let mut views = lock(&self.views);
        views
            .entry((tier, is_baseline))
            .or_insert_with(|| View::new(tier, &self.workspace, trash).into())
            .clone()
    }

    pub fn drop_views(&self) {
        lock(&self.views).clear();
    }

    /// The view that its commands have used, on the strongest tier if on several.
    pub fn used_view(&self) -> Option<Arc<View>> {
        let views = lock(&self.views);
        views
            .iter()
            .filter(|((_, is_baseline), _)| !is_baseline)
            .max_by_key(|(key, _)| *key)
            .map(|(_, view)| view.clone())
    }

    /// A ledger record that names this grant.
    pub fn entry(&self, event: Kind) -> Entry {
        let terms = self.terms();
        Entry {
            event,
            grant: Some(self.id.clone()),
            name: terms.record.name.clone(),
            role: Some(terms.authority().role.clone()),
            workspace: Some(self.workspace.root.to_string_lossy().into()),
            authority: (!self.is_lasting()).then(|| terms.authority().clone()),
            ..Entry::default()
        }
    }

    pub fn touch(&self) {
        self.used_at.store(clock::now_ms(), Ordering::Relaxed);
    }

    /// Whether no request has used it since `time`, in milliseconds.
    pub fn is_idle_since(&self, time: u64) -> bool {
        self.busy.count() == 0 && self.used_at.load(Ordering::Relaxed) < time
    }

    /// Ends its sandboxes' processes and its connections. The next request makes new ones.
    pub fn rest(&self) {
        self.network.close();
        self.cells.clear();
        lock(&self.views).values().for_each(|view| view.rest());
    }
}
