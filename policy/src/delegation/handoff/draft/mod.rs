//! The handoff that the history supports, with blanks for what only the subagent knows.
//!
//! Every list in it is bounded, so that a draft of any history is small enough to be checked.

mod evidence;
mod question;
mod verifier;
mod worker;

use std::collections::BTreeSet;

use super::commands::shown;
use crate::delegation::evidence::{Outcome, Record, Run, Standing, essence};
use crate::delegation::text::{cut, some};
pub(super) use verifier::{MUTATION, verifier};
pub(super) use worker::worker;

const SUMMARY: &str = "<what changed and why>";
const REASON: &str = "<why the task needs it>";
const VERDICT: &str = "<verdict and path:line evidence>";
pub(super) const BLANKS: [&str; 4] =
    [SUMMARY, REASON, VERDICT, "<what you found, each point with path:line evidence>"];
pub(super) const EXPLORER: &str = "## Map\n<what you found, each point with path:line evidence>\n";

/// Of checks, or of other commands.
pub(super) const MOST_LISTED: usize = 30;

/// A command in as many backticks as it takes.
fn code(command: &str) -> String {
    let command = shown(command);
    if command.contains('`') {
        format!("``` {} ```", command.replace("```", ""))
    } else {
        format!("`{command}`")
    }
}

/// How a run ended: the closed result, and then the details.
fn result(run: &Run) -> String {
    let mut text = match (run.exit_code, run.outcome()) {
        (Some(0), _) => "passed (exit 0)".to_owned(),
        (Some(code), Some(Outcome::Excused | Outcome::Unfinished)) => {
            format!("failed (exit {code}), as a known environmental failure")
        }
        (Some(code), _) => format!("failed (exit {code})"),
        (None, Some(_)) => "timed out".to_owned(),
        (None, None) => "ran; its own exit status is not on record".to_owned(),
    };
    if run.request.on_baseline {
        let commit = run.request.baseline_commit.as_deref().map(|commit| format!(" {commit:.12}"));
        text += &format!("; on the baseline{}", commit.unwrap_or_default());
    } else if run.on_other_files {
        text += "; on an edited copy, so no evidence about the workspace";
    }
    if !run.tests().failing.is_empty() {
        text += &format!("; failing: `{}`", cut(&some(&run.tests().failing), 300).replace('`', "'"));
    }
    text
}

/// The result of a required check.
fn check_result(record: &Record, check: &str) -> String {
    match record.standing(check) {
        Standing::Good(run) | Standing::Failed(run) => result(run),
        Standing::Stale(run) => format!("{}, before the latest edit", result(run)),
        Standing::NotRun { step, after: Some(run) } if run.failed() => {
            format!("{}; so {} was never reached", result(run), code(&step))
        }
        Standing::NotRun { .. } => "not run".to_owned(),
    }
}

/// The last run of each command that is not a required check on the workspace's own files, plumbing aside.
fn other_runs<'r, 'a>(record: &'r Record<'a>) -> Vec<&'r Run<'a>> {
    let is_other = |run: &&Run| match run.check {
        Some(check) => !check.exact || run.request.on_baseline || run.on_other_files,
        None => run.command == run.request.command && run.request.checks.is_empty() && !run.is_plumbing(),
    };
    let mut seen = BTreeSet::new();
    let required = BTreeSet::from_iter(record.facts.authority.checks.iter().map(|check| essence(check)));
    // An altered run of a check would read as the check.
    let is_namesake = |run: &Run| required.contains(&run.essence) && !run.is_exact();
    let is_last = |run: &&'r Run| seen.insert((&run.essence, run.request.on_baseline, run.on_other_files));
    let mut runs = Vec::from_iter(
        record.runs.iter().rev().filter(is_last).filter(is_other).filter(|run| !is_namesake(run)),
    );
    runs.truncate(MOST_LISTED);
    runs.reverse();
    runs
}

fn outside_effects(record: &Record) -> Option<&'static str> {
    let connected = record.requests().any(|(_, request)| request.connected);
    connected
        .then_some("a command reached a service outside the sandbox; nothing takes back what it did there")
}
