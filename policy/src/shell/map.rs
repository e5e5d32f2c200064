//! Moves a command's text from one folder to a copy of it.

use std::ops::Range;
use std::rc::Rc;

use super::arg::Arg;
use super::syntax::{Command, Form, Part, Target, Word, each_command};
use super::{Budget, MAX_NESTING, parse, quote};
use crate::programs::{self, Use};

/// Scripts inside scripts, as in `bash -c`.
const MAX_SCRIPT_DEPTH: u32 = 4;

/// Rewrites the folder `from` as `to` in arguments, assignments and redirection targets.
///
/// Data stays as it is: heredocs, the words of `echo` and `printf`, search patterns and `sed` scripts.
/// So does a text that cannot be parsed.
pub fn map_paths(text: &str, from: &str, to: &str) -> String {
    Mapping { from: from.trim_end_matches('/'), to: to.trim_end_matches('/'), depth: 0 }.script(text)
}

#[derive(Clone, Copy)]
struct Mapping<'a> {
    from: &'a str,
    to: &'a str,
    depth: u32,
}

impl Mapping<'_> {
    fn script(self, text: &str) -> String {
        let source: Rc<str> = text.into();
        let list = parse(&source, &mut Budget::new(text.len(), MAX_NESTING)).unwrap_or_default();
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        each_command(&list, &mut |command| {
            for (word, usage) in uses(command) {
                if let Some(range) = word.span.within(&source) {
                    edits.extend(self.word(word, usage).map(|mapped| (range, mapped)));
                }
            }
        });
        edits.sort_by_key(|(range, _)| range.start);
        let (mut mapped, mut done) = (String::with_capacity(text.len()), 0);
        for (range, replacement) in edits {
            if range.start >= done {
                mapped.extend([&text[done..range.start], &replacement]);
                done = range.end;
            }
        }
        mapped + &text[done..]
    }

    /// The word's new spelling, if it needs one.
    fn word(self, word: &Word, usage: Use) -> Option<String> {
        let text = word.text();
        if usage == Use::Data || self.from.is_empty() || !text.contains(self.from) {
            return None;
        }
        if usage == Use::Script && word.is_literal() && self.depth < MAX_SCRIPT_DEPTH {
            return Some(quote(&Self { depth: self.depth + 1, ..self }.script(&text)).into_owned());
        }
        let has_substitution = word.lists().next().is_some();
        if has_substitution
            && !word
                .parts
                .iter()
                .any(|part| matches!(part, Part::Text { text, .. } if text.contains(self.from)))
        {
            // Its commands are visited in their own right.
            return None;
        }
        let raw = word.span.text();
        if raw.contains(self.from) && quote(self.to) == self.to {
            return Some(self.replace(raw, self.to));
        }
        // One of the paths needs quoting, so the word is spelled anew.
        let (mut spelled, mut literal) = (String::new(), String::new());
        let flush = |literal: &mut String| match std::mem::take(literal) {
            text if text.is_empty() => text,
            text => quote(&self.replace(&text, self.to)).into_owned(),
        };
        for part in &word.parts {
            match part {
                Part::Text { text, quoted } => {
                    for c in text.chars() {
                        if !quoted && "*?[]{},".contains(c) {
                            spelled.extend([flush(&mut literal), c.into()]);
                        } else {
                            literal.push(c);
                        }
                    }
                }
                Part::Expansion { span, quoted, .. } => {
                    let mark = if *quoted { "\"" } else { "" };
                    spelled.extend([&flush(&mut literal), mark, span.text(), mark]);
                }
            }
        }
        Some(spelled + &flush(&mut literal))
    }

    /// Replaces `from` where it is a whole path or the start of one.
    fn replace(self, text: &str, to: &str) -> String {
        let in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let (mut mapped, mut done) = (String::new(), 0);
        for (at, _) in text.match_indices(self.from) {
            let (before, end) = (&text[..at], at + self.from.len());
            let after_option = matches!(before.as_bytes(), [b'-', _] | [.., b':', b'-']);
            if (after_option || !before.ends_with(in_name)) && !text[end..].starts_with(in_name) {
                mapped.extend([&text[done..at], to]);
                done = end;
            }
        }
        mapped + &text[done..]
    }
}

/// The words of `command` that may be mapped, and what each is for.
fn uses(command: &Command) -> impl Iterator<Item = (&Word, Use)> {
    // These open none of their words, but do look for the files.
    let is_test = command.words.first().is_some_and(|name| matches!(&*name.text(), "test" | "["));
    let usages = if command.form == Form::Simple && !is_test {
        programs::uses(&command.words.iter().map(Arg::of).collect::<Vec<_>>())
    } else {
        vec![Use::File; command.words.len()]
    };
    let values = command.assignments.iter().map(|assignment| &assignment.value);
    let targets = command.redirects.iter().filter_map(|redirect| match &redirect.target {
        Target::Read(word) | Target::Write(word) => Some(word),
        _ => None,
    });
    command.words.iter().zip(usages).chain(values.chain(targets).map(|word| (word, Use::File)))
}
