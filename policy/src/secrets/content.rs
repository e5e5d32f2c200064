//! Secrets that are known by their shape.

/// Whether the start of a file is that of a private key, in PEM, PuTTY, age or DER form.
pub(super) fn holds_private_key(head: &[u8]) -> bool {
    const MARKS: [&str; 5] = [
        "PRIVATE KEY-----",
        "PRIVATE KEY BLOCK-----",
        "PRIVATE KEY ----",
        "PuTTY-User-Key-File-",
        "AGE-SECRET-KEY-",
    ];
    // In DER a private key is a sequence that starts with its version; certificates and public keys don't.
    let der = matches!(
        head,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, 0..=0x7f, 2, 1, 0 | 1, ..]
    );
    der || holds_any(head, &MARKS)
}

/// Whether it is JSON with a login of a cloud, an OAuth client, a container registry or Composer.
pub(super) fn holds_login(head: &[u8]) -> bool {
    const TABLES: [&str; 7] =
        ["auths", "bearer", "bitbucket-oauth", "github-oauth", "gitlab-oauth", "gitlab-token", "http-basic"];
    const TOKENS: [&str; 4] = ["client_secret", "private_key", "refresh_token", "SecretAccessKey"];
    let text = String::from_utf8_lossy(head);
    let values_of = |key: &str| {
        let after = text.split(&format!("\"{key}\"")).skip(1).collect::<Vec<_>>();
        after.into_iter().filter_map(|rest| Some(rest.trim_start().strip_prefix(':')?.trim_start()))
    };
    // In a file of translations the same keys have words for values.
    let is_token = |rest: &str| {
        let value = rest.strip_prefix('"').and_then(|rest| rest.split('"').next()).unwrap_or_default();
        value.is_ascii() && !value.contains(' ') && value.contains(|c: char| c.is_ascii_digit())
    };
    TABLES.iter().any(|key| values_of(key).any(|rest| rest.starts_with('{')))
        || TOKENS.iter().any(|key| values_of(key).any(is_token))
}

fn holds_any(text: &[u8], marks: &[&str]) -> bool {
    marks.iter().any(|mark| memchr::memmem::find(text, mark.as_bytes()).is_some())
}

/// `scheme://user:password@host`, or a connection string with `password=`.
pub(super) fn holds_url_password(value: &str) -> bool {
    let in_authority = value.split("://").skip(1).any(|rest| {
        let url = rest.split_whitespace().next().unwrap_or_default();
        let Some((user, password)) = url.rsplit_once('@').and_then(|(login, _)| login.split_once(':')) else {
            return false;
        };
        // `host:8080/@scope` has a port and a path, not a password.
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        !password.is_empty() && !user.contains('/') && !is_port
    });
    in_authority
        || value
            .split(['?', '&', ';', ' '])
            .filter_map(|pair| pair.split_once('='))
            .any(|(key, value)| !value.is_empty() && key.eq_ignore_ascii_case("password"))
}
