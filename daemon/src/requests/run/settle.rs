//! What becomes of a command's changes: they land, are held, or stay in its view.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use portero_policy::delegation::history::{self, Event};
use portero_policy::{RelPath, Tier, Verdict, Writes};
use portero_protocol::exit;
use portero_store::{Hold, OperationKind};
use portero_tree::clock::modified_at;
use portero_tree::{ChangeSet, Next, Objection, Root, Rule, any_beneath, walk};

use super::record::RunRecord;
use crate::changes::{Origin, Provenance, decide, deletes};
use crate::error::{Context, Error, Result};
use crate::exec::temporary_dirs;
use crate::land::{Cause, Failure, Source};
use crate::requests::commit::{self, Operation};
use crate::requests::context::RequestContext;
use crate::requests::refusal::teach_hold;
use crate::view::{Session, backdate, earliest_edit};
use crate::words::{OUTSIDE_EFFECTS, list};
use crate::workspace::Changed;

/// Lands the changes, unless something stands against them, which is then given. `known` stands against the
/// command whatever its changes are, and `meanwhile` is what others changed while it ran.
pub fn land(
    context: &mut RequestContext<'_>,
    record: &mut RunRecord,
    found: &ChangeSet,
    tree: &Path,
    (known, meanwhile): (&[Objection], &Changed),
) -> Result<Vec<Objection>> {
    let spent_check = context.spent_check()?;
    let has_deletions = found.changes.iter().any(deletes);
    let landed = if has_deletions { context.grant.operations_in_effect()? } else { Vec::new() };
    let provenance = &Provenance::of(&landed);
    let origin = Origin::Command { provenance, tree, known, meanwhile, spent_check: spent_check.as_deref() };
    let cleared = match decide(&found.changes, origin, &context.rules()) {
        Ok(cleared) => cleared,
        Err(objections) => return Ok(objections),
    };
    let tree = Root::open(tree).cannot("open the view")?;
    // The commit fills in the changes, which are many to copy.
    let changes = std::mem::take(&mut record.facts.changes);
    let operation =
        Operation { id: record.id, kind: OperationKind::Command, entry: record.entry(context), widen: None };
    let event = |changes| Event::Request(history::Request { changes, ..record.facts.clone() });
    match commit::land(context, cleared, Source::Tree(&tree), operation, event) {
        Ok(mut landed) => {
            record.facts.changes = landed.changes;
            context.notes.append(&mut landed.notes);
            Ok(Vec::new())
        }
        Err(Failure { cause, aftermath }) => {
            record.facts.changes = changes;
            record.aftermath = aftermath;
            match cause {
                Cause::Objection(objection) => Ok(vec![objection]),
                Cause::Error(error) => Err(error),
            }
        }
    }
}

/// Stores the changes for the parent's decision, with the request's record.
pub fn hold(
    context: &mut RequestContext<'_>,
    record: &mut RunRecord,
    session: Box<dyn Session>,
    mut found: ChangeSet,
    objections: Vec<Objection>,
) -> Result<()> {
    const STORE: &str = "store the held changes";
    let (store, retention) = (&context.gate.store, context.gate.retention()?);
    let (tree, mut writer) = (Root::open(session.tree()).cannot(STORE)?, store.content_writer());
    let room = retention.quota().saturating_sub(store.held_bytes().cannot(STORE)?);
    for (path, content) in
        found.changes.iter().filter_map(|change| Some((&change.path, change.new.content()?)))
    {
        let file = context.cancel.check().and_then(|()| tree.open_file(path)).cannot(STORE)?;
        if writer.bytes + file.metadata().cannot(STORE)?.len() > room {
            return Err(Error::failed(format!(
                "{}, and the changes cannot be held: what is held would take more than {} MB (limits.disk_mb). The \
                 parent can make room with `portero approve` or `portero decline`",
                objections[0], retention.disk_mb
            )));
        } else if !writer.keep(content, file).cannot(STORE)? {
            return Err(Error::failed(format!("cannot {STORE}: {path} is still changing")));
        }
    }
    writer.flush_files().cannot(STORE)?;

    let first = &objections[0];
    let can_be_approved = first.rule.can_be_approved();
    record.exit = exit::REFUSED;
    record.reason = Some(format!("{} {}", first.path, first.reason));
    record.facts.verdict = Verdict::Held;
    record.facts.rule = Some(first.rule.to_string());
    record.facts.needs_decision = !matches!(first.rule, Rule::Conflict | Rule::Corrections);
    record.facts.generated.clear();
    let hold = Hold {
        id: record.id,
        grant: context.grant.id,
        at: Some(record.facts.at),
        command: context.conceal(&record.facts.command),
        changes: std::mem::take(&mut found.changes),
        objections,
        by_products: std::mem::take(&mut record.facts.private),
    };
    let result = (&Event::Request(record.facts.clone()), &record.entry(context));
    store.add_hold(&context.compiled.record, &hold, writer.bytes, result).cannot(STORE)?;
    drop(writer);
    store.enforce_quota(retention).unwrap_or_else(|error| tracing::warn!("cannot collect contents: {error}"));
    if can_be_approved && context.grant.is_lasting() && !found.private.is_empty() {
        found.unchanged.clear();
        session.park(hold.id, &found, &context.snapshot);
    }
    context.notes.push(teach_hold(&hold, &context.grant, &record.aftermath));
    context.notes.extend(record.facts.connected.then(|| OUTSIDE_EFFECTS.into()));
    Ok(())
}

/// If a source has changed `meanwhile`, makes the command's by-products and temporary files older than that.
pub fn outdate_output(
    context: &RequestContext<'_>,
    tier: Tier,
    session: &mut dyn Session,
    found: &ChangeSet,
    meanwhile: &Changed,
) -> io::Result<()> {
    let since = context.snapshot.time;
    let mut temporary = Vec::new();
    for (_, dir) in temporary_dirs(&context.grant.dir, tier).into_iter().filter(|_| !meanwhile.is_empty()) {
        let mut files = Vec::new();
        let _ = walk(&dir, |path, _, meta| {
            files.extend(
                (meta.is_file() && modified_at(meta) >= since).then(|| (modified_at(meta), path.clone())),
            );
            Ok(Next::Enter)
        });
        temporary.extend((!files.is_empty()).then_some((dir, files)));
    }
    let has_output = !found.private.is_empty() || !temporary.is_empty();
    let Some(edit) = has_output.then(|| earliest_edit(meanwhile, &context.snapshot, since)).flatten() else {
        return Ok(());
    };
    for (dir, files) in temporary {
        // Jobs and other commands are at work there, and may take any file away.
        let _ = backdate(&Root::open(&dir)?, files, edit);
    }
    session.backdate(found, edit)
}

/// Tells whether the grant has landed a change to a path. Its history is read only if that is asked.
pub fn edited_by_grant(context: &RequestContext<'_>) -> impl FnMut(&RelPath) -> bool {
    let own = LazyCell::new(|| {
        let history = context.grant.history().unwrap_or_default();
        history.iter().flat_map(Event::landed).map(|change| change.path.clone()).collect::<BTreeSet<_>>()
    });
    move |path| own.contains(path)
}

pub fn announce_lost_settings(paths: &[RelPath]) -> Option<String> {
    (!paths.is_empty()).then(|| {
        format!(
            "each command gets a throw-away copy of the repository, so the change to {} went nowhere",
            list(paths)
        )
    })
}

/// Names the changes that stay private although the worker may have meant them to land.
pub fn announce_private(context: &mut RequestContext<'_>, found: &ChangeSet, tree: &Path) {
    let (surface, is_whole) = (&context.compiled.surface, context.compiled.authority().whole_workspace);
    let holds_covered =
        |top: &RelPath| any_beneath(&tree.join(top), |rest, _| surface.covers(&top.descendant(rest)));
    let is_meant = |path: &&RelPath| {
        !context.root().join(path).exists()
            && (is_whole || surface.covers(path) || surface.may_cover_beneath(path) && holds_covered(path))
    };
    let unlanded: BTreeSet<_> =
        found.shadowed.iter().chain(found.generated.iter().filter(is_meant)).collect();
    let mut dotenvs = found
        .private
        .iter()
        .filter(|path| context.policy.secrets().is_dotenv(path) && !unlanded.contains(path))
        .peekable();
    if dotenvs.peek().is_some() {
        context.notes.push(format!("{} is private to your grant, and never lands", list(dotenvs)));
    }
    if !found.reports.is_empty() {
        let reports = list(&found.reports);
        context
            .notes
            .push(format!("logs and reports outside your surface stay private to your grant: {reports}"));
    }
    if !unlanded.is_empty() {
        let unlanded = list(unlanded);
        context.notes.push(format!(
            "ignored by git, so the change stays private to your grant: {unlanded}. The parent can land it with --output."
        ));
    }
}

/// Keeps the by-products, and a verifier's edits too. The outcome stands by now, so a loss is only announced.
pub fn keep(
    context: &mut RequestContext<'_>,
    session: &mut dyn Session,
    found: &ChangeSet,
    meanwhile: &Changed,
) {
    let keeps_edits = context.role.writes == Writes::Copy;
    let has_any = !found.private.is_empty() || keeps_edits && !found.changes.is_empty();
    if has_any {
        context.grant.note_view_in_use();
    }
    match session.keep(found, keeps_edits, meanwhile, &context.snapshot).cannot("keep the private changes") {
        Ok(false) if has_any => {
            context.notes.push("a request that overlapped this one took over the copy, so this one's private changes are gone".into());
        }
        Err(error) => context.notes.push(error.message),
        Ok(_) => {}
    }
}
