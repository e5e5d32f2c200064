//! `tdd_evidence`: a RED must have been seen to fail, and before its GREEN.

use super::claim::{Claim, Word, affirms};
use super::commands::Commands;
use super::fields::{Field, Fields};
use super::findings::Findings;
use crate::delegation::evidence::{Record, Run};
use crate::delegation::text::{self, quoted};

/// Each costs a pass over the history.
const MAX_STEPS: usize = 200;

/// RED as `Failed` and GREEN as `Passed`, each with what is said about it.
fn steps(fields: &Fields) -> Vec<(Option<Word>, String)> {
    let mut steps: Vec<(_, String)> = Vec::new();
    for item in fields.items(Field::Tdd) {
        let label = item.typed.as_ref().map(|(label, _)| &label[..]);
        for line in label.into_iter().chain(item.lines()) {
            let bare = line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '`');
            let (label, rest) = bare.split_at(bare.find(|c: char| !c.is_alphabetic()).unwrap_or(bare.len()));
            let rest = rest.trim_start_matches([':', '*', '_', '-', '—', '–', ' ']).to_owned();
            match (text::fold(label).as_str(), steps.last_mut()) {
                // "RED/GREEN: not applicable" is about both, and claims neither.
                ("red" | "rojo", _) if !rest.starts_with('/') => steps.push((Some(Word::Failed), rest)),
                ("green" | "verde", _) => steps.push((Some(Word::Passed), rest)),
                (_, Some((_, said))) if said.is_empty() => *said = line.to_owned(),
                _ => steps.push((None, rest)),
            }
        }
    }
    steps
}

pub(super) fn check(record: &Record, commands: &Commands, fields: &Fields, findings: &mut Findings) {
    let cites_baseline = |line: &str| line.contains("PRESERVE") && affirms(line, "baseline");
    if fields.lines(Field::Tdd).any(cites_baseline) && !record.runs.iter().any(|run| run.request.on_baseline)
    {
        findings.warn("PRESERVE speaks of the baseline, on which nothing ran", "use `portero run --compare`");
    }
    let mut red: Option<&Run> = None;
    for (step, said) in steps(fields).iter().filter_map(|(step, said)| Some(((*step)?, said))).take(MAX_STEPS)
    {
        let seen = seen(record, commands, step, said, findings);
        match (step, red.take(), seen) {
            (Word::Failed, ..) => red = seen,
            (_, Some(red), Some(green))
                if green.position < red.position && red.request.id != green.request.id =>
            {
                findings.error(
                    format!("RED ({}) did not come before its GREEN ({})", red.request.id, green.request.id),
                    "say that there was no RED before the change",
                );
            }
            _ => {}
        }
    }
}

/// The first failure or the last pass that a step can mean, if it claims one and the record can tell.
fn seen<'r, 'a>(
    record: &'r Record<'a>,
    commands: &Commands<'r, 'a>,
    step: Word,
    said: &str,
    findings: &mut Findings,
) -> Option<&'r Run<'a>> {
    let is_red = step == Word::Failed;
    let (label, verb, words) = if is_red {
        ("RED", "fail", "failed fails fallo fallaron")
    } else {
        ("GREEN", "pass", "passed passes pass ok paso pasaron")
    };
    let mention = commands
        .listed(said)
        .or_else(|| text::spans(said).into_iter().find_map(|span| commands.listed(span)));
    // The result word stands after the command, or in the first clause.
    let first_clause = said.split([';', '(', '—']).next().unwrap_or_default();
    let is_supposed = affirms(first_clause, "would should could will if already ya");
    let is_claimed = mention.as_ref().is_some_and(|mention| mention.claim.word == Some(step))
        || Claim::read(said).word == Some(step)
        || affirms(first_clause, words) && !is_supposed && !text::says_none(said);
    if !is_claimed {
        return None;
    }
    let fix = format!("report only what you saw, or write `{label}: none` and why");
    let is_of_a_command =
        mention.as_ref().is_some_and(|mention| mention.claim.word == Some(step) && !mention.claim.has_note);
    let mut runs = mention.as_ref().map(|mention| commands.runs(&mention.command)).unwrap_or_default();
    if let Some(mention) = mention.filter(|_| runs.is_empty()) {
        // `pytest` may stand for `uv run pytest tests`.
        runs = record.runs.iter().filter(|run| run.command.contains(&mention.command)).collect();
        if runs.is_empty() {
            let claim = format!("{label} names {}, which never ran", quoted(&mention.command));
            findings.error_if(mention.claim.word == Some(step), claim, fix);
            return None;
        }
    } else if runs.is_empty() {
        runs = record.runs.iter().filter(|run| !run.is_plumbing()).collect();
    }
    let is_hidden = runs.iter().any(|run| run.outcome().is_none());
    // One test can turn green in a suite that still fails on another.
    let passes = |run: &&Run| run.is_good() || run.tests().tallies.iter().any(|tally| tally.passed > 0);
    let found =
        if is_red { runs.iter().find(|run| run.failed()) } else { runs.iter().rfind(|run| run.is_good()) };
    if found.is_none() && (is_red || is_of_a_command || !runs.iter().any(passes)) {
        let why = if is_hidden {
            "a pipe or a list hid the exit code".into()
        } else {
            format!("no such run was seen to {verb}")
        };
        // A check's name may stand for a run that arguments had focused.
        let is_focused = |run: &Run| run.check.is_some() && !run.is_exact() && run.failed() == is_red;
        let is_certain = !is_hidden && !record.runs.iter().any(is_focused);
        findings.error_if(
            is_certain,
            format!("{label} claims {}, but {why}", if is_red { "a failure" } else { "a pass" }),
            fix,
        );
    }
    found.copied().filter(|_| !is_hidden)
}
