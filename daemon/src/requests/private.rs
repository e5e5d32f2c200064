//! Lands private files that are no longer by-products, because the grant or the ignore rules have changed.

use portero_ledger::{Entry, Kind};
use portero_policy::Change;
use portero_policy::delegation::history::Event;
use portero_store::{OperationKind, RequestId};
use portero_tree::disk::Unlocked;
use portero_tree::{Root, lock};

use super::commit::{self, Operation};
use super::context::RequestContext;
use crate::changes::{Origin, decide};
use crate::error::{Context, Result};
use crate::land::Source;
use crate::words::{list, paths};

/// Gives what landed, under the id that `id` gives, with `event` in the history. What cannot land is noted.
pub fn land(
    context: &mut RequestContext<'_>,
    id: impl FnOnce() -> Result<RequestId>,
    mut event: impl FnMut(RequestId, Vec<Change>) -> Event,
) -> Result<Vec<Change>> {
    const READ: &str = "read the private files";
    let Some(view) = context.grant.resources.used_view().filter(|_| context.rules().lands()) else {
        return Ok(Vec::new());
    };
    let Some(private) = view.private(&context.snapshot).cannot(READ)? else { return Ok(Vec::new()) };
    let mut unlocked = Unlocked::default();
    let changes = private.classify(&context.rules(), &mut unlocked).cannot(READ)?.changes;
    let cleared = match decide(&changes, Origin::Amendment { tree: &private.dir }, &context.rules()) {
        Ok(_) if changes.is_empty() => return Ok(Vec::new()),
        Ok(cleared) => cleared,
        Err(objections) => {
            let all = list(changes.iter().map(|change| &change.path));
            context.notes.push(format!("the private files stay private: {}. They are {all}", objections[0]));
            return Ok(Vec::new());
        }
    };
    let (id, tree) = (id()?, Root::open(&private.dir).cannot(READ)?);
    let entry = Entry { reason: Some("private files landed".into()), ..context.grant.entry(Kind::Amend) };
    let operation = Operation { id, kind: OperationKind::Amendment, entry, widen: None };
    let mut landed =
        commit::land(context, cleared, Source::Tree(&tree), operation, |changes| event(id, changes))?;
    context.notes.append(&mut landed.notes);
    drop((unlocked, private));
    context
        .notes
        .extend(view.release(&changes).cannot("let go of the landed files").err().map(|error| error.message));
    Ok(landed.changes)
}

/// Classes the private files anew if the ignore rules have changed since they last were.
pub fn follow_ignore_rules(context: &mut RequestContext<'_>) {
    let (gate, grant) = (context.gate, context.grant.clone());
    // Another command of the grant's may be half way through writing them.
    if !grant.resources.keeps_anything()
        || !grant.is_lasting()
        || !context.rules().lands()
        || grant.busy.count() > 1
    {
        return;
    }
    // The request may itself have landed new rules.
    grant.workspace.poll();
    let stamp = Some((
        context.policy.hash().into(),
        grant.workspace.ignore_revision(),
        context.rules().ignores().exclude_stamps(),
    ));
    if std::mem::replace(&mut *lock(&grant.resources.classed_under), stamp.clone()) == stamp {
        return;
    }
    let mut landed_as = None;
    let landed = context.refresh().and_then(|()| {
        land(
            context,
            || gate.next_request(),
            |id, changes| {
                landed_as = Some(id);
                Event::Amended {
                    id: id.to_string(),
                    at: portero_tree::clock::now_ms(),
                    corrections: 0,
                    changes,
                }
            },
        )
    });
    match (landed, landed_as) {
        (Ok(changes), Some(id)) => {
            context.notes.push(format!("no longer ignored by git, so it landed as {id}: {}", paths(&changes)))
        }
        (Ok(_), None) => {}
        (Err(error), _) => {
            *lock(&grant.resources.classed_under) = None;
            context.notes.push(format!("private files that git no longer ignores did not land: {error}"));
        }
    }
}
