//! What the ledger says of one agent.

use jiff::Timestamp;
use portero_ledger::{Entry, Kind, Summary};
use portero_policy::{Authority, Verdict, steps_of};
use serde::Deserialize;

use super::row::{Outcome, Row};
use crate::output::shorten;

const MOST_CHECKS: usize = 20;
/// How many of the one-command grants in a lane get their diffs shown.
const MOST_DIFFS: usize = 20;
const LONGEST_NAME: usize = 200;

/// Whose records a lane of the timeline has.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Lane {
    Grant(String),
    /// Grants that last for one command are too many to have a lane each. Those of a role and a workspace share one.
    Passing(Option<String>, Option<String>),
    /// Refused launches, and what the daemon notes by itself.
    NoGrant,
}

pub struct Agent {
    pub lane: Lane,
    pub host: String,
    /// The page has agents of other hosts, whose ids are the same.
    pub needs_host: bool,
    pub name: Option<String>,
    pub agent_type: Option<String>,
    pub role: Option<String>,
    pub workspace: Option<String>,
    pub authority: Authority,
    pub first: Timestamp,
    pub last: Timestamp,
    /// Each record's time in milliseconds, and its outcome.
    pub marks: Vec<(i64, Outcome)>,
    pub requests: u64,
    pub warned: u64,
    pub undos: u64,
    /// The latest grants of the lane that have changed something.
    pub changed_by: Vec<String>,
    pub checks: Vec<Check>,
    /// The last verdict on its handoff: nothing, or why the record does not support it.
    pub handoff: Option<Result<(), String>>,
    pub proof: Option<Proof>,
    /// Those that the page has room for.
    pub rows: Vec<Row>,
}

/// A check's last run.
#[derive(Deserialize)]
pub struct Check {
    /// The required check that it stands for, or one step of that.
    pub step: String,
    pub command: String,
    pub exit_code: i32,
    /// It ran as the grant spells it.
    pub exact: bool,
    /// The agent has changed no file since.
    #[serde(rename = "after_edits")]
    pub is_current: bool,
    #[serde(skip)]
    pub runs: u32,
}

pub struct Proof {
    pub verdict: String,
    pub reason: String,
    /// The agent has changed no file since.
    pub is_current: bool,
}

impl Proof {
    /// What follows its verdict.
    pub fn age(&self) -> &'static str {
        if self.is_current { "" } else { " before the last edit" }
    }

    /// Its checks fail, or they pass just as well without the worker's code.
    pub fn is_bad(&self) -> bool {
        self.verdict == "failed" || self.verdict == "unproved"
    }
}

impl Agent {
    pub fn new(lane: Lane, record: &Summary) -> Self {
        Self {
            lane,
            host: shorten(&record.host, LONGEST_NAME),
            needs_host: false,
            name: None,
            agent_type: None,
            role: None,
            workspace: None,
            authority: Authority::default(),
            first: record.time,
            last: record.time,
            marks: Vec::new(),
            requests: 0,
            warned: 0,
            undos: 0,
            changed_by: Vec::new(),
            checks: Vec::new(),
            handoff: None,
            proof: None,
            rows: Vec::new(),
        }
    }

    pub fn learn(&mut self, record: &Summary, entry: &Entry) {
        self.first = self.first.min(record.time);
        self.last = self.last.max(record.time);
        self.requests += u64::from(record.event == Kind::Request);
        self.undos += u64::from(record.event == Kind::Undo);
        match self.lane {
            Lane::NoGrant => return,
            Lane::Passing(..) => {}
            Lane::Grant(_) => self.learn_of_grant(record, entry),
        }
        update(&mut self.role, record.role.as_deref());
        update(&mut self.workspace, record.workspace.as_deref());
        if let Some(grant) = record.grant.as_ref().filter(|_| !entry.changes.is_empty())
            && !self.changed_by.contains(grant)
        {
            self.changed_by.push(grant.clone());
            self.changed_by.drain(..self.changed_by.len().saturating_sub(MOST_DIFFS));
        }
    }

    fn learn_of_grant(&mut self, record: &Summary, entry: &Entry) {
        let detail = |name: &str| entry.detail.get(name);
        let reason = || entry.reason.clone().unwrap_or_default();
        update(&mut self.name, record.name.as_deref());
        update(&mut self.agent_type, record.agent_type.as_deref().or_else(|| detail("agent_type")?.as_str()));
        entry.authority.iter().for_each(|more| self.authority.widen(more.clone()));
        let has_landed =
            record.verdict != Some(Verdict::Held) && !matches!(record.event, Kind::Decline | Kind::Amend);
        if has_landed && detail("in_copy").is_none() && !entry.changes.is_empty() {
            self.checks.iter_mut().for_each(|check| check.is_current = false);
            self.proof.iter_mut().for_each(|proof| proof.is_current = false);
        }
        match record.event {
            Kind::Handoff => {
                let is_supported = detail("supported").is_some_and(|supported| supported == true);
                self.handoff = Some(is_supported.then_some(()).ok_or_else(reason));
            }
            Kind::Proof => {
                let verdict = detail("verdict").and_then(|verdict| verdict.as_str()).unwrap_or_default();
                self.proof = Some(Proof { verdict: verdict.into(), reason: reason(), is_current: true });
            }
            Kind::Request if detail("proof").is_none() && detail("on_baseline").is_none() => {
                let runs = detail("checks").and_then(|runs| Vec::<Check>::deserialize(runs).ok());
                runs.into_iter().flatten().for_each(|run| self.note_run(run));
            }
            _ => {}
        }
    }

    fn note_run(&mut self, run: Check) {
        let earlier =
            self.checks.iter().position(|check| check.step == run.step && check.command == run.command);
        let runs = earlier.map_or(0, |at| self.checks.remove(at).runs) + 1;
        self.checks.push(Check { runs, ..run });
        if self.checks.len() > MOST_CHECKS {
            self.checks.remove(self.checks.iter().position(|check| !check.exact).unwrap_or(0));
        }
    }

    /// The steps of its required checks that have not run as the grant spells them.
    pub fn steps_not_run(&self) -> impl Iterator<Item = String> {
        let has_run = |step: &String| self.checks.iter().any(|run| run.exact && run.step == *step);
        let unmet = self.authority.checks.iter().filter(move |check| !has_run(check));
        unmet.flat_map(|check| steps_of(check)).filter(move |step| !has_run(step)).take(MOST_CHECKS)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.marks.iter().filter(|(_, other)| *other == outcome).count()
    }

    pub fn needs_attention(&self) -> bool {
        matches!(self.handoff, Some(Err(_))) || self.proof.as_ref().is_some_and(Proof::is_bad)
    }
}

fn update(known: &mut Option<String>, found: Option<&str>) {
    if found.is_some() && known.as_deref() != found {
        *known = found.map(|text| shorten(text, LONGEST_NAME));
    }
}
