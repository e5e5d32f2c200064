//! Finds the commands that a handoff names among those that ran.

use super::record::{Record, Run};
use super::said;
use crate::delegation::text::{self, among, looks_like_command};

/// A command without the quoting and spacing that a writer may change.
pub(super) fn spelling(command: &str) -> String {
    let bare = command.replace("\\\n", " ").replace("\\n", " ").replace(['"', '\'', '`', '\\'], "");
    text::squeeze(bare.trim_start().trim_start_matches("$ "))
}

/// A command without its dressing: `cd x && NO_COLOR=1 pytest -q 2>&1 | tail` is `pytest`.
pub(super) fn essence(command: &str) -> String {
    let spelled = spelling(command).replace("||", " or ").replace('|', " | ").replace(';', " ; ");
    let mut words: &[&str] = &spelled.split_whitespace().collect::<Vec<_>>();
    loop {
        words = match words {
            ["cd", _, "&&" | ";", rest @ ..] | ["timeout", _, rest @ ..] | ["time" | "env", rest @ ..] => {
                rest
            }
            ["python" | "python3", "-m", rest @ ..] => rest,
            ["set", "-o", "pipefail", "&&" | ";", rest @ ..] => rest,
            ["portero", rest @ ..] => match rest.iter().position(|word| ["-c", "--"].contains(word)) {
                Some(at) => &rest[at + 1..],
                None => break,
            },
            [first, rest @ ..] if first.contains('=') && !rest.is_empty() => rest,
            _ => break,
        };
    }
    let is_tail = |pair: &[&str]| match pair[0] {
        "|" => among(pair[1], "tail head cat tee grep"),
        "or" | ";" | "&&" => among(pair[1], "true : echo"),
        _ => false,
    };
    let end = words.windows(2).position(is_tail).unwrap_or(words.len());
    // An `echo` in the middle of a script does not end it.
    let is_last = !words[(end + 1).min(words.len())..].iter().any(|word| ["&&", ";"].contains(word))
        || words[end] == "|";
    let noise = "2>&1 2>/dev/null >/dev/null -q -v -vv --quiet --verbose --no-color --color=*";
    let kept = words[..if is_last { end } else { words.len() }].iter().filter(|word| !among(word, noise));
    let plain = |word: &&'_ str| {
        if *word == "python3" { "python".to_owned() } else { word.trim_start_matches("./").to_owned() }
    };
    kept.map(plain).collect::<Vec<_>>().join(" ")
}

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
        let matching =
            |test: &dyn Fn(&Run) -> bool| self.runs.iter().filter(|run| test(run)).collect::<Vec<_>>();
        // Two checks may differ only in their dressing, as `cd api && make` and `cd web && make` do.
        let check = self.facts.authority.checks.iter().find(|check| spelling(check) == spelled);
        let is_other_check =
            |run: &Run| check.zip(run.check).is_some_and(|(check, ran)| ran.exact && ran.check != *check);
        let mut runs = matching(&|run| run.essence == essential && !is_other_check(run));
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
                runs = matching(&|run| run.essence.starts_with(start.trim()));
            } else if essential.contains(" && ") {
                let parts: Vec<_> = essential.split(" && ").map(essence).collect();
                if parts.iter().all(|part| self.runs.iter().any(|run| run.essence == *part)) {
                    runs = matching(&|run| parts.contains(&run.essence));
                }
            }
        }
        Mention { command: command.to_owned(), result, loose: inexact && !runs.is_empty(), runs }
    }

    /// The spellings of everything that ran or had to.
    fn spellings(&self) -> impl Iterator<Item = &str> {
        let ran = self.runs.iter().flat_map(|run| [run.spelling.as_str(), run.essence.as_str()]);
        ran.chain(self.other_spellings.iter().map(String::as_str)).filter(|known| !known.is_empty())
    }

    fn is_command(&self, text: &str) -> bool {
        let spelled = spelling(text);
        let program = spelled.split(' ').next();
        let takes_flags = spelled.starts_with(char::is_lowercase)
            && spelled.split(' ').skip(1).any(|word| word.len() > 1 && word.starts_with('-'));
        self.spellings().any(|known| known == spelled)
            || (spelled.contains(' ') && (looks_like_command(&spelled) || takes_flags))
            || (looks_like_command(&spelled)
                && !among(&spelled, "test task env diff")
                && !spelled.contains('.'))
            || (spelled.contains(' ')
                && self
                    .runs
                    .iter()
                    .any(|run| !run.is_plumbing() && run.spelling.split(' ').next() == program))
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
        if let Some(known) = self.spellings().filter(ends_there).max_by_key(|known| known.len()) {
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
