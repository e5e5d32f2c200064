//! Dotenv files, and the stand-ins that programs load in their place.
//!
//! Loaders disagree on the details, and expand variables. A stand-in must keep each value as it was written
//! and expand none, so this only finds where each entry starts and ends.

use std::fmt::Write;

use crate::RelPath;

/// Long enough for programs that demand 32 characters of a key.
const PLACEHOLDER: &str = "portero-placeholder-not-a-real-secret";
const HEADER: &str = "# A stand-in. Portero hides the real file, and these values are not its secrets.\n";
pub(super) const EXAMPLE_MARKS: [&str; 4] = ["example", "sample", "template", "dist"];

pub(super) struct Entry<'a> {
    pub key: &'a str,
    /// As written, with its quotes and without a comment.
    raw: &'a str,
}

impl<'a> Entry<'a> {
    pub fn value(&self) -> &'a str {
        self.raw.trim_matches(['"', '\'', '`'])
    }

    fn placeholder(&self) -> String {
        let is_url = ["URL", "URI", "DSN"].iter().any(|end| self.key.to_ascii_uppercase().ends_with(end));
        let scheme = self.value().split_once("://").map(|(scheme, _)| scheme);
        match scheme
            .filter(|name| name.len() < 24 && name.bytes().all(|c| c.is_ascii_lowercase() || c == b'+'))
        {
            Some(scheme) => format!("{scheme}://placeholder:placeholder@localhost/placeholder"),
            None if is_url => "http://localhost/placeholder".into(),
            None if self.key.ends_with("PORT") => "3000".into(),
            None => PLACEHOLDER.into(),
        }
    }
}

pub(super) fn entries(text: &str) -> Vec<Entry<'_>> {
    let (mut found, mut rest) = (Vec::new(), text.trim_start_matches('\u{feff}'));
    while !rest.is_empty() {
        let line = rest.split(['\n', '\r']).next().unwrap_or_default();
        let mut end = line.len();
        if let Some((name, value)) = line.split_once('=') {
            let key = name.trim().strip_prefix("export ").unwrap_or(name).trim();
            if !key.is_empty() && key.bytes().all(|c| c.is_ascii_alphanumeric() || b"_.-".contains(&c)) {
                let start = line.len() - value.trim_start().len();
                let bare = || value.split(" #").next().unwrap_or_default().trim();
                let raw = quoted(&rest[start..]).unwrap_or_else(bare);
                end = end.max(start + raw.len());
                found.push(Entry { key, raw });
            }
        }
        rest = rest[end..].trim_start_matches(['\n', '\r']);
    }
    found
}

/// The quoted text at the start, which may span lines.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.bytes().next().filter(|first| b"\"'`".contains(first))?;
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'\\') if quote == b'"' => drop(bytes.next()),
            (at, byte) if byte == quote => return Some(&text[..=at]),
            _ => {}
        }
    }
}

/// The example's entries or, without one, those of `real` that are public or look secret.
pub(super) fn stand_in(
    real: &str,
    example: Option<&str>,
    is_secret: impl Fn(&Entry<'_>) -> bool,
    is_public: impl Fn(&Entry<'_>) -> bool,
) -> String {
    let real = entries(real);
    let by_key: std::collections::HashMap<_, _> = real.iter().map(|entry| (entry.key, entry)).collect();
    let replaced = |entry: &Entry<'_>| match by_key.get(entry.key) {
        // An unclosed quote takes in the lines after it.
        Some(real) if is_public(real) && !real.raw.contains(['\n', '\r', '=']) => real.raw.to_owned(),
        real => real.map_or(entry, |real| real).placeholder(),
    };
    let mut text = String::from(HEADER);
    let mut add = |key: &str, value: &str| _ = writeln!(text, "{key}={value}");
    match example {
        Some(example) => entries(example).iter().for_each(|entry| {
            add(entry.key, &if entry.value().is_empty() { replaced(entry) } else { entry.raw.into() })
        }),
        None => real
            .iter()
            .filter(|entry| is_secret(entry) || is_public(entry))
            .for_each(|entry| add(entry.key, &replaced(entry))),
    }
    text
}

/// Where the example of a dotenv file may be, the likeliest first. `.env.local` also goes by that of `.env`.
pub fn examples_of(path: &RelPath) -> Vec<RelPath> {
    let (dir, name) = (path.folder().unwrap_or_default(), path.name().to_string_lossy());
    let stems = [Some(&*name), name.starts_with(".env.").then_some(".env")].into_iter().flatten();
    let names = stems.flat_map(|stem| {
        let bare = stem.trim_start_matches('.');
        EXAMPLE_MARKS.iter().flat_map(move |mark| {
            let marked = ['.', '-', '_'].map(|joint| format!("{stem}{joint}{mark}"));
            marked.into_iter().chain([format!("{bare}.{mark}"), format!("{mark}.{bare}")])
        })
    });
    names.map(|name| dir.child(name)).collect()
}
