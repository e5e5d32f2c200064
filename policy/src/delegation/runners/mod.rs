//! What a check's output says about its tests.

mod build_error;
mod declared;
mod early_stop;
mod go;
mod javascript;
mod node_spec;
mod package_script;
mod python;
mod rust;
mod summary;
mod tap;
#[cfg(test)]
mod tests;
mod titles;

use super::history::CheckRun;
use super::text;
pub(super) use declared::declared;

/// What the test runners in one output reported.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Tests {
    /// The failing tests that could be read.
    pub failing: Vec<String>,
    /// Something failed that `failing` does not name: a build, a crash, or tests that were cut from the output.
    pub incomplete: bool,
    /// One for each summary line.
    pub tallies: Vec<Tally>,
    /// The run ended at a failure, so further tests may never have run.
    pub stopped_early: bool,
    /// The run failed only because something did not compile, import or load.
    pub only_build_error: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub passed: usize,
    pub failed: usize,
    /// Those of `failed` that the runner calls errors.
    pub errors: usize,
    pub skipped: usize,
}

/// Each reads an output's lines, and is told whether its middle is missing.
type Format = fn(&[&str], bool) -> Tests;

const FORMATS: [Format; 9] = [
    rust::cargo,
    python::pytest,
    python::unittest,
    javascript::jest,
    javascript::vitest,
    javascript::mocha,
    node_spec::read,
    tap::read,
    go::go,
];

pub(super) fn read(run: &CheckRun) -> Tests {
    let output = text::clean(&run.output);
    let lines: Vec<_> = output.lines().collect();
    let mut tests = read_formats(&lines, run.truncated);
    if run.exit_code == 0 {
        return Tests { stopped_early: false, ..tests };
    }
    tests.stopped_early |= early_stop::is_implied(&run.command, &lines);
    tests.only_build_error = build_error::is_only_failure(run, &lines, &tests);
    tests.incomplete |= tests.failing.is_empty() || lines.iter().any(|line| misses_coverage(line));
    tests
}

fn read_formats(lines: &[&str], truncated: bool) -> Tests {
    // Nextest quotes each failing test's own output, which the other readers must not count again.
    let (mut all, others) = rust::nextest(lines);
    for format in FORMATS {
        let tests = format(&others, truncated);
        all.incomplete |= tests.incomplete;
        all.stopped_early |= tests.stopped_early;
        all.failing.extend(tests.failing);
        all.tallies.extend(tests.tallies);
    }
    all
}

/// A coverage threshold fails a run without failing a test, under any runner.
fn misses_coverage(line: &str) -> bool {
    let has = |words| line.contains(words);
    (has("threshold") && (line.starts_with("Jest: ") || (has("overage") && has("does not meet"))))
        || (has("Required test coverage") && has("not reached"))
}

/// Whether a known failure names this test, or the file, class or parent test that holds it.
pub(super) fn names(known: &str, test: &str) -> bool {
    let known = match known.rsplit_once(' ') {
        Some((_, selector)) if text::looks_like_command(known) && !known.starts_with("test ") => selector,
        _ => known,
    };
    let known = python::unittest_name(known).unwrap_or_else(|| known.trim().to_owned());
    // Jest's full name of a test joins its titles with spaces.
    let titles: Vec<_> = test.split(" › ").collect();
    if (0..titles.len()).any(|from| titles[from..].join(" ") == known) {
        return true;
    }
    let (wanted, path) = (segments(&known), segments(test));
    let case = segments(test.split('[').next().unwrap_or(test));
    match wanted.as_slice() {
        [] => false,
        // A bare `test_net` is a test, and must not excuse all of `test_net.py`.
        [name] if !known.ends_with(".py") && !name.starts_with(char::is_uppercase) => {
            case.last() == Some(name)
        }
        _ if path.windows(wanted.len()).any(|run| run == wanted) => true,
        _ => !path.is_empty() && wanted.ends_with(&path),
    }
}

fn segments(name: &str) -> Vec<&str> {
    name.split([':', '.', '/', '›', '>', '[', ']'])
        .map(str::trim)
        .filter(|part| !["", "py"].contains(part))
        .collect()
}
