//! A worker's handoff: its fields, and its `validation`.

use std::collections::BTreeSet;

use super::claim::{Claim, Word};
use super::commands::{Commands, Mention};
use super::draft::MOST_LISTED;
use super::fields::{Field, Fields, Item};
use super::findings::Findings;
use super::{files, status, tdd};
use crate::delegation::evidence::{Record, Standing, spelling};
use crate::delegation::text::{self, quoted};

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

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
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
    let commands = Commands::new(record);
    status::check(record, fields, findings);
    files::check(record, fields, findings);
    tdd::check(record, &commands, fields, findings);
    validation(record, &commands, fields, findings);
}

fn validation(record: &Record, commands: &Commands, fields: &Fields, findings: &mut Findings) {
    let items = fields.items(Field::Validation);
    let (mut all, mut prose) = (Vec::new(), String::new());
    for item in items {
        let found = mentions(commands, item, findings);
        prose.extend(item.lines().filter(|_| found.is_empty()).map(spelling));
        all.extend(found);
    }
    commands.weigh_all(&all, findings);

    let named = BTreeSet::from_iter(all.iter().map(|mention| &mention.command));
    let named = Vec::from_iter(named.into_iter().flat_map(|named| commands.runs(named)));
    let positions = BTreeSet::from_iter(named.iter().map(|run| run.position));
    // A whole text stands for the checks in it.
    let texts = BTreeSet::from_iter(named.iter().filter(|run| run.check.is_none()).map(|run| run.command));
    let standings = record.facts.authority.checks.iter().map(|check| (check, record.standing(check)));
    for (check, standing) in standings.take(MOST_LISTED) {
        let Some(run) = standing.run() else { continue };
        let is_named = positions.contains(&run.position) || texts.contains(&run.request.command[..]);
        if !is_named && !prose.contains(&spelling(check)) {
            findings.error_if(
                matches!(standing, Standing::Failed(_)),
                format!("the check {} {}, and `validation` leaves it out", quoted(check), run.ending()),
                "list it under `validation`, with its result",
            );
        }
    }
}

fn mentions(commands: &Commands, item: &Item, findings: &mut Findings) -> Vec<Mention> {
    if let Some((subject, claim)) = item.typed.as_ref().filter(|(subject, _)| commands.is_command(subject)) {
        return vec![Mention { command: subject.clone(), claim: claim.clone(), said: item.head.clone() }];
    }
    let Some(mut mention) = commands.listed(&item.head) else {
        if Claim::read(text::split_note(&item.head).1).word == Some(Word::Passed) {
            let claim = format!("{} under `validation` names no command that ran", quoted(&item.head));
            findings.warn(claim, "give the exact command, then its result");
        }
        // The head may be a label above a list.
        return item.nested.iter().filter_map(|line| commands.listed(line)).collect();
    };
    if mention.claim == Claim::default() {
        // Pasted output has a line for each test, so only its last result is the command's.
        let mut below = item.nested.iter().rev().map(|line| (Claim::read(line), line));
        if let Some((claim, line)) = below.find(|(claim, _)| claim.word.is_some() && !claim.has_note) {
            (mention.claim, mention.said) = (claim, line.clone());
        }
    }
    vec![mention]
}
