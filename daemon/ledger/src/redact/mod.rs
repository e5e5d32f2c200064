//! Takes secret values out of text before it is stored.
//!
//! The text is mostly Bash, and two things must survive: its syntax, so that it can be judged again,
//! and every command in it, so that a secret-looking name cannot hide one from the ledger.

mod names;
mod shapes;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

/// A plain word in Bash, whether quoted or not.
pub const REDACTED: &str = "REDACTED";

/// Byte ranges that hold secrets. They start and end on character boundaries.
type Spans = Vec<Range<usize>>;

/// `text` without tokens, secret-looking assignments and flags, URL passwords, authorization headers
/// and private keys.
pub fn redact(text: &str) -> Cow<'_, str> {
    Redactor::default().apply(text)
}

/// Does what [`redact`] does, and also takes out values that are known to be secret.
#[derive(Clone, Default)]
pub struct Redactor(Option<Arc<[String]>>);

impl Redactor {
    pub fn new(values: Vec<String>) -> Self {
        Self((!values.is_empty()).then(|| values.into()))
    }

    pub fn apply<'t>(&self, text: &'t str) -> Cow<'t, str> {
        without_secrets(text, self.values(), Lines::Joined)
    }

    /// For source code. Every line stays a line of its own, and an unclosed quote hides none after it.
    pub fn apply_keeping_lines<'t>(&self, text: &'t str) -> Cow<'t, str> {
        without_secrets(text, self.values(), Lines::Kept)
    }

    fn values(&self) -> &[String] {
        self.0.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Lines {
    Joined,
    Kept,
}

fn without_secrets<'t>(text: &'t str, values: &[String], lines: Lines) -> Cow<'t, str> {
    let places = values.iter().flat_map(|value| text.match_indices(value));
    let mut spans = Spans::from_iter(places.map(|(at, value)| at..at + value.len()));
    shapes::find(text, &mut spans);
    let mut start = 0;
    let ends = text.match_indices('\n').map(|(at, _)| at).take_while(|_| lines == Lines::Kept);
    for end in ends.filter(|&at| !text[..at].ends_with('\\')).chain([text.len()]) {
        let known = spans.len();
        names::find(&text[start..end], &mut spans);
        spans[known..].iter_mut().for_each(|span| *span = start + span.start..start + span.end);
        start = end;
    }
    if spans.is_empty() {
        return Cow::Borrowed(text);
    }
    spans.sort_by_key(|span| span.start);
    let (mut clean, mut done) = (String::with_capacity(text.len()), 0);
    for (index, span) in spans.into_iter().enumerate() {
        if index == 0 || span.start > done {
            clean.extend([&text[done..span.start], REDACTED]);
        }
        let end = done.max(span.end);
        if lines == Lines::Kept {
            clean.extend(text[done.max(span.start)..end].matches('\n').flat_map(|end| [end, REDACTED]));
        }
        done = end;
    }
    clean.push_str(&text[done..]);
    Cow::Owned(clean)
}

/// Marks text that the shell would expand: up to its first substitution, and not a lone variable.
fn mark_expanding(text: &str, span: Range<usize>, spans: &mut Spans) -> usize {
    let value = &text[span.clone()];
    let literal =
        &value[..[value.find("$("), value.find('`')].into_iter().flatten().min().unwrap_or(value.len())];
    let is_variable = literal.strip_prefix('$').is_some_and(|name| {
        let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    });
    if !literal.is_empty() && !is_variable {
        spans.push(span.start..span.start + literal.len());
    }
    span.start + literal.len()
}

/// The end of the run of bytes from `start` that `belongs` accepts.
fn run_end(text: &str, start: usize, belongs: impl Fn(u8) -> bool) -> usize {
    start + text.as_bytes()[start..].iter().take_while(|&&byte| belongs(byte)).count()
}

#[cfg(test)]
mod tests;
