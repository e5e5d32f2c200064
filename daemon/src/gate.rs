//! What all requests share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::{Policy, Verdict};
use portero_protocol::Home;
use portero_store::{RequestId, Retention, Store};
use portero_tree::{ScratchDir, disk};

use crate::error::{Context, Error, Result};
use crate::exec::Executor;
use crate::git::Histories;
use crate::grant::Registry;
use crate::keyed_lock::KeyedLock;
use crate::land;
use crate::view::Spares;

pub struct Gate {
    pub home: Home,
    pub store: Arc<Store>,
    pub ledger: Arc<Ledger>,
    pub grants: Registry,
    pub scratch: ScratchDir,
    pub spares: Spares,
    pub executor: Executor,
    pub histories: Histories,
    /// Where a landing stages if git's directory will not do. Unlike scratch, it outlives a crash.
    pub staging: PathBuf,
    /// By runtime and session. Held from reading a launch or a subagent's record until it is written back.
    pub sessions: KeyedLock<(String, String)>,
    policies: portero_policy_files::Store,
}

impl Gate {
    /// Loads the state, and ends what a crash left unfinished.
    pub fn open(home: Home, exe: PathBuf) -> Result<Self> {
        let state = home.state.canonicalize().cannot("open the state folder")?;
        let ledger =
            Ledger::open(&home.audit, Policy::builtin().settings().ledger.clone()).map_err(Error::failed)?;
        let ledger = Arc::new(ledger);
        let scratch = ScratchDir::open(&state.join("scratch")).cannot("open the scratch folder")?;
        let executor = Executor::start(exe, &home, &scratch)?;
        let open_store = || Store::open(&state, ledger.clone());
        // What an earlier daemon left in scratch may be what fills the disk.
        let store = open_store().or_else(|_| {
            scratch.flush();
            open_store()
        });
        let store = Arc::new(store.cannot("open the state")?);
        let gate = Self {
            grants: Registry::load(&store, &scratch)?,
            policies: portero_policy_files::Store::new(home.policy.clone(), home.policy_state()),
            histories: Histories::new(state.join("git")),
            staging: state.join("staging"),
            spares: Spares::default(),
            sessions: KeyedLock::default(),
            home,
            store,
            ledger,
            scratch,
            executor,
        };
        // Without it, landings stage elsewhere.
        let _ = disk::private_dir(&gate.staging);
        // This applies the ledger's settings. A broken policy is for each request to report.
        let _ = gate.policy(None, &mut Vec::new());
        gate.recover().unwrap_or_else(|error| tracing::error!("{error}"));
        Ok(gate)
    }

    fn recover(&self) -> Result<()> {
        land::recover(&self.store).cannot("mend the landings that a crash interrupted")?;
        for start in self.ledger.unfinished().map_err(Error::failed)? {
            self.record(Entry {
                event: Kind::Request,
                verdict: Some(Verdict::Error),
                rule: Some("interrupted".into()),
                reason: Some("the daemon ended, and the request did not land".into()),
                ..start
            })?;
        }
        Ok(())
    }

    /// The policy in force right now. What is wrong with its files goes to `notes`.
    pub fn policy(&self, workspace: Option<&Path>, notes: &mut Vec<String>) -> Result<Arc<Policy>> {
        let loaded = self.policies.current(workspace).map_err(Error::failed)?;
        if loaded.reloaded {
            self.ledger.configure(&loaded.policy.settings().ledger);
            self.record(Entry {
                event: Kind::Policy,
                policy: Some(loaded.policy.hash().into()),
                workspace: workspace.map(|root| root.to_string_lossy().into()),
                reason: (!loaded.problems.is_empty()).then(|| loaded.problems.join("\n")),
                ..Entry::default()
            })?;
        }
        for note in loaded.problems.into_iter().chain(loaded.notes.into_iter().filter(|_| loaded.is_untold)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        Ok(loaded.policy)
    }

    /// The store is shared, so no project's policy has a say in what it keeps.
    pub fn retention(&self) -> Result<Retention> {
        let policy = self.policy(None, &mut Vec::new())?;
        let limits = &policy.settings().limits;
        Ok(Retention { keep_days: limits.keep_days, disk_mb: limits.disk_mb })
    }

    /// `entry` with the hash of the policy in force, if it has none.
    pub fn with_policy(&self, mut entry: Entry) -> Entry {
        if entry.policy.is_none() {
            let policy = self.policy(entry.workspace.as_deref().map(Path::new), &mut Vec::new());
            entry.policy = policy.ok().map(|policy| policy.hash().into());
        }
        entry
    }

    pub fn record(&self, entry: Entry) -> Result<()> {
        self.store.record(&self.with_policy(entry)).map_err(Error::failed)
    }

    pub fn next_request(&self) -> Result<RequestId> {
        self.store.next_request().cannot("number the request")
    }

    /// Called once no request is left.
    pub fn shut_down(&self) {
        self.spares.close();
        self.grants.shut_down();
        self.executor.drop_spare();
        let _ = self.scratch.empty();
        self.scratch.flush();
        self.executor.short_tmp.remove_dangling();
        self.store.shut_down().unwrap_or_else(|error| tracing::warn!("cannot close the store: {error}"));
    }
}
