//! The one way from cleared changes to a workspace.

use portero_ledger::Entry;
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Change};
use portero_store::{Commit, OperationKind, RequestId};

use super::context::RequestContext;
use crate::changes::Cleared;
use crate::land::{self, Failure, Source, Target};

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
    event: impl FnOnce(Vec<Change>) -> Event,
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
    let landed =
        land::prepare(target, cleared, source)?.publish(grant.workspace.lock_landing(), |changes| {
            Commit {
                id: operation.id,
                kind: operation.kind,
                grant: context.compiled.record.clone(),
                event: grant.is_lasting().then(|| event(changes.clone())),
                entry: Entry { id: Some(operation.id.to_string()), changes, ..entry },
                widen: operation.widen.clone(),
            }
        })?;
    // The commit has stored this too, so a failure here costs it only until the next start.
    let widened = operation.widen.map_or(Ok(()), |more| grant.update(|record| record.authority.widen(more)));
    widened.unwrap_or_else(|error| tracing::warn!("{error}"));
    gate.store
        .enforce_quota(retention)
        .unwrap_or_else(|error| tracing::warn!("cannot collect contents: {error}"));
    Ok(landed)
}
