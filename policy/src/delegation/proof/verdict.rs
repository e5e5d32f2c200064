//! From the runs of each check to a verdict.

use std::collections::BTreeSet;

use super::{CheckProof, Ending, Plan, Proof, RunResult, Verdict, expectations};
use crate::Authority;
use crate::delegation::evidence::{Comparison, Outcome, compare, outcome};
use crate::delegation::history::{CheckRun, Request, Revision};
use crate::delegation::runners;
use crate::delegation::text::{self, quoted};
use crate::judge::steps_of;

/// The most failing tests that one run's result names.
const MOST_FAILING: usize = 500;

/// Words of the commands that judge code without running it.
const LINTERS: &str = "lint* eslint pylint oxlint golangci fmt gofmt format ruff flake8 black isort mypy pyright tsc \
    typecheck prettier biome clippy vet shellcheck";

/// One request for each check, in order. A list is empty if that run was not made.
#[derive(Default)]
pub struct Runs {
    pub workspace: Vec<Request>,
    pub old_tests: Vec<Request>,
    pub without_code: Vec<Request>,
}

/// Whether every check is good in these runs, so that the other two are worth making.
pub fn passes(authority: &Authority, requests: &[Request]) -> bool {
    authority
        .checks
        .iter()
        .zip(requests)
        .all(|(check, request)| result_of(check, request, &authority.known_failures, true).is_good())
}

/// Once a check has passed in the workspace, the gate is no obstacle to it.
fn result_of(check: &str, request: &Request, known: &[String], is_first: bool) -> RunResult {
    let failed = request.checks.iter().filter(|run| run.exit_code != 0).map(|run| (run, outcome(run, known)));
    let failed = failed.min_by_key(|(_, outcome)| outcome.is_good());
    let reaches_end =
        request.checks.len() >= steps_of(check).len() || known.iter().any(|entry| entry == check);
    let obstacle = failed.as_ref().and_then(|(run, _)| run.obstacle.clone()).filter(|_| is_first);
    let tests = failed.as_ref().map(|(run, _)| runners::read(run)).unwrap_or_default();
    let last_line = failed.as_ref().and_then(|(run, _)| telling_line(&run.output));
    let (result, detail) = match failed.map(|(_, outcome)| outcome) {
        _ if request.verdict != crate::Verdict::Ran => (
            Ending::NotRun,
            Some(
                request
                    .rule
                    .as_ref()
                    .map_or("the gate failed".into(), |rule| format!("stopped by rule {rule}")),
            ),
        ),
        None if request.exit_code == Some(0) => (Ending::Passed, None),
        Some(Outcome::Excused) if reaches_end => (Ending::Excused, None),
        Some(Outcome::Excused | Outcome::Unfinished) => {
            (Ending::NotRun, Some("a known failure stopped it".into()))
        }
        _ if obstacle.is_some() => (Ending::NotRun, obstacle),
        Some(Outcome::Failed(_)) => (Ending::Failed, None),
        _ => (Ending::Unreadable, last_line.filter(|_| tests.failing.is_empty())),
    };
    let failing = tests.failing.iter().take(MOST_FAILING).map(|test| text::cut(test, 300)).collect();
    RunResult {
        id: request.id.clone(),
        result,
        exit_code: request.exit_code,
        failing,
        only_build_error: tests.only_build_error,
        detail,
    }
}

/// The first line that reports an error, else the last.
fn telling_line(output: &str) -> Option<String> {
    let output = text::clean(output);
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_error = |line: &&str| line.starts_with("error") || line.contains("Error: ");
    lines.clone().find(is_error).or(lines.clone().next_back()).map(text::excerpt)
}

fn ran_tests(run: &CheckRun) -> bool {
    let tests = runners::read(run);
    !tests.tallies.is_empty() || !tests.failing.is_empty()
}

/// What a check that is good in the workspace shows by its run without the code.
fn verdict_of(
    check: &String,
    workspace: &Request,
    without: &Request,
    result: &RunResult,
    has_tests: bool,
) -> Verdict {
    let whole =
        |request: &Request| CheckRun { exit_code: request.exit_code.unwrap_or(1), ..CheckRun::default() };
    let compared =
        compare((without, &whole(without)), (workspace, &whole(workspace)), std::slice::from_ref(check));
    let failed_step = without.checks.iter().position(|run| run.exit_code != 0).unwrap_or_default();
    let is_linter = without
        .checks
        .get(failed_step)
        .is_some_and(|run| !ran_tests(run) && text::any_among(&text::words(&run.command), LINTERS));
    let stopped_tests = workspace.checks.iter().skip(without.checks.len()).any(ran_tests);
    match compared.comparison {
        _ if without.verdict != crate::Verdict::Ran => Verdict::Inconclusive,
        Comparison::Passes | Comparison::Fixed | Comparison::OldFailure => Verdict::Unproved,
        Comparison::Unknown => Verdict::Inconclusive,
        Comparison::NewFailure if !(has_tests && is_linter) => Verdict::Proved,
        // A linter that dislikes the old code says nothing about the tests.
        Comparison::NewFailure if !stopped_tests => Verdict::Unproved,
        Comparison::NewFailure if result.only_build_error => Verdict::Proved,
        Comparison::NewFailure => Verdict::Inconclusive,
    }
}

impl Proof {
    pub fn inconclusive(revision: Revision, reason: String) -> Self {
        Self {
            revision,
            verdict: Verdict::Inconclusive,
            reason,
            checks: Vec::new(),
            expectations: Vec::new(),
        }
    }

    /// `plan` is an error, with the reason, if the worker's changes could not be taken apart.
    pub fn new(revision: Revision, authority: &Authority, plan: &Result<Plan, String>, runs: &Runs) -> Self {
        let sources = plan.as_ref().map_or(&[][..], |plan| &plan.tests);
        let has_tests = runs.workspace.iter().flat_map(|request| &request.checks).any(ran_tests);
        let judge = |(index, (check, request)): (usize, (&String, &Request))| {
            let result = |request| result_of(check, request, &authority.known_failures, false);
            let workspace = result_of(check, request, &authority.known_failures, true);
            let without_code = runs.without_code.get(index).map(result);
            let verdict = match (workspace.result, runs.without_code.get(index).zip(without_code.as_ref())) {
                (Ending::Failed | Ending::Unreadable, _) => Verdict::Failed,
                (Ending::NotRun, _) => Verdict::Inconclusive,
                (_, Some((without, result))) => verdict_of(check, request, without, result, has_tests),
                (_, None) if plan.as_ref().is_ok_and(|plan| plan.without_code.is_empty()) => {
                    Verdict::Unproved
                }
                (_, None) => Verdict::Inconclusive,
            };
            CheckProof {
                check: check.clone(),
                verdict,
                workspace,
                without_code,
                old_tests: runs.old_tests.get(index).map(result),
            }
        };
        let checks = Vec::from_iter(authority.checks.iter().zip(&runs.workspace).enumerate().map(judge));
        let broken = checks.iter().flat_map(|check| {
            let failing =
                check.old_tests.iter().filter(|run| !run.only_build_error).flat_map(|run| &run.failing);
            failing.filter(|test| !check.workspace.failing.contains(test))
        });
        let expectations = expectations::find(sources, BTreeSet::from_iter(broken));
        let (verdict, reason) = overall(&checks, plan, !expectations.is_empty());
        Self { revision, verdict, reason, checks, expectations }
    }
}

fn overall(checks: &[CheckProof], plan: &Result<Plan, String>, has_altered_tests: bool) -> (Verdict, String) {
    let with = |verdict| checks.iter().filter(move |check| check.verdict == verdict);
    if let Some(failed) = with(Verdict::Failed).next() {
        let check = quoted(&failed.check);
        return (
            Verdict::Failed,
            format!(
                "in the workspace as it is, without the worker's private files, the check {check} {}",
                failed.workspace
            ),
        );
    } else if let Some(cut) = checks.iter().find(|check| !check.workspace.is_good()) {
        return (Verdict::Inconclusive, format!("the check {} {}", quoted(&cut.check), cut.workspace));
    }
    let plan = match plan {
        Ok(plan) => plan,
        Err(why) => return (Verdict::Inconclusive, why.clone()),
    };
    let is_only_build =
        |check: &CheckProof| check.without_code.as_ref().is_some_and(|run| run.only_build_error);
    let (verdict, reason) = match (with(Verdict::Proved).next(), &plan.doubt, &plan.hidden_tests) {
        (Some(_), Some(doubt), _) => (Verdict::Inconclusive, &doubt[..]),
        (Some(_), None, _) if with(Verdict::Proved).all(is_only_build) => (
            Verdict::Proved,
            "the tests fail without the worker's code, but only on a build or import error, which does not show \
             that they assert anything about it",
        ),
        (Some(_), None, _) => {
            (Verdict::Proved, "the tests fail without the worker's code, so they test the change")
        }
        (None, _, Some(hidden)) => (Verdict::Inconclusive, &hidden[..]),
        _ if with(Verdict::Inconclusive).next().is_some() => (
            Verdict::Inconclusive,
            "the run without the worker's code does not show whether a test fails for its lack",
        ),
        _ if has_altered_tests => {
            (Verdict::Unproved, "no test fails without the worker's code, and it altered old expectations")
        }
        _ if plan.without_code.is_empty() => {
            (Verdict::Unproved, "the checks pass, and the worker changed no code for them to test")
        }
        _ => (
            Verdict::Unproved,
            "the tests pass without the worker's code too, as they rightly do after a refactoring",
        ),
    };
    (verdict, reason.into())
}
