//! `diff`: what a grant has landed, or what one request landed or would land.

use std::sync::Arc;

use portero_policy::{RelPath, SecretName, Writes};
use portero_protocol::{Caller, Done};
use portero_store::RequestId;
use portero_tree::{PathChange, Root};

use super::context::RequestContext;
use super::{edits, target, undo};
use crate::changes::diff::{Sources, render};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::Grant;

pub fn diff(gate: &Gate, wanted: Option<&str>, request: Option<&str>, caller: &Caller) -> Result<Done> {
    if let Some(id) = request.into_iter().chain(wanted).find_map(RequestId::parse) {
        let (grant, changes) = match gate.store.hold(id).cannot("read the held changes")? {
            Some(hold) => (hold.grant, hold.changes),
            None => {
                undo::find(gate, &id.to_string()).map(|operation| (operation.grant, operation.changes))?
            }
        };
        let context = RequestContext::for_parent(gate, gate.grants.stored(grant)?, Vec::new())?;
        return Ok(Done::text(show(&context, &changes, None)));
    }
    let grants = target::shown(gate, request.or(wanted), caller)?;
    Ok(Done::text(grants.into_iter().map(|grant| of_grant(gate, grant)).collect::<Result<String>>()?))
}

fn of_grant(gate: &Gate, grant: Arc<Grant>) -> Result<String> {
    edits::settle_finished(gate, &grant)?;
    let context = RequestContext::for_parent(gate, grant, Vec::new())?;
    let Some(view) = context.grant.resources.used_view().filter(|_| context.role.writes == Writes::Copy)
    else {
        return Ok(show(&context, context.grant.edits()?.values().flatten(), None));
    };
    let private = view.private(&context.snapshot).cannot("read the copy")?;
    let copy =
        private.as_ref().map(|private| Root::open(&private.dir)).transpose().cannot("read the copy")?;
    Ok(show(&context, &view.edits(), copy.as_ref()))
}

fn show<'c>(
    context: &RequestContext<'_>,
    changes: impl IntoIterator<Item = &'c PathChange>,
    copy: Option<&Root>,
) -> String {
    let sources = Sources {
        store: &context.gate.store,
        trees: [&context.snapshot.root].into_iter().chain(copy).collect(),
    };
    let is_secret = |path: &RelPath| {
        context.snapshot.secrets.hides(path) || context.policy.secret_name(path) == SecretName::Yes
    };
    render(changes, &sources, is_secret)
}
