//! The ways in which a task names the revision to compare with.

use super::entries::Reading;
use crate::delegation::text;

const KEYS: [&str; 4] = ["baseline", "baseline commit", "base commit", "linea base"];

fn is_key(key: &str) -> bool {
    !key.contains(['`', '/']) && KEYS.contains(&text::words(key).join(" ").as_str())
}

/// Whether a heading or a label announces the revision on the next line.
pub(super) fn is_title(title: &str) -> bool {
    is_key(title.split_once(" (").filter(|(_, note)| note.ends_with(')')).map_or(title, |found| found.0))
}

/// What follows `Baseline:`, if the line starts so and goes on.
pub(super) fn labelled(line: &str) -> Option<&str> {
    let (key, value) = text::unbulleted(line).split_once(':')?;
    let value = value.trim_matches(['*', ' ', '\t']);
    (is_key(key) && !value.is_empty()).then_some(value)
}

/// The revision that a value starts with, or nothing if it says that there is none.
pub(super) fn revision(value: &str) -> Reading<Option<&str>> {
    let (revision, note) = text::leading_span(value).unwrap_or_else(|| {
        let (word, note) = value.split_at(value.find([' ', '\t', '—']).unwrap_or(value.len()));
        (word.strip_suffix('.').unwrap_or(word).trim_matches('*'), note)
    });
    let note = note.trim_start_matches(['*', ' ', '\t']);
    let is_set_off =
        ["", "."].contains(&note) || ["(", "- ", "-- ", "–", "—"].iter().any(|mark| note.starts_with(mark));
    let is_revision = revision.starts_with(|c: char| c.is_alphanumeric() || "@_".contains(c))
        && revision.chars().all(|c| c.is_alphanumeric() || "._/-+~^@{}".contains(c))
        && !revision.contains("..");
    if revision.starts_with('-') {
        Err("a revision cannot start with `-`, which git would take for an option")
    } else if text::says_none(value) && !revision.contains(['-', '@']) {
        Ok(None)
    } else if is_revision && is_set_off {
        Ok(Some(revision))
    } else {
        Err("write one commit, branch or tag, with any note in parentheses")
    }
}
