//! What is wrong with a policy file, and where.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use super::Origin;
use crate::{acts_on_terminal, visible};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The file does not load.
    Error,
    /// It loads, but part of it has no effect.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    #[serde(flatten)]
    pub at: Origin,
    pub message: String,
}

impl Problem {
    pub(crate) fn error(at: &Origin, message: impl AsRef<str>) -> Self {
        Self { severity: Severity::Error, at: at.clone(), message: visible(message.as_ref()) }
    }

    pub(crate) fn warning(at: &Origin, message: impl AsRef<str>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(at, message) }
    }

    /// The problem with its line of `text` shown, as a compiler would.
    pub fn render(&self, text: &str) -> String {
        let line = text.lines().nth(self.at.line - 1).unwrap_or_default();
        let line: String = line.chars().map(|c| if acts_on_terminal(c) { ' ' } else { c }).collect();
        let start = line.char_indices().nth(self.at.column - 1).map_or(line.len(), |(at, _)| at);
        let rest = &line[start..];
        let quoted =
            rest.chars().next().filter(|c| matches!(c, '"' | '\'')).and_then(|mark| rest[1..].find(mark));
        let length = quoted.map_or_else(|| rest.find([' ', '=', ',']).unwrap_or(rest.len()), |end| end + 2);
        let path = visible(&self.at.file);
        let snippet = Snippet::source(&line).line_start(self.at.line).path(&path);
        let level = if self.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let marked = snippet.annotation(AnnotationKind::Primary.span(start..start + length));
        Renderer::plain().render(&[level.primary_title(&self.message).element(marked)])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", visible(&self.at.file), self.at.line, self.at.column, self.message)
    }
}

/// `; did you mean ...?` if one of `known` is close to `word`, else nothing.
pub(super) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&word.to_lowercase(), name), name));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
