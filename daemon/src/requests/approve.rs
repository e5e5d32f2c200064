//! `approve` and `decline`: the parent decides on a held request.

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Surface};
use portero_protocol::Done;
use portero_store::{Hold, OperationKind, RequestId};
use portero_tree::{Objection, PathChange, Rule, clock, summaries};

use super::commit::{self, Operation};
use super::context::RequestContext;
use super::{offer, private};
use crate::cancel::Cancel;
use crate::changes::{Origin, decide};
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::land::Source;
use crate::words::{excerpt, list, paths};

pub fn approve(gate: &Gate, id: &str, cancel: Cancel) -> Result<Done> {
    let hold =
        RequestId::parse(id).map(|id| gate.store.hold(id)).transpose().cannot("read the held changes")?;
    let Some(hold) = hold.flatten() else { return offer::approve(gate, id) };
    let mut context = RequestContext::for_parent(gate, gate.grants.stored(hold.grant)?, Vec::new())?;
    context.cancel = cancel;
    let cleared = decide(&hold.changes, Origin::Approval(&hold.objections), &context.rules());
    let cleared = cleared.map_err(|objections| refusal(hold.id, &objections[0]))?;
    let more = approved_surface(&context, &hold.changes);
    let shared = offer::shared_with_others(gate, &context.grant, &more)?;
    let rule = hold.objections.first().map(|first| first.rule.to_string());
    let entry = Entry { rule, authority: Some(more.clone()), ..context.grant.entry(Kind::Approve) };
    let operation = Operation { id: hold.id, kind: OperationKind::Approval, entry, widen: Some(more) };
    let approved = |changes| Event::Approved { id: hold.id.to_string(), at: clock::now_ms(), changes };
    let landed = commit::land(&context, cleared, Source::Store, operation, approved)?;
    context.notes.extend(shared.into_iter().chain(landed.notes));
    restore_by_products(&mut context, &hold);
    private::follow_ignore_rules(&mut context);
    Ok(Done { text: format!("approved {id}: landed {}\n", paths(&landed.changes)), ..context.done(0, None) })
}

pub fn decline(gate: &Gate, id: &str) -> Result<Done> {
    // A hold whose record is damaged can still be dropped.
    let holds = gate.store.hold_ids().cannot("list the held changes")?;
    let Some((request, holder)) = holds.into_iter().find(|(held, _)| held.to_string() == id) else {
        return offer::decline(gate, id);
    };
    let changes =
        gate.store.hold(request).ok().flatten().map(|hold| summaries(&hold.changes)).unwrap_or_default();
    let grant = gate.grants.stored(holder)?;
    grant.resources.used_view().inspect(|view| view.drop_parked(request));
    let text = format!("declined {id}: dropped the changes to {}\n", paths(&changes));
    super::story::learn_secrets_once(gate, &grant);
    let entry = Entry { id: Some(id.into()), changes, ..grant.entry(Kind::Decline) };
    match gate.store.decline(request, holder, &gate.with_policy(entry)) {
        Err(decided @ portero_store::Error::Decided(_)) => return Err(Error::refused(decided)),
        other => other.cannot("drop the held changes")?,
    }
    let freed =
        gate.retention().and_then(|retention| gate.store.collect(retention).cannot("free the held contents"));
    Ok(Done { notes: freed.err().map(|error| error.message).into_iter().collect(), ..Done::text(text) })
}

fn refusal(id: RequestId, objection: &Objection) -> Error {
    let next = match objection.rule {
        Rule::InUse => "Approve it again once that process has closed the file, or drop it",
        _ => "Make that change yourself if it is wanted, and drop this one",
    };
    Error::refused(format!(
        "{id} cannot be approved: {objection}. Nothing was changed. {next} with `portero decline {id}`."
    ))
}

/// The paths that join the grant's surface. A directory would cover all beneath it, so only an empty new one joins.
fn approved_surface(context: &RequestContext<'_>, changes: &[PathChange]) -> Authority {
    let rules = context.rules();
    let is_leaf =
        |at: usize| !changes.get(at + 1).is_some_and(|next| next.path.starts_with(&changes[at].path));
    let joins = |&(at, change): &(usize, &PathChange)| {
        let is_plain = !change.old.is_dir()
            && (!change.new.is_dir() || is_leaf(at) && !context.snapshot.root.is_dir(&change.path));
        is_plain && rules.object_to_place(&change.path, false).is_some()
    };
    let surface =
        changes.iter().enumerate().filter(joins).map(|(_, change)| Surface::literal(&change.path)).collect();
    Authority { role: context.compiled.authority().role.clone(), surface, ..Authority::default() }
}

fn restore_by_products(context: &mut RequestContext<'_>, hold: &Hold) {
    if hold.by_products.is_empty() {
        return;
    }
    let view = context.refresh().ok().and(context.grant.resources.used_view());
    let restored = view.and_then(|view| view.unpark(hold.id, &context.snapshot).ok()).unwrap_or_default();
    if !restored.is_empty() {
        context.grant.note_view_in_use();
    }
    let mut gone = hold.by_products.iter().filter(|top| !restored.contains(*top)).peekable();
    if gone.peek().is_some() {
        context.notes.push(format!(
            "the by-products of {} are outdated or gone: {}. To get them, run `{}` again",
            hold.id,
            list(gone),
            excerpt(&hold.command)
        ));
    }
}
