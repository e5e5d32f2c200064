//! The daemon's state, and the one way in which anything is written to a workspace.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::delegation::history::Event;
use portero_policy::{Policy, Tier, Verdict};
use portero_policy_files::Store;
use portero_protocol::Home;
use portero_sandbox::Launcher;

use crate::change::{self, Cleared, Journal, Landing, Plan, Root, Source};
use crate::clock;
use crate::disk::Trash;
use crate::error::{Context, Error, Result, lock};
use crate::grant::{Effects, Grant, Holds, Registry, State};
use crate::ids::Counter;

/// A landing of more files than this keeps their old contents, for `undo`, but no second copy of the new.
const KEEP_NEW_UP_TO: usize = 1000;

pub struct Gate {
    pub home: Home,
    /// This program.
    pub exe: PathBuf,
    pub ledger: Arc<Ledger>,
    pub grants: Registry,
    pub holds: Holds,
    pub trash: Trash,
    pub launcher: Launcher,
    pub spare_cell: crate::run::SpareCell,
    pub grant_numbers: Mutex<Counter>,
    /// Why this machine gives no user namespaces, once that is known.
    pub no_namespaces: OnceLock<String>,
    pub stopping: AtomicBool,
    policies: Store,
    request_numbers: Mutex<Counter>,
    journals: PathBuf,
}

impl Gate {
    /// Loads the state, and ends what a crash left unfinished.
    pub fn open(home: Home, exe: PathBuf) -> Result<Self> {
        let state = home.state.canonicalize().cannot("open the state folder")?;
        let policies = Store::new(home.policy.clone(), home.policy_state());
        let ledger =
            Ledger::open(&home.audit, Policy::builtin().settings().ledger.clone()).map_err(Error::failed)?;
        let trash = Trash::open(&state.join("scratch")).cannot("open the scratch folder")?;
        let counter = |name| Counter::open(state.join(name)).map(Mutex::new).cannot("read a counter");
        let gate = Self {
            launcher: Launcher::start(&exe).map_err(Error::failed)?,
            grants: Registry::load(state.join("grants"), &trash)?,
            holds: Holds::open(state.join("held"), &trash)?,
            grant_numbers: counter("grants.json")?,
            request_numbers: counter("requests.json")?,
            journals: state.join("journal"),
            ledger: ledger.into(),
            spare_cell: Default::default(),
            no_namespaces: OnceLock::new(),
            stopping: AtomicBool::new(false),
            home,
            exe,
            trash,
            policies,
        };
        // This applies the ledger's settings. A broken policy is for each request to report.
        let _ = gate.policy(None, &mut Vec::new());
        gate.recover()?;
        Ok(gate)
    }

    fn recover(&self) -> Result<()> {
        for journal in Journal::unfinished(&self.journals).cannot("read the journal")? {
            let id = journal.intent.id.clone();
            let counts = journal.is_committed() || self.ledger.has_landing(&id).map_err(Error::failed)?;
            // A workspace that is gone has nothing to mend.
            if let Ok(root) = Root::open(&journal.workspace()) {
                let mended = if counts { journal.finish(&root) } else { journal.take_back(&root) };
                mended.cannot(format_args!("mend a landing in {}", journal.workspace().display()))?;
            }
            if counts {
                let effects =
                    serde_json::from_str(journal.intent.effects.get()).cannot("read the journal")?;
                self.apply(&id, effects, true)?;
            }
            let outcome = if counts { "finished" } else { "taken back" };
            let workspace = Some(journal.workspace().to_string_lossy().into());
            let reason = Some(format!("a landing that a crash interrupted was {outcome}"));
            self.record(Entry { event: Kind::Recovery, workspace, reason, ..Entry::default() })?;
            journal.end().cannot("end the journal")?;
        }
        for start in self.ledger.unfinished().map_err(Error::failed)? {
            let (rule, reason) =
                (Some("interrupted".into()), Some("the daemon ended; nothing landed".into()));
            self.record(Entry {
                event: Kind::Request,
                verdict: Some(Verdict::Error),
                rule,
                reason,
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
            self.ledger
                .append(&Entry {
                    event: Kind::Policy,
                    policy: Some(loaded.policy.hash().into()),
                    workspace: workspace.map(|root| root.to_string_lossy().into()),
                    reason: (!loaded.problems.is_empty()).then(|| loaded.problems.join("\n")),
                    ..Entry::default()
                })
                .map_err(Error::failed)?;
        }
        for note in loaded.problems.into_iter().chain(loaded.notes.into_iter().filter(|_| loaded.is_untold)) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        Ok(loaded.policy)
    }

    /// Writes to the ledger, with the hash of the policy in force if `entry` has none.
    pub fn record(&self, mut entry: Entry) -> Result<()> {
        if entry.policy.is_none() {
            let policy = self.policy(entry.workspace.as_deref().map(Path::new), &mut Vec::new());
            entry.policy = policy.ok().map(|policy| policy.hash().into());
        }
        self.ledger.append(&entry).map_err(Error::failed)
    }

    pub fn next_request(&self) -> Result<String> {
        Ok(format!("r-{}", lock(&self.request_numbers).next().cannot("number the request")?))
    }

    /// The tier to which this machine is known to be limited.
    pub fn known_tier(&self) -> Option<Tier> {
        self.no_namespaces.get().map(|_| Tier::Landlock)
    }

    /// Lands `steps`, writes `entry` to the ledger and applies `effects`: all of that or none, even across
    /// a crash. The caller holds the workspace's landing lock.
    pub fn land(
        &self,
        grant: &Grant,
        steps: Cleared<'_>,
        source: Source<'_>,
        entry: Entry,
        effects: Effects,
    ) -> Result<()> {
        let id = change::landing_id().cannot("name the landing")?;
        let blobs = grant.blobs();
        let keep_old = (grant.is_lasting() && !effects.steps.is_empty()).then_some(blobs.as_path());
        for step in
            effects.steps.iter().filter(|_| keep_old.is_some() && effects.steps.len() <= KEEP_NEW_UP_TO)
        {
            source.keep(&step.path, &step.new, &blobs).cannot("keep the new content")?;
        }
        let entry = Entry { landing: Some(id.clone()), changes: change::changes(steps.steps()), ..entry };
        let stored = serde_json::value::to_raw_value(&effects).cannot("write the journal")?;
        let plan =
            Plan { id: &id, workspace: &grant.workspace.root, steps, source, keep_old, effects: stored };
        Landing::apply(&self.journals, plan)?
            .commit(|| self.record(entry), || self.apply(&id, effects, false))
            .inspect(|()| grant.workspace.note_landing(&grant.id))
    }

    fn apply(&self, landing: &str, effects: Effects, is_repeat: bool) -> Result<()> {
        let grant = self.grants.by_id(&effects.grant);
        if let Event::Approved { id, .. } = &effects.event {
            self.holds.remove(id)?;
        }
        let Some(grant) = grant else { return Ok(()) };
        grant.apply(landing, effects, is_repeat)?;
        self.tidy(&grant)
    }

    /// Removes a closed grant once it holds nothing more.
    pub fn tidy(&self, grant: &Grant) -> Result<()> {
        if grant.state() == State::Closed { self.free(grant).map(drop) } else { Ok(()) }
    }

    /// Closes a grant, and gives the ids of its held requests, which stay.
    pub fn free(&self, grant: &Grant) -> Result<Vec<String>> {
        let held: Vec<_> =
            self.holds.all()?.into_iter().filter(|held| held.grant == grant.id).map(|held| held.id).collect();
        self.grants.close(grant, !held.is_empty()).map(|()| held)
    }

    /// Closes the grants that have been idle for longer than their policy allows.
    pub fn expire_grants(&self) {
        let hour_ago = clock::now_ms() - 3_600_000;
        for grant in
            self.grants.all().iter().filter(|grant| grant.is_lasting() && grant.is_idle_since(hour_ago))
        {
            let Ok(policy) = self.policy(Some(&grant.workspace.root), &mut Vec::new()) else { continue };
            let hours = policy.settings().limits.idle_hours;
            if hours > 0
                && grant.is_idle_since(clock::now_ms().saturating_sub(hours.saturating_mul(3_600_000)))
            {
                let entry =
                    Entry { reason: Some(format!("idle for {hours} hours")), ..grant.entry(Kind::Close) };
                if let Err(error) = self.record(entry).and_then(|()| self.free(grant)) {
                    tracing::warn!("cannot expire {}: {error}", grant.id);
                }
            }
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Called once no request is left.
    pub fn shut_down(&self) {
        self.grants.shut_down();
        self.spare_cell.clear();
        for counter in [&self.grant_numbers, &self.request_numbers] {
            let _ = lock(counter).close();
        }
        let _ = self.trash.empty();
        self.trash.flush();
    }
}
