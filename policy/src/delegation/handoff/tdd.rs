//! `tdd_evidence`: a RED must have been seen to fail, and before its GREEN.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{Field, Fields};
use super::record::{Record, Run};
use super::said::{self, Claim};
use super::spelling::spelling;
use super::{Findings, quoted};
use crate::delegation::runners::Outcome;
use crate::delegation::text::{self, among, has_phrase};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Red,
    Green,
    Other,
}

/// Each step, with what is said about it.
fn steps(fields: &Fields) -> Vec<(Step, String)> {
    let mut steps: Vec<(Step, String)> = Vec::new();
    let text = fields.text(Field::Tdd).replace(" GREEN:", "\nGREEN:").replace(" REFACTOR:", "\nREFACTOR:");
    for line in text.lines() {
        let line =
            line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '`').trim_start_matches("phase: ");
        let (label, rest) = line.split_at(line.find(|c: char| !c.is_alphabetic()).unwrap_or(line.len()));
        let step = match text::fold(label).as_str() {
            // "RED/GREEN: not applicable" is about both, and claims neither.
            _ if rest.starts_with('/') => Some(Step::Other),
            "red" | "rojo" => Some(Step::Red),
            "green" | "verde" => Some(Step::Green),
            other => among(other, "preserv* refactor* triangul*").then_some(Step::Other),
        };
        match (step, steps.last_mut()) {
            (Some(step), _) => {
                steps.push((step, rest.trim_start_matches([':', '*', '_', '-', '—', '–', ' ']).to_owned()))
            }
            (None, Some(last)) => last.1.extend([if last.1.is_empty() { "" } else { "; " }, line]),
            (None, None) => {}
        }
    }
    steps
}

/// Whether the text gives a reason why there is no such evidence.
fn is_absent(evidence: &str) -> bool {
    let words = text::words(evidence);
    let reasons = "not applicable|n a|not observed|not run|not active|not captured|not recorded|no red|no green|\
        no failing|no test*|no aplica|no hay|no hubo|no se|sin prueba*|already pass*|docs only|documentation only";
    text::says_none(evidence)
        || words
            .first()
            .is_some_and(|first| text::is_negation(first) || among(first, "skipped omitid* unavailable"))
        || has_phrase(&words[..words.len().min(5)], reasons)
}

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
    let steps = steps(fields);
    if fields.has(Field::Tdd) && steps.is_empty() && !is_absent(&fields.text(Field::Tdd)) {
        findings.warn("`tdd_evidence` has no RED and no GREEN", "give each, or say why there is none");
    }
    let mut red = None;
    for (step, evidence) in steps.iter().filter(|(_, evidence)| !is_absent(evidence)) {
        match step {
            Step::Red => red = seen_red(record, evidence, findings),
            Step::Green => {
                let Some((red, green)) = red.take().zip(seen_green(record, evidence, findings)) else {
                    continue;
                };
                if green.moment <= red.moment && !std::ptr::eq(red.request, green.request) {
                    findings.error(
                        format!(
                            "RED ({}) did not come before its GREEN ({})",
                            red.request.id, green.request.id
                        ),
                        "say that there was no RED before the change",
                    );
                } else if !record.edits.iter().any(|(edit, _)| (red.moment..green.moment).contains(edit)) {
                    findings
                        .warn("nothing was edited between RED and GREEN", "check whether the test is flaky");
                }
            }
            Step::Other => {}
        }
    }
}

/// The runs that a piece of evidence may be about, and what it says of them. The error is a named command
/// that never ran.
fn candidates<'r, 'a>(record: &'r Record<'a>, evidence: &str) -> Result<(Vec<&'r Run<'a>>, String), String> {
    let mut runs = record.budget.collect(&record.runs);
    let Some(mention) = record.named_in(evidence) else {
        runs.retain(|run| !run.is_plumbing());
        return Ok((runs, evidence.to_owned()));
    };
    // A check's name may stand for a run that arguments had focused, and `pytest` for `uv run pytest tests`.
    let spelled = spelling(&mention.command);
    let named: BTreeSet<_> = mention.runs.iter().copied().map(std::ptr::from_ref).collect();
    runs.retain(|&run| {
        named.contains(&std::ptr::from_ref(run))
            || run.check.is_some_and(|check| spelling(&check.check) == spelled)
            || (mention.runs.is_empty() && run.spelling.contains(&spelled))
    });
    if runs.is_empty() {
        return Err(mention.command);
    }
    Ok((
        runs,
        format!(
            "{}; {}",
            mention.result,
            evidence.split('`').next().filter(|_| evidence.contains('`')).unwrap_or_default()
        ),
    ))
}

/// The earliest failure that the evidence can mean.
fn seen_red<'r, 'a>(record: &'r Record<'a>, evidence: &str, findings: &mut Findings) -> Option<&'r Run<'a>> {
    let fix = "report only a failure that you saw, or write `RED: none` and why";
    let (runs, result) = match candidates(record, evidence) {
        Ok(found) => found,
        Err(command) => {
            let claims = said::read(evidence).claim == Claim::Failed;
            findings.error_if(claims, format!("RED names {}, which never ran", quoted(&command)), fix);
            return None;
        }
    };
    let claim = said::read(&result).claim;
    if matches!(claim, Claim::Passed | Claim::NotRun) {
        return None;
    }
    let mut failures: Vec<_> = runs.iter().copied().filter(|run| run.failed()).collect();
    let hidden = runs.iter().any(|run| run.exit_code.is_none());
    // A test that the evidence names must appear in the output of the failure.
    let tests: Vec<_> = result
        .split(|c: char| !c.is_alphanumeric() && !"_./".contains(c))
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| word.starts_with("test_") && !word.contains(['.', '/']))
        .collect();
    let may_show = |run: &&Run| {
        let is_read = !run.tests().failing.is_empty() && !run.tests().incomplete;
        tests.is_empty()
            || !is_read
            || tests
                .iter()
                .take_while(|_| record.budget.spend(1))
                .any(|test| run.tests().failing.iter().any(|name| name.contains(test)))
    };
    let any_failed = !failures.is_empty();
    failures.retain(may_show);
    if failures.is_empty() {
        let why = match (hidden, any_failed) {
            (true, _) => "a pipe or a list hid the exit code".to_owned(),
            (false, true) => format!("{} was never seen to fail", super::some(&tests)),
            (false, false) => "no such run was seen to fail".to_owned(),
        };
        let reports = "observed saw seen got raised assert* observad*";
        let claims = claim != Claim::Unclear
            || result.contains("!=")
            || text::any_among(&text::words(&result), reports);
        findings.error_if(!hidden && claims, format!("RED claims a failure, but {why}"), fix);
    }
    // Behind a pipe, an earlier failure may have gone unrecorded.
    failures.first().copied().filter(|_| !hidden)
}

/// The latest pass that the evidence can mean.
fn seen_green<'r, 'a>(
    record: &'r Record<'a>,
    evidence: &str,
    findings: &mut Findings,
) -> Option<&'r Run<'a>> {
    let fix = "report only a pass that you saw, or write `GREEN: none` and why";
    let (runs, result) = match candidates(record, evidence) {
        Ok(found) => found,
        Err(command) => {
            let claims = said::read(evidence).claim == Claim::Passed;
            findings.error_if(claims, format!("GREEN names {}, which never ran", quoted(&command)), fix);
            return None;
        }
    };
    let claim = said::read(&result).claim;
    if matches!(claim, Claim::Failed | Claim::NotRun) {
        return None;
    }
    let green = last_pass(record, &runs);
    let hidden = runs.iter().any(|run| run.exit_code.is_none() && !run.failed());
    if green.is_none() {
        let why = if hidden { "a pipe or a list hid the exit code" } else { "no such run was seen to pass" };
        findings.error_if(!hidden && claim == Claim::Passed, format!("GREEN claims a pass, but {why}"), fix);
    }
    green.filter(|_| !hidden)
}

/// The last run that passed or mended a test: one test can turn green in a suite that still fails on another.
fn last_pass<'r, 'a>(record: &Record, runs: &[&'r Run<'a>]) -> Option<&'r Run<'a>> {
    let mut failed_before = BTreeMap::<&str, BTreeSet<&String>>::new();
    let mut last = None;
    for simultaneous in runs.chunk_by(|one, next| one.moment == next.moment) {
        for &run in simultaneous {
            let failing = BTreeSet::from_iter(&run.tests().failing);
            let mended = !run.tests().incomplete
                && !failing.is_empty()
                && failed_before.get(run.essence.as_str()).is_some_and(|before| !before.is_subset(&failing));
            if mended || matches!(record.outcome(run), Some(Outcome::Passed | Outcome::Excused)) {
                last = Some(run);
            }
        }
        for run in simultaneous {
            failed_before.entry(&run.essence).or_default().extend(&run.tests().failing);
        }
    }
    last
}
