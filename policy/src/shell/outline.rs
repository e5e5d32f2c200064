//! The commands of a text, for matching against another program's rules.

use super::parse_alone;
use super::syntax::{Assignment, Command, Form, Target, Word, each_command};

/// A simple command, or a compound one without its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    /// As it was written, with its variables and redirections. Empty for a compound command.
    pub text: String,
    /// Without their quotes. A compound command has none.
    pub words: Vec<String>,
    /// The variables that it sets, a loop's with each of its values.
    pub assignments: Vec<(String, String)>,
    /// The text of a heredoc or a here-string.
    pub input: Option<String>,
    /// The files that its input is redirected from.
    pub reads: Vec<String>,
    /// The files that its output is redirected to, `/dev/null` aside.
    pub writes: Vec<String>,
    /// Its words say all that it does: it is simple, and has no variable, expansion or redirection to a file.
    pub is_literal: bool,
}

/// Every command in order, those in bodies and substitutions too. `None` if the text cannot be parsed.
pub fn outline(text: &str) -> Option<Vec<Outline>> {
    let mut found = Vec::new();
    each_command(&parse_alone(text).ok()?, &mut |command| found.push(outline_of(command)));
    Some(found)
}

fn outline_of(command: &Command) -> Outline {
    let mut outline = Outline::default();
    for redirect in &command.redirects {
        match &redirect.target {
            Target::Read(file) => outline.reads.push(file.text()),
            Target::Write(file) => {
                outline.writes.extend(Some(file.text()).filter(|file| file != "/dev/null"))
            }
            Target::HereString(_) | Target::Heredoc(_) => outline.input = redirect.word().map(Word::text),
            Target::Descriptor(_) => {}
        }
    }
    for Assignment { name, value } in &command.assignments {
        let values = if command.form == Form::Loop { &command.words } else { std::slice::from_ref(value) };
        outline.assignments.extend(values.iter().map(|value| (name.clone(), value.text())));
    }
    if command.form == Form::Simple {
        outline.text = command.span.text().trim().into();
        outline.words = command.words.iter().map(Word::text).collect();
        outline.is_literal = command.assignments.is_empty()
            && command.expanded_words().all(Word::is_literal)
            && outline.reads.is_empty()
            && outline.writes.is_empty();
    }
    outline
}
