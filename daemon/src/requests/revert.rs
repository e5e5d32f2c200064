//! `revert`: a subagent takes back its own changes to some paths.

use std::collections::BTreeSet;

use portero_policy::delegation::history::{self, Event};
use portero_policy::{RelPath, Verdict, decode, shell};
use portero_protocol::Done;
use portero_store::OperationKind;
use portero_tree::{Node, PathChange, Root, resolve};

use super::commit::{self, Operation};
use super::context::RequestContext;
use super::edits;
use crate::changes::log::{self, Edits};
use crate::changes::reverse::reverse;
use crate::changes::{Origin, Provenance, decide};
use crate::error::{Context, Error, Result};
use crate::land::Source;
use crate::words::{excerpt, list, paths};

pub fn revert(context: &mut RequestContext<'_>, named: &[String]) -> Result<Done> {
    let (gate, grant) = (context.gate, context.grant.clone());
    let refuse = |why: String| Error::refused(format!("cannot revert: {why}. Nothing was changed."));
    let tops =
        named.iter().map(|path| locate(context, path)).collect::<Result<BTreeSet<_>, _>>().map_err(refuse)?;
    edits::settle_finished(gate, &grant)?;
    let operations = grant.operations_in_effect()?;
    let provenance = Provenance::of(&operations);
    let own = select(log::edits(operations), &tops, &provenance, &context.snapshot.root);
    let private = private_paths(context, &tops)?;
    let is_touched = |top: &RelPath| {
        private.iter().any(|change| change.path.starts_with(top))
            || own.range::<RelPath, _>(top..).next().is_some_and(|(path, _)| path.starts_with(top))
    };
    if let Some(top) = tops.iter().find(|top| !is_touched(top)) {
        return Err(refuse(match grant.resources.used_view().is_some_and(|view| view.keeps(top)) {
            true => format!(
                "{top} is in a private directory, which never lands and can be dropped only as a whole"
            ),
            false => format!("your grant has no change to {top}, and only your own can be taken back"),
        }));
    }

    let mut merged = gate.store.content_writer();
    let changes = reverse(&own, &context.snapshot.root, &gate.store, &mut merged)?.map_err(|edited| {
        refuse(format!(
            "someone else has since changed {}, and nothing overwrites a later edit",
            list(edited)
        ))
    })?;
    let cleared = decide(&changes, Origin::Revert, &context.rules())
        .map_err(|objections| refuse(objections[0].to_string()))?;
    let (id, facts) = context.begin(&format!("portero revert {}", shell::join(named)))?;
    let facts = history::Request { verdict: Verdict::Ran, exit_code: Some(0), ..facts };
    let entry = context.entry(&context.report(&facts), Some("revert"));
    let mut text = String::new();
    if changes.is_empty() {
        gate.record(entry)?;
    } else {
        let operation = Operation { id, kind: OperationKind::Revert, entry, widen: None };
        let event = |changes| Event::Request(history::Request { changes, ..facts.clone() });
        let mut landed = commit::land(context, cleared, Source::Store, operation, event)?;
        context.notes.append(&mut landed.notes);
        text += &format!("reverted {} as {id}\n", paths(&landed.changes));
    }
    if let Some(view) = grant.resources.used_view().filter(|_| !private.is_empty()) {
        view.release(&private).cannot("drop the private files")?;
        text += &format!("dropped your private {}\n", list(private.iter().map(|change| &change.path)));
    }
    if text.is_empty() {
        text += "your changes there are already gone\n";
    }
    Ok(Done { text, ..context.done(0, None) })
}

/// The last name of `path` is not followed: a symlink may be the very thing to take back.
fn locate(context: &RequestContext<'_>, path: &str) -> Result<RelPath, String> {
    let named = context.cwd.join(decode(path));
    let real = match named.parent().zip(named.file_name()) {
        Some((dir, name)) => resolve(dir).path.join(name),
        None => resolve(&named).path,
    };
    RelPath::within(context.root(), &real).filter(|_| !path.is_empty()).ok_or_else(|| {
        format!("`{}` is not in the workspace. Your temporary files need no removing", excerpt(path))
    })
}

/// The edits at or beneath `tops`, and those that cannot be parted from them.
fn select(mut all: Edits, tops: &BTreeSet<RelPath>, provenance: &Provenance, root: &Root) -> Edits {
    let is_named = |path: &RelPath| path.ancestors().any(|above| tops.contains(above));
    let mut own: Edits = all.extract_if(.., |path, _| is_named(path)).collect();
    // A renamed file goes back to its old name, or its content would be lost.
    let origins: Vec<_> = own.keys().map(|path| provenance.origin_of(path).clone()).collect();
    own.extend(origins.iter().filter_map(|origin| all.remove_entry(origin)));
    // A directory above comes back if the grant deleted it, and goes if the grant made it and it would be empty.
    let above: BTreeSet<_> =
        own.keys().flat_map(RelPath::descent).filter(|dir| all.contains_key(dir)).collect();
    for dir in above.into_iter().rev() {
        let goes = |path: &RelPath| own.get(path).is_some_and(|changes| !changes[0].old.exists());
        let is_emptied = || root.children(&dir).is_ok_and(|children| children.iter().all(goes));
        if !root.is_dir(&dir) || all[&dir][0].is_new_dir() && is_emptied() {
            own.extend(all.remove_entry(&dir));
        }
    }
    own
}

/// What the grant's view keeps at or beneath `tops`, as the changes that would drop it.
fn private_paths(context: &RequestContext<'_>, tops: &BTreeSet<RelPath>) -> Result<Vec<PathChange>> {
    let private = context.grant.resources.used_view().map(|view| view.private(&context.snapshot)).transpose();
    let kept =
        private.cannot("read the private files")?.flatten().map(|private| private.tops).unwrap_or_default();
    let named = kept.into_iter().filter(|path| path.ancestors().any(|above| tops.contains(above)));
    Ok(named.map(|path| PathChange { path, old: Node::Absent, new: Node::Absent }).collect())
}
