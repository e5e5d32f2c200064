//! Finds the command that a line is about, and holds its claimed result against the record.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Claim, FAILED, PASSED, Word, affirms};
use super::findings::Findings;
use super::prefixes::Prefixes;
use crate::delegation::evidence::{Outcome, Record, Run, Standing, essence, spelling};
use crate::delegation::text::{self, among, looks_like_command, quoted};
use crate::judge::steps_of;
use crate::{HandoffKind, Verdict};

/// Looking for a command inside others costs a pass over the history.
const MAX_SEARCHES: usize = 100;

/// A command that a handoff names, and what it says about it.
pub(super) struct Mention {
    pub command: String,
    pub claim: Claim,
    /// The whole result, prose included.
    pub said: String,
}

impl Mention {
    fn new(command: &str, said: &str) -> Self {
        Self { command: command.into(), claim: Claim::read(said), said: said.into() }
    }
}

/// A command as a draft shows it: on one line, and cut short if it is long.
pub(super) fn shown(command: &str) -> String {
    text::cut(&text::squeeze(command), 400)
}

pub(super) struct Commands<'r, 'a> {
    record: &'r Record<'a>,
    /// The required checks, by their spelling in full and as shown.
    checks: BTreeMap<String, Vec<&'a String>>,
    /// The essences of all that ran or was refused, by the same spellings.
    essences: BTreeMap<String, BTreeSet<String>>,
    spellings: Prefixes,
}

impl<'r, 'a> Commands<'r, 'a> {
    pub fn new(record: &'r Record<'a>) -> Self {
        let forms =
            |command: &str| BTreeSet::from([spelling(command), spelling(&text::clean(&shown(command)))]);
        let (mut checks, mut essences) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for check in &record.facts.authority.checks {
            forms(check).into_iter().for_each(|form| checks.entry(form).or_default().push(check));
        }
        let requested = record.requests().map(|(_, request)| &request.command[..]);
        for command in BTreeSet::from_iter(requested.chain(record.runs.iter().map(|run| run.command))) {
            forms(command)
                .into_iter()
                .for_each(|form| _ = essences.entry(form).or_default().insert(essence(command)));
        }
        let spellings = checks.keys().chain(essences.keys()).cloned().collect();
        Self { record, checks, essences, spellings }
    }

    /// Whether it is required, has run or was refused.
    pub fn is_known(&self, text: &str) -> bool {
        let spelled = spelling(text);
        self.checks.contains_key(&spelled)
            || self.essences.contains_key(&spelled)
            || self.record.with_essence(&essence(text)).next().is_some()
    }

    pub fn is_command(&self, text: &str) -> bool {
        let spelled = spelling(text);
        self.is_known(text)
            || looks_like_command(&spelled)
                && !among(spelled.split(' ').next().unwrap_or_default(), "test task env diff")
    }

    /// Reads `COMMAND: RESULT`, in any punctuation and after any label.
    pub fn listed(&self, line: &str) -> Option<Mention> {
        let item = line.trim_start_matches(['✅', '❌', '✓', '✗', ' ']);
        let marks = &line[..line.len() - item.len()];
        let mention = |command: &str, rest: &str| Some(Mention::new(command, &format!("{marks}{rest}")));
        let after_label = item.split_once(": `").map(|(label, _)| &item[label.len() + 2..]);
        let span = text::leading_span(item).or(after_label
            .filter(|_| !self.is_command(text::split_note(item).0))
            .and_then(text::leading_span));
        if let Some((command, rest)) = span {
            let takes_arguments =
                command.contains(' ') && command.starts_with(|c: char| c.is_lowercase() || c == '.');
            if self.is_command(command) || takes_arguments && !command.contains(['(', '›', '>']) {
                return mention(command, rest);
            }
        }
        let spelled = spelling(item.trim_start_matches("**"));
        let ends_there = |known: &&str| {
            let rest = &spelled[known.len()..];
            let next = rest.split_whitespace().next().unwrap_or_default();
            rest.is_empty()
                || rest.starts_with([':', '*']) && !next.contains(char::is_alphanumeric)
                || rest.starts_with(' ')
                    && [PASSED, FAILED, "- — – → -> => # (* ✅ ❌"]
                        .iter()
                        .any(|list| among(&text::fold(next), list))
        };
        if let Some(known) = self.spellings.of(&spelled).filter(ends_there).last() {
            return mention(known, &spelled[known.len()..]);
        }
        // A command may hold ": " itself, so the one that ran decides where it ends, or else its quotes do.
        let mut ends = item.match_indices(": ").map(|(at, _)| at).take(8);
        let known = ends.find(|&at| self.record.with_essence(&essence(&item[..at])).next().is_some());
        let known = known.or(item.rfind(": ").filter(|&at| item[..at].contains(['"', '\''])));
        let (command, rest) = known.map_or_else(|| text::split_note(item), |at| item.split_at(at));
        self.is_command(command.trim_matches('*')).then(|| mention(command.trim_matches('*'), rest))?
    }

    /// The commands in a sentence's code spans that are known, or are said to have run.
    pub fn in_sentence(&self, mut line: &str) -> Vec<Mention> {
        let mut found = Vec::new();
        while let Some((before, (command, after))) =
            line.find('`').and_then(|at| Some((&line[..at], text::leading_span(&line[at..])?)))
        {
            let mention = Mention::new(command, after.split('`').next().unwrap_or_default());
            let is_said_to_run = mention.claim.word.is_some() || before.to_lowercase().ends_with("ran ");
            found.extend(
                (self.is_known(command) || is_said_to_run && self.is_command(command)).then_some(mention),
            );
            line = after;
        }
        found
    }

    /// The required checks that `command` spells.
    pub fn required(&self, command: &str) -> &[&'a String] {
        self.checks.get(&spelling(command)).map_or(&[], Vec::as_slice)
    }

    /// The runs that `command` can mean, oldest first.
    pub fn runs(&self, command: &str) -> Vec<&'r Run<'a>> {
        let steps = BTreeSet::from_iter(
            self.required(command)
                .iter()
                .flat_map(|&check| steps_of(check).into_iter().chain([check.clone()])),
        );
        let mut essences = self.essences.get(&spelling(command)).cloned().unwrap_or_default();
        essences.insert(essence(command));
        // Two checks may differ only in their dressing, as `cd api && make` and `cd web && make` do.
        let is_its = |run: &&Run| {
            steps.is_empty() || !run.is_exact() && (run.check.is_some() || run.request.checks.is_empty())
        };
        let alike = essences.iter().flat_map(|essence| self.record.with_essence(essence)).filter(is_its);
        let own = steps.iter().flat_map(|step| self.record.of_step(step)).filter(|run| run.is_exact());
        let mut runs = Vec::from_iter(alike.chain(own));
        runs.sort_by_key(|run| run.position);
        runs
    }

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
                        || failing.any(|test| said.contains(test.trim())));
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
        let is_refused = self.essences.contains_key(&spelling(&mention.command));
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
