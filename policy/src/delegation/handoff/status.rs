//! Whether the history bears out a worker's `status`.

use std::collections::BTreeSet;

use super::fields::{Field, Fields};
use super::findings::Findings;
use crate::Verdict;
use crate::delegation::evidence::{Record, Standing};
use crate::delegation::history::{Event, Request};
use crate::delegation::proof;
use crate::delegation::text::{self, among, has_phrase, quoted, some};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Completed,
    Partial,
    Blocked,
    InteractionRequired,
}

const PARTIAL: &str = "return `status: partial`, with the failing command under `validation`";

fn named(word: &str) -> Option<Status> {
    [
        (Status::Completed, "completed complete completad* completo"),
        (Status::Partial, "partial* parcial*"),
        (Status::Blocked, "blocked bloquead*"),
        (Status::InteractionRequired, "interaction interaccion requiere"),
    ]
    .into_iter()
    .find_map(|(status, spellings)| among(word, spellings).then_some(status))
}

pub(super) fn read(fields: &Fields, findings: &mut Findings) -> Option<Status> {
    let items = fields.items(Field::Status);
    let value = &items.first()?.head;
    let status = text::words(value).first().and_then(|word| named(word));
    // The template's `completed | partial | ...`, or a second `status:` line.
    let others = value.split('|').skip(1).chain(items[1..].iter().map(|item| item.head.as_str()));
    let mut others =
        others.map(text::words).filter(|words| words.len() <= 2).filter_map(|words| named(words.first()?));
    if status.is_none() || others.any(|other| Some(other) != status) {
        findings.error(
            format!("the status {} is not one status", quoted(&fields.text(Field::Status))),
            "write one of completed, partial, blocked and interaction_required",
        );
        return None;
    }
    status
}

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
    let skills = fields.items(Field::Skills).first().map(|item| text::words(&item.head));
    let invalid_skills =
        skills.as_ref().is_some_and(|words| has_phrase(&words[..words.len().min(2)], "paths invalid"));
    if skills.is_some_and(|words| !words.first().is_some_and(|word| among(word, "paths none ningun* n"))) {
        findings
            .warn("`skill_resolution` has an unknown value", "write paths-injected, paths-invalid or none");
    }
    let Some(status) = read(fields, findings) else { return };
    if invalid_skills && status != Status::Blocked {
        findings
            .error("`skill_resolution: paths-invalid` is a technical obstacle", "return `status: blocked`");
    }
    if let Some(check) = record.spent_check().filter(|_| status != Status::Partial) {
        let is_certain = !(status == Status::Blocked && blames_a_secret(record, fields));
        findings.error_if(is_certain, format!("the corrections for {} are spent", quoted(&check)), PARTIAL);
    }
    match status {
        Status::Completed => completed(record, findings),
        Status::Blocked if !invalid_skills => blocked(record, fields, findings),
        Status::InteractionRequired => interaction(record, fields, findings),
        Status::Partial | Status::Blocked => {}
    }
    if status != Status::InteractionRequired {
        for (_, held) in record.undecided().iter().filter(|(_, request)| request.verdict == Verdict::Held) {
            findings.warn(
                format!("{} is still held, so {} did not land", held.id, subject(held)),
                "if the task needs it, return `status: interaction_required`; if not, the parent declines it",
            );
        }
    }
}

/// What a refused request was about.
pub(super) fn subject(request: &Request) -> String {
    let paths: Vec<_> =
        request.changes.iter().filter(|change| !change.folder).map(|change| &change.path).collect();
    if paths.is_empty() { quoted(&request.command) } else { some(&paths) }
}

fn completed(record: &Record, findings: &mut Findings) {
    let proof = record.proof().map(|(_, proof)| proof);
    for check in &record.facts.authority.checks {
        let standing = record.standing(check);
        if let Some(why) = record.shortfall(check) {
            let fix = match standing {
                Standing::Failed(run) if run.check.is_some_and(|ran| ran.obstacle.is_some()) => {
                    "return `status: blocked`, and name that obstacle"
                }
                Standing::Failed(_) => PARTIAL,
                _ => "run it now, exactly as written, or return `status: partial`",
            };
            findings.error(format!("the status is `completed`, but {why}"), fix);
        } else if let Some(why) = outdated(record, check) {
            findings.warn(why, "run it again to cover that edit");
        }
    }
    if let Some(failed) = proof.filter(|proof| proof.verdict == proof::Verdict::Failed) {
        findings.error(
            format!("the status is `completed`, but {}", failed.reason),
            "mend the cause and run the check again, or return `status: partial` and say this under `risks`",
        );
    } else if let Some(why) = private_inputs(record) {
        findings.warn(why, "say so under `risks`; the parent lands them with `portero amend --output PATH`");
    }
}

/// Says so if a good check passed before somebody else's edit.
pub(super) fn outdated(record: &Record, check: &str) -> Option<String> {
    let Standing::Good(run) = record.standing(check) else { return None };
    let changed = record.changed_by_others(run.request.revision());
    let edit = match &record.facts.others_last_edit {
        _ if changed.is_empty() => return None,
        Some((other, at)) if *at > run.request.at => format!("another grant's edit ({other})"),
        _ => "an edit made outside the gate".into(),
    };
    Some(format!(
        "the check {} passed in {}, before {edit}: {}",
        quoted(check),
        run.request.id,
        some(&changed)
    ))
}

/// Says so if the checks saw files that the workspace lacks, unless a proof shows that they pass without them.
pub(super) fn private_inputs(record: &Record) -> Option<String> {
    let has_passed = |check: &String| matches!(record.standing(check), Standing::Good(_));
    let is_shown = record.proof().is_some_and(|(_, proof)| proof.passes_in_the_workspace());
    let private = record.private_inputs();
    (!private.is_empty() && !is_shown && record.facts.authority.checks.iter().any(has_passed))
        .then(|| format!("the checks passed with files that stayed private: {}", some(&private)))
}

/// Whether the handoff names a secret that a failing check did not get. The gate cannot tell if it was needed.
fn blames_a_secret(record: &Record, fields: &Fields) -> bool {
    let told = [Field::Status, Field::Summary, Field::Validation, Field::Risks]
        .map(|field| fields.text(field))
        .concat();
    record.failing_check().is_some_and(|(_, run)| run.request.withheld.iter().any(|name| told.contains(name)))
}

fn blocked(record: &Record, fields: &Fields, findings: &mut Findings) {
    let ask = "return `status: interaction_required`, with a question and closed options";
    let obstacle = record.last_obstacle();
    let declined = record.facts.history.iter().rposition(|event| matches!(event, Event::Declined { .. }));
    let undecided = record.undecided();
    let is_blamed = blames_a_secret(record, fields);
    // A worker that looked for the secret which its check lacks was stopped by that lack.
    let is_gates_doing =
        record.failing_check().is_some_and(|(_, run)| run.check.is_some_and(|ran| ran.obstacle.is_some()));
    if let Some((_, refused)) = undecided.last().filter(|(index, _)| Some(*index) > obstacle) {
        let fix = match refused.verdict {
            Verdict::Held => format!("{ask}: `portero approve {0}` or `portero decline {0}`", refused.id),
            _ => ask.to_owned(),
        };
        let claim = format!(
            "the status is `blocked`, but {} ({}) waits for a human decision",
            refused.id,
            subject(refused)
        );
        findings.error_if(!is_gates_doing && !is_blamed, claim, fix);
    } else if declined > obstacle {
        let claim = "the status is `blocked`, but what stopped the work is the parent's decision";
        findings.error_if(!is_gates_doing, claim, "return `status: partial`");
    } else if obstacle.is_some() {
    } else if let Some(why) = record.failing_check().and_then(|(check, _)| record.shortfall(check)) {
        let claim = format!("the status is `blocked`, but no technical obstacle is on record, and {why}");
        findings.error_if(!is_blamed, claim, PARTIAL);
    } else if fields.has(Field::Options) {
        findings.error("the status is `blocked`, but the handoff asks for a human decision", ask);
    } else {
        findings.warn(
            "the status is `blocked`, but no technical obstacle is on record",
            format!("name the missing tool or access; if a person must choose, {ask}"),
        );
    }
}

fn interaction(record: &Record, fields: &Fields, findings: &mut Findings) {
    let parts = [Field::Question, Field::Reason, Field::Options, Field::Unblock];
    for field in parts.into_iter().filter(|&field| fields.items(field).is_empty()) {
        let name = field.name();
        findings.error(
            format!("`interaction_required` has no `{name}`"),
            format!("add `{name}:` under `interaction_required:`"),
        );
    }
    if let [only] = Vec::from_iter(fields.lines(Field::Options))[..]
        && !only.contains(['|', ',', ';', '/', ')'])
        && !text::any_among(&text::words(only), "or o vs 2")
    {
        findings.error(
            "the `options` are not a closed set of choices",
            "list two or more choices, such as approve and decline",
        );
    }
    let refused =
        record.requests().filter(|(_, request)| request.verdict == Verdict::Held || request.offer.is_some());
    let refused: BTreeSet<_> = refused.map(|(_, request)| request.id.as_str()).collect();
    let options = fields.text(Field::Options);
    let ids = options
        .split("portero approve ")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '-').next());
    for id in ids.filter(|id| id.starts_with("r-") && !refused.contains(id)) {
        findings.error(
            format!(
                "{} is offered for approval, but it is no held request of this grant, and made no offer",
                quoted(id)
            ),
            "use the id that the refusal gave",
        );
    }
    // A failure before any implementation is RED, and a worker may well stop there to ask.
    let implemented = record.changed.keys().any(|path| !(record.facts.is_test_file)(path));
    let has_asked = record.requests().any(|(_, request)| request.needs_decision || request.offer.is_some());
    if let Some((check, run)) = record.failing_check().filter(|_| record.undecided().is_empty()) {
        findings.error_if(
            implemented && !has_asked && run.check.is_none_or(|ran| ran.obstacle.is_none()),
            format!(
                "the status is `interaction_required`, but nothing waits for a decision, and {}",
                record.shortfall(check).unwrap_or_default()
            ),
            format!("{PARTIAL}; or make the edit that you need, so that it is held for the parent"),
        );
    }
}
