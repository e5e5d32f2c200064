//! Differences between two trees, and the reasons for which one may not land.

use std::collections::BTreeSet;
use std::fmt;

use portero_policy::{Change, ChangeKind, RelPath};
use serde::{Deserialize, Serialize};

use crate::Node;

/// One path, before and after. Lists of these are sorted by path, so a directory precedes its contents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathChange {
    pub path: RelPath,
    pub old: Node,
    pub new: Node,
}

impl PathChange {
    pub fn kind(&self) -> ChangeKind {
        match (&self.old, &self.new) {
            (Node::Absent, _) => ChangeKind::Created,
            (_, Node::Absent) => ChangeKind::Deleted,
            (Node::Dir { .. }, Node::Dir { .. }) => ChangeKind::Mode,
            (Node::File { hash: old, .. }, Node::File { hash: new, .. }) if old == new => ChangeKind::Mode,
            (Node::File { .. }, Node::File { .. }) | (Node::Symlink { .. }, Node::Symlink { .. }) => {
                ChangeKind::Modified
            }
            _ => ChangeKind::Replaced,
        }
    }

    pub fn is_new_dir(&self) -> bool {
        !self.old.exists() && self.new.is_dir()
    }

    /// As reports and the ledger show it.
    pub fn summary(&self) -> Change {
        let folder = if self.new.exists() { self.new.is_dir() } else { self.old.is_dir() };
        Change { path: self.path.clone(), kind: self.kind(), folder }
    }
}

pub fn summaries(changes: &[PathChange]) -> Vec<Change> {
    changes.iter().map(PathChange::summary).collect()
}

pub fn change_at<'a>(changes: &'a [PathChange], path: &RelPath) -> Option<&'a PathChange> {
    changes.binary_search_by(|change| change.path.cmp(path)).ok().map(|at| &changes[at])
}

/// The changes to `top` and to everything under it.
pub fn beneath<'a>(changes: &'a [PathChange], top: &RelPath) -> &'a [PathChange] {
    let rest = &changes[changes.partition_point(|change| change.path < *top)..];
    &rest[..rest.partition_point(|change| change.path.starts_with(top))]
}

/// Everything that a command touched, by class.
#[derive(Default)]
pub struct ChangeSet {
    /// What would land.
    pub changes: Vec<PathChange>,
    /// The topmost by-products that changed.
    pub private: BTreeSet<RelPath>,
    /// The members of `private` that are not build caches.
    pub generated: BTreeSet<RelPath>,
    /// Ignored files of the workspace whose edit or deletion stays private, build caches aside.
    pub shadowed: Vec<RelPath>,
    /// New logs and reports that are by-products only because they lie outside the surface.
    pub reports: BTreeSet<RelPath>,
    /// Files and by-products that were touched and equal the workspace's.
    pub unchanged: BTreeSet<RelPath>,
    /// Files of which the command saw an outdated version.
    pub stale: Vec<RelPath>,
    /// Files that the command changed in the very moment at which somebody else's change was brought into its view.
    pub overwritten: Vec<RelPath>,
    /// What was written or removed in the private git directories.
    pub git: Vec<RelPath>,
}

/// A rule that keeps a change from landing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Surface,
    Delete,
    Link,
    Setuid,
    Steering,
    Discard,
    Corrections,
    InUse,
    Protected,
    Conflict,
    Special,
    Role,
}

impl Rule {
    /// Whether the parent's approval can land a change that this rule held.
    pub fn can_be_approved(self) -> bool {
        !matches!(self, Self::Protected | Self::Conflict | Self::Special | Self::Role)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why a change does not land.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Objection {
    pub rule: Rule,
    pub path: RelPath,
    /// Completes a sentence that starts with the path.
    pub reason: String,
}

impl Objection {
    pub fn new(rule: Rule, path: &RelPath, reason: impl Into<String>) -> Self {
        Self { rule, path: path.clone(), reason: reason.into() }
    }

    pub fn conflict(path: &RelPath) -> Self {
        Self::new(Rule::Conflict, path, "was changed by someone else while the command ran")
    }

    pub fn in_use(path: &RelPath) -> Self {
        Self::new(
            Rule::InUse,
            path,
            "is open for writing in another process, whose later writes would be lost",
        )
    }

    pub fn changed_since(path: &RelPath) -> Self {
        Self::new(Rule::Conflict, path, "has changed since, and nothing overwrites a later edit")
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} (rule {})", self.path, self.reason, self.rule)
    }
}
