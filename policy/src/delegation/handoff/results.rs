//! Holds what a handoff says about a command against how it ended.

use std::collections::BTreeSet;

use super::commands::Mention;
use super::record::{Record, Run};
use super::said::{self, Claim, Said};
use super::spelling::essence;
use super::{Findings, quoted, some};
use crate::HandoffKind;
use crate::delegation::runners::Tally;
use crate::delegation::text::{self, among, any_among};

impl Record<'_> {
    /// Compares a mention with its runs. Only a command's `last` mention must agree with its last run.
    pub fn weigh(&self, mention: &Mention, last: bool, findings: &mut Findings) {
        let said = said::read(&mention.result);
        let words = text::words(&mention.result);
        let Some(&newest) = mention.runs.last() else {
            return self.never_ran(mention, &said, findings);
        };
        if mention.loose {
            return;
        }
        let about_baseline = any_among(&words, "baseline base compare*");
        let is_worker = self.facts.kind == HandoffKind::Worker;
        let mut runs = mention.runs.clone();
        runs.retain(|run| about_baseline || !run.request.on_baseline);
        if is_worker && last && said.claim == Claim::Passed {
            let telling = runs.iter().rfind(|run| !run.on_other_files && self.outcome(run).is_some());
            runs = telling.or(runs.last()).into_iter().copied().collect();
        }
        let newest = runs.last().copied().unwrap_or(newest);
        let command = quoted(newest.command);
        let is_check = newest.check.is_some();
        let recorded: BTreeSet<_> = mention.runs.iter().map(|run| run.exit_code).collect();
        let can_exit = |code: i32| recorded.contains(&None) || recorded.contains(&Some(code));
        let is_pipes = |code: i32| code == 0 && said.exit_codes.len() > 1;
        let report = "report the recorded result, or fix the cause and run it again";
        if let Some(code) = said.exit_codes.iter().find(|&&code| !can_exit(code) && !is_pipes(code)) {
            return findings
                .error(format!("{command} is said to exit {code}, but it {}", newest.ending()), report);
        }
        match said.claim {
            Claim::Passed if runs.is_empty() => {
                findings
                    .error(format!("{command} is said to pass, but it ran only on the baseline"), "run it");
            }
            Claim::Passed if runs.iter().all(|run| run.failed()) => {
                // A probe may well expect its program to refuse.
                let expects_failure =
                    newest.is_plumbing() || any_among(&words, "expect* reject* refus* esperad* rechaz*");
                let certain =
                    is_check || (!expects_failure && (is_worker || mention.command.contains("test")));
                findings.error_if(
                    certain,
                    format!("{command} is said to pass, but it {}", newest.ending()),
                    report,
                );
            }
            Claim::Passed if runs.iter().all(|run| run.failed() || run.on_other_files) => {
                if !any_among(&words, "edit* modifi* patch* mutat* held retenid* copy copia") {
                    let place = if is_worker {
                        "changes that did not land"
                    } else {
                        "a copy that a probe had edited"
                    };
                    findings.error_if(
                        is_check,
                        format!("{command} passed only on {place}, which is no evidence about the workspace"),
                        "say so beside the result, or run it on the workspace's own files",
                    );
                }
            }
            Claim::Passed if !newest.is_plumbing() && runs.iter().all(|run| run.exit_code != Some(0)) => {
                let is_required = self.index.required.contains(&newest.essence);
                let claim = format!("{command} is said to pass, but it {}", newest.ending());
                findings.error_if(is_required, claim, "run it alone, with no pipe and no `|| true`");
            }
            Claim::Failed
                if runs.iter().all(|run| run.exit_code == Some(0)) && is_check && !runs.is_empty() =>
            {
                findings.error(format!("{command} is said to fail, but it {}", newest.ending()), report);
            }
            Claim::NotRun if is_check && last && !newest.on_other_files && !newest.request.on_baseline => {
                let claim = format!("{command} is said not to have run, but it {}", newest.ending());
                findings.error_if(newest.failed() && !newest.tests().failing.is_empty(), claim, report);
            }
            _ => counts(&command, &said, &runs, findings),
        }
    }

    fn never_ran(&self, mention: &Mention, said: &Said, findings: &mut Findings) {
        let essential = essence(&mention.command);
        let refused = self.index.requested.contains(&essential);
        // The file tools keep no history, and runtimes call them by these names.
        let is_tool = among(essential.split(' ').next().unwrap_or_default(), "portero read grep glob");
        let admits = said.claim == Claim::NotRun
            || any_among(
                &text::words(&mention.result),
                "denied refused blocked unavailable denegad* rechazad*",
            );
        if is_tool
            || (admits && said.claim != Claim::Passed)
            || (refused && said.claim == Claim::Failed && said.failed.is_none())
        {
            return;
        }
        let why = if refused { "it was refused and never ran" } else { "it never ran under this grant" };
        findings.error(
            format!("{} is listed, but {why}", quoted(&mention.command)),
            "run it, spell it as it ran, or mark it `not run`",
        );
    }
}

/// Compares the claimed numbers of tests with the runner's own.
fn counts(command: &str, said: &Said, runs: &[&Run], findings: &mut Findings) {
    let is_whole =
        |run: &&Run| !run.tests().tallies.is_empty() && run.check.is_some_and(|check| !check.truncated);
    let Some(newest) = runs.last().filter(|_| runs.iter().any(is_whole)) else { return };
    let agrees = |run: &&Run| {
        let tallies = &run.tests().tallies;
        // Cargo prints a summary for each target, and a handoff may add up any of them.
        let fits = |claimed: Option<usize>, of: &dyn Fn(&Tally) -> usize| {
            claimed.is_none_or(|claimed| {
                let all: usize = tallies.iter().map(of).sum();
                if claimed >= all {
                    return claimed == all;
                }
                let mut sums = BTreeSet::new();
                for count in tallies.iter().take(200).map(of) {
                    let more: Vec<usize> = sums.iter().take(10_000).map(|sum: &usize| sum + count).collect();
                    sums.extend(more.into_iter().chain([count]).filter(|&sum| sum <= claimed));
                }
                sums.contains(&claimed)
            })
        };
        run.check.is_some_and(|check| check.truncated)
            || (fits(said.passed, &|t| t.passed) || fits(said.passed, &|t| t.passed + t.skipped))
                && (fits(said.failed, &|t| t.failed) || fits(said.failed, &|t| t.failed - t.errors))
                && (fits(said.total, &|t| t.passed + t.failed)
                    || fits(said.total, &|t| t.passed + t.failed + t.skipped))
    };
    if !newest.tests().tallies.is_empty() && !runs.iter().any(agrees) {
        let recorded: Vec<_> = newest
            .tests()
            .tallies
            .iter()
            .map(|t| format!("{} passed and {} failed", t.passed, t.failed))
            .collect();
        findings.error(
            format!(
                "the test counts given for {command} are not those of {}: {}",
                newest.request.id,
                some(&recorded)
            ),
            "give the counts that the output shows",
        );
    }
}
