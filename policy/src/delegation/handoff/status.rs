//! Whether the history bears out a worker's `status`.

use std::collections::BTreeSet;

use super::fields::{Field, Fields};
use super::record::{Record, Standing};
use super::{Findings, files, quoted, some};
use crate::Verdict;
use crate::delegation::history::{Event, Request};
use crate::delegation::text::{self, among, any_among, has_phrase};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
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

fn read(fields: &Fields, findings: &mut Findings) -> Option<Status> {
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
            .error("`skill_resolution` has an unknown value", "write paths-injected, paths-invalid or none");
    }
    let Some(status) = read(fields, findings) else { return };
    if invalid_skills && status != Status::Blocked {
        findings
            .error("`skill_resolution: paths-invalid` is a technical obstacle", "return `status: blocked`");
    }
    if let Some(check) = record.spent_check().filter(|_| status != Status::Partial) {
        findings.error(format!("the corrections for {} are spent", quoted(&check)), PARTIAL);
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
    for check in &record.facts.authority.checks {
        let standing = record.standing(check);
        if let Some(why) = record.shortfall(check) {
            let fix = match standing {
                Standing::Failed(..) => PARTIAL,
                _ => "run it now, exactly as written, or return `status: partial`",
            };
            findings.error(format!("the status is `completed`, but {why}"), fix);
        } else if let (Standing::Good(run), Some((other, at))) = (standing, &record.facts.others_last_edit)
            && *at > run.request.at
        {
            findings.warn(
                format!(
                    "the check {} passed in {}, before another grant's edit ({other})",
                    quoted(check),
                    run.request.id
                ),
                "run it again to cover that edit",
            );
        }
    }
}

fn blocked(record: &Record, fields: &Fields, findings: &mut Findings) {
    let ask = "return `status: interaction_required`, with a question and closed options";
    let obstacle = record.last_obstacle();
    let told = [Field::Status, Field::Summary, Field::Risks, Field::Reason]
        .map(|field| fields.text(field))
        .join("\n");
    let undecided = record.undecided();
    let named = mentioned(&told, &undecided);
    let is_the_cause =
        |&&(index, request): &&(usize, &Request)| Some(index) > obstacle || named.contains(&request.id);
    let declined = record.facts.history.iter().rposition(|event| matches!(event, Event::Declined { .. }));
    let wants_a_human = "need* approval|need* your approval|need* a decision|need* permission to|await* approval|\
        waiting for approval|requires approval|human decision|human must|parent must decide|outside my surface|\
        outside the surface|outside the allowed|outside my allowed|fuera de la superficie|fuera de mi superficie|\
        necesit* aprobacion|requiere aprobacion|decision humana";
    let asks = |sentence: &str| {
        let words = text::words(sentence);
        has_phrase(&words, wants_a_human)
            && !has_phrase(&words, "no human|not a human|nothing outside|not need")
    };
    if let Some((_, refused)) = undecided.iter().rfind(is_the_cause) {
        let fix = match refused.verdict {
            Verdict::Held => format!("{ask}: `portero approve {0}` or `portero decline {0}`", refused.id),
            _ => ask.to_owned(),
        };
        findings.error(
            format!(
                "the status is `blocked`, but {} ({}) waits for a human decision",
                refused.id,
                subject(refused)
            ),
            fix,
        );
    } else if declined > obstacle {
        findings.error(
            "the status is `blocked`, but what stopped the work is the parent's decision",
            "return `status: partial`",
        );
    } else if obstacle.is_some() {
    } else if let Some(why) = record.failing_check().and_then(|check| record.shortfall(check)) {
        findings.error(
            format!("the status is `blocked`, but no technical obstacle is on record, and {why}"),
            PARTIAL,
        );
    } else if fields.has(Field::Options) || told.split(['.', '\n']).any(asks) {
        findings.error("the status is `blocked`, but the handoff asks for a human decision", ask);
    } else {
        findings.warn(
            "the status is `blocked`, but no technical obstacle is on record",
            "name the missing tool or access",
        );
    }
}

/// The refusals that the text names, by their id or by one of their paths.
fn mentioned<'a>(text: &str, refusals: &[(usize, &'a Request)]) -> BTreeSet<&'a String> {
    let names = |request: &'a Request| {
        request.changes.iter().map(|change| change.path.to_string()).chain([request.id.clone()])
    };
    let requests = refusals.iter().map(|&(_, request)| request);
    let found = files::mentioned(text, requests.clone().flat_map(names));
    requests
        .filter(|request| names(request).any(|name| found.contains(&name)))
        .map(|request| &request.id)
        .collect()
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
    if !fields.items(Field::Options).is_empty() && !is_closed(fields) {
        findings.error(
            "the `options` are not a closed set of choices",
            "list two or more choices, such as approve and decline, and nothing open-ended",
        );
    }
    let asked = parts.map(|field| fields.text(field)).join("\n");
    let undecided = record.undecided();
    let held = record.requests().filter(|(_, request)| request.verdict == Verdict::Held);
    let held: BTreeSet<_> = held.map(|(_, request)| request.id.as_str()).collect();
    for id in asked
        .split("portero approve ")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '-').next())
    {
        if id.starts_with("r-") && !held.contains(id) {
            findings.error(
                format!("{} is offered for approval, but it is no held request of this grant", quoted(id)),
                "use the id that the refusal gave",
            );
        }
    }
    if let Some((_, held)) = undecided.last().filter(|(_, last)| {
        last.verdict == Verdict::Held && !mentioned(&asked, &undecided).contains(&last.id)
    }) {
        findings.warn(
            format!("the question names neither {} nor its paths ({})", held.id, subject(held)),
            "name the exact path",
        );
    }
    // A failure before any implementation is RED, and a worker may well stop there to ask.
    let implemented = record.changed.keys().any(|path| !(record.facts.is_test_file)(path));
    let answered = record.requests().any(|(_, request)| request.needs_decision);
    if let Some(why) =
        record.failing_check().and_then(|check| record.shortfall(check)).filter(|_| undecided.is_empty())
    {
        findings.error_if(
            implemented && !answered,
            format!("the status is `interaction_required`, but nothing waits for a decision, and {why}"),
            format!("{PARTIAL}; or make the edit that you need, so that it is held for the parent"),
        );
    }
}

fn is_closed(fields: &Fields) -> bool {
    let mut choices: Vec<_> = fields.lines(Field::Options).map(str::to_owned).collect();
    if let [only] = choices.as_slice() {
        let separators = [
            " or ", " OR ", " o ", " vs ", "|", ";", ",", " / ", " (b)", " b)", " B)", " (2)", " 2)", " 2. ",
        ];
        let mut marked =
            separators.iter().fold(only.clone(), |text, separator| text.replace(separator, "\n"));
        if !marked.contains([' ', '.']) {
            marked = marked.replace('/', "\n");
        }
        choices = marked.lines().filter(|choice| !choice.trim().is_empty()).map(str::to_owned).collect();
    }
    let is_open = |choice: &String| {
        let words = text::words(text::split_note(choice).0);
        let open = "something else|anything else|you think|you prefer|you decide|up to you|tell me|let me know|\
            free text|open ended|any other|any suggestion*|otra cosa|lo que|dime";
        words.is_empty()
            || has_phrase(&words, open)
            || any_among(&words, "etc whatever")
            || (words.len() == 1 && any_among(&words, "other others otro otra any anything tbd"))
    };
    choices.len() >= 2 && !choices.iter().any(is_open)
}
