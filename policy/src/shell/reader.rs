//! The parser's position in the text, and the budget that bounds its work.

use std::cell::OnceCell;
use std::rc::Rc;

use super::syntax::{Span, Word};

/// No policy can raise `limits.nesting` past what a 2 MB stack holds.
pub(crate) const MAX_NESTING: u32 = 100;

/// Commands, words and expansions in one request. This bounds the tree's memory.
const MAX_NODES: usize = 60_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ParseError {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: String },
    #[error("it nests too deeply")]
    TooDeep,
    #[error("it has too many commands and words")]
    TooLarge,
}

pub(crate) type Parsed<T> = Result<T, ParseError>;

/// The work left for one request. Nested scripts and every second reading draw on the same budget,
/// which keeps the whole linear in the size of the request.
#[derive(Debug)]
pub(crate) struct Budget {
    bytes: usize,
    nodes: usize,
    levels: u32,
}

impl Budget {
    pub fn new(text_bytes: usize, nesting: u32) -> Self {
        Self { bytes: 4 * text_bytes + (1 << 20), nodes: MAX_NODES, levels: nesting.min(MAX_NESTING) }
    }

    pub fn spend(&mut self, bytes: usize) -> Parsed<()> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(ParseError::TooLarge)?;
        Ok(())
    }

    pub fn count_node(&mut self) -> Parsed<()> {
        self.nodes = self.nodes.checked_sub(1).ok_or(ParseError::TooLarge)?;
        Ok(())
    }

    pub fn descend(&mut self) -> Parsed<()> {
        self.levels = self.levels.checked_sub(1).ok_or(ParseError::TooDeep)?;
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.levels += 1;
    }
}

/// A heredoc whose body starts after the next newline.
pub(super) struct Pending {
    pub delimiter: String,
    pub quoted: bool,
    pub strip_tabs: bool,
    pub body: Rc<OnceCell<Word>>,
}

pub(super) struct Parser<'a> {
    pub source: Rc<str>,
    pub at: usize,
    pub budget: &'a mut Budget,
    pub pending: Vec<Pending>,
    /// Inside `$( )`, where a `)` can end a heredoc's last line.
    pub in_substitution: bool,
}

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

impl<'a> Parser<'a> {
    pub fn new(source: Rc<str>, budget: &'a mut Budget) -> Parsed<Self> {
        budget.spend(source.len())?;
        Ok(Self { source, at: 0, budget, pending: Vec::new(), in_substitution: false })
    }

    pub fn rest(&self) -> &str {
        &self.source[self.at..]
    }

    /// The next byte. Bash drops a backslash and its newline before it looks at anything else.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.source.as_bytes()[self.at..] {
                [b'\\', b'\n', ..] => self.at += 2,
                [byte, ..] => return Some(byte),
                [] => return None,
            }
        }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        if self.peek() != token.bytes().next() {
            return false;
        }
        let start = self.at;
        for byte in token.bytes() {
            if self.peek() != Some(byte) {
                self.at = start;
                return false;
            }
            self.at += 1;
        }
        true
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.peek();
        let start = self.at;
        let seen = self.eat(token);
        self.at = start;
        seen
    }

    /// Takes `word` if it stands alone and unquoted.
    pub fn eat_keyword(&mut self, word: &str) -> bool {
        self.peek();
        let start = self.at;
        let found = self.eat(word) && self.peek().is_none_or(ends_word);
        if !found {
            self.at = start;
        }
        found
    }

    pub fn sees_keyword(&mut self, words: &[&str]) -> bool {
        self.peek();
        let start = self.at;
        let seen = words.iter().any(|word| self.eat_keyword(word));
        self.at = start;
        seen
    }

    /// Takes ASCII bytes for as long as `wanted` accepts them.
    pub fn eat_while(&mut self, wanted: impl Fn(u8) -> bool) -> String {
        let mut taken = String::new();
        while let Some(byte) = self.peek().filter(|&byte| wanted(byte)) {
            taken.push(char::from(byte));
            self.at += 1;
        }
        taken
    }

    pub fn eat_name(&mut self) -> String {
        if self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return String::new();
        }
        self.eat_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    pub fn next_char(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    /// Skips spaces and a comment, but no newline.
    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t')) {
            self.at += 1;
        }
        if self.peek() == Some(b'#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    /// Skips newlines too, and reads the heredocs that they start.
    pub fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.heredoc_bodies()?;
            self.skip_blanks();
        }
        Ok(())
    }

    pub fn span_from(&self, start: usize) -> Span {
        Span { source: self.source.clone(), range: start..self.at }
    }

    /// Goes back to read the text in another way, at a cost.
    pub fn rewind(&mut self, start: usize) -> Parsed<()> {
        self.budget.spend(self.at - start)?;
        self.at = start;
        Ok(())
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.budget.descend()?;
        let result = parse(self);
        self.budget.ascend();
        result
    }

    /// Parses a text derived from this one.
    pub fn derived<T>(&mut self, text: &str, parse: impl FnOnce(&mut Parser) -> Parsed<T>) -> Parsed<T> {
        Parser::new(text.into(), self.budget)?.nested(|parser| parse(parser))
    }

    pub fn error_at(&self, at: usize, problem: String) -> ParseError {
        let line = 1 + self.source.as_bytes()[..at].iter().filter(|&&byte| byte == b'\n').count();
        ParseError::Syntax { line, problem }
    }

    pub fn unclosed(&self, start: usize, opener: &str) -> ParseError {
        self.error_at(start, format!("the {opener} is never closed"))
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.rest().split([' ', '\t', '\n']).next() {
            _ if self.rest().is_empty() => "the end of the text".to_owned(),
            Some("") | None => "the end of the line".to_owned(),
            Some(token) => format!("`{}`", crate::visible(&token.chars().take(20).collect::<String>())),
        };
        self.error_at(self.at, format!("expected {what}, found {found}"))
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        let found = if token == ")" { self.eat(token) } else { self.eat_keyword(token) };
        if found { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }
}
