//! Redirections and heredocs.

use std::rc::Rc;

use super::reader::{Parsed, Parser, Pending};
use super::syntax::{Part, Redirect, Target, Word};

/// The longer of two that start alike comes first.
const OPERATORS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];

impl Parser<'_> {
    pub(super) fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        if !matches!(self.peek(), Some(b'<' | b'>' | b'&' | b'{' | b'0'..=b'9')) {
            return Ok(None);
        }
        let start = self.at;
        let mut descriptor = self.eat_while(|byte| byte.is_ascii_digit());
        if descriptor.is_empty() && self.eat("{") {
            descriptor = self.eat_name();
            if descriptor.is_empty() || !self.eat("}") {
                return self.rewind(start).map(|()| None);
            }
        }
        let other = self.sees("<(") || self.sees(">(") || (!descriptor.is_empty() && self.sees("&"));
        let Some(operator) = OPERATORS.into_iter().find(|operator| !other && self.eat(operator)) else {
            return self.rewind(start).map(|()| None);
        };
        let word = self.required_word(&format!("a word after `{operator}`"))?;
        let names_descriptor = || word.text().bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let target = match operator {
            "<<<" => Target::HereString(word),
            "<<" | "<<-" => {
                let body = Rc::default();
                self.pending.push(Pending {
                    delimiter: word.text(),
                    quoted: word.parts.iter().any(Part::is_quoted),
                    strip_tabs: operator == "<<-",
                    body: Rc::clone(&body),
                });
                Target::Heredoc(body)
            }
            "<&" => Target::Descriptor(word),
            ">&" if names_descriptor() => Target::Descriptor(word),
            "<" => Target::Read(word),
            _ => Target::Write(word),
        };
        let stdin = descriptor == "0" || (descriptor.is_empty() && operator.starts_with('<'));
        Ok(Some(Redirect { target, stdin, span: self.span_from(start) }))
    }

    pub(super) fn heredoc_bodies(&mut self) -> Parsed<()> {
        for heredoc in std::mem::take(&mut self.pending) {
            let start = self.at;
            let text = self.heredoc_text(&heredoc);
            let parts = if heredoc.quoted {
                vec![Part::Text { text, quoted: true }]
            } else {
                self.derived(&text, |parser| parser.expanded_text())?
            };
            heredoc.body.get_or_init(|| Word { parts, span: self.span_from(start) });
        }
        Ok(())
    }

    /// As in bash, the end of the text ends a heredoc too.
    fn heredoc_text(&mut self, heredoc: &Pending) -> String {
        let mut text = String::new();
        while !self.rest().is_empty() {
            if heredoc.strip_tabs {
                self.at = self.source.len() - self.rest().trim_start_matches('\t').len();
            }
            let (start, kept) = (self.at, text.len());
            self.heredoc_line(heredoc.quoted, &mut text);
            match text[kept..].strip_prefix(&heredoc.delimiter) {
                Some("") => {}
                // Bash accepts `EOF)` as the end of both the heredoc and the substitution.
                Some(after)
                    if self.in_substitution
                        && after.contains(')')
                        && self.source[start..].starts_with(&heredoc.delimiter) =>
                {
                    self.at = start + heredoc.delimiter.len();
                }
                _ => {
                    text.push('\n');
                    continue;
                }
            }
            text.truncate(kept);
            break;
        }
        text
    }

    /// Appends one line, without its newline. Unless it is `raw`, a last backslash joins the next.
    fn heredoc_line(&mut self, raw: bool, text: &mut String) {
        loop {
            let rest = self.rest();
            let line = rest.split_once('\n').map_or(rest, |(line, _)| line);
            let joined = !raw && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
            text.push_str(&line[..line.len() - usize::from(joined)]);
            self.at += rest.len().min(line.len() + 1);
            if !joined {
                return;
            }
        }
    }
}
