//! `approve` and `decline` for a request that holds no changes, but whose refusal offered an amendment.

use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Surface, Verdict, visible};
use portero_protocol::Done;
use portero_store::RequestId;
use portero_tree::clock;

use super::amend;
use super::refusal::shown_flags;
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::excerpt;

pub fn approve(gate: &Gate, id: &str) -> Result<Done> {
    let (grant, offer) = find(gate, id)?;
    let mut entry = grant.entry(Kind::Amend);
    entry.detail.insert("request".into(), id.into());
    amend::widen(gate, &grant, &offer, None, entry)?;
    let notes = shared_with_others(gate, &grant, &offer)?;
    let done = amend::follow_up(gate, grant, &offer, 0, notes)?;
    let text = format!(
        "approved {id}: {}\n{}the subagent can now repeat it\n",
        shown_flags(&offer.flags()),
        done.text
    );
    Ok(Done { text, ..done })
}

pub fn decline(gate: &Gate, id: &str) -> Result<Done> {
    let (grant, offer) = find(gate, id)?;
    gate.record(Entry { id: Some(id.into()), ..grant.entry(Kind::Decline) })?;
    grant.remember(&Event::Declined { id: id.into(), at: clock::now_ms() })?;
    Ok(Done::text(format!("declined {id}: {} goes on without {}\n", grant.id, shown_flags(&offer.flags()))))
}

/// A note for each other open grant whose surface overlaps `more`.
pub(super) fn shared_with_others(gate: &Gate, grant: &Grant, more: &Authority) -> Result<Vec<String>> {
    let added = Surface::new(&more.surface).map_err(Error::failed)?;
    let others = gate.grants.open_beside(grant);
    let overlaps =
        others.iter().filter_map(|other| Some((other.id, added.overlap(&other.compiled().surface)?.0)));
    Ok(overlaps
        .map(|(id, path)| format!("{} is also in the surface of {id}: both can now edit it", visible(&path)))
        .collect())
}

fn find(gate: &Gate, id: &str) -> Result<(Arc<Grant>, Authority)> {
    let holder = RequestId::parse(id).map(|id| gate.store.grant_of_request(id)).transpose();
    let Some(grant) = holder.cannot("read the histories")?.flatten().and_then(|id| gate.grants.by_id(id))
    else {
        return Err(not_waiting(gate, id));
    };
    let mut found = None;
    for event in grant.history()?.iter() {
        match event {
            Event::Request(request) if request.id == id => found = Some(request.clone()),
            Event::Declined { id: declined, .. } if declined == id => {
                found.take_if(|request| request.offer.is_none());
                if found.is_some() {
                    return Err(Error::refused(format!("{id} was declined. Nothing was changed.")));
                }
            }
            _ => {}
        }
    }
    match found.map(|request| (request.offer, request.verdict)) {
        Some((Some(offer), _)) if grant.compiled().authority().includes(&offer) => Err(Error::refused(
            format!("{} already has all that {id} asked for. Nothing was changed.", grant.id),
        )),
        Some((Some(offer), _)) => Ok((grant, *offer)),
        Some((None, Verdict::Denied)) => Err(Error::refused(format!(
            "{id} was denied, and no amendment lifts that. Nothing was changed. Do it yourself if it is wanted."
        ))),
        _ => Err(not_waiting(gate, id)),
    }
}

fn not_waiting(gate: &Gate, id: &str) -> Error {
    let mut was_denied = false;
    let _ = gate.ledger.recent(|entry| {
        was_denied |= entry.id.as_deref() == Some(id)
            && entry.event == Kind::Request
            && entry.verdict == Some(Verdict::Denied);
    });
    if was_denied {
        return Error::refused(format!(
            "{id} was denied, and its grant is closed, so there is nothing to amend."
        ));
    }
    Error::usage(format!(
        "{} is no held request, nor a denied one. `portero status` lists those that wait.",
        excerpt(id)
    ))
}
