//! What one grant did, in order: the facts that a handoff is checked against.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::runners;
use crate::{Authority, Change, RelPath, Verdict};

/// One entry of a grant's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a request")]
pub enum Event {
    /// A shell command, or an edit through a runtime's own tool.
    Request(Request),
    /// The parent landed the changes of the held request `id`.
    Approved { id: String, at: u64, changes: Vec<Change> },
    /// The parent dropped the changes of the held request `id`, or said no to its offer.
    Declined { id: String, at: u64 },
    /// The parent widened the grant. `corrections` more fixes are allowed for each check, and
    /// `changes` are private files that an `--output` landed.
    Amended { id: String, at: u64, corrections: u32, changes: Vec<Change> },
    /// The parent took back everything that had landed.
    Undone { id: String, at: u64 },
    /// The grant's files changed outside a request of its own: one operation was undone, or a part of a
    /// landing could not be taken back.
    Adjusted { id: String, at: u64, changes: Vec<Change> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub id: String,
    /// When it started, in milliseconds since 1970.
    pub at: u64,
    /// The whole text, without secret values.
    pub command: String,
    /// Each simple command in it.
    pub parts: Vec<String>,
    pub verdict: Verdict,
    pub exit_code: Option<i32>,
    /// The exit code is that of the text's one real command, not that of a filter or a `|| true`.
    pub own_exit: bool,
    /// The rule behind a denial or a hold.
    pub rule: Option<String>,
    /// Only a human's choice gets past the refusal.
    pub needs_decision: bool,
    /// The amendment that its refusal offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Box<Authority>>,
    /// Landed if the verdict is `ran`, else not. A verifier's stay in its copy.
    pub changes: Vec<Change>,
    /// By-products, as the topmost ignored paths.
    pub private: Vec<RelPath>,
    /// Those of `private` that are no build caches.
    pub generated: Vec<RelPath>,
    pub checks: Vec<CheckRun>,
    pub on_baseline: bool,
    /// Tracked files that earlier probes had edited in a verifier's copy when this one started.
    pub edited_copy: Vec<RelPath>,
    /// Tracked files that a check changed in a verifier's copy.
    pub mutated: Vec<RelPath>,
    /// It connected to something outside the sandbox.
    pub connected: bool,
}

/// One run of a check, wherever it stood in the text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckRun {
    /// The check, as the grant spells it.
    pub check: String,
    /// What ran: the check, perhaps with arguments that focus it.
    pub command: String,
    /// It ran unaltered, so it counts as the check.
    pub exact: bool,
    /// Nothing after it in the text could edit, so it saw all of the request's changes.
    pub after_edits: bool,
    /// The check's own exit code.
    pub exit_code: i32,
    /// The start and the end of its output, without secret values.
    pub output: String,
    /// The middle of the output is missing.
    pub truncated: bool,
}

impl Event {
    /// What it changed in the workspace or, for a verifier, in its copy.
    pub fn landed(&self) -> &[Change] {
        match self {
            Self::Request(Request { verdict: Verdict::Ran, changes, .. })
            | Self::Approved { changes, .. }
            | Self::Amended { changes, .. }
            | Self::Adjusted { changes, .. } => changes,
            Self::Request(_) | Self::Declined { .. } | Self::Undone { .. } => &[],
        }
    }
}

/// The refused requests whose offers still wait for the parent, oldest first. Of equal offers, the latest.
pub fn waiting_offers<'a>(history: &'a [Event], authority: &Authority) -> Vec<(&'a Request, &'a Authority)> {
    let (mut declined, mut ran, mut seen) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut waiting = Vec::new();
    for event in history.iter().rev() {
        match event {
            Event::Declined { id, .. } => drop(declined.insert(id)),
            Event::Request(request @ Request { offer: Some(offer), .. }) => {
                let is_answered = declined.contains(&request.id) || ran.contains(&request.command);
                if seen.insert(offer.flags()) && !is_answered && !authority.includes(offer) {
                    waiting.push((request, &**offer));
                }
            }
            Event::Request(request) if request.verdict == Verdict::Ran => drop(ran.insert(&request.command)),
            _ => {}
        }
    }
    waiting.reverse();
    waiting
}

impl Request {
    /// The checks and tests that fail here but not in `baseline`, a run of the same text.
    pub fn new_failures(&self, baseline: &Self) -> Vec<String> {
        let beyond =
            |run: &CheckRun| run.new_failures(baseline.checks.iter().find(|old| old.command == run.command));
        self.checks.iter().flat_map(beyond).collect()
    }
}

impl CheckRun {
    /// Without a run on the baseline, as behind a `&&` that failed there, nothing is known to be old.
    pub(super) fn new_failures(&self, baseline: Option<&Self>) -> Vec<String> {
        let Some(baseline) = baseline.filter(|baseline| baseline.exit_code != 0) else {
            return (self.exit_code != 0).then(|| self.command.clone()).into_iter().collect();
        };
        let (here, there) = (runners::read(self), runners::read(baseline));
        let mut new: Vec<_> = here.failing.into_iter().filter(|test| !there.failing.contains(test)).collect();
        // A build that breaks here hides the tests that failed there.
        if new.is_empty() && here.tallies.is_empty() && !there.tallies.is_empty() {
            new.push(self.command.clone());
        }
        new.retain(|_| self.exit_code != 0);
        new
    }
}
