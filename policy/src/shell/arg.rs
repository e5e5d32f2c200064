//! A word as its program will receive it, as far as the text tells.

use super::reader::{Budget, Parsed};
use super::syntax::{Part, Span, Word};
use crate::glob::{SPECIAL, expand_braces_up_to};

/// Stands for an expansion in [`Arg::shape`]. No argument can hold a NUL.
pub(crate) const HOLE: char = '\0';

/// Past these, the result of a brace expansion counts as unknown.
const MAX_ALTERNATIVES: usize = 64;
const MAX_BRACE_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(crate) struct Arg {
    /// Without its quotes. Expansions stay as they were written.
    pub text: String,
    /// If part of it is known only at run time: the text with a [`HOLE`] for each such part.
    pub shape: Option<String>,
    /// The shell may replace it by the names of files.
    pub is_glob: bool,
    /// The word that gave this argument and no other.
    pub span: Option<Span>,
}

impl Arg {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown(text: impl Into<String>) -> Self {
        Self { shape: Some(HOLE.into()), ..Self::literal(text) }
    }

    /// The word as one argument, braces and all.
    pub fn of(word: &Word) -> Self {
        let hole = HOLE.to_string();
        let masked =
            word.parts.iter().map(|part| if let Part::Text { text, .. } = part { text } else { &hole[..] });
        let shape = (!word.is_literal()).then(|| masked.collect());
        let text = word.text();
        let is_glob = unquoted(word)
            .any(|part| part.contains(['*', '?']) || (part.contains('[') && text.contains(']')));
        Self { text, shape, is_glob, span: Some(word.span.clone()) }
    }

    pub fn is_known(&self) -> bool {
        self.shape.is_none()
    }

    /// The text with `filler` in place of each expansion.
    pub fn filled(&self, filler: &str) -> String {
        self.shape.as_ref().map_or_else(|| self.text.clone(), |shape| shape.replace(HOLE, filler))
    }

    /// What follows the first `skipped` bytes, which must be literal.
    pub fn after(&self, skipped: usize) -> Self {
        let shape = self.shape.as_ref().map(|shape| shape.get(skipped..).filter(|rest| rest.contains(HOLE)));
        let shape = shape.map(|rest| rest.map_or_else(|| HOLE.into(), str::to_owned));
        Self { text: self.text[skipped..].to_owned(), shape, is_glob: self.is_glob, span: None }
    }

    /// The arguments as one, with spaces between them.
    pub fn joined(args: &[Self]) -> Self {
        let join = |text: fn(&Self) -> &str| args.iter().map(text).collect::<Vec<_>>().join(" ");
        let shape = args.iter().any(|arg| !arg.is_known());
        let shape = shape.then(|| join(|arg| arg.shape.as_ref().unwrap_or(&arg.text)));
        Self { shape, ..Self::literal(join(|arg| &arg.text)) }
    }
}

fn unquoted(word: &Word) -> impl Iterator<Item = &str> {
    word.parts.iter().filter(|part| matches!(part, Part::Text { quoted: false, .. })).map(Part::text)
}

/// The word in the notation of [`crate::glob`]: what was quoted or is an expansion has no special meaning.
pub(crate) fn as_glob(word: &Word) -> String {
    let mut glob = String::new();
    for part in &word.parts {
        let is_plain = matches!(part, Part::Text { quoted: false, .. });
        for c in part.text().chars() {
            if !is_plain && SPECIAL.contains(&c) {
                glob.push('\\');
            }
            glob.push(c);
        }
    }
    glob
}

fn without_escapes(glob: &str) -> String {
    let mut chars = glob.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

/// The arguments that `words` give, with braces expanded.
pub(crate) fn expand(words: &[Word], budget: &mut Budget) -> Parsed<Vec<Arg>> {
    let mut args = Vec::with_capacity(words.len());
    for word in words {
        let arg = Arg::of(word);
        budget.spend(arg.text.len() / 8)?;
        let has = |mark| unquoted(word).any(|part| part.contains(mark));
        let is_sequence = || {
            unquoted(word).flat_map(|part| part.split('{').skip(1)).any(|rest| {
                rest.split_once('}')
                    .is_some_and(|(inside, _)| inside.contains("..") && !inside.contains(['/', ',']))
            })
        };
        if !has('{') || !has('}') || !(has(',') || is_sequence()) {
            args.push(arg);
            continue;
        }
        let mut alternatives = None;
        if arg.text.len() <= MAX_BRACE_BYTES && !is_sequence() {
            alternatives = expand_braces_up_to(&as_glob(word), MAX_ALTERNATIVES).ok();
            budget.spend(2 * arg.text.len() * alternatives.as_ref().map_or(MAX_ALTERNATIVES, Vec::len))?;
        }
        let Some(alternatives) = alternatives else {
            args.push(Arg { shape: Some(HOLE.into()), ..arg });
            continue;
        };
        for text in alternatives.iter().filter(|text| !text.is_empty()).map(|text| without_escapes(text)) {
            budget.count_node()?;
            let alternative = if arg.is_known() { Arg::literal(text) } else { Arg::unknown(text) };
            args.push(Arg { is_glob: arg.is_glob, ..alternative });
        }
    }
    Ok(args)
}
