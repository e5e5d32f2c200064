//! The output formats of cargo, pytest, unittest, jest and go.

use super::{Tally, Tests};
use crate::delegation::text::{self, push_new};

/// Each reads an output's lines, and is told whether its middle is missing.
type Format = fn(&[&str], bool) -> Tests;

pub(super) const ALL: [Format; 5] = [cargo, pytest, unittest, jest, go];

/// Reads `1 failed, 2 passed`.
fn tally(summary: &str) -> Option<Tally> {
    let mut tally = None::<Tally>;
    for pair in text::words(summary).windows(2) {
        let Ok(count) = pair[0].parse::<u32>().map(|count| count as usize) else { continue };
        match pair[1].as_str() {
            "passed" => tally.get_or_insert_default().passed += count,
            "failed" => tally.get_or_insert_default().failed += count,
            "error" | "errors" => {
                let tally = tally.get_or_insert_default();
                tally.failed += count;
                tally.errors += count;
            }
            "skipped" | "ignored" | "xfailed" | "todo" => tally.get_or_insert_default().skipped += count,
            _ => {}
        }
    }
    tally
}

/// Failures without a summary after them mean that the run was cut short.
fn finished(mut tests: Tests) -> Tests {
    tests.incomplete |= !tests.failing.is_empty() && tests.tallies.is_empty();
    tests
}

fn cargo(lines: &[&str], _truncated: bool) -> Tests {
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
            push_new(&mut current, name.trim_end_matches(" - should panic").to_owned());
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            tests.tallies.extend(tally(summary));
            tests.failing.append(&mut current);
        } else if let Some(count) =
            line.strip_prefix("error: ").and_then(|rest| rest.strip_suffix(" targets failed:"))
        {
            tests.incomplete |=
                count.parse() != Ok(tests.tallies.iter().filter(|tally| tally.failed > 0).count());
        }
        tests.incomplete |= line.starts_with("error: could not compile")
            || (line.contains("process didn't exit successfully") && line.contains("(signal: "));
    }
    tests.incomplete |= !current.is_empty();
    tests.failing.append(&mut current);
    tests
}

fn pytest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let (mut summarized, mut verbose) = (Vec::new(), Vec::new());
    for &line in lines {
        // `SUBFAILED(i=0) a.py::test_a` is one of a test's subtests.
        let subtest = line
            .strip_prefix("SUBFAIL")
            .and_then(|rest| Some(&rest[rest[..rest.find(".py::")?].rfind(' ')? + 1..]));
        if let Some(rest) = line.strip_prefix("FAILED ").or(line.strip_prefix("ERROR ")).or(subtest) {
            // A parameter may hold the " - " that starts the message.
            let message = rest.find(" - ").unwrap_or(rest.len());
            let end = if rest[..message].contains('[') {
                rest.find("] - ").map_or(rest.len(), |at| at + 1)
            } else {
                message
            };
            let file = rest[..end].split("::").next().unwrap_or_default();
            if !rest.starts_with(' ') && (file.ends_with(".py") || (file.len() < end && file.contains('.'))) {
                summarized.push(rest[..end].to_owned());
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
        tests.incomplete |=
            line.starts_with("INTERNALERROR>") || (line.starts_with('!') && line.contains("Interrupt"));
    }
    tests.failing = if summarized.is_empty() { verbose } else { summarized };
    if tests.failing.is_empty() && !lines.iter().any(|line| line.contains(".py") || line.ends_with("%]")) {
        // Another tool's "2 errors in 1.2s".
        tests.tallies.retain(|tally| tally.passed > 0);
    }
    finished(tests)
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

fn unittest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut ran = None;
    for (index, &line) in lines.iter().enumerate() {
        if let Some(rest) = line.strip_prefix("FAIL: ").or_else(|| line.strip_prefix("ERROR: ")) {
            let under_rule = index > 0 && lines[index - 1].starts_with("=====");
            tests.failing.extend(unittest_name(rest).filter(|_| under_rule));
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
    finished(tests)
}

fn jest(lines: &[&str], _truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut file = None;
    for line in lines.iter().map(|line| line.trim()) {
        if let Some(rest) = line.strip_prefix("FAIL ") {
            file = Some(text::split_note(rest.trim()).0);
        } else if line.starts_with("PASS ") {
            file = None;
        } else if let (Some(file), Some(title)) = (file, line.strip_prefix("● ")) {
            match title {
                "Console" => {}
                "Test suite failed to run" => tests.incomplete = true,
                _ => push_new(&mut tests.failing, format!("{file} › {title}")),
            }
        } else if let Some(summary) = line.strip_prefix("Tests:") {
            tests.tallies.extend(tally(summary));
        } else if let Some(suites) = line.strip_prefix("Test Suites:").and_then(tally) {
            let mut files: Vec<_> = tests.failing.iter().map(|name| name.split(" › ").next()).collect();
            files.dedup();
            tests.incomplete |= suites.failed > files.len();
        }
        tests.incomplete |= line.starts_with("Jest: ") && line.contains("threshold");
    }
    finished(tests)
}

fn go(lines: &[&str], truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut named = false;
    for &line in lines {
        if let Some(rest) = line.trim_start().strip_prefix("--- FAIL: ") {
            let name = rest.split(' ').next().unwrap_or(rest);
            // A test fails whenever one of its subtests does.
            tests
                .failing
                .retain(|parent| !name.strip_prefix(parent.as_str()).is_some_and(|sub| sub.starts_with('/')));
            tests.failing.push(name.to_owned());
            named = true;
        } else if line.starts_with("FAIL\t") {
            tests.incomplete |= !std::mem::take(&mut named) || line.ends_with(" failed]");
        }
        tests.incomplete |= named && line.starts_with("panic: ");
    }
    // Go prints no count by which to notice what is missing.
    tests.incomplete |= named || (truncated && !tests.failing.is_empty());
    tests
}
