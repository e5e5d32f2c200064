//! Takes the tokens out of git's and package managers' configuration.
//!
//! These are all line-based (INI, TOML, npmrc, simple YAML and XML). A setting that names a secret is
//! dropped, and a URL loses its credentials.

/// Endings of a setting's name, in lower case and without punctuation.
const SECRET_ENDINGS: &[&str] = &[
    "token",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "authident",
    "apikey",
    "accesskey",
    "secretkey",
    "secretkeybase",
    "privatekey",
    "extraheader",
    "authorization",
    "credentials",
    "cookie",
];
/// These count only as a name's whole last word, which they are not in `bypass` or `compat`.
const SECRET_WORDS: [&str; 4] = ["pass", "pat", "pwd", "smtppass"];
/// These also name harmless things, so the value must look like a key.
const DOUBTFUL_WORDS: [&str; 2] = ["auth", "key"];

/// A configuration file as commands may see it.
pub fn without_credentials(content: &[u8]) -> Vec<u8> {
    rewrite(content, sanitize)
}

/// Any text, with no user or password in its URLs.
pub fn without_url_credentials(content: &[u8]) -> Vec<u8> {
    rewrite(content, |text| {
        let mut clean = String::with_capacity(text.len());
        strip_url_credentials(text, &mut clean);
        clean
    })
}

fn rewrite(content: &[u8], clean: impl Fn(&str) -> String) -> Vec<u8> {
    let text = String::from_utf8_lossy(content);
    let clean = clean(&text);
    if clean == text { content.to_vec() } else { clean.into_bytes() }
}

/// A setting that is empty, or that takes its value from a variable or a template, holds none.
pub(super) fn holds_credential(content: &[u8]) -> bool {
    let is_vacant = |line: &&str| {
        let value = line.split_once('=').or_else(|| line.split_once(": "));
        let value = value.map(|(_, value)| value.trim().trim_matches(['"', '\'']));
        let is_plain = |value: &str| value.bytes().all(|c| c.is_ascii_uppercase() || b"$%_".contains(&c));
        line.contains("${") && !line.contains(":-")
            || [":-}", "{{", "<%="].iter().any(|mark| line.contains(mark))
            || value.is_some_and(|value| value.is_empty() || value.starts_with(['$', '%']) && is_plain(value))
    };
    let text = String::from_utf8_lossy(content);
    let opens_text = |line: &str| line.contains("\"\"\"") || line.contains("'''");
    let rest: String =
        text.split_inclusive('\n').filter(|line| opens_text(line) || !is_vacant(line)).collect();
    sanitize(&rest) != rest
}

/// Whether a credential goes on past its line in a way that is not filtered: a block, a heredoc or an element.
pub(super) fn has_long_credential(content: &[u8]) -> bool {
    String::from_utf8_lossy(content).lines().map(str::trim_end).any(|line| {
        let is_open =
            line.ends_with(['{', '[', '(', '|', '-']) || line.ends_with(" >") || line.contains("<<");
        let is_element = line.trim_start().starts_with('<') && !line.contains("</") && !line.ends_with("/>");
        (is_open || is_element) && holds_secret(line)
    })
}

fn sanitize(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut lines = text.split_inclusive('\n');
    while let Some(mut line) = lines.next() {
        if !holds_secret(line) {
            strip_url_credentials(line, &mut clean);
        } else if let Some(quotes) =
            ["\"\"\"", "'''"].into_iter().find(|quotes| line.matches(quotes).count() == 1)
        {
            lines.find(|line| line.contains(quotes));
        } else {
            while line.trim_end().ends_with('\\') {
                line = lines.next().unwrap_or_default();
            }
        }
    }
    clean
}

/// Looks at every name that is given a value, since one may stand in an inline table or a helper script.
fn holds_secret(line: &str) -> bool {
    let line = line.trim();
    if line.starts_with('[') && line.ends_with(']') {
        return false;
    }
    let npm_name = line.split('=').next().unwrap_or_default().trim_end();
    let is_npm_login = npm_name.ends_with(":key") || npm_name.rsplit(':').next() == Some("_auth");
    let in_yarn = line.split_once(" \"").filter(|(name, _)| !name.contains(['=', ' ']));
    let assigned = line.match_indices(['=', ':']).filter_map(|(at, mark)| {
        let (name, value) = (&line[..at], &line[at + 1..]);
        let is_switch = matches!(value.trim(), "true" | "false");
        (!is_switch && (mark == "=" || value.starts_with([' ', '"']))).then_some((name, value))
    });
    // `<password>x</password>` in Maven's XML, and `<add key="Password" value="x" />` in NuGet's.
    let elements = line.split('<').skip(1).filter_map(|rest| rest.split_once('>'));
    let elements = elements.filter(|(name, _)| !name.ends_with(['s', '-', '/']) && !name.contains(' '));
    let keys = line.split("key=\"").skip(1).filter_map(|rest| rest.split_once('"'));
    // Bundler keeps a login under the name of its host, and conda a token in a channel's path.
    let is_login = line.split_once(": ").is_some_and(|(name, value)| {
        name.starts_with("BUNDLE_")
            && name.contains("__")
            && !value.starts_with("\"-")
            && !value.contains("://")
    });
    is_npm_login
        || is_login
        || line.contains("conda") && line.contains("://") && line.contains("/t/")
        || assigned.chain(in_yarn).chain(elements).chain(keys).any(|(name, value)| is_secret(name, value))
}

fn is_secret(name: &str, value: &str) -> bool {
    let letters = name.bytes().rev().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let last = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    let hump = last.rfind(|c: char| c.is_ascii_uppercase()).filter(|_| last.ends_with(char::is_lowercase));
    let ends_in =
        |words: &[&str]| words.iter().any(|word| last[hump.unwrap_or(0)..].eq_ignore_ascii_case(word));
    let value = value.trim_start_matches([' ', '"', '\'']).split(['"', '\'', '<']).next().unwrap_or_default();
    let looks_like_key =
        value.len() >= 12 && value.contains(|c: char| c.is_ascii_digit()) && !value.contains(['.', ' ']);
    SECRET_ENDINGS.iter().any(|ending| letters.clone().take(ending.len()).eq(ending.bytes().rev()))
        || ends_in(&SECRET_WORDS)
        || ends_in(&DOUBTFUL_WORDS) && looks_like_key
}

fn strip_url_credentials(mut line: &str, clean: &mut String) {
    while let Some((before, after)) = line.split_once("://") {
        clean.push_str(before);
        clean.push_str("://");
        let url =
            after.split(|c: char| c.is_whitespace() || matches!(c, '"' | '\'')).next().unwrap_or_default();
        let url = url.split("://").next().unwrap_or_default();
        line = &after[credentials_length(url, before.ends_with("ssh"))..];
    }
    clean.push_str(line);
}

/// How much of what follows `://` is a user and password, with the `@`. A lone user is often a token.
fn credentials_length(url: &str, keep_lone_user: bool) -> usize {
    let authority = url.split('/').next().unwrap_or_default();
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let end = match (authority.rfind('@'), authority.rsplit_once(':')) {
        (Some(at), _) if keep_lone_user && !authority[..at].contains(':') => None,
        (Some(at), _) => Some(at),
        // A password with a slash in it.
        (None, Some((_, after))) if !is_port(after) && !after.ends_with(']') => url.rfind('@'),
        (None, _) => None,
    };
    end.map_or(0, |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::sanitize;

    #[test]
    fn tokens_are_removed() {
        for (text, clean) in [
            ("//r.example/:_authToken=S3\nfund=false\n", "fund=false\n"),
            ("_auth = S3\n_password=S3\n//r.example/:key=S3\n", ""),
            ("gpr.key=0123456789ab\nsigningKey=0123456789ab\ndb_pwd = \"S3\"\ngithub.pat=S3\n", ""),
            ("{\"password\":\"S3\"}\n  - https://conda.example/t/S3/main\n", ""),
            ("[registry]\ntoken = \"S3\"\n", "[registry]\n"),
            ("token = '''\nS3\n'''\na = 1\n", "a = 1\n"),
            ("corp = { index = \"x\", token = \"S3\" }\n", ""),
            ("\textraheader = AUTHORIZATION: basic \\\n S3\n", ""),
            ("\thelper = \"!f() { echo password=S3; }; f\"\n", ""),
            ("npmAuthToken: S3\n\"//r.example/:_authToken\" \"S3\"\n", ""),
            ("url = https://me:S3@h.example/r.git\n", "url = https://h.example/r.git\n"),
            ("url = https://S3@h.example/r.git\n", "url = https://h.example/r.git\n"),
            ("url = https://me:S/3@h.example/r\n", "url = https://h.example/r\n"),
            ("[url \"https://x:S@3@h.example/\"]\n", "[url \"https://h.example/\"]\n"),
            (
                "GOPROXY=https://a:S3@h.example,https://b:S3@i.example",
                "GOPROXY=https://h.example,https://i.example",
            ),
        ] {
            assert_eq!(sanitize(text), clean);
        }
    }

    #[test]
    fn ordinary_settings_stay() {
        let text = "[user]\n\temail = me@h.example\n\tsigningkey = ABC\n[remote \"token\"]\n\
                    \turl = ssh://git@h.example/r\n\turl = git@h.example:r\nalways-auth=true\n\
                    bypass = \"All\"\nauth = \"oidc\"\nkey = \"prod/2024/main.tfstate\"\n\
                    registry=http://h.example:8080/@scope/\n\tmerge = refs/heads/auth\n";
        assert_eq!(sanitize(text), text);
    }
}
