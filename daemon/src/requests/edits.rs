//! Edits that a runtime's own tools make. The gate stores the files before, and looks at them after, so that
//! the ledger, `undo`, handoffs and the correction limit see them like any landing.
//!
//! An edit is the grant's only if the runtime reports it, or if the file has become what the call asked for.

use std::collections::BTreeMap;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::{self, Event};
use portero_policy::{RelPath, Verdict};
use portero_protocol::agent::{Intent, Replacement};
use portero_store::{Commit, ContentWriter, OperationKind, PendingEdit, RequestId, Store, edit_key};
use portero_tree::{ContentId, Node, PathChange, Root, lock, summaries};

use super::context::RequestContext;
use crate::changes::Cleared;
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::list;

/// The result of a replacement in a larger file is not worked out.
const LARGEST_TEXT: u64 = 16 << 20;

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
    intent: Option<Intent>,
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
    let intent = intent.filter(|_| paths().count() == 1);
    let pending =
        PendingEdit { entry: context.entry(&context.report(&facts), Some(tool)), facts, before, intent };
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
    let _settling = lock(&grant.settling);
    let read = || gate.store.edits(grant.id).cannot("read the pending edits");
    let mut pending = read()?;
    let keys: Vec<_> = pending.iter().filter_map(|(key, _)| Some((key.clone(), progress_of(key)?))).collect();
    for (key, progress) in keys {
        let Some(at) = pending.iter().position(|(other, _)| *other == key) else { continue };
        if settle_one(gate, grant, &key, pending.swap_remove(at).1, progress)? {
            // The other edits of its files now start from its result.
            pending = read()?;
        }
    }
    Ok(())
}

/// Returns whether it became an operation.
fn settle_one(gate: &Gate, grant: &Grant, key: &str, edit: PendingEdit, progress: Progress) -> Result<bool> {
    let PendingEdit { mut facts, entry, before, intent } = edit;
    let (store, root) = (&gate.store, Root::open(&grant.workspace.root).cannot("open the workspace")?);
    let mut changes = Vec::new();
    for (path, old) in before {
        let new = root.node(&path).cannot(format_args!("read {path}"))?;
        changes.extend((new != old).then_some(PathChange { path, old, new }));
    }
    let mut writer = store.content_writer();
    let is_own = match (changes.last_mut(), &intent) {
        (Some(file), Some(intent)) => fit_to_intent(file, intent, progress, &root, store, &mut writer)?,
        _ => progress == Progress::Succeeded,
    };
    if !is_own && progress == Progress::Unknown {
        return Ok(false);
    } else if changes.is_empty() {
        gate.record(entry)?;
        return store.remove_edit(grant.id, key).cannot("forget a pending edit").map(|()| false);
    }
    for change in &changes {
        if let (Some(content), Ok(file)) = (change.new.content(), root.open_file(&change.path)) {
            writer.keep(content, file).cannot(format_args!("store {}", change.path))?;
        }
    }
    writer.write_batch().cannot("store the new content")?;
    let id = RequestId::parse(&facts.id).map_or_else(|| gate.next_request(), Ok)?;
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

/// Returns whether the change is the tool's. If somebody else edited the file too, the change is cut down to
/// the tool's part.
fn fit_to_intent(
    change: &mut PathChange,
    intent: &Intent,
    progress: Progress,
    root: &Root,
    store: &Store,
    writer: &mut ContentWriter<'_>,
) -> Result<bool> {
    let is_reported = progress == Progress::Succeeded;
    let Node::File { hash: found, .. } = &mut change.new else { return Ok(is_reported) };
    let replacements = match intent {
        Intent::Write { hash } => return Ok(is_reported || ContentId::from_hex(hash) == Some(*found)),
        Intent::Replace(replacements) => replacements,
    };
    let Some(expected) = old_text(&change.old, store).and_then(|old| replace(old, replacements)) else {
        return Ok(is_reported);
    };
    if ContentId::of(expected.as_bytes()) == *found {
        return Ok(true);
    }
    let text = root
        .open_file(&change.path)
        .and_then(|file| std::io::read_to_string(std::io::Read::take(file, LARGEST_TEXT)));
    if is_reported && text.is_ok_and(|text| replacements.last().is_some_and(|last| text.contains(&last.new)))
    {
        *found = writer.keep_bytes(expected.as_bytes()).cannot("store the new content")?;
    }
    Ok(is_reported)
}

fn old_text(old: &Node, store: &Store) -> Option<String> {
    let mut bytes = Vec::new();
    if let Some(content) = old.content() {
        store.content_size(content).ok()?.filter(|&size| size <= LARGEST_TEXT)?;
        store.copy_content(content, &mut bytes).ok()?;
    }
    String::from_utf8(bytes).ok()
}

/// `None` if a text to replace is not there, or the result would be too large.
fn replace(text: String, replacements: &[Replacement]) -> Option<String> {
    replacements.iter().try_fold(text, |text, Replacement { old, new, all }| {
        let count = text.matches(old.as_str()).take(if *all { usize::MAX } else { 1 }).count();
        let fits = count.saturating_mul(new.len()).saturating_add(text.len()) as u64 <= 2 * LARGEST_TEXT;
        (count > 0 && fits).then(|| text.replacen(old.as_str(), new, count))
    })
}
