//! Finds the command that a line is about among those on the record.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Claim, FAILED, PASSED};
use super::prefixes::Prefixes;
use crate::delegation::evidence::{Record, Run, essence, spelling};
use crate::delegation::text::{self, among, looks_like_command};
use crate::judge::steps_of;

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
    pub record: &'r Record<'a>,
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

    pub fn was_requested(&self, text: &str) -> bool {
        self.essences.contains_key(&spelling(text))
    }

    /// Whether it is required, has run or was refused.
    pub fn is_known(&self, text: &str) -> bool {
        !self.required(text).is_empty()
            || self.was_requested(text)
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
}
