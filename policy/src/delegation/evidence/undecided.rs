//! The refusals that still wait for a human.

use std::collections::{BTreeMap, BTreeSet};

use crate::delegation::history::{Event, Removed, Request};
use crate::{Authority, RelPath, Verdict};

/// The refusals that only a human can lift, and that nobody has answered, each with its place in the history.
pub(super) fn find<'a>(history: &'a [Event], authority: &Authority) -> Vec<(usize, &'a Request)> {
    let mut later = Later::default();
    let mut open = Vec::new();
    for (index, event) in history.iter().enumerate().rev() {
        later.removed.add(event);
        match event {
            Event::Approved { id, .. } | Event::Declined { id, .. } => drop(later.decided.insert(id)),
            Event::Request(request) => {
                let is_moot = request
                    .offer
                    .as_ref()
                    .is_some_and(|offer| authority.includes(offer) || later.removed.covers(offer));
                if request.needs_decision && !is_moot && !later.answers(request) {
                    open.push((index, request));
                }
                if request.verdict == Verdict::Ran {
                    later.add_run(index, request);
                }
            }
            _ => {}
        }
    }
    open.reverse();
    open
}

/// What happened after the event at hand.
#[derive(Default)]
struct Later<'a> {
    decided: BTreeSet<&'a str>,
    removed: Removed,
    ran: BTreeSet<&'a str>,
    /// The requests that changed each path.
    landed: BTreeMap<&'a RelPath, BTreeSet<usize>>,
}

impl<'a> Later<'a> {
    fn add_run(&mut self, index: usize, request: &'a Request) {
        self.ran.insert(&request.command);
        for change in &request.changes {
            self.landed.entry(&change.path).or_default().insert(index);
        }
    }

    fn answers(&self, request: &Request) -> bool {
        self.decided.contains(request.id.as_str())
            || self.ran.contains(request.command.as_str())
            || self.redoes(request)
    }

    /// Whether one request changed every path that `held` would have.
    fn redoes(&self, held: &Request) -> bool {
        let by_path: Option<Vec<_>> =
            held.changes.iter().map(|change| self.landed.get(&change.path)).collect();
        let by_path = by_path.unwrap_or_default();
        let Some(fewest) = by_path.iter().min_by_key(|requests| requests.len()) else { return false };
        fewest.iter().any(|index| by_path.iter().all(|requests| requests.contains(index)))
    }
}
