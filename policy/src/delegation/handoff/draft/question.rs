//! What a worker's draft asks the parent.

use super::{REASON, code};
use crate::delegation::evidence::Record;
use crate::delegation::handoff::status::subject;
use crate::delegation::history::Request;
use crate::{Verdict, visible};

/// Held changes, which nothing but a decision ends. Without any, the refusal that stopped the work.
pub fn waiting<'a>(record: &Record<'a>) -> Vec<&'a Request> {
    let undecided = record.undecided();
    let held = undecided.iter().map(|found| found.1).filter(|request| request.verdict == Verdict::Held);
    let (landable, refused): (Vec<_>, Vec<_>) = held.partition(|request| can_be_approved(request));
    if !landable.is_empty() {
        return landable.into_iter().take(10).collect();
    }
    let is_done = record.all_checks_are_good() && !record.changed.is_empty();
    let last = record.requests().next_back().map(|(index, _)| index);
    // One that the worker has since worked around needs no answer, nor does a forbidden clean-up of finished work.
    let stops_work = |&&(index, request): &&(usize, &Request)| {
        let is_last = Some(index) == last;
        let edited_since = record.last_edit().is_some_and(|(edit, _)| edit.0 > index);
        if is_done {
            is_last && request.offer.is_some()
        } else {
            is_last || !record.all_checks_are_good() && !edited_since
        }
    };
    let denial = undecided
        .iter()
        .filter(stops_work)
        .map(|found| found.1)
        .max_by_key(|request| request.offer.is_some());
    refused.last().copied().or(denial).into_iter().collect()
}

fn can_be_approved(held: &Request) -> bool {
    !matches!(held.rule.as_deref(), Some("protected" | "special" | "role"))
}

pub fn question(waiting: &[&Request]) -> Option<String> {
    let first = waiting.first()?;
    let ids = Vec::from_iter(waiting.iter().map(|request| &request.id[..])).join(" ");
    let subjects = Vec::from_iter(waiting.iter().map(|request| subject(request))).join("; ");
    let is_held = first.verdict == Verdict::Held;
    let question = if is_held {
        format!("May the changes to {subjects} land?")
    } else {
        format!("May {} run?", code(&first.command))
    };
    let is_on_record = is_held || first.offer.is_some();
    let yes = match is_held && can_be_approved(first) || first.offer.is_some() {
        true => format!("portero approve {ids}"),
        false => "the parent does it itself".into(),
    };
    let no =
        if is_on_record { format!("portero decline {ids}") } else { "the work goes on without it".into() };
    let rule = first.rule.as_deref().map_or_else(String::new, |rule| format!(" by rule {}", visible(rule)));
    Some(format!(
        "interaction_required:\n  question: {question}\n  reason: {} was {}{rule}. {REASON}\n  options:\n    \
         - approve: {yes}\n    - decline: {no}\n  unblock_response: approve or decline\n",
        first.id, first.verdict
    ))
}
