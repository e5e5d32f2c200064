//! The output of pytest and unittest.

use super::summary::{reconcile, tally};
use super::{Tally, Tests};

pub(super) fn pytest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let (mut summarized, mut verbose) = (Vec::new(), Vec::new());
    for &line in lines {
        // `SUBFAILED(i=0) a.py::test_a` is one of a test's subtests.
        let subtest = line.strip_prefix("SUBFAIL").and_then(|rest| {
            let (case, test) = rest.split_at(rest[..rest.find(".py::")?].rfind(' ')? + 1);
            Some((test, case.trim_start_matches("ED")))
        });
        let whole = line.strip_prefix("FAILED ").or(line.strip_prefix("ERROR "));
        if let Some((rest, case)) = whole.map(|rest| (rest, "")).or(subtest) {
            // A parameter may hold the " - " that starts the message.
            let message = rest.find(" - ").unwrap_or(rest.len());
            let end = if rest[..message].contains('[') {
                rest.find("] - ").map_or(rest.len(), |at| at + 1)
            } else {
                message
            };
            let file = rest[..end].split("::").next().unwrap_or_default();
            if !rest.starts_with(' ') && (file.ends_with(".py") || (file.len() < end && file.contains('.'))) {
                summarized.push(with_case(rest[..end].to_owned(), case));
            }
        } else if let Some((name, _)) = line.split_once(" FAILED").filter(|(name, _)| name.contains(".py::"))
        {
            verbose.push(name.to_owned());
        }
        let bare = line.trim_matches(['=', ' ']);
        let timed =
            |(_, time): &(&str, &str)| time.starts_with(|c: char| c.is_ascii_digit()) && time.contains('s');
        if bare.starts_with(|c: char| c.is_ascii_digit()) {
            tests
                .tallies
                .extend(bare.rsplit_once(" in ").filter(timed).and_then(|(counts, _)| tally(counts)));
        }
        let interrupted = line.starts_with('!') && line.contains("Interrupt");
        tests.incomplete |= interrupted || line.starts_with("INTERNALERROR>");
        tests.stopped_early |= interrupted || (line.starts_with('!') && line.contains("stopping after "));
    }
    tests.failing = if summarized.is_empty() { verbose } else { summarized };
    if tests.failing.is_empty() && !lines.iter().any(|line| line.contains(".py") || line.ends_with("%]")) {
        // Another tool's "2 errors in 1.2s".
        tests.tallies.retain(|tally| tally.passed > 0);
    }
    reconcile(tests)
}

/// A subtest is named like a test with parameters, since each can fail by itself.
fn with_case(test: String, case: &str) -> String {
    match case.trim().trim_matches(['(', ')', '[', ']']) {
        "" => test,
        case => format!("{test}[{case}]"),
    }
}

/// `test_a (module.Class)` and `test_a (module.Class.test_a)` as `module.Class.test_a`.
pub(super) fn unittest_name(text: &str) -> Option<String> {
    let (method, rest) = text.split_once(" (")?;
    let (place, _) = rest.split_once(')')?;
    if method.contains(' ') || place.contains(' ') {
        None
    } else if place.starts_with("unittest.loader.") {
        Some(method.to_owned())
    } else if place.ends_with(&format!(".{method}")) {
        Some(place.to_owned())
    } else {
        Some(format!("{place}.{method}"))
    }
}

pub(super) fn unittest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut ran = None;
    for (index, &line) in lines.iter().enumerate() {
        if let Some(rest) = line.strip_prefix("FAIL: ").or_else(|| line.strip_prefix("ERROR: ")) {
            let under_rule = index > 0 && lines[index - 1].starts_with("=====");
            let case = rest.split_once(')').map_or("", |(_, case)| case);
            tests
                .failing
                .extend(unittest_name(rest).filter(|_| under_rule).map(|name| with_case(name, case)));
        } else if let Some((count, _)) = line.strip_prefix("Ran ").and_then(|rest| rest.split_once(" test")) {
            ran = count.parse::<usize>().ok();
        } else if let Some(ran) = ran.take_if(|_| line.starts_with("OK") || line.starts_with("FAILED (")) {
            let counts =
                line.trim_end_matches(')').split(['(', ',']).filter_map(|part| part.trim().split_once('='));
            let count = |keys: &[&str]| {
                let wanted = counts.clone().filter(|(key, _)| keys.contains(key));
                wanted.filter_map(|(_, count)| count.parse::<u32>().ok()).map(|count| count as usize).sum()
            };
            let failed: usize = count(&["failures", "errors", "unexpected successes"]);
            let skipped = count(&["skipped", "expected failures"]);
            let passed = ran.saturating_sub(failed + skipped);
            tests.tallies.push(Tally { passed, failed, errors: count(&["errors"]), skipped });
        }
    }
    reconcile(tests)
}
