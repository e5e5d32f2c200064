//! The output of `cargo test` and cargo-nextest.

use super::Tests;
use super::summary::{reconcile, tally};
use super::titles::without_repeats;
use crate::delegation::text;

pub(super) fn cargo(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut current: Vec<String> = Vec::new();
    let mut listing = false;
    for &line in lines {
        let name = match line.strip_prefix("    ") {
            Some(name) if listing => Some(name),
            _ => line.strip_prefix("test ").and_then(|rest| rest.strip_suffix(" ... FAILED")),
        };
        listing = line == "failures:" || (listing && name.is_some());
        if let Some(name) = name {
            current.push(name.trim_end_matches(" - should panic").to_owned());
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            tests.tallies.extend(tally(summary));
            tests.failing.extend(without_repeats(std::mem::take(&mut current)));
        }
        tests.incomplete |= line.starts_with("error: could not compile")
            || (line.contains("process didn't exit successfully") && line.contains("(signal: "));
    }
    // A target that exits without a summary is counted by cargo but names no test.
    let targets = lines.iter().filter_map(|line| failed_targets(line)).reduce(usize::saturating_add);
    let summarized = tests.tallies.iter().filter(|tally| tally.failed > 0).count();
    tests.incomplete |= !current.is_empty() || targets.is_some_and(|targets| targets != summarized);
    tests.failing.extend(without_repeats(current));
    reconcile(tests)
}

/// The count in `error: 2 targets failed:`, which cargo prints only with `--no-fail-fast`.
pub(super) fn failed_targets(line: &str) -> Option<usize> {
    let (count, rest) = line.strip_prefix("error: ")?.split_once(' ')?;
    count.parse().ok().filter(|_| ["target failed:", "targets failed:"].contains(&rest))
}

/// What nextest reported, and the lines that are not nextest's.
pub(super) fn nextest<'a>(lines: &[&'a str]) -> (Tests, Vec<&'a str>) {
    let mut tests = Tests::default();
    let mut others = Vec::new();
    let mut current = Vec::new();
    let mut running = false;
    let mut summarized = false;
    for &line in lines {
        match status_line(line) {
            Some(("Summary", summary)) => {
                let counts = tally(summary).unwrap_or_default();
                tests.tallies.push(counts);
                tests.stopped_early |= summary.split(' ').next().is_some_and(|ran| ran.contains('/'));
                // The failures are listed again below, without those that passed on a retry.
                current.clear();
                running = counts.failed > 0;
                summarized = true;
            }
            Some((status, test)) => {
                running |= !summarized;
                current.extend(is_failure(status).then(|| nextest_name(test)));
            }
            None if line == "error: test run failed" => {
                tests.failing.extend(without_repeats(std::mem::take(&mut current)));
                tests.incomplete |= !summarized;
                running = false;
            }
            None if line.trim_start().starts_with("Starting ")
                && line.contains(" across ")
                && line.contains(" binar") =>
            {
                running = true;
                summarized = false;
            }
            None if running => {}
            None => others.push(line),
        }
    }
    tests.incomplete |= running && !summarized;
    tests.failing.extend(without_repeats(current));
    (reconcile(tests), others)
}

/// The status and the subject of `FAIL [   0.236s] (4/4) demo net::dns`.
fn status_line(line: &str) -> Option<(&str, &str)> {
    let (status, rest) = line.trim_start().split_once(" [")?;
    let (time, subject) = rest.split_once("s] ")?;
    let is_status = ["Summary", "PASS"].contains(&status) || is_failure(status);
    let is_time = time.contains('.') && time.trim_start_matches(['>', ' ']).parse::<f32>().is_ok();
    (is_status && is_time && line.starts_with(' ')).then_some((status, subject))
}

/// A retried test's status is the last word of `TRY 2 FAIL`.
fn is_failure(status: &str) -> bool {
    let last = status.rsplit(' ').next().unwrap_or(status);
    let failures = "FAIL XFAIL LEAK-FAIL LKFAIL FL+LK TIMEOUT TMT ABORT ABRT SEGV KILL TERM BUS ILL SIG*";
    status.starts_with("FAIL") || text::among(last, failures)
}

/// The binary, and then the test's path as libtest prints it, so that one known failure serves both runners.
fn nextest_name(subject: &str) -> String {
    let subject =
        subject.strip_prefix('(').and_then(|rest| rest.split_once(") ")).map_or(subject, |found| found.1);
    match subject.trim().split_once(' ') {
        Some((binary, test)) => format!("{binary} › {}", test.trim_start()),
        None => subject.to_owned(),
    }
}
