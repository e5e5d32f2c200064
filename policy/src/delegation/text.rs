//! The little of Markdown, English and Spanish that tasks and handoffs share.
//!
//! Text is read by line, not as a Markdown tree: a renderer takes `**/*.py` and `__init__.py` for emphasis.

/// Drops the byte order mark, colour codes and trailing blanks, and makes line ends and spaces plain.
pub(super) fn clean(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\u{feff}' | '\u{200b}' => {}
            '\u{1b}' if chars.next_if(|next| "[(".contains(*next)).is_some() => {
                while chars.next_if(|next| (' '..='?').contains(next)).is_some() {}
                chars.next_if(|last| ('@'..='~').contains(last));
            }
            '\r' if matches!(chars.peek(), Some('\n' | '\r')) => {}
            '\r' | '\n' => {
                plain.truncate(plain.trim_end_matches([' ', '\t']).len());
                plain.push('\n');
            }
            '\u{a0}' | '\u{202f}' => plain.push(' '),
            _ => plain.push(c),
        }
    }
    plain
}

/// Lower case, without Spanish accents or curly apostrophes.
pub(super) fn fold(text: &str) -> String {
    let plain = |c| match c {
        'á' => Some('a'),
        'é' => Some('e'),
        'í' => Some('i'),
        'ó' => Some('o'),
        'ú' | 'ü' => Some('u'),
        'ñ' => Some('n'),
        '’' => Some('\''),
        '\u{300}'..='\u{36f}' => None,
        _ => Some(c),
    };
    text.chars().flat_map(char::to_lowercase).filter_map(plain).collect()
}

/// The folded words of a text, without punctuation.
pub(super) fn words(text: &str) -> Vec<String> {
    fold(text)
        .split(|c: char| !c.is_alphanumeric() && c != '\'')
        .map(|word| word.trim_matches('\'').to_owned())
        .filter(|word| !word.is_empty())
        .collect()
}

/// Whether `word` is in a list that is separated by blanks. An entry that ends in `*` is a stem.
pub(super) fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace()
        .any(|entry| entry.strip_suffix('*').map_or(entry == word, |stem| word.starts_with(stem)))
}

pub(super) fn any_among(words: &[String], list: &str) -> bool {
    words.iter().any(|word| among(word, list))
}

/// Whether one of the phrases, separated by `|`, occurs in `words`.
pub(super) fn has_phrase(words: &[String], phrases: &str) -> bool {
    phrases.split('|').any(|phrase| {
        let wanted: Vec<_> = phrase.split_ascii_whitespace().collect();
        words.windows(wanted.len()).any(|run| run.iter().zip(&wanted).all(|(word, one)| among(word, one)))
    })
}

pub(super) fn is_negation(word: &str) -> bool {
    word.ends_with("n't")
        || among(word, "no not never none nothing cannot dont without nunca jamas sin ni nada ningun*")
}

/// Whether the text is one of the ways to leave a list empty.
pub(super) fn says_none(text: &str) -> bool {
    let head = split_note(text.trim_matches(['(', ')', '_', '*', '`', '"', ' '])).0;
    let words = words(head);
    match words.as_slice() {
        [] => !head.contains(['*', '.', '/']),
        [n, a] if n == "n" && a == "a" => true,
        _ if head.contains(['/', '_', '`']) || head.trim_end_matches('.').contains('.') => false,
        [only] if among(only, "no na nil null empty vacio") => true,
        [first, ..] => {
            among(first, "none nothing ninguno ninguna ningun nada")
                || has_phrase(&words, "no known|no hay|no aplica|not applicable")
        }
    }
}

pub(super) fn indent(line: &str) -> usize {
    line.chars().take_while(|c| matches!(c, ' ' | '\t')).map(|c| if c == '\t' { 4 } else { 1 }).sum()
}

/// What follows a list marker and its check box, if the line has one.
pub(super) fn bullet(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let numbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = if numbered.len() < line.len() {
        numbered.strip_prefix(['.', ')'])?
    } else {
        line.strip_prefix(['-', '*', '+', '•', '–', '—'])?
    };
    let rest = rest.strip_prefix([' ', '\t'])?.trim_start();
    Some(["[ ] ", "[x] ", "[X] "].iter().find_map(|mark| rest.strip_prefix(mark)).unwrap_or(rest).trim())
}

pub(super) fn unbulleted(line: &str) -> &str {
    bullet(line).unwrap_or(line.trim())
}

/// The level and the title of a `#` heading.
pub(super) fn heading(line: &str) -> Option<(usize, &str)> {
    let marked = line.trim_start();
    let title = marked.trim_start_matches('#');
    let level = marked.len() - title.len();
    let spaced = level > 1 || title.is_empty() || title.starts_with([' ', '\t']);
    (indent(line) < 4 && (1..=6).contains(&level) && spaced)
        .then(|| (level, title.trim().trim_end_matches('#').trim()))
}

/// A horizontal rule, or the underline of a heading.
pub(super) fn is_rule(line: &str) -> bool {
    let line = line.trim();
    line.len() >= 3 && ['-', '=', '*', '_'].iter().any(|&mark| line.chars().all(|c| c == mark))
}

/// The mark, its length and the language of a line that opens or closes a code fence.
pub(super) fn fence(line: &str) -> Option<(char, usize, &str)> {
    let line = unbulleted(line);
    let mark = line.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let info = line.trim_start_matches(mark);
    let length = line.len() - info.len();
    (length >= 3 && !info.contains(mark)).then(|| (mark, length, info.trim()))
}

/// Where a line stands with respect to code fences.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fenced {
    Outside,
    Opens,
    Inside,
    Closes,
}

/// Follows code fences from line to line.
#[derive(Default)]
pub(super) struct Fences(Option<(char, usize)>);

impl Fences {
    pub fn step(&mut self, line: &str) -> Fenced {
        match (self.0, fence(line)) {
            (None, None) => Fenced::Outside,
            (None, Some((mark, length, _))) => {
                self.0 = Some((mark, length));
                Fenced::Opens
            }
            (Some((open, least)), Some((mark, length, ""))) if mark == open && length >= least => {
                self.0 = None;
                Fenced::Closes
            }
            (Some(_), _) => Fenced::Inside,
        }
    }
}

/// The code span that the text starts with, bold or not, and what follows it.
pub(super) fn leading_span(text: &str) -> Option<(&str, &str)> {
    let bold = text.strip_prefix("**");
    let text = bold.unwrap_or(text);
    let body = text.trim_start_matches('`');
    let ticks = &text[..text.len() - body.len()];
    if ticks.is_empty() || ticks.len() > 3 {
        return None;
    }
    let (code, rest) = body.split_once(ticks)?;
    Some((code.trim(), bold.and_then(|_| rest.strip_prefix("**")).unwrap_or(rest)))
}

/// Every code span of a line.
pub(super) fn spans(mut text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while let Some((code, rest)) = text.find('`').and_then(|at| leading_span(&text[at..])) {
        found.push(code);
        text = rest;
    }
    found
}

/// Splits `thing (note)`, `thing - note` and their kin. The note keeps its separator.
pub(super) fn split_note(text: &str) -> (&str, &str) {
    let separators = [" (", " - ", " — ", " – ", "—", " # ", ": ", " → ", " -> ", " => ", " <- ", "\t"];
    let at = separators.iter().filter_map(|separator| text.find(separator)).min().unwrap_or(text.len());
    (text[..at].trim_end(), &text[at..])
}

/// Whether text outside backticks reads as a command, not as a sentence ("make sure that it passes").
pub(super) fn looks_like_command(text: &str) -> bool {
    const PROGRAMS: &str = "cargo rustc go gofmt golangci-lint make just task cmake ctest ninja bazel npm npx \
        pnpm yarn bun bunx deno node tsc jest vitest eslint prettier python python2* python3* pytest tox nox uv uvx \
        poetry pip pip3 ruff mypy pyright black flake8 mvn gradle dotnet swift mix bundle rake rspec ruby php \
        composer phpunit bash sh shellcheck git cd env timeout grep rg cat ls diff curl portero test ./* .venv/* \
        venv/* node_modules/* vendor/bin/* bin/* /usr/* /bin/*";
    const PROSE: &str = "the sure that should must is are was to and with if of it your through passes fails \
        que el la los las de con y debe deben";
    let unquoted = text.split(['"', '\'']).next().unwrap_or_default();
    let mut words = unquoted.split_whitespace().skip_while(|word| word.find('=').is_some_and(|at| at > 0));
    words.next().is_some_and(|program| among(program, PROGRAMS)) && !words.any(|word| among(word, PROSE))
}

/// Words separated by single spaces.
pub(super) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Untrusted text for a message: one line, of bounded length.
pub(super) fn excerpt(text: &str) -> String {
    cut(text, 160)
}

pub(super) fn cut(text: &str, characters: usize) -> String {
    let text = text.trim();
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", crate::visible(&text[..end])),
        None => crate::visible(text),
    }
}

/// A command or a path as a message quotes it.
pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", excerpt(&squeeze(text)))
}

/// The first few of a list, for a message.
pub(super) fn some<T: ToString>(items: &[T]) -> String {
    let shown: Vec<_> = items.iter().take(5).map(|item| excerpt(&item.to_string())).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub(super) fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
