//! Bash text: parsing it, and writing it.
//!
//! The parser is our own: one recursive descent with a depth limit and a budget that keeps its work
//! linear. `brush-parser` overflows its stack on deep nesting, takes exponential time on some short
//! inputs, and misreads valid Bash such as `( ( command ) )` and heredocs inside substitutions.

pub(crate) mod arg;
pub(crate) mod escapes;
mod grammar;
mod map;
mod outline;
mod reader;
mod redirect;
pub(crate) mod syntax;
mod word;

use std::borrow::Cow;
use std::rc::Rc;

pub use map::map_paths;
pub use outline::{Outline, outline};
pub(crate) use reader::{Budget, MAX_NESTING, ParseError, Parsed};
use syntax::{Form, Join, List, Word, each_command};

pub(crate) fn parse(source: &Rc<str>, budget: &mut Budget) -> Parsed<List> {
    let mut parser = reader::Parser::new(source.clone(), budget)?;
    match source.find(arg::HOLE) {
        // A NUL before such a character is how `encode` spells a byte that is not UTF-8.
        Some(at) if crate::decode(source).as_encoded_bytes().contains(&0) => {
            Err(parser.error_at(at, "a command cannot hold a NUL byte".into()))
        }
        _ => parser.script(),
    }
}

/// Parses a text that is no part of a request.
pub(crate) fn parse_alone(text: &str) -> Parsed<List> {
    parse(&text.into(), &mut Budget::new(text.len(), MAX_NESTING))
}

/// `word` in a form that bash reads back as one word, unchanged.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

/// A text that runs the program `words[0]` with the other words as its arguments.
pub fn join(words: &[String]) -> String {
    const KEYWORDS: &str =
        "case coproc do done elif else esac fi for function if in select then time until while";
    let quoted = words.iter().enumerate().map(|(at, word)| match quote(word) {
        Cow::Borrowed(name) if at == 0 && (name.contains('=') || KEYWORDS.split(' ').any(|k| k == name)) => {
            format!("'{name}'").into()
        }
        quoted => quoted,
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// The words of a text that [`join`] made, each still in its quotes.
pub fn split_quoted(text: &str) -> Vec<&str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_boundary = |c| {
        is_quoted ^= c == '\'' && !is_escaped;
        is_escaped = c == '\\' && !is_quoted;
        c == ' ' && !is_quoted
    };
    text.split(is_boundary).collect()
}

/// The words of a text that is one simple command, with no variable, redirection or expansion.
pub fn words(text: &str) -> Option<Vec<String>> {
    let list = parse_alone(text).ok()?;
    let [pipeline] = &list[..] else { return None };
    let [command] = &pipeline.stages[..] else { return None };
    let is_plain = command.form == Form::Simple
        && !pipeline.negated
        && pipeline.then == Join::Next
        && command.assignments.is_empty()
        && command.redirects.is_empty()
        && command.words.iter().all(Word::is_literal);
    is_plain.then(|| command.words.iter().map(Word::text).collect())
}

/// The words of every simple command, without their quotes. `None` if the text cannot be parsed.
pub fn simple_commands(text: &str) -> Option<Vec<Vec<String>>> {
    let mut found = Vec::new();
    each_command(&parse_alone(text).ok()?, &mut |command| {
        if command.form == Form::Simple && !command.words.is_empty() {
            found.push(command.words.iter().map(Word::text).collect());
        }
    });
    Some(found)
}

#[cfg(test)]
mod tests;
