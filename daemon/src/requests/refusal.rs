//! Refusals that teach: what was refused, by which rule, that nothing changed, and what to do next.

use portero_policy::{Next, Refusal, Surface, shell, visible};
use portero_store::Hold;
use portero_tree::{Objection, Rule};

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
}

impl Denial {
    /// A technical obstacle, which no decision of the parent's lifts.
    pub fn blocked(rule: &str, what: String) -> Self {
        Self { rule: rule.into(), what, next: Next::Rephrase }
    }

    pub fn needs_decision(&self) -> bool {
        !matches!(self.next, Next::Rephrase) && self.rule != "corrections"
    }

    pub fn teach(&self, id: Option<&str>, grant: &Grant) -> String {
        let id = id.map(|id| format!(" {id}")).unwrap_or_default();
        let next = match &self.next {
            _ if self.rule == "corrections" => extend(grant),
            Next::Amend(flags) => {
                let flags = visible(&portero_ledger::redact(&shell::join(flags)));
                let how = how_to_widen(grant);
                format!("{ASK}\n  approve: {how} {flags}\n  decline: go on without it")
            }
            Next::AskParent => format!(
                "{ASK}\n  approve: ask the parent to do it; no grant can allow it\n  decline: go on without it"
            ),
            Next::Rephrase => {
                "do the work another way; if there is none, return status: blocked and name this obstacle."
                    .into()
            }
        };
        format!("denied{id}: {} (rule {}). Nothing was run or changed.\n{next}", self.what, self.rule)
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        let reason = visible(&portero_ledger::redact(refusal.reason.trim_end_matches('.')));
        let what = if refusal.command.is_empty() {
            reason
        } else {
            format!("`{}`: {reason}", excerpt(&refusal.command))
        };
        Self { rule: refusal.rule, what, next: refusal.next }
    }
}

impl From<Objection> for Denial {
    fn from(objection: Objection) -> Self {
        let next = match objection.rule {
            Rule::Surface | Rule::Steering => {
                Next::Amend(vec!["--surface".into(), Surface::literal(&objection.path)])
            }
            _ => Next::AskParent,
        };
        Self {
            what: format!("{} {}", objection.path, objection.reason),
            rule: objection.rule.to_string(),
            next,
        }
    }
}

/// The words to put before the flags that would allow something.
pub fn how_to_widen(grant: &Grant) -> String {
    if grant.is_lasting() {
        format!("portero amend --grant {}", grant.id)
    } else {
        "run it again with".into()
    }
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
