//! One command that started, and how it ended.

use std::cell::OnceCell;

use super::{Outcome, outcome};
use crate::Verdict;
use crate::delegation::history::{CheckRun, Request};
use crate::delegation::runners::{self, Tests};
use crate::delegation::text::among;

/// A place in the history: the event, then 0 before its edits, 1 for them, and 2 after them.
pub type Moment = (usize, u8);

/// One command that started: a check, a whole text, or a simple command inside one.
pub struct Run<'a> {
    pub command: &'a str,
    /// The command as [`super::essence`] gives it.
    pub essence: String,
    pub request: &'a Request,
    pub check: Option<&'a CheckRun>,
    pub moment: Moment,
    /// Its index among the record's runs.
    pub position: usize,
    /// The command's own exit code, where it is known.
    pub exit_code: Option<i32>,
    /// It ran on changes that are not in the workspace: held ones, or a probe's.
    pub on_other_files: bool,
    pub(super) known_failures: &'a [String],
    pub(super) tests: OnceCell<Tests>,
    pub(super) outcome: OnceCell<Option<Outcome>>,
}

impl Run<'_> {
    /// `None` where a pipe or a list hid the exit code.
    pub fn outcome(&self) -> Option<&Outcome> {
        let known = self.outcome.get_or_init(|| match self.check {
            Some(check) => Some(outcome(check, self.known_failures)),
            None if self.failed() => Some(Outcome::Unreadable),
            None => self.exit_code.map(|_| Outcome::Passed),
        });
        known.as_ref()
    }

    pub fn is_good(&self) -> bool {
        self.outcome().is_some_and(Outcome::is_good)
    }

    pub fn is_exact(&self) -> bool {
        self.check.is_some_and(|check| check.exact)
    }

    pub fn timed_out(&self) -> bool {
        self.exit_code.is_none() && self.failed()
    }

    pub(in crate::delegation) fn tests(&self) -> &Tests {
        self.tests.get_or_init(|| self.check.map(runners::read).unwrap_or_default())
    }

    pub fn failed(&self) -> bool {
        self.exit_code.map_or(self.request.verdict == Verdict::Timeout, |code| code != 0)
    }

    /// It only looks at files or edits them, so its exit code is no test result.
    pub fn is_plumbing(&self) -> bool {
        let programs = "cd ls cat head tail wc grep rg find git diff cmp test [ which command type echo printf sed \
            awk sort uniq cut tr tee mkdir touch cp mv patch true pwd stat file tree nl export set";
        let is_plumbing = |part: &str| among(part.split(' ').next().unwrap_or_default(), programs);
        let is_whole = self.command == self.request.command;
        self.check.is_none()
            && if is_whole {
                self.request.parts.iter().all(|part| is_plumbing(part))
            } else {
                is_plumbing(&self.essence)
            }
    }

    /// How it ended, for a message.
    pub fn ending(&self) -> String {
        match self.exit_code {
            Some(code) => format!("exited {code} in {}", self.request.id),
            None if self.failed() => format!("timed out in {}", self.request.id),
            None => format!("ran in {}, where a pipe or a list hid its exit code", self.request.id),
        }
    }
}
