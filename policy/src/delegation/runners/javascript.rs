//! The output of jest, vitest and mocha.

use std::collections::HashSet;

use super::summary::{reconcile, tally};
use super::titles::{record, without_repeats};
use super::{Tally, Tests};
use crate::delegation::text;

pub(super) fn jest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut file = None;
    let mut failed_files = 0;
    for line in lines.iter().map(|line| line.trim()) {
        if let Some(rest) = line.strip_prefix("FAIL ") {
            file = Some(text::split_note(rest.trim()).0);
        } else if line.starts_with("PASS ") {
            file = None;
        } else if let (Some(file), Some(title)) = (file, line.strip_prefix("● ")) {
            match title {
                "Console" => {}
                "Test suite failed to run" => tests.incomplete = true,
                _ => record(&mut tests, [file, title]),
            }
        } else if let Some(summary) = line.strip_prefix("Tests:") {
            tests.tallies.extend(tally(summary));
        } else if let Some(suites) = line.strip_prefix("Test Suites:").and_then(tally) {
            failed_files += suites.failed;
        }
    }
    reconcile_files(tests, failed_files)
}

pub(super) fn vitest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut listing = false;
    let mut summarizing = false;
    let mut failed_files = 0;
    for line in lines.iter().map(|line| line.trim()) {
        let banner = line.strip_prefix('⎯').map_or("", |rest| rest.trim_matches(['⎯', ' ']));
        if banner.starts_with("Failed Tests") {
            listing = true;
        } else if ["Failed Suites", "Unhandled", "Startup Error"].iter().any(|kind| banner.starts_with(kind))
        {
            tests.incomplete = true;
            listing = false;
        } else if let Some(name) = line.strip_prefix("FAIL ").filter(|_| listing) {
            record(&mut tests, name.trim_start().split(" > "));
        } else if let Some(files) = line.strip_prefix("Test Files ") {
            failed_files += tally(files).map_or(0, |files| files.failed);
            listing = false;
            summarizing = true;
        } else if let Some(summary) = line.strip_prefix("Tests ").filter(|_| summarizing) {
            tests.tallies.extend(tally(summary));
        } else {
            tests.incomplete |= summarizing && line.starts_with("Errors ");
            summarizing &= line.starts_with("Type Errors");
        }
    }
    reconcile_files(tests, failed_files)
}

/// A file that failed without a named test did not load, or was cut from the output.
fn reconcile_files(mut tests: Tests, failed_files: usize) -> Tests {
    tests.failing = without_repeats(tests.failing);
    let files: HashSet<_> = tests.failing.iter().map(|name| name.split(" › ").next()).collect();
    tests.incomplete |= failed_files > files.len();
    reconcile(tests)
}

/// Reads the summary and the numbered list below it, which the spec and dot reporters share.
pub(super) fn mocha(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut listed = 0;
    for (index, &line) in lines.iter().enumerate() {
        tests.incomplete |= line.trim_start().starts_with("Exception during run:");
        let Some((first, rest)) = line.strip_prefix("  ").and_then(|rest| rest.split_once(' ')) else {
            continue;
        };
        let count = first.parse::<u32>().ok().map(|count| count as usize);
        match (count, tests.tallies.last_mut()) {
            (Some(passed), _) if rest.starts_with("passing (") => {
                tests.tallies.push(Tally { passed, ..Tally::default() });
                listed = 0;
            }
            (Some(count), Some(tally)) if rest == "pending" => tally.skipped = count,
            (Some(count), Some(tally)) if rest == "failing" => tally.failed = count,
            (None, Some(tally)) if listed < tally.failed && first == format!("{})", listed + 1) => {
                listed += 1;
                match mocha_titles(rest, &lines[index + 1..]) {
                    Some(titles) if !titles.iter().any(|title| is_outside_test(title)) => {
                        record(&mut tests, titles)
                    }
                    _ => tests.incomplete = true,
                }
            }
            _ => {}
        }
    }
    reconcile(tests)
}

/// Each title has a line, two columns deeper than its suite's, and the last one ends in a colon.
fn mocha_titles<'a>(first: &'a str, below: &[&'a str]) -> Option<Vec<&'a str>> {
    let nested =
        below.iter().zip((7..).step_by(2)).take_while(|(line, indent)| text::indent(line) == *indent);
    let mut titles: Vec<_> = [first].into_iter().chain(nested.map(|(line, _)| line.trim_start())).collect();
    let last = titles.pop()?.strip_suffix(':')?;
    titles.push(last);
    Some(titles)
}

/// Mocha lists a failing hook as if it were a test, and skips the rest of its suite.
fn is_outside_test(title: &str) -> bool {
    ((title.starts_with("\"before ") || title.starts_with("\"after ")) && title.contains("\" hook"))
        || title.starts_with("Uncaught error outside test suite")
}
