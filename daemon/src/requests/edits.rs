//! Edits that a runtime's own tools make. The gate notes the files before and after, so that the
//! ledger, `undo`, handoffs and the correction limit see them like any landing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use portero_ledger::Entry;
use portero_policy::delegation::history::{self, Event};
use portero_policy::{RelPath, Verdict};
use serde::{Deserialize, Serialize};

use super::Call;
use crate::change::{self, Node, Root, Source, Step};
use crate::disk::{self, stored};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::{Effects, Grant};

/// An edit that was allowed and has not been seen to end.
#[derive(Serialize, Deserialize)]
struct Pending {
    facts: history::Request,
    entry: Entry,
    before: BTreeMap<RelPath, Node>,
}

fn pending_file(grant: &Grant, call_id: &str) -> PathBuf {
    grant.dir.join("edits").join(format!("{:.32}.json", blake3::hash(call_id.as_bytes()).to_hex()))
}

impl Call<'_> {
    /// Notes `paths`, which `may_write` gave, before the tool call `call_id` edits them.
    pub fn before_edit(&self, call_id: &str, tool: &str, paths: &[RelPath]) -> Result<()> {
        let root = Root::open(self.root()).cannot("open the workspace")?;
        let mut before = BTreeMap::new();
        for path in paths {
            // The tool makes the missing folders too.
            for step in path.descent().filter(|step| step == path || !root.is_folder(step)) {
                let node = root.node(&step).cannot(format_args!("read {step}"))?;
                Source::Tree(self.root())
                    .keep(&step, &node, &self.grant.blobs())
                    .cannot("keep the old content")?;
                before.insert(step, node);
            }
        }
        let command = format!("{tool} {}", crate::words::list(paths));
        let facts = history::Request { verdict: Verdict::Ran, exit_code: Some(0), ..self.begin(&command)? };
        let pending = Pending { entry: self.entry(&self.report(&facts), Some(tool)), facts, before };
        let file = pending_file(&self.grant, call_id);
        disk::private_folder(&self.grant.dir.join("edits"))
            .and_then(|()| stored::save(&file, &pending))
            .cannot("note the edit")
    }
}

impl Gate {
    /// Records what the tool call `call_id` changed.
    pub fn after_edit(&self, grant: &Grant, call_id: &str) -> Result<()> {
        self.settle_edit(grant, &pending_file(grant, call_id), true)
    }

    /// Records the edits that have happened although their end was never reported. With `is_last`, those
    /// that have not happened never will.
    pub fn settle_edits(&self, grant: &Grant, is_last: bool) -> Result<()> {
        let mut files =
            fs::read_dir(grant.dir.join("edits")).into_iter().flatten().flatten().map(|entry| entry.path());
        files.try_for_each(|file| self.settle_edit(grant, &file, is_last))
    }

    fn settle_edit(&self, grant: &Grant, file: &Path, is_over: bool) -> Result<()> {
        let _landing = grant.workspace.lock_landing();
        let stored =
            if file.extension().is_some_and(|kind| kind == "json") { stored::load(file) } else { Ok(None) };
        let Some(Pending { mut facts, entry, before }) = stored.cannot("read a noted edit")? else {
            return Ok(());
        };
        let root = Root::open(&grant.workspace.root).cannot("open the workspace")?;
        let mut steps = Vec::new();
        for (path, old) in before {
            let new = root.node(&path).cannot(format_args!("read {path}"))?;
            // Parallel calls note the same old content, and the first to end records the change.
            if new != old && !grant.landed()?.steps.iter().any(|step| step.path == path && step.new == new) {
                Source::Tree(&grant.workspace.root)
                    .keep(&path, &new, &grant.blobs())
                    .cannot("keep the new content")?;
                steps.push(Step { path, old, new });
            }
        }
        if steps.is_empty() && !is_over {
            return Ok(());
        }
        facts.changes = change::changes(&steps);
        self.record(Entry { changes: facts.changes.clone(), ..entry })?;
        if !steps.is_empty() {
            let id = facts.id.clone();
            grant.apply(
                &id,
                Effects { grant: grant.id.clone(), event: Event::Request(facts), steps, widen: None },
                false,
            )?;
        }
        fs::remove_file(file).cannot("forget a noted edit")
    }
}
