//! A worker's RED, GREEN and PRESERVE.

use std::collections::{BTreeMap, BTreeSet};

use super::{code, result};
use crate::delegation::evidence::{Comparison, Outcome, Record, Run, Sameness};

pub fn tdd(record: &Record) -> Vec<String> {
    let is_own = |run: &&Run| run.check.is_some() && !run.on_other_files && !run.request.on_baseline;
    let runs: Vec<_> = record.runs.iter().filter(is_own).collect();
    let last_green: BTreeMap<_, _> =
        runs.iter().filter(|run| run.is_good()).map(|&run| (&run.essence, run)).collect();
    let green_after = |red: &Run| {
        let same = last_green.get(&red.essence).copied();
        let whole = || record.counted(&red.check?.check).rfind(|run| run.is_good());
        same.or_else(whole).filter(|green| green.position > red.position)
    };
    let is_failure = |run: &&Run| {
        matches!(run.outcome(), Some(Outcome::Failed(_) | Outcome::Unreadable))
            && run.check.is_some_and(|ran| ran.obstacle.is_none() && !matches!(ran.exit_code, 126 | 127))
    };
    // Once something has passed, a failure that was never mended is no RED of it.
    let is_mended = |run: &&Run| last_green.is_empty() || green_after(run).is_some();
    let red = best_red(record, &Vec::from_iter(runs.iter().copied().filter(is_failure).filter(is_mended)));
    let green = red.and_then(green_after).or(runs.iter().copied().rfind(|run| run.exit_code == Some(0)));
    let line = |step: &str, run: Option<&Run>, otherwise: &str| match run {
        Some(run) => format!("{step}: {} {} in {}", code(run.command), result(run), run.request.id),
        None => format!("{step}: none; {otherwise}"),
    };
    let mut lines = vec![
        line("RED", red, "no test was seen to fail before it passed"),
        line("GREEN", green, "no check was seen to pass"),
    ];
    lines.extend(preserved(record));
    lines
}

/// The failure of the worker's own tests, as near as possible before its code. Without such tests, the first failure.
fn best_red<'r, 'a>(record: &Record, failures: &[&'r Run<'a>]) -> Option<&'r Run<'a>> {
    let first_edit = |of_test: bool| {
        record.facts.history.iter().position(|event| {
            event
                .landed()
                .iter()
                .any(|change| !change.folder && (record.facts.is_test_file)(&change.path) == of_test)
        })
    };
    let Some(tests) = first_edit(true) else { return failures.first().copied() };
    let code = first_edit(false).unwrap_or(usize::MAX);
    let (after, before): (Vec<_>, Vec<_>) = failures.iter().copied().partition(|run| run.moment > (tests, 1));
    // Before the worker wrote a test, only a failure that names one can be about the task.
    let named = || before.into_iter().find(|run| matches!(run.outcome(), Some(Outcome::Failed(_))));
    after.iter().rfind(|run| run.moment < (code, 1)).or(after.first()).copied().or_else(named)
}

/// What `--compare` has shown since the latest edit.
fn preserved(record: &Record) -> Vec<String> {
    let since = record.last_edit().map(|(edit, _)| edit.0);
    let mut seen = BTreeSet::new();
    let recent = record.requests().rev().take_while(|(index, _)| Some(*index) > since);
    let lines = recent.filter_map(|(_, request)| {
        let compared = request.compared.as_ref().filter(|_| seen.insert(&request.command))?;
        let behaviour = match (compared.comparison, compared.output) {
            (Comparison::Passes | Comparison::OldFailure, Sameness::Same) => {
                "has the same exit code and output as"
            }
            (Comparison::Passes, Sameness::Similar) => {
                "passes, and but for times or addresses prints the same, as"
            }
            (Comparison::Passes, Sameness::Different) => "passes, but prints something else than",
            (Comparison::Passes, Sameness::Unknown) => "passes, with output too long to compare with that",
            (Comparison::OldFailure, _) => "fails as it does",
            (Comparison::Fixed, _) => "passes, and fails",
            (Comparison::NewFailure | Comparison::Unknown, _) => "fails, and was not shown to fail alike",
        };
        let commit = request.baseline_commit.as_deref().unwrap_or_default();
        Some(format!(
            "PRESERVE: {} {behaviour} on the baseline {commit:.12}, in {}",
            code(&request.command),
            request.id
        ))
    });
    lines.take(5).collect()
}
