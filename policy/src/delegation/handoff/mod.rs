//! Drafts a handoff from a grant's evidence, and checks one against it.
//!
//! Only a closed claim can be an error: the status, the file list, a result word, a verdict or a citation. Prose, and
//! whatever the record cannot tell, draws a warning at most.

mod citations;
mod claim;
mod commands;
mod draft;
mod fields;
mod files;
mod findings;
mod json;
mod prefixes;
mod results;
mod review;
mod size;
mod status;
mod tdd;
#[cfg(test)]
mod tests;
mod verdicts;
mod worker;

pub use super::evidence::Facts;
use super::evidence::Record;
use super::text;
use crate::HandoffKind;
use fields::Fields;
use findings::Findings;
pub use findings::{Finding, Severity};

/// The largest handoff that is read.
pub const MAX_BYTES: usize = 256 << 10;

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

/// Whether a worker's handoff has the status `completed`.
pub fn claims_completed(text: &str) -> bool {
    text.len() <= MAX_BYTES
        && status::read(&worker_fields(&text::clean(text)), &mut Findings::default())
            == Some(status::Status::Completed)
}

fn worker_fields(text: &str) -> Fields {
    json::fields(text).unwrap_or_else(|| Fields::read(text))
}

/// Every claim in `text` that the facts do not support, errors first.
pub fn check(facts: &Facts, text: &str) -> Vec<Finding> {
    let mut findings = Findings::default();
    if text.len() > MAX_BYTES {
        findings.error(
            format!("the handoff is larger than the limit of {MAX_BYTES} bytes (256 KiB)"),
            "shorten it: summarize output in place of pasting it, and give a directory for its many files",
        );
        return findings.sorted();
    }
    let text = text::clean(text);
    if text.contains('\0') {
        findings.error("the handoff holds NUL bytes", "save it as UTF-8");
    } else if text.trim().is_empty() {
        findings.error("the handoff is empty", "start from `portero handoff draft`");
    } else {
        let record = Record::new(facts);
        match facts.kind {
            HandoffKind::Worker => worker::check(&record, &worker_fields(&text), &mut findings),
            HandoffKind::Verifier | HandoffKind::Explorer => review::check(&record, &text, &mut findings),
            HandoffKind::None => {}
        }
        for blank in draft::BLANKS.iter().filter(|blank| text.contains(*blank)) {
            findings
                .warn(format!("the draft's blank {blank} is not filled in"), "write it in your own words");
        }
    }
    findings.sorted()
}
