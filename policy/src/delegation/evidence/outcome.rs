//! The result of one step of a check, given the failures that the parent named as known.

use crate::delegation::history::CheckRun;
use crate::delegation::runners;
use crate::delegation::text::squeeze;
use crate::judge::{is_one_command, steps_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// It failed, but only as the parent said that it would.
    Excused,
    /// These tests failed, and are no known failures.
    Failed(Vec<String>),
    /// Something failed that its output does not name.
    Unreadable,
    /// A known failure ended it, so that further tests or commands may never have run.
    Unfinished,
}

impl Outcome {
    pub fn is_good(&self) -> bool {
        matches!(self, Self::Passed | Self::Excused)
    }
}

/// Whether a known failure is among a run's failing tests, and so accounts for what its output complains of.
pub fn has_known_failure(run: &CheckRun, known: &[String]) -> bool {
    !known.is_empty()
        && runners::read(run).failing.iter().any(|test| known.iter().any(|entry| runners::names(entry, test)))
}

pub fn outcome(run: &CheckRun, known: &[String]) -> Outcome {
    if run.exit_code == 0 {
        return Outcome::Passed;
    }
    let tests = runners::read(run);
    let (excused, further): (Vec<_>, Vec<_>) =
        tests.failing.into_iter().partition(|test| known.iter().any(|entry| runners::names(entry, test)));
    let is_step = |text: &String| [&run.check, &run.command].iter().any(|own| squeeze(own) == squeeze(text));
    let names_command = known
        .iter()
        .any(|entry| is_step(entry) || entry.contains("&&") && steps_of(entry).iter().any(is_step));
    // A parent who names both the command and tests in it has said which failures to expect.
    if names_command && (further.is_empty() || excused.is_empty()) {
        Outcome::Excused
    } else if !further.is_empty() {
        Outcome::Failed(further)
    } else if excused.is_empty() || tests.incomplete || run.exit_code >= 128 {
        Outcome::Unreadable
    } else if tests.stopped_early || !is_one_command(&run.check) {
        Outcome::Unfinished
    } else {
        Outcome::Excused
    }
}
