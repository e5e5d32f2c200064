//! The size limit of a verifier's or an explorer's handoff.

use std::collections::BTreeSet;

use super::draft;
use super::findings::Findings;
use crate::HandoffKind;
use crate::delegation::evidence::Record;
use crate::delegation::text::{self, Fenced, Fences};

/// The size that a handoff aims for, in tokens, and the size at which "about" ends.
const TOKENS: usize = 2000;
const MOST_TOKENS: usize = 2400;

pub(super) fn check(record: &Record, text: &str, findings: &mut Findings) {
    let counted = match record.facts.kind {
        HandoffKind::Verifier => own_words(text, &draft::verifier(record)),
        _ => text.lines().collect(),
    };
    let characters: usize = counted.iter().map(|line| line.chars().count() + 1).sum();
    let tokens = (characters / 4).max(counted.iter().map(|line| line.split_whitespace().count()).sum());
    if tokens > TOKENS {
        findings.error_if(
            tokens > MOST_TOKENS,
            format!("the handoff is about {tokens} tokens long, and the size limit is about {TOKENS}"),
            "shorten it; a verifier's tests do not count in a code block, or under `## Probes`",
        );
    }
}

/// A verifier's lines, without its tests and without the facts that the gate itself drafts.
fn own_words<'t>(text: &'t str, draft: &str) -> Vec<&'t str> {
    let draft = text::clean(draft);
    let drafted = BTreeSet::from_iter(draft.lines());
    let (mut fences, mut tests_level) = (Fences::default(), None);
    let is_own = |line: &&str| {
        if fences.step(line) != Fenced::Outside || text::indent(line) >= 4 && text::bullet(line).is_none() {
            return false;
        }
        let is_label = line.ends_with(':') && !line.starts_with(['-', ' '])
            || line.starts_with("**") && line.ends_with("**");
        if let Some((level, title)) = text::heading(line).or(is_label.then_some((7, line))) {
            let names_tests =
                text::any_among(&text::words(title), "probe probes test tests sondas prueba pruebas");
            tests_level = tests_level.filter(|&open| open < level).or(names_tests.then_some(level));
        }
        tests_level.is_none() && !drafted.contains(line)
    };
    text.lines().filter(is_own).collect()
}
