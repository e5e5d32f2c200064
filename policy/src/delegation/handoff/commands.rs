//! Finds the commands that a handoff names among those that ran.

use std::collections::BTreeSet;

use super::record::{Record, Run};
use super::said;
use super::spelling::{essence, spelling};
use crate::delegation::text::{self, among, looks_like_command};

/// A command that a handoff names, and what it says about it.
pub(super) struct Mention<'r, 'a> {
    pub command: String,
    pub result: String,
    /// Its runs, oldest first.
    pub runs: Vec<&'r Run<'a>>,
    /// It is a shortened or recombined form of what ran, so no result can be held against it.
    pub loose: bool,
}

impl<'a> Record<'a> {
    fn mention(&self, command: &str, result: String) -> Mention<'_, 'a> {
        let (spelled, essential) = (spelling(command), essence(command));
        let runs_at = |positions: &mut dyn Iterator<Item = &usize>| {
            let mut positions = self.budget.collect(positions);
            positions.sort_unstable();
            Vec::from_iter(positions.into_iter().map(|&at| &self.runs[at]))
        };
        // Two checks may differ only in their dressing, as `cd api && make` and `cd web && make` do.
        let check = self.index.checks.get(&spelled);
        let is_other_check =
            |run: &Run| check.zip(run.check).is_some_and(|(check, ran)| ran.exact && ran.check != *check);
        let mut runs = runs_at(&mut self.index.with_essence(&essential).iter());
        runs.retain(|run| !is_other_check(run));
        let inexact = runs.is_empty();
        if runs.is_empty() {
            let start = essential
                .split(['…', '<'])
                .next()
                .unwrap_or_default()
                .split(" ...")
                .next()
                .unwrap_or_default();
            let is_inline_code = start.ends_with(" -c") || start.ends_with(" -e") || start.ends_with(" -");
            if !start.trim().is_empty() && (start.len() < essential.len() || is_inline_code) {
                runs = runs_at(&mut self.index.with_essence_starting(start.trim()));
            } else if essential.contains(" && ") {
                let parts: BTreeSet<_> = essential.split(" && ").map(essence).collect();
                if parts.iter().all(|part| !self.index.with_essence(part).is_empty()) {
                    runs = runs_at(&mut parts.iter().flat_map(|part| self.index.with_essence(part)));
                }
            }
        }
        Mention { command: command.to_owned(), result, loose: inexact && !runs.is_empty(), runs }
    }

    fn is_command(&self, text: &str) -> bool {
        let spelled = spelling(text);
        let program = spelled.split(' ').next();
        let takes_flags = spelled.starts_with(char::is_lowercase)
            && spelled.split(' ').skip(1).any(|word| word.len() > 1 && word.starts_with('-'));
        self.index.spellings.of(&spelled).any(|known| known.len() == spelled.len())
            || (spelled.contains(' ') && (looks_like_command(&spelled) || takes_flags))
            || (looks_like_command(&spelled)
                && !among(&spelled, "test task env diff")
                && !spelled.contains('.'))
            || (spelled.contains(' ') && program.is_some_and(|program| self.index.programs.contains(program)))
    }

    /// Reads a list item that starts with a command: `COMMAND: RESULT` in any punctuation.
    pub fn listed(&self, item: &str) -> Option<Mention<'_, 'a>> {
        if let Some((command, rest)) =
            text::leading_span(item).filter(|(command, _)| self.is_command(command))
        {
            return Some(self.mention(command, rest.to_owned()));
        }
        let line = spelling(item.trim_start_matches(['✅', '❌', '✓', '✗', ' ']).trim_start_matches("**"));
        let ends_there = |known: &&str| {
            line.strip_prefix(*known).is_some_and(|rest| {
                let next = rest.split_whitespace().next().unwrap_or_default();
                rest.is_empty()
                    || (rest.starts_with([':', ',', '*', '.', '…']) && !next.contains(char::is_alphanumeric))
                    || (rest.starts_with(' ')
                        && (among(next, "- -- — – → -> => # ... = (*") || said::is_result(next)))
            })
        };
        if let Some(known) = self.index.spellings.of(&line).filter(ends_there).last() {
            let marks: String = item.chars().take(1).filter(|c| !c.is_ascii()).collect();
            return Some(self.mention(known, format!("{marks} {}", &line[known.len()..])));
        }
        if item.split(':').next().unwrap_or(item).contains(" `") {
            return None;
        }
        // A command may hold ": " itself, so the one that ran decides where it ends.
        let ends = item.match_indices(": ").map(|(at, _)| at).take(8);
        let mut readings = ends.map(|at| self.mention(&item[..at], item[at..].to_owned()));
        let (command, result) = text::split_note(item);
        let command = command.trim_matches('*');
        let first = || self.is_command(command).then(|| self.mention(command, result.to_owned()));
        readings.find(|reading| !reading.runs.is_empty()).or_else(first)
    }

    /// Every command in backticks in a sentence, each with the words up to the next one.
    pub fn quoted_in(&self, sentence: &str) -> Vec<Mention<'_, 'a>> {
        let mut found: Vec<Mention> = Vec::new();
        let mut rest = sentence;
        while let Some((at, (code, after))) =
            rest.find('`').and_then(|at| Some((at, text::leading_span(&rest[at..])?)))
        {
            let is_command = self.is_command(code);
            if let Some(last) = found.last_mut() {
                last.result.extend([&rest[..at], if is_command { "" } else { code }]);
            }
            if is_command {
                found.push(self.mention(code, String::new()));
            }
            rest = after;
        }
        if let Some(last) = found.last_mut() {
            last.result.push_str(rest);
        }
        found
    }

    /// The commands of a list item: those in backticks, or the one that it starts with.
    pub fn all_in(&self, item: &str) -> Vec<Mention<'_, 'a>> {
        if let Some(listed) = self.listed(item) {
            // "`a`: ok; `b`: ok" lists two commands; "`a`: fails, as `b` would" lists one.
            let all = self.quoted_in(item);
            let in_series = all.len() > 1
                && all[0].command == listed.command
                && all[..all.len() - 1].iter().all(|one| {
                    [";", ",", " and", " y"].iter().any(|joint| one.result.trim_end().ends_with(joint))
                });
            return if in_series { all } else { vec![listed] };
        }
        let mut all = self.quoted_in(item);
        if let Some(first) = all.first_mut() {
            first.result.extend(["; ", item.split('`').next().unwrap_or_default()]);
        } else if let Some((label, rest)) = item.split_once(": ") {
            all.extend(self.listed(rest).filter(|found| !found.runs.is_empty()).map(|mut found| {
                found.result.extend(["; ", label]);
                found
            }));
        }
        all
    }

    /// The same in a list of commands, where backticks make one of an unknown program too, and several may
    /// share a line.
    pub fn all_listed(&self, item: &str) -> Vec<Mention<'_, 'a>> {
        let mut found = self.all_in(item);
        let is_program = |(code, _): &(&str, &str)| {
            let program = code.split(' ').next().unwrap_or_default();
            program.starts_with("./") || program.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        };
        match (found.as_mut_slice(), text::leading_span(item).filter(is_program)) {
            ([], Some((command, result))) => found.push(self.mention(command, result.to_owned())),
            ([only], _) if !item.contains('`') => {
                let result = std::mem::take(&mut only.result);
                for (index, piece) in result.split_inclusive([',', ';']).enumerate() {
                    let named = self
                        .listed(piece.trim_matches([',', ';', ' ']))
                        .filter(|next| index > 0 && is_bare_command(next));
                    match (named, found.last_mut()) {
                        (None, Some(last)) => last.result.push_str(piece),
                        (next, _) => found.extend(next),
                    }
                }
            }
            _ => {}
        }
        found
    }

    /// The command that a sentence is about, in backticks or not.
    pub fn named_in(&self, sentence: &str) -> Option<Mention<'_, 'a>> {
        let is_meant = |found: &Mention| {
            !found.runs.is_empty() || (found.result.starts_with(':') && is_bare_command(found))
        };
        let is_set_aside = |found: &Mention| {
            found.runs.is_empty()
                && text::words(&found.result).first().is_some_and(|word| text::is_negation(word))
        };
        self.listed(sentence)
            .filter(is_meant)
            .or_else(|| self.quoted_in(sentence).into_iter().find(|found| !is_set_aside(found)))
    }
}

/// Whether words outside backticks are a command, unlike "test result" or "pytest failed".
fn is_bare_command(found: &Mention) -> bool {
    let mut words = found.command.split(' ');
    !found.runs.is_empty()
        || (words.next() != Some("test")
            && !words.any(|word| said::is_result(word) || text::is_negation(word)))
}
