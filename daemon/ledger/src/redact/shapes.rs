//! Secrets that are known by their own shape.

use super::{Spans, mark_expanding, run_end};

/// How well-known services begin their tokens.
const PREFIXES: [&str; 20] = [
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "pypi-",
    "rk_live_",
    "sk-",
    "sk_live_",
    "sk_test_",
    "xoxb-",
    "xoxp-",
];

pub fn find(text: &str, spans: &mut Spans) {
    grant_tokens(text, spans);
    service_tokens(text, spans);
    private_keys(text, spans);
    database_names(text, spans);
    let mut schemes = text.match_indices("://").map(|(at, _)| at).peekable();
    while let Some(at) = schemes.next() {
        url_password(&text[..schemes.peek().copied().unwrap_or(text.len())], at + 3, spans);
    }
}

/// Go's MySQL driver takes `user:password@tcp(host)/name`, with no scheme.
fn database_names(text: &str, spans: &mut Spans) {
    let mut from = 0;
    for (at, _) in text.match_indices("@tcp(") {
        let start = text[from..at].rfind([' ', '\t', '\n', '"', '\'']).map_or(from, |blank| from + blank + 1);
        if let Some(colon) = text[start..at].find(':') {
            mark_expanding(text, start + colon + 1..at, spans);
        }
        from = at;
    }
}

fn grant_tokens(text: &str, spans: &mut Spans) {
    for (at, prefix) in text.match_indices("pt_") {
        let end = run_end(text, at + prefix.len(), |byte| byte.is_ascii_hexdigit());
        // Half of a token is too much to give away.
        if end - at - prefix.len() >= 16 {
            spans.push(at..end);
        }
    }
}

fn service_tokens(text: &str, spans: &mut Spans) {
    let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let mut start = 0;
    while start < text.len() {
        let mut end = run_end(text, start, in_token);
        if end - start >= 20
            && let Some(tail) = PREFIXES.iter().find_map(|prefix| text[start..end].strip_prefix(prefix))
            && looks_random(tail)
        {
            if text[start..].starts_with("eyJ") {
                end = run_end(text, end, |byte| in_token(byte) || byte == b'.');
            }
            spans.push(start..end);
        }
        start = end + 1;
    }
}

/// Tells a token's tail from a name such as `npm_config_registry`.
fn looks_random(tail: &str) -> bool {
    let has = |class: fn(&u8) -> bool| tail.as_bytes().iter().any(class);
    tail.split(['_', '-']).any(|part| part.len() >= 16)
        || has(u8::is_ascii_digit) && has(u8::is_ascii_uppercase)
}

/// Marks each line of base64 after a private key's first line. Commands between the markers stay.
fn private_keys(text: &str, spans: &mut Spans) {
    let in_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    for block in text.split("-----BEGIN ").skip(1) {
        let Some((label, body)) = block.split_once("-----") else { continue };
        if !label.contains("PRIVATE KEY") {
            continue;
        }
        let body = body.split_once("-----END").map_or(body, |(body, _)| body);
        let offset = body.as_ptr().addr() - text.as_ptr().addr();
        let (mut start, mut follows_key) = (0, true);
        while start < body.len() {
            if body.as_bytes()[start] == b'\\' {
                start += 2;
                continue;
            }
            let end = run_end(body, start, in_base64);
            if end > start {
                if end - start >= 16 || follows_key {
                    spans.push(offset + start..offset + end);
                }
                // Only a key's last line is short.
                follows_key = end - start >= 60;
            }
            start = end.max(start + 1);
        }
    }
}

/// `start` is just after the `://`. People paste passwords with a raw `@` or `/` in them.
fn url_password(text: &str, start: usize, spans: &mut Spans) {
    let url =
        &text[start..run_end(text, start, |byte| !byte.is_ascii_whitespace() && !b"\"'".contains(&byte))];
    let is_host = |name: &str| name.contains(['.', ':']) || name == "localhost";
    let mut pieces = url.split('@');
    let mut at = pieces.next().map_or(0, str::len);
    let Some(last) = url.rfind('@') else {
        // A refusal quotes a long command cut short, perhaps within a password.
        if let Some((user, rest)) = url.strip_suffix("...").and_then(|url| url.split_once(':'))
            && !user.contains(['/', '['])
            && rest.split('/').next().is_some_and(|port| port.parse::<u16>().is_err())
        {
            mark_expanding(text, start + user.len() + 1..start + url.len() - "...".len(), spans);
        }
        return;
    };
    for piece in pieces {
        if at == last || piece.split_once('/').is_some_and(|(host, _)| is_host(host)) {
            break;
        }
        at += piece.len() + 1;
    }
    match url[..at].split_once(':') {
        Some((user, _)) if user.contains(['/', '[']) => {}
        Some((user, password)) => {
            let is_port = |port: &str| port.parse::<u16>().is_ok();
            // As in registry.example.org:8080/@scope/name.
            let is_path = password.split_once('/').is_some_and(|(port, path)| {
                is_port(port) && (is_host(user) || path.is_empty() || path.ends_with('/'))
            });
            if !is_path {
                mark_expanding(text, start + user.len() + 1..start + at, spans);
            }
        }
        // A token in place of the user's name.
        None if at >= 20 && !url[..at].contains('/') => drop(mark_expanding(text, start..start + at, spans)),
        None => {}
    }
}
