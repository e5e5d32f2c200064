//! Drafts a handoff from a grant's history, and checks one against it.
//!
//! A claim is an error only where the history contradicts it. Where the history cannot tell, it is a warning.

mod budget;
mod citations;
mod commands;
mod draft;
mod fields;
mod files;
mod index;
mod json;
mod prefixes;
mod record;
mod results;
mod review;
mod said;
mod spelling;
mod status;
mod tdd;
#[cfg(test)]
mod tests;
mod undecided;
mod verdicts;
mod worker;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::history::Event;
use super::text;
use crate::{Authority, HandoffKind, RelPath};
use prefixes::Prefixes;
use record::Record;

/// The largest handoff that is read.
pub const MAX_BYTES: usize = 256 << 10;

/// Of each severity. Whoever has more has enough to fix.
const MAX_FINDINGS: usize = 50;

/// What the gate knows about one grant.
pub struct Facts<'a> {
    pub grant: &'a str,
    pub kind: HandoffKind,
    pub authority: &'a Authority,
    pub history: &'a [Event],
    /// The spec items that need a verdict.
    pub specs: &'a [String],
    /// The other grant that edited the workspace last, and when, in milliseconds since 1970.
    pub others_last_edit: Option<(String, u64)>,
    /// The correction limit.
    pub corrections: u32,
    pub is_test_file: &'a dyn Fn(&RelPath) -> bool,
    /// Whether a path that the grant changed is as it was before the first change.
    pub is_restored: &'a dyn Fn(&RelPath) -> bool,
    /// The line count of a cited path, as this grant may read it.
    pub lines_of: &'a dyn Fn(&str) -> Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The history does not support the handoff.
    Error,
    /// Worth the parent's attention.
    Warning,
}

/// One claim that the history does not support.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub claim: String,
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.severity == Severity::Error { "unsupported" } else { "warning" };
        write!(f, "{label}: {}\n  fix: {}", self.claim, self.fix)
    }
}

/// The handoff with the facts filled in. What only the subagent knows stands in `<angle brackets>`.
pub fn draft(facts: &Facts) -> String {
    let record = Record::new(facts);
    match facts.kind {
        HandoffKind::Worker => draft::worker(&record),
        HandoffKind::Verifier => draft::verifier(&record),
        HandoffKind::Explorer => draft::EXPLORER.to_owned(),
        HandoffKind::None => {
            "Your role owes no structured handoff. Say what you did, in your own words.\n".into()
        }
    }
}

/// Every claim in `text` that the facts do not support, errors first.
pub fn check(facts: &Facts, text: &str) -> Vec<Finding> {
    let mut findings = Findings::default();
    if text.len() > MAX_BYTES {
        findings.error(
            format!("the handoff is larger than the limit of {MAX_BYTES} bytes (256 KiB)"),
            "shorten it: summarize output in place of pasting it",
        );
        return findings.0;
    }
    let text = text::clean(text);
    if text.contains('\0') {
        findings.error("the handoff holds NUL bytes", "save it as UTF-8");
    } else if text.trim().is_empty() {
        findings.error("the handoff is empty", "start from `portero handoff draft`");
    } else {
        let record = Record::new(facts);
        let text = without_drafted_lists(&record, json::as_lines(&text).unwrap_or(text));
        match facts.kind {
            HandoffKind::Worker => worker::check(&record, &text, &mut findings),
            HandoffKind::Verifier | HandoffKind::Explorer => review::check(&record, &text, &mut findings),
            HandoffKind::None => {}
        }
        if record.budget.is_exceeded() {
            findings.0.clear();
            findings.error(
                "the handoff repeats commands, test steps or globs too often to be checked",
                "give each command once, with its last result, and each file by its path",
            );
        }
        for blank in draft::BLANKS.iter().filter(|blank| text.contains(*blank)) {
            findings
                .warn(format!("the draft's blank {blank} is not filled in"), "write it in your own words");
        }
    }
    findings.0.sort_by_key(|finding| finding.severity);
    findings.0
}

/// The draft's own lists of failing tests are true, and a test called "exits 2 at a.js:9" would read as a claim.
fn without_drafted_lists(record: &Record, text: String) -> String {
    if !text.contains(draft::FAILING) {
        return text;
    }
    let lists: Prefixes = record.runs.iter().filter_map(draft::failing).collect();
    let mut kept = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(draft::FAILING) {
        if let Some(list) = lists.of(&text[at..]).next().filter(|_| at >= copied) {
            kept.push_str(&text[copied..at]);
            copied = at + list.len();
        }
    }
    kept + &text[copied..]
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, severity: Severity, claim: impl Into<String>, fix: impl Into<String>) {
        if self.0.iter().filter(|finding| finding.severity == severity).count() < MAX_FINDINGS {
            text::push_new(&mut self.0, Finding { severity, claim: claim.into(), fix: fix.into() });
        }
    }

    fn error(&mut self, claim: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Error, claim, fix);
    }

    fn warn(&mut self, claim: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Warning, claim, fix);
    }

    fn error_if(&mut self, certain: bool, claim: impl Into<String>, fix: impl Into<String>) {
        self.add(if certain { Severity::Error } else { Severity::Warning }, claim, fix);
    }
}

/// A command or a path as a message quotes it.
fn quoted(text: &str) -> String {
    format!("`{}`", text::excerpt(&text::squeeze(text)))
}

/// The first few of a list, for a message.
fn some<T: ToString>(items: &[T]) -> String {
    let shown: Vec<_> = items.iter().take(5).map(|item| text::excerpt(&item.to_string())).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
