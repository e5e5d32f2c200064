//! Small pieces of the daemon's messages.

use std::fmt::Display;

/// The first few of `items`, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Untrusted text on one line, without secret values, and cut to a length that reads well.
pub fn excerpt(text: &str) -> String {
    let text = portero_ledger::redact(text);
    match text.char_indices().nth(160) {
        Some((end, _)) => portero_policy::visible(&text[..end]) + "...",
        None => portero_policy::visible(&text),
    }
}

/// The start of `text`, and a line that says how much is missing.
pub fn bounded(text: &str, bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(bytes)) {
        (whole, "") => whole.into(),
        (start, rest) => format!("{start}\n({} more bytes are left out)\n", rest.len()),
    }
}

pub const OUTSIDE_EFFECTS: &str = "it connected to the network: effects outside the workspace remain";

/// What a request that did not land left behind, given the sentences for whatever could not be taken back.
pub fn aftermath(sentences: &[String]) -> String {
    if sentences.is_empty() {
        "Nothing was changed.".into()
    } else {
        format!("It was taken back, but {}.", sentences.join("; "))
    }
}

pub fn paths(changes: &[portero_policy::Change]) -> String {
    if changes.is_empty() { "no path".into() } else { list(changes.iter().map(|change| &change.path)) }
}
