//! The Test Anything Protocol, as bats, tape and `node --test` print it.

use super::node_spec::is_late_error;
use super::summary::add_count;
use super::titles::{Suites, file_of, record};
use super::{Tally, Tests};
use crate::delegation::text;

/// How bats and tape describe a failure that belongs to no one test.
const OUTSIDE_TESTS: [&str; 6] = [
    "setup_file failed",
    "teardown_file failed",
    "setup_suite",
    "teardown_suite",
    "bats-gather-tests",
    "test exited without ending",
];

pub(super) fn read(lines: &[&str], truncated: bool) -> Tests {
    let announces =
        |line: &&str| line.starts_with("TAP version ") || line.starts_with("not ok ") || plan(line).is_some();
    if !lines.iter().any(announces) {
        return Tests::default();
    }
    let mut tests = Tests::default();
    let mut stream = Stream::default();
    let mut rest = lines;
    while let [line, below @ ..] = rest {
        rest = below;
        if line.starts_with("TAP version ") || (plan(line).is_some() && stream.plan.is_some()) {
            std::mem::take(&mut stream).finish(&mut tests);
            stream.started = true;
        }
        if let Some(point) = Point::parse(line) {
            let (details, after) = Details::parse(below);
            rest = after;
            stream.point(&point, &details, &mut tests);
        } else if let Some(comment) = line.trim_start().strip_prefix("# ") {
            tests.incomplete |= is_late_error(comment);
            stream.comment(text::indent(line), comment);
        } else if line.trim_start().starts_with("Bail out!") {
            tests.incomplete = true;
            tests.stopped_early = true;
        } else {
            stream.plan = stream.plan.or(plan(line));
        }
    }
    stream.finish(&mut tests);
    // The plan counts only the outermost tests, so a nested one could be cut unnoticed.
    tests.incomplete |= truncated && !tests.failing.is_empty();
    tests
}

/// The count in `1..4`.
fn plan(line: &str) -> Option<usize> {
    line.strip_prefix("1..")?.split(" #").next()?.parse().ok()
}

/// A line such as `not ok 2 - adds`.
struct Point<'a> {
    indent: usize,
    ok: bool,
    /// It has a SKIP or TODO directive.
    skipped: bool,
    description: &'a str,
}

impl<'a> Point<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let negated = line.trim_start().strip_prefix("not ");
        let rest = negated.unwrap_or(line.trim_start()).strip_prefix("ok")?;
        // Go prints `ok`, two spaces and a package.
        if !rest.is_empty() && (!rest.starts_with(' ') || rest.starts_with("  ")) {
            return None;
        }
        let rest = rest.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
        let directive = rest.match_indices(" # ").map(|found| found.0).find(|at| {
            let word = rest[at + 3..].split([' ', ':']).next().unwrap_or_default();
            ["skip", "skipped", "todo"].iter().any(|directive| word.eq_ignore_ascii_case(directive))
        });
        let description = rest[..directive.or(rest.find(" # time=")).unwrap_or(rest.len())].trim();
        Some(Self {
            indent: text::indent(line),
            ok: negated.is_none(),
            skipped: directive.is_some(),
            description: description.strip_prefix("- ").unwrap_or(description),
        })
    }
}

/// The lines of the YAML block below a test point.
struct Details<'a, 'b>(&'b [&'a str]);

impl<'a, 'b> Details<'a, 'b> {
    /// Also returns the lines after the block, since an error message in it may look like TAP.
    fn parse(lines: &'b [&'a str]) -> (Self, &'b [&'a str]) {
        match lines {
            [open, rest @ ..] if open.trim_start() == "---" && open.starts_with(' ') => {
                let margin = text::indent(open);
                let ends = |line: &&str| {
                    !line.is_empty() && (text::indent(line) < margin || line.get(margin..) == Some("..."))
                };
                let (block, after) = rest.split_at(rest.iter().position(ends).unwrap_or(rest.len()));
                (Self(block), after)
            }
            _ => (Self(&[]), lines),
        }
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        let margin = text::indent(self.0.first()?);
        let value =
            self.0.iter().find_map(|line| line.get(margin..)?.strip_prefix(key)?.strip_prefix(": "))?;
        Some(value.trim_matches(['\'', '"']))
    }
}

/// What one producer printed. An output may hold several, each with its own plan.
#[derive(Default)]
struct Stream<'a> {
    started: bool,
    plan: Option<usize>,
    /// The outermost test points.
    seen: Tally,
    /// The producer's own summary.
    counts: Option<Tally>,
    suites: Suites<'a>,
    /// The indentation of the failing points whose parent has not come yet.
    failed_at: Vec<usize>,
    /// The last comment, which in tape's output is the title of the running test.
    title: Option<&'a str>,
    title_recorded: bool,
}

impl<'a> Stream<'a> {
    fn comment(&mut self, indent: usize, comment: &'a str) {
        if let Some(title) = comment.strip_prefix("Subtest: ") {
            self.suites.open(indent, title);
        } else if indent == 0 && add_count(&mut self.counts, comment).is_none() {
            self.title = Some(comment);
            self.title_recorded = false;
        }
    }

    fn point(&mut self, point: &Point<'a>, details: &Details<'a, '_>, tests: &mut Tests) {
        self.started = true;
        self.suites.close(point.indent);
        let has_failing_child =
            std::iter::from_fn(|| self.failed_at.pop_if(|at| *at > point.indent)).count() > 0;
        if point.indent == 0 {
            match (point.skipped, point.ok) {
                (true, _) => self.seen.skipped += 1,
                (false, true) => self.seen.passed += 1,
                (false, false) => self.seen.failed += 1,
            }
        }
        if point.ok || point.skipped {
            return;
        }
        self.failed_at.push(point.indent);
        let cause = details.get("failureType");
        // Node reports a file that did not load as a test with an exit code.
        let is_no_test = matches!(cause, Some("hookFailed" | "cancelledByParent" | "subtestsFailed"))
            || details.get("type") == Some("suite")
            || details.get("exitCode").is_some()
            || OUTSIDE_TESTS.iter().any(|start| point.description.starts_with(start));
        let is_assertion = cause.is_none() && details.get("operator").is_some();
        if has_failing_child {
            tests.incomplete |= cause.is_some_and(|cause| cause != "subtestsFailed");
        } else if is_no_test {
            tests.incomplete = true;
        } else if !is_assertion {
            let known = tests.failing.len();
            let file = details.get("location").map(file_of);
            record(tests, file.into_iter().chain(self.suites.titles()).chain([point.description]));
            tests.failing[known..]
                .iter_mut()
                .for_each(|name| *name = name.replace("\\#", "#").replace("\\\\", "\\"));
        } else if !std::mem::replace(&mut self.title_recorded, true) {
            record(tests, self.title);
        }
    }

    fn finish(self, tests: &mut Tests) {
        if self.started || self.plan.is_some() {
            tests.incomplete |= self.plan != Some(self.seen.passed + self.seen.failed + self.seen.skipped);
            tests.tallies.extend(self.counts.or(self.plan.map(|_| self.seen)));
        }
    }
}
