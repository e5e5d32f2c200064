//! Words: quotes, expansions and substitutions.

use super::escapes::unescape;
use super::reader::{ParseError, Parsed, Parser, ends_word};
use super::syntax::{List, Part, Word};

fn push_text(parts: &mut Vec<Part>, more: &str, is_quoted: bool) {
    match parts.last_mut() {
        Some(Part::Text { text, quoted }) if *quoted == is_quoted => text.push_str(more),
        _ => parts.push(Part::Text { text: more.to_owned(), quoted: is_quoted }),
    }
}

fn into_lists(parts: Vec<Part>) -> Vec<List> {
    let lists = parts.into_iter().flat_map(|part| match part {
        Part::Text { .. } => Vec::new(),
        Part::Expansion { lists, .. } => lists,
    });
    lists.collect()
}

impl Parser<'_> {
    pub(super) fn word(&mut self) -> Parsed<Word> {
        self.rest_of_word(self.at, Vec::new())
    }

    pub(super) fn rest_of_word(&mut self, start: usize, mut parts: Vec<Part>) -> Parsed<Word> {
        self.budget.count_node()?;
        while let Some(byte) = self.peek() {
            let last = match parts.last() {
                Some(Part::Text { text, quoted: false }) => text.bytes().last(),
                _ => None,
            };
            match (last, byte) {
                (Some(b'?' | b'*' | b'+' | b'@' | b'!'), b'(') => self.group(&mut parts)?,
                // The array of `declare a=(1 2)`.
                (Some(b'='), b'(') => self.array(&mut parts)?,
                _ if self.process_substitution(&mut parts)? => {}
                _ if ends_word(byte) => break,
                _ => self.piece(&mut parts)?,
            }
        }
        parts.shrink_to_fit();
        Ok(Word { parts, span: self.span_from(start) })
    }

    /// The right side of `=~`, where `|` and parentheses belong to the word.
    pub(super) fn regex(&mut self) -> Parsed<Word> {
        let (start, mut parts) = (self.at, Vec::new());
        loop {
            match self.peek() {
                Some(b'(') => self.group(&mut parts)?,
                _ if self.process_substitution(&mut parts)? => {}
                Some(byte) if byte == b'|' || !ends_word(byte) => self.piece(&mut parts)?,
                _ => return Ok(Word { parts, span: self.span_from(start) }),
            }
        }
    }

    /// One quotation, expansion or run of plain text, outside double quotes.
    fn piece(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        if self.eat("\\") {
            let escaped = self.next_char().unwrap_or('\\');
            push_text(parts, escaped.encode_utf8(&mut [0; 4]), true);
        } else if self.eat("'") {
            push_text(parts, &self.single_quoted()?, true);
        } else if self.eat("$'") {
            push_text(parts, &self.ansi_quoted()?, true);
        } else if self.eat("\"") || self.eat("$\"") {
            self.double_quoted(parts)?;
        } else if !self.expansion(parts, false)? {
            let is_special = |byte| ends_word(byte) || b"\\'\"$`[]}".contains(&byte);
            self.plain_run(parts, false, is_special);
            return Ok(());
        }
        self.budget.count_node()
    }

    /// At least one character, and then all up to a special byte.
    fn plain_run(&mut self, parts: &mut Vec<Part>, quoted: bool, is_special: impl Fn(u8) -> bool) {
        let rest = self.rest();
        let length = rest.bytes().skip(1).position(is_special).map_or(rest.len(), |at| at + 1);
        push_text(parts, &rest[..length], quoted);
        self.at += length;
    }

    fn single_quoted(&mut self) -> Parsed<String> {
        let (text, _) = self.rest().split_once('\'').ok_or_else(|| self.unclosed(self.at, "single quote"))?;
        let text = text.to_owned();
        self.at += text.len() + 1;
        Ok(text)
    }

    /// The raw text up to an unescaped `closer`, which is taken too.
    fn escaped_until(&mut self, closer: u8, opener: &str) -> Parsed<String> {
        let start = self.at;
        let mut end = start;
        loop {
            match self.source.as_bytes().get(end) {
                None => return Err(self.unclosed(start, opener)),
                Some(&byte) if byte == closer => break,
                Some(b'\\') => end += 2,
                Some(_) => end += 1,
            }
        }
        self.at = end + 1;
        Ok(self.source[start..end].to_owned())
    }

    fn ansi_quoted(&mut self) -> Parsed<String> {
        Ok(unescape(&self.escaped_until(b'\'', "single quote")?))
    }

    fn double_quoted(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at;
        push_text(parts, "", true);
        while !self.eat("\"") {
            if self.peek().is_none() {
                return Err(self.unclosed(start, "double quote"));
            }
            self.quoted_piece(parts, b"$`\\\"")?;
        }
        Ok(())
    }

    /// The whole text as an unquoted heredoc's body.
    pub(super) fn expanded_text(&mut self) -> Parsed<Vec<Part>> {
        let mut parts = Vec::new();
        while self.peek().is_some() {
            self.quoted_piece(&mut parts, b"$`\\")?;
        }
        Ok(parts)
    }

    fn quoted_piece(&mut self, parts: &mut Vec<Part>, special: &[u8]) -> Parsed<()> {
        let bytes = self.rest().as_bytes();
        match (bytes[0], bytes.get(1).copied()) {
            (b'\\', Some(escaped)) if special.contains(&escaped) => {
                push_text(parts, &self.rest()[1..2], true);
                self.at += 2;
            }
            (b'`', _) => self.backticks(parts, true, special)?,
            _ if self.expansion(parts, true)? => {}
            _ => self.plain_run(parts, true, |byte| matches!(byte, b'$' | b'`' | b'\\' | b'"')),
        }
        Ok(())
    }

    fn push_expansion(
        &mut self,
        parts: &mut Vec<Part>,
        start: usize,
        quoted: bool,
        lists: Vec<List>,
    ) -> Parsed<()> {
        parts.push(Part::Expansion { lists, quoted, span: self.span_from(start) });
        self.budget.count_node()
    }

    /// Reads what starts with `$` or a backtick, if that is an expansion.
    fn expansion(&mut self, parts: &mut Vec<Part>, quoted: bool) -> Parsed<bool> {
        if self.sees("`") {
            return self.backticks(parts, quoted, b"$`\\").map(|()| true);
        }
        let start = self.at;
        if !self.eat("$") {
            return Ok(false);
        }
        let lists = match self.peek() {
            Some(b'(' | b'{' | b'[') => self.nested(|parser| parser.bracketed_expansion(quoted))?,
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => {
                self.at += 1;
                Vec::new()
            }
            _ if !self.eat_name().is_empty() => Vec::new(),
            _ => return self.rewind(start).map(|()| false),
        };
        self.push_expansion(parts, start, quoted, lists).map(|()| true)
    }

    fn bracketed_expansion(&mut self, quoted: bool) -> Parsed<Vec<List>> {
        if let Some(lists) = self.arithmetic()? {
            Ok(lists)
        } else if self.eat("(") {
            self.substitution(")")
        } else if self.eat("[") {
            self.enclosed(Some(b'['), b']', true)
        } else if ["{ ", "{\t", "{\n", "{|"].iter().any(|opener| self.eat(opener)) {
            // Bash 5.3 runs `${ command; }` without a subshell.
            self.substitution("}")
        } else {
            self.eat("{");
            self.enclosed(None, b'}', quoted)
        }
    }

    fn substitution(&mut self, closer: &str) -> Parsed<Vec<List>> {
        // A newline in here does not start the heredocs of the line outside.
        let outer = (std::mem::take(&mut self.pending), std::mem::replace(&mut self.in_substitution, true));
        let list = self.list()?;
        let unfinished = !self.pending.is_empty();
        (self.pending, self.in_substitution) = outer;
        if unfinished {
            // Versions of bash disagree on where such a body lies.
            Err(self.error_at(self.at, "a heredoc must end inside the substitution that starts it".into()))
        } else if self.eat(closer) {
            Ok(vec![list])
        } else {
            Err(self.expected(&format!("`{closer}`")))
        }
    }

    fn process_substitution(&mut self, parts: &mut Vec<Part>) -> Parsed<bool> {
        let start = self.at;
        if !(self.eat("<(") || self.eat(">(")) {
            return Ok(false);
        }
        let lists = self.nested(|parser| parser.substitution(")"))?;
        self.push_expansion(parts, start, false, lists).map(|()| true)
    }

    fn backticks(&mut self, parts: &mut Vec<Part>, quoted: bool, escapable: &[u8]) -> Parsed<()> {
        let start = self.at;
        self.at += 1;
        let raw = self.escaped_until(b'`', "backtick")?;
        let mut script = String::with_capacity(raw.len());
        let mut chars = raw.chars().peekable();
        while let Some(c) = chars.next() {
            if c == '\\' && chars.next_if_eq(&'\n').is_some() {
                continue;
            }
            let escaped =
                chars.next_if(|&next| c == '\\' && next.is_ascii() && escapable.contains(&(next as u8)));
            script.push(escaped.unwrap_or(c));
        }
        let list = self.derived(&script, |parser| parser.script())?;
        self.push_expansion(parts, start, quoted, vec![list])
    }

    /// `((` starts arithmetic only if its two parentheses close together; otherwise it opens subshells.
    fn arithmetic(&mut self) -> Parsed<Option<Vec<List>>> {
        let start = self.at;
        if !self.eat("((") {
            return Ok(None);
        }
        let lists = self.enclosed(Some(b'('), b')', true)?;
        if self.eat(")") { Ok(Some(lists)) } else { self.rewind(start).map(|()| None) }
    }

    pub(super) fn arithmetic_word(&mut self) -> Parsed<Option<Word>> {
        let (start, mut parts) = (self.at, Vec::new());
        let Some(lists) = self.arithmetic()? else { return Ok(None) };
        self.push_expansion(&mut parts, start, true, lists)?;
        Ok(Some(Word { parts, span: self.span_from(start) }))
    }

    pub(super) fn subscript(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at;
        self.eat("[");
        let lists = self.enclosed(Some(b'['), b']', true)?;
        self.push_expansion(parts, start, false, lists)
    }

    /// The parentheses of an extended glob or a regular expression.
    fn group(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at;
        self.eat("(");
        let lists = self.enclosed(Some(b'('), b')', false)?;
        self.push_expansion(parts, start, false, lists)
    }

    pub(super) fn array(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at;
        self.eat("(");
        let mut inner = Vec::new();
        self.nested(|parser| {
            loop {
                parser.skip_lines()?;
                if !parser.sees_word() {
                    return parser.expect(")");
                }
                let (start, mut key) = (parser.at, Vec::new());
                if parser.sees("[") {
                    parser.subscript(&mut key)?;
                }
                inner.extend(parser.rest_of_word(start, key)?.parts);
            }
        })?;
        self.push_expansion(parts, start, false, into_lists(inner))
    }

    /// The commands in the text up to the matching `closer`. Where that text is expanded `as_quoted`,
    /// single quotes hide the closer but stop no substitution.
    fn enclosed(&mut self, opener: Option<u8>, closer: u8, as_quoted: bool) -> Parsed<Vec<List>> {
        let start = self.at;
        let (mut open, mut parts) = (1_usize, Vec::new());
        while open > 0 {
            match self.peek() {
                None => return Err(self.error_at(start, format!("a `{}` is missing", char::from(closer)))),
                Some(byte) if byte == closer => (open, self.at) = (open - 1, self.at + 1),
                byte if byte == opener => (open, self.at) = (open + 1, self.at + 1),
                Some(b'\'') if as_quoted => {
                    self.at += 1;
                    let text = self.single_quoted()?;
                    match self.derived(&text, |parser| parser.expanded_text()) {
                        Ok(inner) => parts.extend(inner),
                        Err(ParseError::Syntax { .. }) => self.budget.count_node()?,
                        Err(limit) => return Err(limit),
                    }
                }
                _ if !as_quoted && self.process_substitution(&mut parts)? => {}
                _ if as_quoted && self.expansion(&mut parts, true)? => {}
                _ => self.piece(&mut parts)?,
            }
        }
        Ok(into_lists(parts))
    }
}
