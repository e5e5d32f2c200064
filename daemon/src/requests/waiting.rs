//! The requests that wait for the parent's decision.

use std::collections::HashSet;

use jiff::Timestamp;
use portero_policy::delegation::history::waiting_offers;
use portero_protocol::{Done, Waiting};
use portero_store::{Hold, RequestId};
use portero_tree::summaries;

use super::story;
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::workspace::Secrets;

pub fn time_of(milliseconds: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds.cast_signed()).ok()
}

/// The grant's denied requests that offer an amendment.
pub fn offers(grant: &Grant) -> Vec<Waiting> {
    let (history, compiled) = (grant.history().unwrap_or_default(), grant.compiled());
    let offers = waiting_offers(&history, compiled.authority()).into_iter().map(|(request, offer)| Waiting {
        id: request.id.clone(),
        grant: grant.id.to_string(),
        time: time_of(request.at),
        command: request.command.clone(),
        // A command that ran can only have been refused a connection.
        rule: request.rule.clone().unwrap_or_else(|| "net".into()),
        reason: request.reason.clone().unwrap_or_else(|| "the grant does not cover what it needs".into()),
        changes: Vec::new(),
        offer: offer.flags(),
        can_approve: true,
    });
    offers.collect()
}

/// `None` if it was decided meanwhile, or cannot be read, which `notes` then says.
pub fn held(gate: &Gate, id: RequestId, notes: &mut Vec<String>) -> Option<Waiting> {
    let hold = gate.store.hold(id).inspect_err(|error| {
        notes.push(format!("cannot read the held request {id}, which `portero decline {id}` drops: {error}"))
    });
    let Hold { grant, at, command, changes, objections, .. } = hold.ok()??;
    let first = objections.first();
    Some(Waiting {
        id: id.to_string(),
        grant: grant.to_string(),
        time: at.and_then(time_of),
        command,
        rule: first.map(|first| first.rule.to_string()).unwrap_or_default(),
        reason: first.map(|first| format!("{} {}", first.path, first.reason)).unwrap_or_default(),
        changes: summaries(&changes),
        offer: Vec::new(),
        can_approve: first.is_none_or(|first| first.rule.can_be_approved()),
    })
}

/// Oldest first, and without secret values.
pub fn everywhere(gate: &Gate, except: &[String]) -> Result<Done> {
    let (except, mut notes) = (HashSet::<_>::from_iter(except), Vec::new());
    let mut all = Vec::from_iter(gate.grants.all().iter().flat_map(|grant| offers(grant)));
    all.retain(|one| !except.contains(&one.id));
    let mut holds = gate.store.hold_ids().cannot("list the held changes")?;
    holds.retain(|(id, _)| !except.contains(&id.to_string()));
    all.extend(holds.into_iter().filter_map(|(id, _)| held(gate, id, &mut notes)));
    all.sort_by_key(|one| RequestId::parse(&one.id));
    for same in all.chunk_by_mut(|one, next| one.grant == next.grant) {
        let grant = gate.grants.find(&same[0].grant, None);
        let secrets = grant.map(|grant| story::learn_secrets(gate, &grant)).unwrap_or_default();
        same.iter_mut().for_each(|one| conceal(one, &secrets));
    }
    Ok(Done { notes, ..Done::data(&all) })
}

/// An offer is stored as it was made, because approving it has to allow the same command.
pub fn conceal(waiting: &mut Waiting, secrets: &Secrets) {
    for text in [&mut waiting.command, &mut waiting.reason].into_iter().chain(&mut waiting.offer) {
        *text = secrets.conceal(text);
    }
}
