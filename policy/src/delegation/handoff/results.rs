//! Holds what a handoff says about a command against how it ended.

use std::collections::BTreeSet;

use super::claim::{Claim, FAILED, PASSED, Word, affirms};
use super::commands::{Commands, Mention};
use super::findings::Findings;
use crate::delegation::evidence::{Outcome, Run, Standing, essence, spelling};
use crate::delegation::text::{among, quoted};
use crate::{HandoffKind, Verdict};

/// Looking for a command inside others costs a pass over the history.
const MAX_SEARCHES: usize = 100;

impl Commands<'_, '_> {
    pub fn weigh_all(&self, mentions: &[Mention], findings: &mut Findings) {
        let (mut commands, mut claims, mut searches) = (BTreeSet::new(), BTreeSet::new(), 0);
        for mention in mentions.iter().rev() {
            let command = spelling(&mention.command);
            let is_last = commands.insert(command.clone());
            if !claims.insert((command, &mention.claim.word, mention.claim.exit_code, mention.claim.has_note))
            {
                continue;
            }
            let runs = self.runs(&mention.command);
            if runs.is_empty() {
                searches += 1;
                self.never_ran(mention, searches <= MAX_SEARCHES, findings);
            } else {
                self.weigh(mention, runs, is_last, findings);
            }
        }
    }

    /// Only a worker's last word on a command must agree with its last run.
    fn weigh(&self, mention: &Mention, all: Vec<&Run>, is_last: bool, findings: &mut Findings) {
        const REPORT: &str = "report the recorded result, or fix the cause and run it again";
        let Mention { claim, said, .. } = mention;
        let (command, newest) = (quoted(&mention.command), all[all.len() - 1]);
        let is_worker = self.record.facts.kind == HandoffKind::Worker;
        let contradicted =
            |what: &str, run: &Run| format!("{command} is said to {what}, but it {}", run.ending());
        let can_exit = |code| {
            all.iter().any(|run| {
                [run.exit_code, run.request.exit_code].contains(&Some(code)) || run.exit_code.is_none()
            })
        };
        if let Some(code) = claim.exit_code.filter(|&code| !can_exit(code)) {
            return findings.error(contradicted(&format!("exit {code}"), newest), REPORT);
        }
        let own: Vec<_> =
            all.iter().copied().filter(|run| !run.request.on_baseline && !run.on_other_files).collect();
        let standing =
            self.required(&mention.command).first().map(|check| (check, self.record.standing(check)));
        let latest = standing.as_ref().and_then(|(_, standing)| standing.run());
        let latest =
            latest.or(own.iter().copied().rfind(|run| run.outcome().is_some())).or(own.last().copied());
        let has_passed = |runs: &[&Run]| runs.iter().any(|run| run.exit_code == Some(0));
        let unfinished = standing.as_ref().and_then(|(check, standing)| match standing {
            Standing::NotRun { after, .. } => Some((self.record.shortfall(check)?, after.is_some())),
            _ => None,
        });
        match (claim.word, latest) {
            (Some(Word::Passed), _) if has_passed(&all) && said.contains("baseline") => {}
            (Some(Word::Passed), None) => {
                let place = match newest.request.on_baseline {
                    true => "the baseline",
                    false if is_worker => "changes that did not land",
                    false => "a copy that a probe had edited",
                };
                findings.error_if(
                    newest.check.is_some() && !(claim.has_note && has_passed(&all)),
                    format!("{command} is said to pass, but it ran only on {place}, which is no evidence about the workspace"),
                    "say so beside the result, or run it on the workspace's own files",
                );
            }
            (Some(Word::Passed), Some(_)) if let Some((why, is_cut_short)) = unfinished => {
                findings.error_if(
                    (is_cut_short || !has_passed(&own)) && !claim.has_note,
                    format!("{command} is said to pass, but {why}"),
                    REPORT,
                );
            }
            (Some(Word::Passed), Some(run)) if run.failed() => {
                let mut failing =
                    run.tests().failing.iter().filter_map(|test| test.rsplit([':', '.', '›']).next());
                let is_qualified = claim.has_note
                    && (run.outcome() == Some(&Outcome::Excused)
                        || failing.any(|test| said.contains(test.trim()))
                        || affirms(said, "fails failed"));
                // A probe may well expect its program to refuse.
                let is_test = run.check.is_some() || is_worker && !run.is_plumbing() && !claim.has_note;
                let is_earlier = !(is_worker && is_last) && has_passed(&own) && standing.is_none();
                if !is_earlier && claim.exit_code.is_none_or(|code| code == 0) {
                    let is_ambiguous = self.required(&mention.command).len() > 1;
                    findings.error_if(
                        is_test && !is_qualified && !is_ambiguous,
                        contradicted("pass", run),
                        REPORT,
                    );
                }
            }
            (Some(Word::Passed), Some(run)) if run.exit_code.is_none() && !run.is_plumbing() => {
                findings.warn(contradicted("pass", run), "run it alone, with no pipe and no `|| true`");
            }
            (Some(Word::Failed), _) if all.iter().all(|run| run.exit_code == Some(0)) => {
                findings.error_if(
                    newest.check.is_some() && !claim.has_note,
                    contradicted("fail", newest),
                    REPORT,
                );
            }
            (Some(Word::NotRun), Some(run))
                if standing.is_some_and(|(_, standing)| standing.run().is_some()) =>
            {
                let hides_failure = is_last && run.failed() && !run.tests().failing.is_empty();
                findings.error_if(hides_failure && !claim.has_note, contradicted("be unrun", run), REPORT);
            }
            (None, Some(run))
                if run.failed() && affirms(said, PASSED) && !affirms(said, FAILED) && !run.is_good() =>
            {
                findings
                    .warn(contradicted("pass", run), "start the result with `passed`, `failed` or `not run`");
            }
            (Some(_), Some(run)) if is_last => counts(&command, claim, run, findings),
            _ => {}
        }
    }

    fn never_ran(&self, mention: &Mention, may_search: bool, findings: &mut Findings) {
        let essential = essence(&mention.command);
        // The file tools keep no history, and runtimes call them by these names.
        if among(essential.split(' ').next().unwrap_or_default(), "portero read grep glob")
            || mention.claim.word == Some(Word::NotRun)
        {
            return;
        }
        let is_refused = self.was_requested(&mention.command);
        let was_denied = || {
            self.record.requests().any(|(_, request)| {
                request.verdict == Verdict::Denied && request.command.contains(&essential)
            })
        };
        // What is shortened or put together anew may stand for something that ran.
        let is_part = |part: &str| self.record.runs.iter().any(|run| run.essence.contains(part.trim()));
        let start =
            essential.split(['…', '<']).next().unwrap_or_default().split("...").next().unwrap_or_default();
        let is_loose =
            may_search && self.required(&mention.command).is_empty() && start.split(" && ").all(is_part);
        let is_claimed = match mention.claim.word {
            Some(Word::Passed) => true,
            Some(Word::Failed) => !(is_refused || may_search && was_denied()),
            _ => false,
        };
        let why = if is_refused { "it was refused and never ran" } else { "it never ran under this grant" };
        if is_claimed || !(is_refused || is_loose) {
            findings.error_if(
                is_claimed && !is_loose,
                format!("{} is listed, but {why}", quoted(&mention.command)),
                "run it, spell it as it ran, or mark it `not run`",
            );
        }
    }
}

/// A handoff may count a part of a run, so counts that differ are only worth a warning.
fn counts(command: &str, claim: &Claim, run: &Run, findings: &mut Findings) {
    let tallies = &run.tests().tallies;
    let all = tallies
        .iter()
        .fold((0, 0), |sum: (usize, usize), tally| (sum.0 + tally.passed, sum.1 + tally.failed));
    let fits = |(passed, failed)| {
        claim.passed.is_none_or(|said| said == passed) && claim.failed.is_none_or(|said| said == failed)
    };
    let is_whole = !tallies.is_empty() && run.check.is_some_and(|check| !check.truncated);
    if is_whole && !fits(all) && !tallies.iter().any(|tally| fits((tally.passed, tally.failed))) {
        findings.warn(
            format!(
                "the test counts given for {command} are not those of {}: {} passed and {} failed",
                run.request.id, all.0, all.1
            ),
            "give the counts that the output shows",
        );
    }
}
