//! What a grant has done: its history, for handoffs, and its landed steps, for `diff` and `undo`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use portero_policy::delegation::history::Event;
use portero_policy::{Authority, RelPath};
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::change::Step;
use crate::disk::{self, stored};
use crate::error::{Context, Result, lock};

/// What a grant has to remember once a landing counts. Applying it twice does no harm.
#[derive(Serialize, Deserialize)]
pub struct Effects {
    pub grant: String,
    pub event: Event,
    /// What `undo` would take back.
    pub steps: Vec<Step>,
    /// Added to the grant's authority.
    pub widen: Option<Authority>,
}

#[derive(Serialize, Deserialize)]
struct Landed {
    landing: String,
    steps: Vec<Step>,
}

/// Each path's first old content and last new one.
#[derive(Default)]
pub struct Net {
    pub steps: Vec<Step>,
    /// Paths that somebody else edited between two of the grant's landings.
    pub interleaved: Vec<RelPath>,
}

impl Grant {
    /// The folder that keeps the contents that its landings replaced and brought.
    pub fn blobs(&self) -> PathBuf {
        self.dir.join("blobs")
    }

    pub fn history(&self) -> Result<Arc<Vec<Event>>> {
        let mut history = lock(&self.history);
        if history.is_none() {
            *history = Some(
                stored::lines(&self.dir.join("history.jsonl")).cannot("read the grant's history")?.into(),
            );
        }
        Ok(history.clone().unwrap_or_default())
    }

    pub fn remember(&self, event: Event) -> Result<()> {
        let mut history = lock(&self.history);
        if self.is_lasting() {
            stored::append(&self.dir.join("history.jsonl"), &event).cannot("write the grant's history")?;
            history.iter_mut().for_each(|events| Arc::make_mut(events).push(event.clone()));
        }
        Ok(())
    }

    pub(super) fn forget_history(&self) {
        *lock(&self.history) = None;
    }

    /// `is_repeat` says that some of `effects` may have been applied before a crash.
    pub fn apply(&self, landing: &str, effects: Effects, is_repeat: bool) -> Result<()> {
        if !self.is_lasting() {
            return Ok(());
        }
        let file = self.dir.join("landed.jsonl");
        if matches!(effects.event, Event::Undone { .. }) {
            disk::remove(&file)
                .and_then(|()| disk::remove(&self.blobs()))
                .cannot("forget what was undone")?;
        } else if !(is_repeat && self.landings()?.iter().any(|landed| landed.landing == landing)) {
            stored::append(&file, &Landed { landing: landing.into(), steps: effects.steps })
                .cannot("note what landed")?;
        }
        if let Some(more) = effects.widen {
            self.update(|record| record.authority.widen(more))?;
        }
        if is_repeat && self.history()?.contains(&effects.event) {
            Ok(())
        } else {
            self.remember(effects.event)
        }
    }

    fn landings(&self) -> Result<Vec<Landed>> {
        stored::lines(&self.dir.join("landed.jsonl")).cannot("read what the grant landed")
    }

    /// All that it has landed and not undone.
    pub fn landed(&self) -> Result<Net> {
        let (mut steps, mut interleaved) = (BTreeMap::<RelPath, Step>::new(), Vec::new());
        for step in self.landings()?.into_iter().flat_map(|landed| landed.steps) {
            match steps.get_mut(&step.path) {
                // If the earlier change was reverted meanwhile, this one starts afresh.
                Some(earlier) if earlier.old != step.old || earlier.new == step.old => {
                    interleaved.extend((earlier.new != step.old).then_some(step.path));
                    earlier.new = step.new;
                }
                _ => drop(steps.insert(step.path.clone(), step)),
            }
        }
        Ok(Net { steps: steps.into_values().filter(|step| step.old != step.new).collect(), interleaved })
    }

    /// When it last landed anything, in milliseconds.
    pub fn last_edit(&self) -> Option<u64> {
        let written = self.dir.join("landed.jsonl").metadata().ok()?.modified().ok()?;
        Some(written.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64)
    }
}
