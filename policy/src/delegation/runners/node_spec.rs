//! The output of `node --test --test-reporter=spec`.
//!
//! A tree gives each test's suites. A list after the summary gives each failure's file, and leaves out the
//! suites that failed only through their tests.

use std::collections::{HashMap, VecDeque};

use super::Tests;
use super::summary::{add_count, failed};
use super::titles::{Suites, file_of, join, record};
use crate::delegation::text;

pub(super) fn read(lines: &[&str], truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut suites = Suites::default();
    let mut counts = None;
    // The full titles of the tree's failing tests, by the text that the list repeats.
    let mut unlisted: HashMap<&str, VecDeque<String>> = HashMap::new();
    let mut marked = 0;
    let mut listing = false;
    let mut file = None;
    for &line in lines {
        let (mark, rest) = line.trim_start().split_once(' ').unwrap_or_default();
        match mark {
            "ℹ" if rest.starts_with("duration_ms ") => tests.tallies.extend(counts.take()),
            "ℹ" => tests.incomplete |= add_count(&mut counts, rest).is_none() && is_late_error(rest),
            "✖" if rest == "failing tests:" => listing = true,
            "test" if listing => file = line.strip_prefix("test at ").map(file_of),
            "✖" if listing && is_directive(rest) => file = None,
            "✖" if listing && (file.is_some() || timed_title(rest).is_some()) => {
                let file = file.take();
                match unlisted.get_mut(rest).and_then(VecDeque::pop_front) {
                    // A file that does not load is reported as a test with the file's name.
                    Some(title) if !file.is_some_and(|file| title.ends_with(file)) => {
                        record(&mut tests, file.into_iter().chain([title.as_str()]));
                    }
                    _ => tests.incomplete = true,
                }
            }
            "▶" if timed_title(rest).is_none() => suites.open(text::indent(line), rest),
            "▶" | "✔" | "✖" => {
                let Some(title) = timed_title(rest) else { continue };
                let is_suite = suites.close(text::indent(line)) == Some(title);
                marked += usize::from(mark != "✔");
                if mark == "✖" && !is_suite {
                    let name = join(suites.titles().chain([title]));
                    unlisted.entry(rest).or_default().extend(name);
                }
            }
            "at" => tests.incomplete |= listing && rest.starts_with("TestHook."),
            _ => tests.incomplete |= listing && line.trim_start() == "'test failed'",
        }
    }
    // The count of failures includes parent tests, so it only bounds the number of names.
    let counted = failed(&tests);
    tests.incomplete |= unlisted.values().any(|titles| !titles.is_empty())
        || !(tests.failing.len()..=marked).contains(&counted)
        || (truncated && counted > 0);
    tests
}

/// Whether a diagnostic of node's reports an error that was thrown after its test had ended.
pub(super) fn is_late_error(diagnostic: &str) -> bool {
    diagnostic.contains("generated asynchronous activity")
}

/// The title of `adds (0.11ms)`. Other tools print the same marks, but without a duration.
fn timed_title(result: &str) -> Option<&str> {
    let (title, time) = result.strip_suffix("ms)")?.rsplit_once(" (")?;
    time.parse::<f32>().is_ok().then_some(title)
}

/// A test that is skipped or still to do has its reason after its duration.
fn is_directive(result: &str) -> bool {
    timed_title(result).is_none() && result.contains("ms) # ")
}
