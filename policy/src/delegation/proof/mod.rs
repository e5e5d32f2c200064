//! Whether a worker's checks test its change, from their runs on three versions of the workspace.

mod expectations;
mod plan;
mod rust;
#[cfg(test)]
mod tests;
mod verdict;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use expectations::{Expectation, Fate};
pub use plan::{Edited, Plan, Take};
pub use verdict::{Runs, passes};

use super::evidence::{Facts, Record};
use super::history::{Event, Revision};
use super::text::{quoted, some};
use crate::HandoffKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Proved,
    Unproved,
    Failed,
    Inconclusive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The workspace that it is about.
    pub revision: Revision,
    pub verdict: Verdict,
    pub reason: String,
    pub checks: Vec<CheckProof>,
    /// The old tests that no longer hold the code to what they did.
    pub expectations: Vec<Expectation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckProof {
    pub check: String,
    pub verdict: Verdict,
    pub workspace: RunResult,
    /// `None` where the run was not needed.
    pub without_code: Option<RunResult>,
    pub old_tests: Option<RunResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    /// The request's id in the ledger.
    pub id: String,
    pub result: Ending,
    pub exit_code: Option<i32>,
    /// The failing tests that could be read.
    pub failing: Vec<String>,
    pub only_build_error: bool,
    /// Why it did not run to its end, or the last line of a failure that names no test.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Passed,
    /// It failed only as the parent said that it would.
    Excused,
    Failed,
    Unreadable,
    NotRun,
}

/// What a worker's handoff can be given.
pub enum State {
    /// The grant has no checks, or they are not all good.
    Nothing,
    Current(Proof),
    /// Its checks last took this long, all together. What they do to a service outside the sandbox, nothing takes back.
    Due {
        check_ms: u64,
        connects: bool,
    },
}

pub fn state(facts: &Facts) -> State {
    let (record, checks) = (Record::new(facts), &facts.authority.checks);
    if facts.kind != HandoffKind::Worker || checks.is_empty() || !record.all_checks_are_good() {
        return State::Nothing;
    }
    // A worker that runs its checks again may have mended something that no file shows.
    let has_run_since = |index: usize| {
        facts.history[index..]
            .iter()
            .any(|event| matches!(event, Event::Request(request) if !request.checks.is_empty()))
    };
    match record.proof() {
        Some((index, proof)) if proof.passes_in_the_workspace() || !has_run_since(index) => {
            State::Current(proof.clone())
        }
        _ => State::Due {
            check_ms: checks.iter().map(|check| record.duration_ms(check)).sum(),
            connects: record.requests().any(|(_, request)| request.connected && !request.checks.is_empty()),
        },
    }
}

impl Proof {
    pub fn passes_in_the_workspace(&self) -> bool {
        !self.checks.is_empty() && self.checks.iter().all(|check| check.workspace.is_good())
    }
}

impl RunResult {
    fn is_good(&self) -> bool {
        matches!(self.result, Ending::Passed | Ending::Excused)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.result {
            Ending::Passed => "passed",
            Ending::Excused => "passed but for known failures",
            Ending::NotRun => "did not finish",
            Ending::Failed | Ending::Unreadable if self.only_build_error => {
                "failed, only on a build or import error"
            }
            Ending::Failed | Ending::Unreadable => "failed",
        })?;
        match &self.detail {
            Some(detail) => write!(f, ": {detail}"),
            None if self.failing.is_empty() => Ok(()),
            None => write!(f, ": {}", some(&self.failing)),
        }
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.verdict, self.reason)?;
        for check in &self.checks {
            writeln!(f, "  {}\n    in the workspace:  {}", quoted(&check.check), check.workspace)?;
            for (label, run) in
                [("without the code:", &check.without_code), ("the old tests:", &check.old_tests)]
            {
                run.iter().try_for_each(|run| writeln!(f, "    {label:<18} {run}"))?;
            }
        }
        for (fate, label) in
            [(Fate::Changed, "changed"), (Fate::Skipped, "skipped"), (Fate::Removed, "removed")]
        {
            let names =
                Vec::from_iter(self.expectations.iter().filter(|one| one.fate == fate).map(|one| &one.test));
            if !names.is_empty() {
                writeln!(f, "  expectations {label}: {}", some(&names))?;
            }
        }
        Ok(())
    }
}
