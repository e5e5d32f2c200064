//! Whether a `sed` or `awk` script starts commands, which makes it more than a filter.

use std::iter::Peekable;
use std::str::Chars;

use super::table::Language;

type Text<'a> = Peekable<Chars<'a>>;

pub(super) fn executes(language: Language, script: &str) -> bool {
    match language {
        Language::Awk => awk_executes(script),
        Language::Sed => sed_executes(script),
    }
}

/// Skips past the next unescaped `end`. In a regular expression, brackets hide it.
fn skip_past(text: &mut Text, end: char, is_regex: bool) {
    while let Some(c) = text.next().filter(|&c| c != end) {
        if c == '\\' {
            text.next();
        } else if c == '[' && is_regex {
            text.next_if_eq(&'^');
            text.next_if_eq(&']');
            text.find(|&c| c == ']');
        }
    }
}

/// Looks for `system` and for pipes, outside strings and regular expressions.
fn awk_executes(script: &str) -> bool {
    let mut text = script.chars().peekable();
    let mut code = String::new();
    while let Some(c) = text.next() {
        match c {
            '"' => skip_past(&mut text, '"', false),
            '#' => skip_past(&mut text, '\n', false),
            // After an operand, a slash divides.
            '/' if code.ends_with("print")
                || !code.ends_with(|c: char| c.is_alphanumeric() || "_)]\"".contains(c)) =>
            {
                skip_past(&mut text, '/', true);
            }
            '|' if text.next_if_eq(&'|').is_none() => return true,
            ' ' | '\t' => continue,
            _ => {}
        }
        code.push(c);
    }
    code.contains("system(") || code.contains("@load")
}

/// Looks for GNU's `e` command, and the `e` flag of `s`.
fn sed_executes(script: &str) -> bool {
    let mut text = script.chars().peekable();
    while let Some(c) = text.next() {
        match c {
            'e' => return true,
            '/' => skip_past(&mut text, '/', true),
            '\\' => text.next().into_iter().for_each(|end| skip_past(&mut text, end, true)),
            's' | 'y' => {
                let Some(end) = text.next() else { break };
                skip_past(&mut text, end, c == 's');
                skip_past(&mut text, end, false);
            }
            'a' | 'i' | 'c' | 'r' | 'R' | 'w' | 'W' | '#' if c != 'i' || starts_text(&mut text) => {
                skip_past(&mut text, '\n', false);
            }
            ':' | 'b' | 't' | 'T' => drop(text.find(|c| matches!(c, ';' | '\n'))),
            _ => {}
        }
    }
    false
}

/// Tells the `i` command from the `i` flag, after which the script goes on.
fn starts_text(text: &mut Text) -> bool {
    let mut ahead = text.clone().take(8).skip_while(|c| "gpeIMm".contains(*c));
    ahead.next().is_some_and(|c| !matches!(c, ';' | '}' | '\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_starts_commands_executes() {
        for script in ["{print $1 \" | \" $2}", "/a|b/ || $1 ~ /[/|]/", "{print $1 / 2, \"system(\"}"] {
            assert!(!awk_executes(script), "{script}");
        }
        for script in ["BEGIN{system (\"id\")}", "{print | \"sh\"}", "{x = a / 2; \"id\" | getline}"] {
            assert!(awk_executes(script), "{script}");
        }
        for script in ["s/e/e/gi;s|[|]e|e|", "/^use/,/end/p", "1i see", "$a the\\\nend", ":e;be", "y/e/e/"] {
            assert!(!sed_executes(script), "{script}");
        }
        for script in ["1e id", "s/a/id/e", "s/a/id/ie", "/x/{p;e\n}"] {
            assert!(sed_executes(script), "{script}");
        }
    }
}
