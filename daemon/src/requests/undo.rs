//! `undo`: takes back all of a grant's operations, or any one.

use std::sync::Arc;

use portero_ledger::Kind;
use portero_policy::delegation::history::Event;
use portero_protocol::Done;
use portero_store::{Operation, OperationKind, RequestId};
use portero_tree::clock;

use super::context::RequestContext;
use super::{commit, edits};
use crate::cancel::Cancel;
use crate::changes::reverse::reverse;
use crate::changes::{Origin, decide, log};
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::land::Source;
use crate::words::{OUTSIDE_EFFECTS, excerpt, list, paths};

const READ_LOG: &str = "read the operation log";

pub fn undo_grant(gate: &Gate, grant: Arc<Grant>, cancel: Cancel) -> Result<Done> {
    edits::settle_finished(gate, &grant)?;
    let operations = grant.operations_in_effect()?;
    take_back(gate, grant, None, operations, cancel)
}

pub fn undo_request(gate: &Gate, id: &str, cancel: Cancel) -> Result<Done> {
    let operation = find(gate, id)?;
    let undone = log::undone(&gate.store.operations(operation.grant).cannot(READ_LOG)?);
    if let Some(undo) = undone.get(&operation.id) {
        return Err(Error::refused(format!("{id} was already taken back, by {undo}. Nothing was changed.")));
    }
    take_back(gate, gate.grants.stored(operation.grant)?, Some(operation.id), vec![operation], cancel)
}

/// The operation that has the id `id`.
pub fn find(gate: &Gate, id: &str) -> Result<Operation> {
    let found = RequestId::parse(id).map(|id| gate.store.operation(id)).transpose().cannot(READ_LOG)?;
    found.flatten().ok_or_else(|| {
        Error::usage(format!(
            "{} landed nothing, or its grant was closed longer ago than limits.keep_days. `portero audit` lists the \
             requests, and `portero status` those that are held.",
            excerpt(id)
        ))
    })
}

/// `only` is the one operation that was asked for; without it, `operations` are all of the grant's.
fn take_back(
    gate: &Gate,
    grant: Arc<Grant>,
    only: Option<RequestId>,
    operations: Vec<Operation>,
    cancel: Cancel,
) -> Result<Done> {
    let subject = only.map_or_else(|| grant.id.to_string(), |id| id.to_string());
    let refuse = |why: String| Error::refused(format!("cannot undo {subject}: {why}. Nothing was changed."));
    let mut context = RequestContext::for_parent(gate, grant.clone(), Vec::new())?;
    context.cancel = cancel;
    let is_meant = |id: &String| only.is_none() || *id == subject;
    let connected = grant
        .history()?
        .iter()
        .any(|event| matches!(event, Event::Request(facts) if facts.connected && is_meant(&facts.id)));
    context.notes.extend(connected.then(|| OUTSIDE_EFFECTS.into()));

    let targets: Vec<_> = operations.iter().map(|operation| operation.id).collect();
    let mut merged = gate.store.content_writer();
    let changes = reverse(&log::edits(operations), &context.snapshot.root, &gate.store, &mut merged)?
        .map_err(|edited| {
            let who = if only.is_some() { "a later edit has" } else { "someone else has since" };
            refuse(format!("{who} changed {}, and nothing overwrites a later edit", list(edited)))
        })?;
    if changes.is_empty() {
        return Ok(Done { text: format!("{subject} has landed nothing to undo\n"), ..context.done(0, None) });
    }
    let cleared = decide(&changes, Origin::Undo, &context.rules())
        .map_err(|objections| refuse(objections[0].to_string()))?;

    let (id, mut entry) = (gate.next_request()?, grant.entry(Kind::Undo));
    entry.detail.extend(only.map(|only| ("request".into(), only.to_string().into())));
    let operation = commit::Operation { id, kind: OperationKind::Undo(targets), entry, widen: None };
    let mut landed = commit::land(&context, cleared, Source::Store, operation, |changes| match only {
        Some(_) => Event::Adjusted { id: id.to_string(), at: clock::now_ms(), changes },
        None => Event::Undone { id: id.to_string(), at: clock::now_ms() },
    })?;
    context.notes.append(&mut landed.notes);
    Ok(Done {
        text: format!("undid {subject} as {id}: {}\n", paths(&landed.changes)),
        ..context.done(0, None)
    })
}
