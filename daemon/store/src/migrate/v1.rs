//! Reads a state directory of format version 1. Each file is `{"version": 1, "data": ...}`, or lines of that.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use portero_ledger::Ledger;
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Verdict, decode, encode};
use portero_tree::{ContentId, PathChange, clock, disk, summaries};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Binding, DirMode, GrantId, GrantRecord, GrantState, Hold, Journal, Launched, Life, Move, OperationKind,
    PendingEdit, Phase, RequestId, Result, Unfinished,
};

/// What each grant's directory had beside its private files, which stay where they are.
const GRANT_FILES: [&str; 7] =
    ["grant.json", "history.jsonl", "landed.jsonl", "blobs", "edits", "view.json", "view-in-use"];

#[derive(Default)]
pub struct State {
    pub last_request: i64,
    pub last_grant: i64,
    pub grants: Vec<Grant>,
    /// Each with the size of its contents.
    pub holds: Vec<(Hold, u64)>,
    pub landings: Vec<Unfinished>,
    pub launches: Vec<(Launched, i64)>,
    pub bindings: Vec<(Binding, i64)>,
    pub contents: Vec<(ContentId, PathBuf)>,
    /// The files that could not be read, and why.
    pub damaged: Vec<(PathBuf, String)>,
}

#[derive(Deserialize)]
struct OldBinding {
    #[serde(flatten)]
    binding: Binding,
    is_running: bool,
    has_reported: bool,
    retries: u32,
}

impl From<OldBinding> for Binding {
    fn from(old: OldBinding) -> Self {
        let life = match (old.is_running, old.has_reported) {
            (false, _) => Life::Stopped,
            (true, false) => Life::Working { retries: old.retries },
            (true, true) => Life::Reported,
        };
        Self { life, ..old.binding }
    }
}

pub struct Grant {
    pub record: GrantRecord,
    pub used_at: i64,
    pub events: Vec<Event>,
    pub operations: Vec<Operation>,
    pub edits: Vec<(String, PendingEdit)>,
    /// The row for the `views` table, if it gets one.
    pub view: Option<Option<String>>,
    landed: Vec<Landed>,
}

pub struct Operation {
    /// `None` if the history does not say which request it was.
    pub id: Option<RequestId>,
    pub kind: OperationKind,
    pub at: i64,
    pub changes: Vec<PathChange>,
}

#[derive(Deserialize)]
struct Versioned<T> {
    data: T,
}

#[derive(Deserialize)]
struct Landed {
    landing: String,
    steps: Vec<PathChange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum JournalLine {
    Intent(Box<Intent>),
    Staged(IgnoredAny),
}

#[derive(Deserialize)]
struct Intent {
    id: String,
    workspace: String,
    moves: Vec<Move>,
    modes: Vec<DirMode>,
    effects: Effects,
}

#[derive(Deserialize)]
struct Effects {
    grant: GrantId,
    event: Event,
    /// Empty for an undo.
    steps: Vec<PathChange>,
    widen: Option<Authority>,
}

/// Everything of version 1 that the store replaces.
pub fn files(state: &Path) -> Vec<PathBuf> {
    let of_grants =
        children(&state.join("grants")).into_iter().flat_map(|dir| GRANT_FILES.map(|name| dir.join(name)));
    ["held", "journal", "agents/launches", "agents/bindings", "requests.json"]
        .map(|name| state.join(name))
        .into_iter()
        .chain(of_grants)
        .collect()
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn documents(dir: &Path) -> impl Iterator<Item = PathBuf> {
    children(dir).into_iter().filter(|file| file.extension().is_some_and(|kind| kind == "json"))
}

fn written_at(file: &Path) -> i64 {
    file.metadata().map_or(0, |meta| clock::modified_at(&meta) / 1_000_000)
}

impl State {
    pub fn read(dir: &Path, ledger: &Ledger) -> Result<Self> {
        let mut state = Self::default();
        state.last_request = state.load(&dir.join("requests.json"))?.unwrap_or(0);
        state.last_grant = state.load(&dir.join("grants.json"))?.unwrap_or(0);
        children(&dir.join("grants")).iter().try_for_each(|grant| state.read_grant(grant))?;
        for held in children(&dir.join("held")) {
            let bytes = state.read_contents(&held);
            let hold: Option<Hold> = state.load(&held.join("held.json"))?;
            state.last_request = state.last_request.max(hold.as_ref().map_or(0, |hold| hold.id.0));
            state.holds.extend(hold.map(|hold| (hold, bytes)));
        }
        for file in documents(&dir.join("agents/launches")) {
            let launched = state.load(&file)?;
            state.launches.extend(launched.map(|launched| (launched, written_at(&file))));
        }
        for file in documents(&dir.join("agents/bindings")) {
            let binding = state.load::<OldBinding>(&file)?;
            state.bindings.extend(binding.map(|binding| (binding.into(), written_at(&file))));
        }
        let mut recorded = HashSet::new();
        ledger.recent(|entry| recorded.extend(entry.landing))?;
        children(&dir.join("journal")).iter().try_for_each(|file| state.read_journal(file, &recorded))?;
        state.grants.iter_mut().for_each(Grant::name_operations);
        Ok(state)
    }

    fn load<T: DeserializeOwned>(&mut self, file: &Path) -> Result<Option<T>> {
        let lines = self.lines(file)?;
        if lines.is_empty() && file.exists() && self.damaged.last().is_none_or(|(last, _)| last != file) {
            self.damaged.push((file.to_owned(), "it is cut short".into()));
        }
        Ok(lines.into_iter().next())
    }

    /// Every whole line that can be read. A crash may have torn the last.
    fn lines<T: DeserializeOwned>(&mut self, file: &Path) -> Result<Vec<T>> {
        let bytes = match fs::read(file) {
            Err(error) if disk::is_absent(&error) => return Ok(Vec::new()),
            other => other?,
        };
        let (mut records, mut failure) = (Vec::new(), None);
        for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            match serde_json::from_slice::<Versioned<T>>(line) {
                Ok(record) => records.push(record.data),
                Err(error) => failure = Some((file.to_owned(), error.to_string())),
            }
        }
        self.damaged.extend(failure);
        Ok(records)
    }

    /// Gives their size.
    fn read_contents(&mut self, owner: &Path) -> u64 {
        let mut bytes = 0;
        for file in children(&owner.join("blobs")) {
            if let Some(id) = file.file_name().and_then(|name| ContentId::from_hex(name.to_str()?)) {
                bytes += file.metadata().map_or(0, |meta| meta.len());
                self.contents.push((id, file));
            }
        }
        bytes
    }

    fn read_grant(&mut self, dir: &Path) -> Result<()> {
        self.read_contents(dir);
        let Some(record) = self.load::<GrantRecord>(&dir.join("grant.json"))? else { return Ok(()) };
        self.last_grant = self.last_grant.max(record.id.0);
        let mut edits = Vec::new();
        for file in documents(&dir.join("edits")) {
            let key = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            edits.extend(self.load(&file)?.map(|edit| (key, edit)));
        }
        let kept = self.load::<Box<RawValue>>(&dir.join("view.json"))?.map(|kept| kept.get().to_owned());
        let grant = Grant {
            used_at: written_at(&dir.join("grant.json")).max(written_at(&dir.join("history.jsonl"))),
            events: self.lines(&dir.join("history.jsonl"))?,
            landed: self.lines(&dir.join("landed.jsonl"))?,
            view: (kept.is_some() || dir.join("view-in-use").exists()).then_some(kept),
            operations: Vec::new(),
            record,
            edits,
        };
        self.grants.push(grant);
        Ok(())
    }

    /// `recorded` are the landings that the ledger has, and which therefore count.
    fn read_journal(&mut self, file: &Path, recorded: &HashSet<String>) -> Result<()> {
        let mut lines = self.lines(file)?.into_iter();
        let Some(JournalLine::Intent(intent)) = lines.next() else { return Ok(()) };
        let Intent { id, workspace, mut moves, modes, effects } = *intent;
        let phase = match lines.next() {
            _ if file.extension().is_some() || recorded.contains(&id) => Phase::Committed,
            Some(JournalLine::Staged(_)) => Phase::Publishing,
            _ => Phase::Staging,
        };
        // Each file was staged beside its target.
        let root = PathBuf::from(decode(&workspace));
        let stages =
            moves.iter().map(|step| encode(root.join(step.path.folder().unwrap_or_default()).as_os_str()));
        let stages = stages.collect();
        moves.iter_mut().enumerate().for_each(|(at, step)| step.stage = at);
        let grant = self.grant_for(effects.grant, workspace);
        let is_undo = matches!(effects.event, Event::Undone { .. });
        let changes = if is_undo { grant.reversed() } else { effects.steps.clone() };
        let journal = Journal { name: id.clone(), grant: grant.record.clone(), moves, modes, stages };
        if phase == Phase::Committed {
            let approved =
                if let Event::Approved { id, .. } = &effects.event { RequestId::parse(id) } else { None };
            grant.apply(id, effects);
            self.holds.retain(|(hold, _)| Some(hold.id) != approved);
        }
        self.landings.push(Unfinished { key: 0, phase, journal, changes });
        Ok(())
    }

    /// A grant that lasted for one command had no record, and gets one.
    fn grant_for(&mut self, id: GrantId, workspace: String) -> &mut Grant {
        let at = self.grants.iter().position(|grant| grant.record.id == id).unwrap_or(self.grants.len());
        if at == self.grants.len() {
            let record = GrantRecord {
                id,
                token_hash: String::new(),
                agent_token_hash: None,
                agent_type: None,
                name: None,
                state: GrantState::Closed,
                workspace,
                authority: Authority { role: "worker".into(), ..Authority::default() },
                tier: None,
                env: Vec::new(),
            };
            self.grants.push(Grant {
                record,
                used_at: crate::database::now(),
                events: Vec::new(),
                operations: Vec::new(),
                edits: Vec::new(),
                view: None,
                landed: Vec::new(),
            });
        }
        &mut self.grants[at]
    }
}

impl Grant {
    /// Adds whatever of a landing's effects the crash kept from the grant's files.
    fn apply(&mut self, landing: String, effects: Effects) {
        if matches!(effects.event, Event::Undone { .. }) {
            self.landed.clear();
        } else if !self.landed.iter().any(|landed| landed.landing == landing) {
            self.landed.push(Landed { landing, steps: effects.steps });
        }
        self.record.authority.widen(effects.widen.unwrap_or_default());
        if !self.events.contains(&effects.event) {
            self.events.push(effects.event);
        }
    }

    /// What an undo did: it put each path from its last content back to its first.
    fn reversed(&self) -> Vec<PathChange> {
        let mut net = BTreeMap::<_, PathChange>::new();
        for step in self.landed.iter().flat_map(|landed| &landed.steps) {
            let back = PathChange { path: step.path.clone(), old: step.new.clone(), new: step.old.clone() };
            net.entry(&step.path).or_insert(back).old = step.new.clone();
        }
        net.into_values().collect()
    }

    /// Finds the request of each landing in the history since the last undo, by the changes that it lists.
    fn name_operations(&mut self) {
        let since_undo =
            self.events.rsplit(|event| matches!(event, Event::Undone { .. })).next().unwrap_or_default();
        let mut requests = since_undo.iter().filter_map(|event| match event {
            Event::Request(facts) if facts.verdict == Verdict::Ran => {
                Some((&facts.id, facts.at, &facts.changes, OperationKind::Command))
            }
            Event::Approved { id, at, changes } => Some((id, *at, changes, OperationKind::Approval)),
            Event::Amended { id, at, changes, .. } => Some((id, *at, changes, OperationKind::Amendment)),
            _ => None,
        });
        let mut at = 0;
        for Landed { steps, .. } in std::mem::take(&mut self.landed) {
            let (listed, mut ahead) = (summaries(&steps), requests.clone());
            let found = ahead.find(|(_, _, changes, _)| **changes == listed).inspect(|_| requests = ahead);
            // The times order the log, so they must not fall, as those of overlapping commands can.
            at = at.max(found.as_ref().map_or(self.used_at, |(_, at, ..)| at.cast_signed()));
            let (id, kind) =
                found.map_or((None, OperationKind::Command), |(id, .., kind)| (RequestId::parse(id), kind));
            self.operations.push(Operation { id, kind, at, changes: steps });
        }
    }
}
