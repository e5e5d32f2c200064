//! What a check of a handoff finds.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::delegation::text::push_new;

/// Of each severity. Whoever has more has enough to fix.
const MAX_FINDINGS: usize = 50;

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

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub fn error(&mut self, claim: impl Into<String>, fix: impl Into<String>) {
        self.error_if(true, claim, fix);
    }

    pub fn warn(&mut self, claim: impl Into<String>, fix: impl Into<String>) {
        self.error_if(false, claim, fix);
    }

    /// A warning unless it is `certain`.
    pub fn error_if(&mut self, certain: bool, claim: impl Into<String>, fix: impl Into<String>) {
        let severity = if certain { Severity::Error } else { Severity::Warning };
        if self.0.iter().filter(|finding| finding.severity == severity).count() < MAX_FINDINGS {
            push_new(&mut self.0, Finding { severity, claim: claim.into(), fix: fix.into() });
        }
    }

    /// Takes what `find` finds as warnings.
    pub fn of_prose(&mut self, find: impl FnOnce(&mut Self)) {
        let mut found = Self::default();
        find(&mut found);
        found.0.into_iter().for_each(|finding| self.warn(finding.claim, finding.fix));
    }

    pub fn sorted(mut self) -> Vec<Finding> {
        self.0.sort_by_key(|finding| finding.severity);
        self.0
    }
}
