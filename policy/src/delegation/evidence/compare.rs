//! Whether a failure is new, from the same text's runs on two trees.

use serde::{Deserialize, Serialize};

use crate::delegation::history::{CheckRun, Request};
use crate::delegation::{runners, text};
use crate::judge::{is_one_command, steps_of};

/// From the least to the most alarming.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Passes,
    Fixed,
    OldFailure,
    /// Both fail, and nothing shows that they fail alike.
    Unknown,
    NewFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sameness {
    Same,
    /// But for durations, clock times, addresses and temporary files' names.
    Similar,
    Different,
    /// Too long to keep, and alike as far as it was kept.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compared {
    pub comparison: Comparison,
    pub output: Sameness,
    /// Here, and on the baseline.
    pub exit_codes: (i32, i32),
    /// The tests that fail here alone.
    pub new_tests: Vec<String>,
    /// The first line that differs: here, and on the baseline.
    pub difference: Option<(String, String)>,
}

impl Compared {
    pub fn sentence(&self) -> String {
        let meaning = match self.comparison {
            Comparison::Passes => "it passes here and on the baseline".into(),
            Comparison::Fixed => "it passes here and fails on the baseline".into(),
            Comparison::OldFailure => {
                "it fails alike on the baseline, so the failure is pre-existing: an advisory, not a blocker".into()
            }
            Comparison::Unknown => {
                "the baseline fails too, but nothing shows that all of this failure is old, so treat it as new".into()
            }
            Comparison::NewFailure if self.exit_codes.1 == 0 => "the failure is new: it passes on the baseline".into(),
            Comparison::NewFailure if self.new_tests.is_empty() => {
                "the baseline fails too, but this failure is new".into()
            }
            Comparison::NewFailure => {
                format!("the baseline fails too, but this failure is new: {}", text::some(&self.new_tests))
            }
        };
        let output = match (&self.difference, self.output) {
            (Some((here, there)), _) => {
                format!("The output differs, first at `{here}` here and `{there}` there")
            }
            (None, Sameness::Same) => "The output is the same".into(),
            (None, Sameness::Similar) => {
                "The output differs only in times, addresses or temporary names".into()
            }
            (None, _) => "The output is too long to compare".into(),
        };
        format!("{meaning} (exit {} here, {} there). {output}", self.exit_codes.0, self.exit_codes.1)
    }
}

/// Each side is a request, and the exit code and output of its whole text. `checks` are the grant's.
pub fn compare(here: (&Request, &CheckRun), baseline: (&Request, &CheckRun), checks: &[String]) -> Compared {
    // A filter may have hidden a check's own exit code.
    let failed = |request: &Request| request.checks.iter().map(|run| run.exit_code).find(|&code| code != 0);
    let exit_codes =
        [here, baseline].map(|(request, whole)| failed(request).unwrap_or(whole.exit_code)).into();
    let (comparison, new_tests) = match exit_codes {
        (0, 0) => (Comparison::Passes, Vec::new()),
        (0, _) => (Comparison::Fixed, Vec::new()),
        (_, 0) => (Comparison::NewFailure, Vec::new()),
        _ if failed(here.0).is_none() => compare_runs(here.1, Some(baseline.1), false),
        _ => compare_checks(here.0, baseline.0, checks),
    };
    let (output, difference) = sameness(here.1, baseline.1);
    Compared { comparison, output, exit_codes, new_tests, difference }
}

fn compare_checks(here: &Request, baseline: &Request, checks: &[String]) -> (Comparison, Vec<String>) {
    let has_run = |step: &String| here.checks.iter().any(|run| run.check == *step);
    let mut begun = checks.iter().map(|check| steps_of(check)).filter(|steps| has_run(&steps[0]));
    let is_cut_short = begun.any(|steps| !steps.iter().all(has_run));
    let mut worst = (if is_cut_short { Comparison::Unknown } else { Comparison::OldFailure }, Vec::new());
    for run in here.checks.iter().filter(|run| run.exit_code != 0) {
        let there =
            baseline.checks.iter().find(|old| (&old.check, &old.command) == (&run.check, &run.command));
        let (comparison, new_tests) = compare_runs(run, there, true);
        worst.0 = worst.0.max(comparison);
        worst.1.extend(new_tests);
    }
    worst
}

/// `run` has failed. A probe is one question, so failing alike answers it. A check must have shown all of its failures.
pub fn compare_runs(
    run: &CheckRun,
    baseline: Option<&CheckRun>,
    is_check: bool,
) -> (Comparison, Vec<String>) {
    let Some(baseline) = baseline else { return (Comparison::Unknown, Vec::new()) };
    let (here, there) = (runners::read(run), runners::read(baseline));
    let new: Vec<_> = here.failing.iter().filter(|test| !there.failing.contains(test)).cloned().collect();
    let is_read =
        |tests: &runners::Tests| !tests.failing.is_empty() && !tests.incomplete && !tests.stopped_early;
    let fails_alike = run.exit_code == baseline.exit_code
        && matches!(sameness(run, baseline).0, Sameness::Same | Sameness::Similar)
        && !(is_check && run.output.trim().is_empty());
    // Tests may share a name, and a runner may count assertions.
    let count = |tests: &runners::Tests| tests.tallies.iter().map(|tally| tally.failed).sum::<usize>();
    let comparison = if baseline.exit_code == 0
        || is_read(&there) && (!new.is_empty() || here.tallies.is_empty() && here.failing.is_empty())
    {
        Comparison::NewFailure
    } else if !new.is_empty() || is_check && (here.stopped_early || !is_one_command(&run.check)) {
        Comparison::Unknown
    } else if fails_alike
        || is_check && is_read(&here) && count(&here) <= count(&there) && run.exit_code < 128
    {
        Comparison::OldFailure
    } else {
        Comparison::Unknown
    };
    (comparison, new)
}

fn sameness(here: &CheckRun, there: &CheckRun) -> (Sameness, Option<(String, String)>) {
    let (mut ours, mut theirs) = (here.output.split('\n'), there.output.split('\n'));
    let pairs =
        std::iter::from_fn(|| Some((ours.next(), theirs.next())).filter(|pair| *pair != (None, None)));
    let differs =
        |(one, other): &(Option<&str>, Option<&str>)| one != other && one.map(steady) != other.map(steady);
    match { pairs }.find(differs) {
        Some((one, other)) => {
            let shown = |line: Option<&str>| text::excerpt(line.unwrap_or("(the end)"));
            (Sameness::Different, Some((shown(one), shown(other))))
        }
        None if here.truncated || there.truncated => (Sameness::Unknown, None),
        None if here.output == there.output => (Sameness::Same, None),
        None => (Sameness::Similar, None),
    }
}

/// A line's words, with those blanked that differ from one run of the same code to the next.
fn steady(line: &str) -> Vec<&str> {
    let is_number = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_digit() || c == '.');
    let bare = |word| str::trim_matches(word, |c: char| !c.is_alphanumeric());
    let words: Vec<_> = line.split(' ').collect();
    let varies = |at: usize| {
        let (word, next) = (bare(words[at]), words.get(at + 1).map_or("", |next| bare(next)));
        // Whole seconds are more often a setting than a measurement.
        let is_time = |figure: &str, unit: &str| {
            is_number(figure)
                && (["ms", "µs"].contains(&unit) || figure.contains('.') && ["s", "seconds"].contains(&unit))
        };
        let (figure, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
        is_time(figure, unit)
            || is_time(word, next)
            || is_number(word) && (next == "panicked" || at > 0 && words[at - 1].contains("duration"))
            || word.split(':').count() == 3 && word.split(':').all(is_number)
            || word.starts_with("0x") && word.len() >= 12
            || words[at].contains("/tmp/")
    };
    (0..words.len()).map(|at| if varies(at) { "" } else { words[at] }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "FAILED a.py::test_old\n1 failed, 1 passed in 0.10s";

    fn run(check: &str, output: &str) -> CheckRun {
        CheckRun {
            check: check.into(),
            command: check.into(),
            exit_code: 1,
            output: output.into(),
            ..CheckRun::default()
        }
    }

    #[test]
    fn a_failure_is_old_only_if_all_of_it_is_shown_to_be() {
        let of = |here: &str, there: &str| compare_runs(&run("t", here), Some(&run("t", there)), true).0;
        assert_eq!(of(OLD, &OLD.replace("1 passed", "7 passed")), Comparison::OldFailure);
        assert_eq!(of("broken: old (12ms)", "broken: old (9ms)"), Comparison::OldFailure);
        assert_eq!(of(&OLD.replace("old", "new"), OLD), Comparison::NewFailure);
        assert_eq!(of("SyntaxError", OLD), Comparison::NewFailure);
        for (here, there) in [("broken: old\nbroken: new", "broken: old"), ("", ""), (OLD, "SyntaxError")] {
            assert_eq!(of(here, there), Comparison::Unknown, "{here}");
        }
        assert_eq!(compare_runs(&run("t", ""), Some(&run("t", "")), false).0, Comparison::OldFailure);
    }

    #[test]
    fn one_more_failing_case_of_an_old_failure_is_not_old() {
        let subtests = |cases: &[u8]| {
            let failures = String::from_iter(
                cases.iter().map(|case| format!("======\nFAIL: test_a (m.T) (a={case})\n")),
            );
            run("t", &format!("{failures}Ran 1 test in 0.1s\n\nFAILED (failures={})", cases.len()))
        };
        let of = |here: &[u8]| compare_runs(&subtests(here), Some(&subtests(&[2])), true).0;
        assert_eq!(
            [of(&[2]), of(&[1]), of(&[2, 2])],
            [Comparison::OldFailure, Comparison::NewFailure, Comparison::Unknown]
        );
        assert_eq!(sameness(&run("t", "timeout 30s"), &run("t", "timeout 0s")).0, Sameness::Different);
    }

    #[test]
    fn an_old_failure_that_stops_a_chain_says_nothing_of_its_later_steps() {
        let request = Request { checks: vec![run("a", OLD)], ..Request::default() };
        let side = (&request, &request.checks[0]);
        assert_eq!(compare(side, side, &["a".into()]).comparison, Comparison::OldFailure);
        assert_eq!(compare(side, side, &["a && b".into()]).comparison, Comparison::Unknown);
    }
}
