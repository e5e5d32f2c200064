//! A worker's handoff: its fields, and its `validation`.

use std::collections::{BTreeMap, BTreeSet};

use super::commands::Mention;
use super::fields::{Field, Fields, Item};
use super::record::{Record, Standing};
use super::said::{self, Claim};
use super::spelling::essence;
use super::{Findings, files, quoted, status, tdd};
use crate::delegation::text::{self, among, any_among};

const REQUIRED: [Field; 8] = [
    Field::Status,
    Field::Summary,
    Field::Files,
    Field::Tdd,
    Field::Validation,
    Field::Risks,
    Field::ReviewFocus,
    Field::Skills,
];

pub(super) fn check(record: &Record, text: &str, findings: &mut Findings) {
    let fields = Fields::read(text);
    for field in REQUIRED {
        let name = field.name();
        if !fields.has(field) {
            findings.error(
                format!("the field `{name}` is missing"),
                format!("add `{name}:`, as `portero handoff draft` prints it"),
            );
        } else if fields.items(field).is_empty()
            && [Field::Status, Field::Summary, Field::Skills].contains(&field)
        {
            findings.error(format!("the field `{name}` is empty"), "fill it in");
        }
    }
    status::check(record, &fields, findings);
    files::check(record, &fields, findings);
    tdd::check(record, &fields, findings);
    validation(record, &fields, findings);
    summary(record, &fields, findings);
}

fn validation(record: &Record, fields: &Fields, findings: &mut Findings) {
    let mentions: Vec<_> =
        fields.items(Field::Validation).iter().flat_map(|item| mentions(record, item, findings)).collect();
    let essences: Vec<_> = mentions.iter().map(|mention| essence(&mention.command)).collect();
    let last: BTreeMap<_, _> = essences.iter().zip(0..).collect();
    for (index, mention) in mentions.iter().enumerate() {
        record.weigh(mention, last[&essences[index]] == index, findings);
    }
    let named = || mentions.iter().flat_map(|mention| &mention.runs);
    let named_essences: BTreeSet<_> = named().map(|run| &run.essence).collect();
    let named_commands: BTreeSet<_> = named().map(|run| run.command).collect();
    for check in &record.facts.authority.checks {
        let (run, failed) = match record.standing(check) {
            Standing::Failed(run, _) => (run, true),
            Standing::Good(run) | Standing::Stale(run) => (run, false),
            Standing::Unproven(_) => continue,
        };
        if !named_essences.contains(&run.essence) && !named_commands.contains(run.request.command.as_str()) {
            findings.error_if(
                failed,
                format!("the check {} {}, and `validation` leaves it out", quoted(check), run.ending()),
                "list it under `validation`, with its result",
            );
        }
    }
}

fn mentions<'r, 'a>(record: &'r Record<'a>, item: &Item, findings: &mut Findings) -> Vec<Mention<'r, 'a>> {
    let mut found = record.all_listed(&item.head);
    let is_output = !found.is_empty();
    let mut below = Vec::new();
    for line in &item.nested {
        let nested = if is_output { Vec::new() } else { record.all_in(line) };
        if nested.is_empty() {
            below.push(line.as_str());
        } else {
            extend_result(found.last_mut(), &std::mem::take(&mut below));
            found.extend(nested);
        }
    }
    extend_result(found.last_mut(), &below);
    let (subject, result) = text::split_note(&item.head);
    if found.is_empty() && !text::says_none(&item.head) && said::read(&item.head).claim == Claim::Passed {
        // An unknown program reads `terraform validate`; a description reads `manual review`.
        let describing = "manual* visual* review* revis* inspect* test tests suite lint* check* build full focused unit \
            all the new code compil* file* change* output* syntax result* prueba* todo* toda* la las de";
        let is_program = text::leading_span(&item.head).is_some() || subject.starts_with(char::is_lowercase);
        let is_command = is_program && subject.contains(' ') && !any_among(&text::words(subject), describing);
        let certain = !result.is_empty() && (is_command || subject.starts_with("./"));
        findings.error_if(
            certain,
            format!("{} under `validation` names no command that ran", quoted(&item.head)),
            "give the exact command, then its result",
        );
    }
    found
}

/// Adds the lines under a command to its result until that is clear, and after that only exit codes.
fn extend_result(mention: Option<&mut Mention>, below: &[&str]) {
    let Some(mention) = mention else { return };
    let is_unclear = |&count: &usize| {
        said::read(&[&[mention.result.as_str()], &below[..count]].concat().join("; ")).claim == Claim::Unclear
    };
    // A result that is clear stays so, which allows a binary search in place of a new reading for each line.
    let (needed, rest) = below.split_at(Vec::from_iter(0..below.len()).partition_point(is_unclear));
    for line in needed.iter().chain(rest.iter().filter(|line| line.starts_with("exit"))) {
        mention.result.extend(["; ", line]);
    }
}

/// Catches a bare "all tests pass" beside a failing check.
fn summary(record: &Record, fields: &Fields, findings: &mut Findings) {
    let Some(why) = record.failing_check().and_then(|check| record.shortfall(check)) else { return };
    for sentence in fields.text(Field::Summary).split(['.', ';', '\n']) {
        let words = text::words(sentence);
        let ending = &words[words.len().saturating_sub(4)..];
        let boasts = "all tests pass*|all checks pass*|all the tests pass*|todas las pruebas pasan|todos los tests pasan";
        if text::has_phrase(ending, boasts)
            && ending.last().is_some_and(|last| among(last, "pas*"))
            && !words.iter().any(|word| text::is_negation(word) || among(word, "until before once if hasta"))
        {
            findings.error(format!("the summary says that all tests pass, but {why}"), "say what fails");
        }
    }
}
