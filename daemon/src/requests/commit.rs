//! The one way from cleared changes to a workspace.

use portero_ledger::Entry;
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Change};
use portero_store::{Commit, OperationKind, RequestId};
use portero_tree::{PathChange, Root, change_at};

use super::context::RequestContext;
use crate::changes::Cleared;
use crate::land::{self, Cause, Failure, Source, Target};

/// Each attempt that is repeated has one directory fewer to make.
const MOST_ATTEMPTS: usize = 16;

/// What a landing is on the record.
pub struct Operation {
    pub id: RequestId,
    pub kind: OperationKind,
    /// For the ledger. It gets the id and the changes.
    pub entry: Entry,
    /// Joins the grant's authority.
    pub widen: Option<Authority>,
}

/// Lands the changes and records them: all of that or none. `event` makes the grant's history of what landed,
/// which is also what this gives.
pub fn land(
    context: &RequestContext<'_>,
    cleared: Cleared<'_>,
    source: Source<'_>,
    operation: Operation,
    mut event: impl FnMut(Vec<Change>) -> Event,
) -> Result<land::Landed, Failure> {
    let (gate, grant) = (context.gate, &context.grant);
    let (retention, entry) = (gate.retention()?, gate.with_policy(operation.entry));
    let target = Target {
        store: &gate.store,
        grant: &context.compiled.record,
        root: &context.snapshot.root,
        path: &grant.workspace.root,
        spare_dir: &gate.staging,
        quota: retention.quota(),
        cancel: &context.cancel,
    };
    let mut commit = |changes: Vec<Change>| Commit {
        id: operation.id,
        kind: operation.kind.clone(),
        grant: context.compiled.record.clone(),
        event: grant.is_lasting().then(|| event(changes.clone())),
        entry: Entry { id: Some(operation.id.to_string()), changes, ..entry.clone() },
        widen: operation.widen.clone(),
    };
    let mut attempts = 1..MOST_ATTEMPTS;
    let landed = loop {
        let staged = land::prepare(target, cleared, source);
        match staged.and_then(|staged| staged.publish(grant.workspace.lock_landing(), &mut commit)) {
            Err(failure)
                if is_race_for_a_dir(&failure, cleared, target.root) && attempts.next().is_some() => {}
            other => break other?,
        }
    };
    // The commit has stored this too, so a failure here costs it only until the next start.
    let widened = operation.widen.map_or(Ok(()), |more| grant.update(|record| record.authority.widen(more)));
    widened.unwrap_or_else(|error| tracing::warn!("{error}"));
    gate.store
        .enforce_quota(retention)
        .unwrap_or_else(|error| tracing::warn!("cannot collect contents: {error}"));
    Ok(landed)
}

/// Whether the landing failed only because somebody else has just made a directory that it would have made.
fn is_race_for_a_dir(failure: &Failure, cleared: Cleared<'_>, root: &Root) -> bool {
    let Failure { cause: Cause::Objection(objection), aftermath } = failure else { return false };
    aftermath.is_empty()
        && change_at(cleared.changes(), &objection.path).is_some_and(PathChange::is_new_dir)
        && root.is_dir(&objection.path)
}
