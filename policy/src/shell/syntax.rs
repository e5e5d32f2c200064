//! Bash text as a tree. It keeps what decides which commands start, and where each stands.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

/// A stretch of the text, or of a text derived from it, such as the inside of backticks.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub source: Rc<str>,
    pub range: Range<usize>,
}

impl Span {
    pub fn text(&self) -> &str {
        &self.source[self.range.clone()]
    }

    /// Its place in `source`, if that is where it was read.
    pub fn within(&self, source: &Rc<str>) -> Option<Range<usize>> {
        Rc::ptr_eq(&self.source, source).then(|| self.range.clone())
    }
}

pub(crate) type List = Vec<Pipeline>;

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub stages: Vec<Command>,
    pub negated: bool,
    /// What follows it.
    pub then: Join,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Join {
    Next,
    And,
    Or,
    Background,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub form: Form,
    /// A simple command's leading variables, or a loop's variable.
    pub assignments: Vec<Assignment>,
    /// A simple command's words, or those that a compound command expands.
    pub words: Vec<Word>,
    pub bodies: Vec<List>,
    pub redirects: Vec<Redirect>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Simple,
    /// `( )` and `coproc`.
    Subshell,
    Group,
    /// `if` and `case`.
    Branch,
    Loop,
    /// `[[ ]]` and `(( ))`.
    Test,
    Function(String),
}

#[derive(Debug)]
pub(crate) struct Assignment {
    pub name: String,
    pub value: Word,
}

#[derive(Debug)]
pub(crate) struct Redirect {
    pub target: Target,
    /// It replaces standard input.
    pub stdin: bool,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Target {
    Read(Word),
    Write(Word),
    /// Another descriptor, as in `2>&1`.
    Descriptor(Word),
    HereString(Word),
    /// The body follows the line, so it is filled in later.
    Heredoc(Rc<OnceCell<Word>>),
}

#[derive(Debug)]
pub(crate) struct Word {
    pub parts: Vec<Part>,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Part {
    Text {
        text: String,
        quoted: bool,
    },
    /// Anything whose value is known only at run time, with the commands that it runs.
    Expansion {
        lists: Vec<List>,
        quoted: bool,
        span: Span,
    },
}

impl Redirect {
    pub fn word(&self) -> Option<&Word> {
        match &self.target {
            Target::Read(word)
            | Target::Write(word)
            | Target::Descriptor(word)
            | Target::HereString(word) => Some(word),
            Target::Heredoc(body) => body.get(),
        }
    }

    pub fn merges_stderr(&self) -> bool {
        self.span.text() == "2>&1"
    }
}

impl Word {
    /// Without its quotes. Expansions stay as they were written.
    pub fn text(&self) -> String {
        self.parts.iter().map(Part::text).collect()
    }

    /// It holds no expansion. Globs and braces are not considered.
    pub fn is_literal(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text { .. }))
    }

    /// The commands that expanding it runs.
    pub fn lists(&self) -> impl Iterator<Item = &List> {
        self.parts.iter().flat_map(|part| match part {
            Part::Text { .. } => &[],
            Part::Expansion { lists, .. } => &lists[..],
        })
    }
}

impl Part {
    pub fn text(&self) -> &str {
        match self {
            Self::Text { text, .. } => text,
            Self::Expansion { span, .. } => span.text(),
        }
    }

    pub fn is_quoted(&self) -> bool {
        let (Self::Text { quoted, .. } | Self::Expansion { quoted, .. }) = self;
        *quoted
    }
}

impl Command {
    /// The first word of a simple command.
    pub fn name(&self) -> Option<String> {
        self.words.first().filter(|_| self.form == Form::Simple).map(Word::text)
    }

    /// Every word that the shell expands for it, those of its bodies aside.
    pub fn expanded_words(&self) -> impl Iterator<Item = &Word> {
        let values = self.assignments.iter().map(|assignment| &assignment.value);
        values.chain(&self.words).chain(self.redirects.iter().filter_map(Redirect::word))
    }
}

/// Visits every command in `list`, those in bodies and substitutions too.
pub(crate) fn each_command<'a>(list: &'a List, visit: &mut dyn FnMut(&'a Command)) {
    for command in list.iter().flat_map(|pipeline| &pipeline.stages) {
        visit(command);
        for inner in command.expanded_words().flat_map(Word::lists).chain(&command.bodies) {
            each_command(inner, visit);
        }
    }
}
