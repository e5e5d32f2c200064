//! Edits that a runtime's own tools make. The gate stores the files before, and looks at them after, so that
//! the ledger, `undo`, handoffs and the correction limit see them like any landing.
//!
//! An edit is the grant's only if the runtime reports it, or if the file has become what the call asked for.

use std::collections::BTreeMap;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::{self, Event};
use portero_policy::{RelPath, Verdict};
use portero_protocol::agent::Intent;
use portero_store::{Commit, ContentWriter, OperationKind, PendingEdit, RequestId, edit_key};
use portero_tree::clock::{self, changed_at};
use portero_tree::{Node, PathChange, Root, lock, summaries};

use super::context::RequestContext;
use crate::changes::Cleared;
use crate::changes::intent::{self, Fit};
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::list;

/// What is known of a tool call.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// It may be running, or waiting for the person's yes.
    Unknown,
    Succeeded,
    /// It failed, or its subagent has stopped without a report.
    Abandoned,
}

/// Stores the files that the tool call `call` is about to edit.
pub fn begin(
    context: &RequestContext<'_>,
    call: &str,
    tool: &str,
    cleared: Cleared<'_>,
    intents: Vec<Option<Intent>>,
) -> Result<()> {
    let (root, store) = (&context.snapshot.root, &context.gate.store);
    let paths = || cleared.changes().iter().map(|change| &change.path);
    let (mut writer, mut before) = (store.content_writer(), BTreeMap::new());
    for path in paths() {
        // The tool makes the missing directories too.
        for made in path.descent().filter(|above| above == path || !root.is_dir(above)) {
            before.insert(made.clone(), read_and_store(root, &made, &mut writer)?);
        }
    }
    writer.write_batch().cannot("store the old content")?;
    let (_, facts) = context.begin(&format!("{tool} {}", list(paths())))?;
    let facts = history::Request { verdict: Verdict::Ran, exit_code: Some(0), ..facts };
    let mut known = BTreeMap::new();
    for (path, intent) in paths().zip(intents) {
        // Of a file that the call edits twice, neither intent is the whole.
        known.entry(path.clone()).and_modify(|earlier| *earlier = None).or_insert(intent);
    }
    let intents = known.into_iter().filter_map(|(path, intent)| Some((path, intent?))).collect();
    let pending =
        PendingEdit { entry: context.entry(&context.report(&facts), Some(tool)), facts, before, intents };
    store.save_edit(context.grant.id, &edit_key(call), &pending).cannot("note the edit")
}

fn read_and_store(root: &Root, path: &RelPath, writer: &mut ContentWriter<'_>) -> Result<Node> {
    for _ in 0..3 {
        let node = root.node(path).cannot(format_args!("read {path}"))?;
        let Some(content) = node.content() else { return Ok(node) };
        let file = root.open_file(path).cannot(format_args!("read {path}"))?;
        if writer.keep(content, file).cannot(format_args!("store {path}"))? {
            return Ok(node);
        }
    }
    Err(Error::failed(format!("cannot store {path}: another process keeps changing it")))
}

/// Records what the tool call `call` changed.
pub fn end(gate: &Gate, grant: &Grant, call: &str, progress: Progress) -> Result<()> {
    let ended = edit_key(call);
    settle(gate, grant, |key| (key == ended).then_some(progress))
}

/// Records the edits that have plainly happened, although their end was never reported.
pub fn settle_finished(gate: &Gate, grant: &Grant) -> Result<()> {
    settle(gate, grant, |_| Some(Progress::Unknown))
}

/// The same, when those that have not happened never will.
pub fn settle_all(gate: &Gate, grant: &Grant) -> Result<()> {
    settle_finished(gate, grant).and_then(|()| settle(gate, grant, |_| Some(Progress::Abandoned)))
}

fn settle(gate: &Gate, grant: &Grant, progress_of: impl Fn(&str) -> Option<Progress>) -> Result<()> {
    if !grant.is_lasting() {
        return Ok(());
    }
    const READ: &str = "read the pending edits";
    let mut last_seen = lock(&grant.settling);
    for key in gate.store.edit_keys(grant.id).cannot(READ)? {
        let Some(progress) = progress_of(&key) else { continue };
        let root = Root::open(&grant.workspace.root).cannot("open the workspace")?;
        let stamp = |path: &RelPath| {
            (path.clone(), root.lstat(path).ok().flatten().map(|(_, meta)| changed_at(&meta)))
        };
        let is_as_seen = |seen: &Vec<_>| seen.iter().all(|seen: &(RelPath, _)| stamp(&seen.0) == *seen);
        if progress == Progress::Unknown && last_seen.get(&key).is_some_and(is_as_seen) {
            continue;
        }
        last_seen.remove(&key);
        let Some(edit) = gate.store.edit(grant.id, &key).cannot(READ)? else { continue };
        let (now, seen) = (clock::file_time(), edit.before.keys().map(stamp).collect::<Vec<_>>());
        // A file that changed within this tick could change again and keep its time.
        if !settle_one(gate, grant, &root, &key, edit, progress)?
            && seen.iter().all(|(_, time)| *time < Some(now))
        {
            last_seen.insert(key, seen);
        }
    }
    Ok(())
}

/// Returns whether the edit is no longer pending.
fn settle_one(
    gate: &Gate,
    grant: &Grant,
    root: &Root,
    key: &str,
    edit: PendingEdit,
    progress: Progress,
) -> Result<bool> {
    let PendingEdit { mut facts, entry, before, intents } = edit;
    let (store, is_reported) = (&gate.store, progress == Progress::Succeeded);
    let mut writer = store.content_writer();
    let (mut changes, mut fits) = (Vec::new(), Vec::new());
    for (path, old) in before {
        let new = root.node(&path).cannot(format_args!("read {path}"))?;
        let mut change = PathChange { path, old, new };
        if change.new != change.old && !change.new.is_dir() {
            let fit = intents
                .get(&change.path)
                .map_or(Fit::Unknown, |intent| intent::fit(intent, &change, root, store));
            // Somebody else has edited the file too, and only what the call asked for is the grant's.
            if let (Fit::Differs(asked), Node::File { hash, .. }, true) = (&fit, &mut change.new, is_reported)
            {
                *hash = writer.keep_bytes(asked).cannot("store the new content")?;
            }
            fits.push(fit == Fit::Matches);
        }
        changes.extend((change.new != change.old).then_some(change));
    }
    let is_own = is_reported || !fits.is_empty() && fits.iter().all(|&fits| fits);
    if !is_own && progress == Progress::Unknown {
        return Ok(false);
    } else if changes.is_empty() {
        gate.record(entry)?;
        return store.remove_edit(grant.id, key).cannot("forget a pending edit").map(|()| true);
    }
    for change in &changes {
        if let (Some(content), Ok(file)) = (change.new.content(), root.open_file(&change.path)) {
            writer.keep(content, file).cannot(format_args!("store {}", change.path))?;
        }
    }
    writer.write_batch().cannot("store the new content")?;
    let id = RequestId::parse(&facts.id).map_or_else(|| gate.next_request(), Ok)?;
    super::story::learn_secrets_once(gate, grant);
    facts.changes = summaries(&changes);
    let entry = Entry { changes: facts.changes.clone(), ..entry };
    let grant = grant.compiled().record.clone();
    let commit = if is_own {
        Commit {
            id,
            kind: OperationKind::NativeEdit,
            grant,
            event: Some(Event::Request(facts)),
            entry,
            widen: None,
        }
    } else {
        let reason = Some(
            "this changed while a native edit was allowed, and nothing shows that the grant did it".into(),
        );
        let entry = Entry { event: Kind::Recovery, verdict: None, exit_code: None, reason, ..entry };
        Commit { id, kind: OperationKind::Unclaimed, grant, event: None, entry, widen: None }
    };
    store.commit_edit(key, &commit, &changes).cannot("record the edit")?;
    drop(writer);
    gate.store.enforce_quota(gate.retention()?).cannot("collect old contents").map(|()| true)
}
