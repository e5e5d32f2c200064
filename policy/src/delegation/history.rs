//! What one grant did, in order: the facts that a handoff is checked against.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::evidence::Compared;
use super::proof::Proof;
use crate::{Authority, Change, ChangeKind, RelPath, Surface, Verdict};

/// A state of the workspace: a time in nanoseconds since 1970. A file that anybody changes later has a later change time.
pub type Revision = i64;

/// One entry of a grant's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a request")]
pub enum Event {
    /// A shell command, or an edit through a runtime's own tool.
    Request(Request),
    /// The parent landed the changes of the held request `id`.
    Approved {
        id: String,
        at: u64,
        changes: Vec<Change>,
    },
    /// The parent dropped the changes of the held request `id`, or said no to its offer.
    Declined {
        id: String,
        at: u64,
    },
    /// The parent widened the grant. `corrections` more fixes are allowed for each check, and
    /// `changes` are private files that an `--output` landed.
    Amended {
        id: String,
        at: u64,
        corrections: u32,
        changes: Vec<Change>,
    },
    /// The parent took back everything that had landed.
    Undone {
        id: String,
        at: u64,
    },
    /// The grant's files changed outside a request of its own: one operation was undone, or a part of a
    /// landing could not be taken back.
    Adjusted {
        id: String,
        at: u64,
        changes: Vec<Change>,
    },
    Proved(Proof),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub id: String,
    /// When it started, in milliseconds since 1970.
    pub at: u64,
    /// The workspace that it ran on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The caller's `PATH`, if it ran a check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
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
    /// Why it was denied, if an offer waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Landed if the verdict is `ran`, else not. A verifier's stay in its copy.
    pub changes: Vec<Change>,
    /// By-products, as the topmost ignored paths.
    pub private: Vec<RelPath>,
    /// Those of `private` that are no build caches.
    pub generated: Vec<RelPath>,
    pub checks: Vec<CheckRun>,
    /// More of its text than the checks could have written files.
    pub edits_beside_checks: bool,
    /// The secret files and variables that its failing checks did not get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    pub on_baseline: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_commit: Option<String>,
    /// On the baseline's half of `--compare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<Compared>,
    /// Tracked files that earlier probes had edited in a verifier's copy when this one started.
    pub edited_copy: Vec<RelPath>,
    /// Tracked files that a check changed in a verifier's copy.
    pub mutated: Vec<RelPath>,
    /// It connected to something outside the sandbox.
    pub connected: bool,
}

/// One run of a step of a check, wherever it stood in the text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckRun {
    /// The step with its set-up. For most checks that is all of it, as the grant spells it.
    pub check: String,
    /// What ran: the check, perhaps with arguments that focus it.
    pub command: String,
    /// The directory that the check's text starts from.
    pub start: RelPath,
    /// The scripts, such as a virtualenv's `activate`, that were sourced before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub activations: Vec<String>,
    /// It ran unaltered, so it counts as the check.
    pub exact: bool,
    /// It saw all of the request's changes.
    pub after_edits: bool,
    /// The check's own exit code.
    pub exit_code: i32,
    /// The start and the end of its output, without secret values.
    pub output: String,
    /// The middle of the output is missing.
    pub truncated: bool,
    pub duration_ms: u64,
    /// Whatever was written before it started has an earlier time, and nothing else has.
    #[serde(skip)]
    pub started_at: Option<Revision>,
    /// What the gate kept from it, if its failure names that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// What a subagent answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    pub text: String,
    /// Whether the record supports it. `None` if its agent owes no structured handoff.
    pub supported: Option<bool>,
    /// What the check said.
    pub findings: String,
}

impl Event {
    /// What it changed in the workspace or, for a verifier, in its copy.
    pub fn landed(&self) -> &[Change] {
        match self {
            Self::Request(Request { verdict: Verdict::Ran, changes, .. })
            | Self::Approved { changes, .. }
            | Self::Amended { changes, .. }
            | Self::Adjusted { changes, .. } => changes,
            Self::Request(_) | Self::Declined { .. } | Self::Undone { .. } | Self::Proved(_) => &[],
        }
    }
}

/// The refused requests whose offers still wait for the parent, oldest first. Of equal offers, the latest.
pub fn waiting_offers<'a>(history: &'a [Event], authority: &Authority) -> Vec<(&'a Request, &'a Authority)> {
    let (mut declined, mut ran, mut seen) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut waiting, mut removed) = (Vec::new(), Removed::default());
    for event in history.iter().rev() {
        removed.add(event);
        match event {
            Event::Declined { id, .. } => drop(declined.insert(id)),
            Event::Request(request @ Request { offer: Some(offer), .. }) => {
                let is_answered =
                    declined.contains(&request.id) || ran.contains(&request.command) || removed.covers(offer);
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

/// The paths that have gone, as an offer to delete them spells them.
#[derive(Default)]
pub(super) struct Removed(HashSet<String>);

impl Removed {
    pub fn add(&mut self, event: &Event) {
        let deleted = event.landed().iter().filter(|change| change.kind == ChangeKind::Deleted);
        self.0.extend(deleted.map(|change| Surface::literal(&change.path)));
    }

    /// Whether `offer` is only to delete what has gone since, as by `revert`.
    pub fn covers(&self, offer: &Authority) -> bool {
        *offer == Authority { deletions: offer.deletions.clone(), ..Authority::default() }
            && offer.deletions.iter().all(|path| self.0.contains(path))
    }
}

impl Request {
    /// Version 1 of the state noted only when it started.
    pub fn revision(&self) -> Revision {
        self.revision.unwrap_or(self.at.cast_signed().saturating_mul(1_000_000))
    }
}
