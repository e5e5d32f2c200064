//! Secrets that are known by the name before them: assignments, flags, headers and JSON members.

use super::{Spans, mark_expanding, run_end};

/// A name is secret if one of its parts ends so, as `PGPASSWORD` does.
const ENDINGS: [&str; 12] = [
    "accesskey",
    "apikey",
    "authorization",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];
/// Or if a part is one of these, which also end innocent words.
const WORDS: [&str; 10] = ["auth", "cookie", "creds", "dsn", "key", "pass", "pat", "pw", "pwd", "secrets"];
/// Or if it ends so, in capitals: in lower case these are common in code. The built-in policy withholds such variables.
const VARIABLE_ENDINGS: [&str; 9] = [
    "_JWT",
    "_KEYS",
    "BEARER",
    "BW_SESSION",
    "CONNECTION_STRING",
    "OP_SESSION",
    "PASSWORDS",
    "SECRETVALUE",
    "WEBHOOK_URL",
];
/// Unless its last part says that the value is only about a secret.
const ABOUT: [&str; 10] =
    ["count", "dir", "file", "length", "limit", "name", "path", "sock", "stdin", "type"];
const SCHEMES: [&str; 6] = ["apikey", "basic", "bearer", "digest", "negotiate", "token"];
/// Programs with a short flag for a password.
const SHORT_FLAGS: [(&str, &str); 8] = [
    ("login", "-p"),
    ("mariadb", "-p"),
    ("mongosh", "-p"),
    ("mysql", "-p"),
    ("mysqldump", "-p"),
    ("redis-cli", "-a"),
    ("sshpass", "-p"),
    ("twine", "-p"),
];

pub fn find(text: &str, spans: &mut Spans) {
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let (mut start, mut previous, mut short_flag) = (0, "", None::<&str>);
    let mut is_curl = false;
    while start < text.len() {
        let end = run_end(text, start, in_name);
        if end == start {
            if b";|&\n".contains(&text.as_bytes()[start]) && !text[..start].ends_with('\\') {
                (short_flag, is_curl) = (None, false);
            }
            start += 1;
            continue;
        }
        let name = &text[start..end];
        let next_word = after_blanks(text, end);
        is_curl |= name == "curl";
        let resume = if let Some(flag) = short_flag.take_if(|flag| name.starts_with(*flag)) {
            let is_attached = next_word == end || name != flag;
            mark_word(text, if is_attached { start + flag.len() } else { next_word }, spans)
        } else if is_curl && name.len() > 2 && name.starts_with("-u") {
            mark_user_password(text, start + 2, spans)
        } else if matches!(name, "-u" | "-U" | "--user" | "--proxy-user")
            || is_curl && name.starts_with('-') && !name.starts_with("--") && name.ends_with('u')
        {
            mark_user_password(text, run_end(text, end, |byte| b" =\"'".contains(&byte)), spans)
        } else if name == "Bearer" && next_word > end {
            mark_word(text, next_word, spans)
        } else if is_secret(name) || name == "key" && text[..start].ends_with(['?', '&']) {
            mark_value(text, start, end, previous, spans)
        } else {
            short_flag = SHORT_FLAGS.iter().find(|known| known.0 == name).map(|known| known.1).or(short_flag);
            end
        };
        (start, previous) = (resume.max(end), name);
    }
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// Where the next word starts, also on a continued line.
fn after_blanks(text: &str, start: usize) -> usize {
    let mut at = run_end(text, start, is_blank);
    while text[at..].starts_with("\\\n") {
        at = run_end(text, at + 2, is_blank);
    }
    at
}

fn is_secret(name: &str) -> bool {
    if name == "TOKENS" || VARIABLE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return true;
    }
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut after_lowercase = false;
    for c in name.chars() {
        if after_lowercase && c.is_ascii_uppercase() {
            spaced.push('_');
        }
        after_lowercase = c.is_ascii_lowercase();
        spaced.push(c.to_ascii_lowercase());
    }
    let parts = || spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|part| !part.is_empty());
    !matches!(name, "key" | "--key" | "PWD" | "pwd")
        && !name.starts_with("--no-")
        && parts().any(|part| WORDS.contains(&part) || ENDINGS.iter().any(|ending| part.ends_with(ending)))
        && !parts().next_back().is_some_and(|last| ABOUT.contains(&last))
}

/// Marks the value of the secret name at `start..end`, if it has one. Returns where to read on.
fn mark_value(text: &str, start: usize, end: usize, previous: &str, spans: &mut Spans) -> usize {
    let (before, name) = (&text[..start], &text[start..end]);
    let after_name = run_end(text, end, |byte| b"\\\"']".contains(&byte));
    let sign = after_blanks(text, after_name);
    let rest = &text[sign..];
    let is_password = name.to_ascii_lowercase().ends_with("password");
    let is_prose = !is_password
        && name.bytes().all(|byte| byte.is_ascii_lowercase())
        && name != "authorization"
        && before.strip_suffix(' ').is_some_and(|before| before.ends_with(|c: char| c.is_alphabetic()));
    let mut value = match rest.as_bytes() {
        [b'=', b'=' | b'~', ..] | [b':', b':', ..] => return end,
        // `TOKEN= command` sets nothing, and the command must stay.
        [b'=', b'\\', b'\n', ..] if sign == end => sign + 3,
        [b'=', ..] if sign == end => sign + 1,
        [b'=', b'>', ..] | [b':' | b'+' | b'?', b'=', ..] => run_end(text, sign + 2, is_blank),
        [b'=', ..] => run_end(text, sign + 1, is_blank),
        [b':', ..] if !is_prose => run_end(text, sign + 1, is_blank),
        [first, ..] if sign > end && after_name == end && *first != b'-' => {
            let is_sql =
                is_password && *first == b'\'' && !previous.contains("grep") && !previous.starts_with('-');
            let takes_value =
                name.starts_with('-') || name.starts_with("_auth") || previous == "set" || is_sql;
            return if takes_value { mark_word(text, sign, spans) } else { end };
        }
        _ => return end,
    };
    let scheme = run_end(text, value, |byte| byte.is_ascii_alphabetic());
    let after_scheme = run_end(text, scheme, |byte| b" \\".contains(&byte));
    if rest.starts_with(':')
        && after_scheme > scheme
        && SCHEMES.contains(&&*text[value..scheme].to_ascii_lowercase())
    {
        value = after_scheme;
    }
    // In 'Cookie: a=1; b=2' the value runs to the quote. In bash -c 'TOKEN=1 make' it does not.
    let is_script = previous == "eval" || previous.starts_with('-') && previous.ends_with('c');
    let enclosing = match before.as_bytes() {
        _ if is_script || after_name > end => None,
        [.., b' ' | b'=' | b'H' | b'(' | b'[', quote @ (b'"' | b'\'')] | [quote @ (b'"' | b'\'')] => {
            Some(*quote)
        }
        _ => None,
    };
    match enclosing.and_then(|quote| Some((quote, closing(text, value, quote)?))) {
        Some((quote, close)) if !text[value..close].contains('\n') => {
            mark_quoted(text, value, close, quote, spans)
        }
        _ => mark_word(text, value, spans),
    }
}

/// As in `curl -u name:password`, but not `docker run -u 1000:1000`.
fn mark_user_password(text: &str, start: usize, spans: &mut Spans) -> usize {
    let colon = run_end(text, start, |byte| byte.is_ascii_alphanumeric() || b"_-.@$".contains(&byte));
    let rest = &text[colon..];
    if rest.starts_with(':') && !rest.starts_with("://") && text[start..colon].parse::<u32>().is_err() {
        return mark_word(text, colon + 1, spans);
    }
    start
}

/// Marks the shell word at `start`, and leaves its quotes. Returns where it ends.
fn mark_word(text: &str, start: usize, spans: &mut Spans) -> usize {
    let bytes = text.as_bytes();
    let mut at = start;
    loop {
        let opening = match bytes[at..] {
            [b'$', b'\'', ..] | [b'\\', b'"', ..] => 2,
            [b'\'' | b'"', ..] => 1,
            _ => 0,
        };
        let end = if opening == 0 {
            let end = bare_end(bytes, at);
            (end > at && mark_expanding(text, at..end, spans) == end).then_some(end)
        } else {
            let (quote, inside) = (bytes[at + opening - 1], at + opening);
            // A quote that ends the word closes one that was opened before the name.
            let ends_word = match bytes[inside..] {
                [] | [b' ' | b'\t' | b'\n', ..] | [b';' | b'|' | b')', b' ' | b'\n', ..] => true,
                // A password may well begin with one of these.
                [next, ..] => at > start && b";&|),}]".contains(&next),
            };
            if ends_word {
                return at;
            }
            let close = match bytes[at] {
                b'\\' => text[inside..].find("\\\"").map(|length| inside + length),
                _ => closing(text, inside, quote),
            };
            match close {
                Some(close) => (mark_quoted(text, inside, close, quote, spans) == close)
                    .then_some(close + if bytes[at] == b'\\' { 2 } else { 1 }),
                None => Some(inside),
            }
        };
        match end {
            Some(end) if !bytes[end..].starts_with(b",") && !bytes[end..].starts_with(b"}") => at = end,
            Some(end) => return end,
            None => return at,
        }
    }
}

fn bare_end(bytes: &[u8], mut at: usize) -> usize {
    loop {
        match bytes[at..] {
            [] | [b'\\', b'"' | b'\n', ..] | [b'$', b'(', ..] => return at,
            [b'\\', _, ..] => at += 2,
            [byte, ..] if byte.is_ascii_whitespace() || b";&|<>()`\"'".contains(&byte) => return at,
            _ => at += 1,
        }
    }
}

fn closing(text: &str, mut at: usize, quote: u8) -> Option<usize> {
    loop {
        match *text.as_bytes().get(at)? {
            b'\\' if quote == b'"' => at += 2,
            byte if byte == quote => return Some(at),
            _ => at += 1,
        }
    }
}

fn mark_quoted(text: &str, start: usize, end: usize, quote: u8, spans: &mut Spans) -> usize {
    if quote == b'"' {
        return mark_expanding(text, start..end, spans);
    }
    spans.extend((end > start).then_some(start..end));
    end
}
