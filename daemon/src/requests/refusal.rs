//! Refusals that teach: what was refused, by which rule, that nothing changed, and what to do next.

use portero_policy::{Authority, Next, Refusal, Surface, main_program, shell, visible};
use portero_store::Hold;
use portero_tree::{Objection, Rule};

use super::context::RequestContext;
use crate::grant::Grant;
use crate::words::{self, excerpt, list};

const ASK: &str = "if the task needs it, return status: interaction_required with these options:";
const SPENT: &str = "stop editing and return status: partial, with the failing check under validation.";

/// A refusal before anything has run.
#[derive(Debug)]
pub struct Denial {
    pub rule: String,
    /// One clause, safe to print.
    pub what: String,
    pub next: Next,
    /// The program of the one command that was refused, if the judge refused it.
    pub program: Option<String>,
}

impl Denial {
    pub fn new(rule: &str, what: String, next: Next) -> Self {
        Self { rule: rule.into(), what, next, program: None }
    }

    /// A technical obstacle, which no decision of the parent's lifts.
    pub fn blocked(rule: &str, what: String) -> Self {
        Self::new(rule, what, Next::Rephrase)
    }

    pub fn needs_decision(&self) -> bool {
        !matches!(self.next, Next::Rephrase) && self.rule != "corrections"
    }

    pub fn offer(&self) -> Option<&Authority> {
        if let Next::Amend(offer) = &self.next { Some(offer) } else { None }
    }

    pub fn teach(&self, id: Option<&str>, context: &RequestContext<'_>) -> String {
        let next = match &self.next {
            _ if self.rule == "corrections" => extend(&context.grant),
            Next::Amend(offer) => teach_offer(offer, id, context),
            Next::AskParent => format!(
                "{ASK}\n  approve: ask the parent to do it; no grant can allow it\n  decline: go on without it"
            ),
            Next::Rephrase => {
                "do the work another way; if there is none, return status: blocked and name this obstacle."
                    .into()
            }
        };
        let id = id.map(|id| format!(" {id}")).unwrap_or_default();
        format!("denied{id}: {} (rule {}). Nothing was run or changed.\n{next}", self.what, self.rule)
    }
}

impl From<Refusal> for Denial {
    fn from(mut refusal: Refusal) -> Self {
        if let Next::Amend(offer) = &mut refusal.next {
            offer.allow.iter_mut().for_each(|pattern| *pattern = without_secrets(pattern));
        }
        let reason = visible(&portero_ledger::redact(refusal.reason.trim_end_matches('.')));
        let what = if refusal.command.is_empty() {
            reason
        } else {
            format!("`{}`: {reason}", excerpt(&refusal.command))
        };
        Self { rule: refusal.rule, what, next: refusal.next, program: main_program(&refusal.command) }
    }
}

/// An offer is stored and printed, so a wildcard stands for the words from its first secret to its last.
fn without_secrets(pattern: &str) -> String {
    let redacted = portero_ledger::redact(pattern);
    if redacted == pattern {
        return pattern.into();
    }
    let words = shell::split_quoted(pattern);
    let (mut hidden, mut rest) = (0..words.len(), &*redacted);
    while let Some(after) =
        words[hidden.clone()].first().and_then(|word| rest.strip_prefix(word)?.strip_prefix(' '))
    {
        rest = after;
        hidden.start += 1;
    }
    while let Some(before) =
        words[hidden.clone()].last().and_then(|word| rest.strip_suffix(word)?.strip_suffix(' '))
    {
        rest = before;
        hidden.end -= 1;
    }
    [&words[..hidden.start], &["**"], &words[hidden.end..]].concat().join(" ")
}

impl From<Objection> for Denial {
    fn from(objection: Objection) -> Self {
        let next = match objection.rule {
            Rule::Surface | Rule::Steering => {
                let surface = vec![Surface::literal(&objection.path)];
                Next::Amend(Authority { surface, ..Authority::default() }.into())
            }
            _ => Next::AskParent,
        };
        Self::new(&objection.rule.to_string(), format!("{} {}", objection.path, objection.reason), next)
    }
}

/// An amendment as it is shown: without secret values, and safe to print.
pub fn shown_flags(flags: &[String]) -> String {
    visible(&portero_ledger::redact(&shell::join(flags)))
}

/// The parent's choices. `id` is the refused request's, if it is on the record.
pub fn teach_offer(offer: &Authority, id: Option<&str>, context: &RequestContext<'_>) -> String {
    let (grant, flags) = (&context.grant, shown_flags(&offer.flags()));
    let is_shared = |surface: Surface| {
        let others = context.gate.grants.open_beside(grant);
        others.iter().any(|other| surface.overlap(&other.compiled().surface).is_some())
    };
    // `amend` shares no path with another worker, and a line that was made safe to print grants something else.
    let can_be_typed =
        flags == shell::join(&offer.flags()) && !Surface::new(&offer.surface).is_ok_and(is_shared);
    let amend = format!("portero amend --grant {} {flags}", grant.id);
    let approve = match id {
        _ if !grant.is_lasting() => format!("run it again with {flags}"),
        Some(id) if can_be_typed => format!("{amend}\n           the same, in short: portero approve {id}"),
        Some(id) => format!("portero approve {id}    (adds {flags})"),
        None => amend,
    };
    format!("{ASK}\n  approve: {approve}\n  decline: go on without it")
}

fn extend(grant: &Grant) -> String {
    format!(
        "{SPENT}\nthe parent can allow one more fix with: portero amend --grant {} --corrections 1",
        grant.id
    )
}

/// `aftermath` is what a failed landing of the changes could not take back.
pub fn teach_hold(held: &Hold, grant: &Grant, aftermath: &[String]) -> String {
    let (id, left, mut lines) = (held.id, words::aftermath(aftermath), Vec::new());
    let mut seen = std::collections::HashSet::new();
    for Objection { rule, reason, .. } in held.objections.iter().filter(|one| seen.insert(&one.reason)) {
        let mut paths =
            held.objections.iter().filter(|one| one.reason == *reason).map(|one| &one.path).peekable();
        let first = paths.next().map(ToString::to_string).unwrap_or_default();
        let others = if paths.peek().is_some() {
            format!("; the same goes for {}", list(paths))
        } else {
            String::new()
        };
        lines.push(format!("held {id}: {first} {reason}{others} (rule {rule}). {left}"));
    }
    lines.push(match held.objections.first() {
        Some(first) if first.rule == Rule::Corrections => extend(grant),
        Some(first) if first.rule == Rule::Conflict => "read the file again, and repeat your change on what is there now.".into(),
        Some(first) if !first.rule.can_be_approved() => format!(
            "no approval can land this; repeat the command without that change.\n{ASK}\n  approve: ask the parent to \
             make that change itself\n  decline: portero decline {id}"
        ),
        _ => {
            let paths = list(held.changes.iter().map(|change| &change.path));
            format!("{ASK}\n  approve: portero approve {id}    (lands {paths})\n  decline: portero decline {id}")
        }
    });
    lines.join("\n")
}
