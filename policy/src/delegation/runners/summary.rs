//! The counts that a runner prints at its end, and whether the named failures account for them.

use super::{Tally, Tests};
use crate::delegation::text;

/// Reads `1 failed, 2 passed`. Nextest also fails a test as `timed out` or `exec failed`.
pub(super) fn tally(summary: &str) -> Option<Tally> {
    let mut tally = None::<Tally>;
    for pair in text::words(summary).windows(2) {
        let Ok(count) = pair[0].parse::<u32>().map(|count| count as usize) else { continue };
        match pair[1].as_str() {
            "passed" | "passing" => tally.get_or_insert_default().passed += count,
            "failed" | "failing" | "timed" | "exec" => tally.get_or_insert_default().failed += count,
            "error" | "errors" => {
                let tally = tally.get_or_insert_default();
                tally.failed += count;
                tally.errors += count;
            }
            "skipped" | "ignored" | "xfailed" | "todo" | "pending" => {
                tally.get_or_insert_default().skipped += count
            }
            _ => {}
        }
    }
    tally
}

/// Reads one line of the summary that node and tape print, such as `pass 2`, into `tally`.
pub(super) fn add_count(tally: &mut Option<Tally>, line: &str) -> Option<()> {
    let (key, count) = line.split_once(' ')?;
    let count = count.trim().parse::<u32>().ok()? as usize;
    match key {
        "tests" | "suites" => {}
        "pass" => tally.get_or_insert_default().passed += count,
        "fail" | "cancelled" => tally.get_or_insert_default().failed += count,
        "skip" | "skipped" | "todo" => tally.get_or_insert_default().skipped += count,
        _ => return None,
    }
    Some(())
}

pub(super) fn failed(tests: &Tests) -> usize {
    tests.tallies.iter().fold(0, |sum, tally| sum.saturating_add(tally.failed))
}

/// Marks as incomplete a run that counts more failures than it names, or that ended before its summary.
pub(super) fn reconcile(mut tests: Tests) -> Tests {
    tests.incomplete |=
        failed(&tests) > tests.failing.len() || (!tests.failing.is_empty() && tests.tallies.is_empty());
    tests
}
