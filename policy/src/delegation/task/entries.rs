//! One line of a section as what it grants, or the reason why it is ambiguous.

use super::{Line, MAX_BYTES, Section, prose, sentences};
use crate::acts_on_terminal;
use crate::delegation::text::{self, among, looks_like_command};

pub(super) type Reading<T> = Result<T, &'static str>;

pub(super) const TAKEN_BACK: &str = "its note may take it back";

/// `item` is the line without its list marker.
pub(super) fn read(section: Section, item: &str, bulleted: bool) -> Reading<Vec<String>> {
    if item.chars().any(|c| c != '\t' && acts_on_terminal(c)) {
        return Err("it holds invisible characters");
    }
    let owned = |entries: Vec<&str>| entries.into_iter().map(str::to_owned).collect::<Vec<_>>();
    let entries = match section {
        Section::Checks | Section::Allow => match command(item, section) {
            Ok(command) => vec![command.to_owned()],
            Err(why) => sentences::commands(item, section).unwrap_or(Err(why))?,
        },
        Section::KnownFailures => owned(known_failures(item, bulleted)?),
        Section::Surface | Section::Deletions | Section::Outputs => {
            let paths =
                sentences::paths(item, section).unwrap_or_else(|| name(item).map(|path| vec![path]))?;
            let plain = |path: &str| {
                // As in `a.py:10-20`. A surface cannot be part of a file.
                let is_lines = |lines: &str| lines.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
                let path =
                    path.rsplit_once(':').filter(|(_, lines)| is_lines(lines)).map_or(path, |found| found.0);
                path.strip_prefix("./").filter(|rest| !rest.is_empty()).unwrap_or(path).to_owned()
            };
            if paths.iter().any(|path| path.contains(' ') && looks_like_command(path)) {
                return Err("it is a command, in a section for paths");
            }
            paths.into_iter().map(plain).collect()
        }
        Section::Skills | Section::Net => vec![name(item)?.to_owned()],
        Section::Ports => ports(item)?,
    };
    if entries.iter().any(String::is_empty) { Err("it is empty") } else { Ok(entries) }
}

/// Whether what follows an entry is set off from it, and so is not the rest of a sentence.
pub(super) fn is_note(rest: &str) -> bool {
    let rest = rest.trim();
    let set_off = ["(", "-", "—", "–", "#", ":", "→", "=>", "<-", "<!--", "*(", "_("];
    rest.trim_matches(['.', ',', ';']).is_empty() || set_off.iter().any(|mark| rest.starts_with(mark))
}

/// As in `5173 (Vite)`, `localhost:5173` and `5173, 8000`.
fn ports(item: &str) -> Reading<Vec<String>> {
    let port = |word: &str| {
        let word = word.trim_matches([' ', '`', '/']).trim_start_matches("http://");
        let number = word.trim_start_matches("localhost:").trim_start_matches("127.0.0.1:");
        number.parse::<u16>().ok().filter(|port| *port > 0).map(|port| port.to_string())
    };
    let all = |text: &str| text.split(',').map(port).collect::<Option<Vec<_>>>();
    all(item).map_or_else(|| all(name(item)?).ok_or("it is not a port number"), Ok)
}

/// A path, a host or a skill.
fn name(item: &str) -> Reading<&str> {
    let quoted = [('"', '"'), ('\'', '\''), ('“', '”')]
        .iter()
        .find_map(|&(open, close)| item.strip_prefix(open)?.split_once(close));
    let (name, note) = match text::leading_span(item).or(quoted) {
        Some(found) => found,
        None => {
            let (name, note) = text::split_note(item);
            (bare_name(name, note)?, note)
        }
    };
    if !is_note(note) {
        Err("write one entry to a line, with any note in parentheses")
    } else if prose::restricts(note) || name.starts_with('!') {
        Err(TAKEN_BACK)
    } else if name.contains('\\') {
        Err("write paths with forward slashes")
    } else {
        Ok(name)
    }
}

fn bare_name<'a>(name: &'a str, note: &str) -> Reading<&'a str> {
    let name = name.trim_end_matches([',', ';']);
    let stem = name.strip_suffix('.').filter(|stem| stem.ends_with(|c: char| c != '.')).unwrap_or(name);
    let is_markup = name.contains(['`', '<', '>', '|']) || name.contains("](") || name.starts_with("~~");
    let is_bold = name.strip_prefix("**").is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    if name.contains(char::is_whitespace) || name.ends_with([':', '?', '!']) || is_markup || is_bold {
        return Err("it is prose, or a name that needs backticks");
    }
    // A lone word is a name when it looks like `src`, `LICENSE` or `Makefile`, not like `Thanks.` or `note: x`.
    let is_word = stem.chars().all(char::is_alphabetic);
    let is_capitalized = stem.starts_with(char::is_uppercase) && stem.contains(char::is_lowercase);
    let is_prose = stem != name
        || note.starts_with(':')
        || (is_capitalized && !stem.ends_with("file"))
        || among(&text::fold(stem), "tbd todo all any anything everything etc and or y o")
        || prose::restricts(stem);
    if (is_word && is_prose) || name.starts_with("...") {
        return Err("it is prose, or a name that needs backticks");
    }
    Ok(stem)
}

fn command(item: &str, section: Section) -> Reading<&str> {
    let labels =
        "test* lint* build type* format* unit integration e2e suite full focused run check* prueba* tipos";
    let is_label = |label: &str| text::words(label).iter().all(|word| among(word, labels));
    let labelled = item.split_once(':').filter(|(label, _)| !label.contains('`') && is_label(label));
    let span = text::leading_span(labelled.map_or(item, |(_, rest)| rest.trim_start_matches(['*', ' '])));
    let (command, note) = match span {
        Some(found) => found,
        None => {
            let item = item.strip_prefix("$ ").unwrap_or(item);
            // Inside quotes, a separator is part of the command.
            let (head, _) = text::split_note(&item[item.rfind(['"', '\'']).unwrap_or(0)..]);
            let (command, note) = item.split_at(item.rfind(['"', '\'']).unwrap_or(0) + head.len());
            let ends_sentence = command.strip_suffix('.').is_some_and(|s| s.ends_with(char::is_alphanumeric));
            if !looks_like_command(command)
                || command.contains('`')
                || command.ends_with(':')
                || ends_sentence
            {
                return Err("it is prose, or a command that needs backticks");
            }
            (command, note)
        }
    };
    let expects =
        text::words(note).first().is_some_and(|word| among(word, "must should debe* passes expect*"));
    if !is_note(note) && !expects {
        Err("write one command to a line, with any note in parentheses")
    } else if prose::forbids_running(note) || (section == Section::Allow && prose::restricts(note)) {
        Err(TAKEN_BACK)
    } else {
        Ok(command.strip_prefix("$ ").unwrap_or(command))
    }
}

fn known_failures(item: &str, bulleted: bool) -> Reading<Vec<&str>> {
    let is_test_name = |name: &str| {
        !looks_like_command(name)
            && (name.contains("::") || name.contains('›') || text::fold(name).contains("test"))
    };
    let first_word = item.split_whitespace().next().unwrap_or_default();
    let (name, note) = match text::leading_span(item) {
        Some(found) => found,
        None if first_word.contains(['_', '/']) || first_word.contains("::") => {
            match text::split_note(item) {
                (command, note) if looks_like_command(command) || command.contains(['›', '[']) => {
                    (command, note)
                }
                _ => (first_word.trim_end_matches([':', ',', '.']), &item[first_word.len()..]),
            }
        }
        None => {
            let (name, note) = text::split_note(item);
            let is_sentence =
                name.contains(' ') && (name.ends_with('.') || !bulleted) && !looks_like_command(name);
            if is_sentence || name.contains('`') || name.ends_with(':') {
                return Err("it is prose, or a name that needs backticks");
            }
            (name, note)
        }
    };
    let revoked =
        "must pass|must be fixed|not known|not a known|no longer|was fixed|is fixed|debe pasar|ya no";
    if text::has_phrase(&text::words(note), revoked) {
        return Err(TAKEN_BACK);
    }
    // "`pytest`: `test_a` needs a network" excuses that test, not the whole command.
    let tests: Vec<_> = text::spans(note).into_iter().filter(|span| is_test_name(span)).collect();
    Ok(if looks_like_command(name) && !tests.is_empty() { tests } else { vec![name] })
}

/// The commands of a code block, each with its first line.
pub(super) fn script<'a>(lines: &[Line<'a>]) -> Vec<(Line<'a>, Reading<String>)> {
    let starts = |line: &str, list| line.split_whitespace().next().is_some_and(|word| among(word, list));
    let Some(&first) = lines.iter().find(|line| !line.1.trim().is_empty()) else { return Vec::new() };
    let spans_lines = |line: &Line| {
        let code = without_comment(line.1.trim()).0;
        starts(code, "done fi esac }")
            || (code.contains("<<") && !code.contains("<<<"))
            || code.ends_with(" \"")
    };
    if lines.iter().any(spans_lines) {
        let margin = &first.1[..first.1.len() - first.1.trim_start().len()];
        let whole: Vec<_> = lines.iter().map(|line| line.1.strip_prefix(margin).unwrap_or(line.1)).collect();
        return vec![(first, Ok(whole.join("\n").trim().to_owned()))];
    }
    let prompted = first.1.trim_start().starts_with("$ ");
    let mut commands = Vec::new();
    // A `cd` or an `export` is no check by itself: it belongs to each command after it.
    let mut setup = String::new();
    let mut repeated_bytes = 0;
    let mut forbidden = false;
    let mut lines = lines.iter();
    while let Some(&line) = lines.next() {
        let typed = line.1.trim();
        let Some(typed) = typed.strip_prefix("$ ").or((!prompted).then_some(typed)) else { continue };
        let (code, comment) = without_comment(text::unbulleted(typed));
        if code.is_empty() {
            forbidden = prose::forbids_running(comment) || (forbidden && !comment.is_empty());
            continue;
        }
        let mut command = code.to_owned();
        while command.ends_with(['\\', '|']) || command.ends_with("&&") {
            let Some(next) = lines.next() else { break };
            command.truncate(command.trim_end_matches('\\').trim_end().len());
            command.extend([" ", without_comment(next.1.trim()).0]);
        }
        let program = command.split_whitespace().next().unwrap_or_default();
        if forbidden || prose::forbids_running(comment) {
            commands.push((line, Err("a comment may take it back")));
        } else if text::says_none(&command) && program != ":" {
        } else if program.starts_with(char::is_uppercase)
            && !program.contains(['=', '/'])
            && program != "Rscript"
        {
            commands.push((line, Err("it is prose")));
        } else if starts(&command, "cd export source .")
            && !command.contains(['&', ';'])
            && setup.len() < 1000
        {
            setup.extend([&command, " && "]);
        } else if repeated_bytes + setup.len() > MAX_BYTES {
            commands.push((
                line,
                Err("the `cd` or `export` above it is too long to repeat for so many commands"),
            ));
        } else {
            repeated_bytes += setup.len();
            commands.push((line, Ok(format!("{setup}{command}"))));
        }
    }
    commands
}

fn without_comment(line: &str) -> (&str, &str) {
    let mut quote = None;
    let mut before = ' ';
    for (at, c) in line.char_indices() {
        match (quote, c) {
            (None, '#') if before.is_whitespace() => return (line[..at].trim_end(), &line[at..]),
            (None, '\'' | '"') if before != '\\' => quote = Some(c),
            (Some(open), _) if c == open && (open == '\'' || before != '\\') => quote = None,
            _ => {}
        }
        before = c;
    }
    (line, "")
}
