//! The one decision that every change to a workspace passes.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use portero_policy::RelPath;
use portero_sandbox::is_lease_refused;
use portero_tree::clock::{self, changed_at, modified_at};
use portero_tree::{Objection, PathChange, Rule, disk};

use super::deletions::object_to_deletions;
use super::steering::Steering;
use super::{Classifier, Provenance, Rules};
use crate::words::excerpt;
use crate::workspace::Changed;

/// Who asks for a change.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A command left the files in `tree`. `meanwhile` is what others changed since the request began, and
    /// `spent_check` is a check whose corrections are spent. `known` stands against it whatever its changes are.
    Command {
        tree: &'a Path,
        known: &'a [Objection],
        meanwhile: &'a Changed,
        provenance: &'a Provenance,
        spent_check: Option<&'a str>,
    },
    /// The files in `tree` were private, and the grant or the ignore rules have changed since.
    Amendment {
        tree: &'a Path,
    },
    /// The parent said yes to a request that these objections held.
    Approval(&'a [Objection]),
    Undo,
    /// The grant takes back changes of its own.
    Revert,
    /// A runtime's own tool is about to write, in place, to the paths. Their new content is not known.
    NativeEdit {
        spent_check: Option<&'a str>,
    },
}

/// Changes that may be applied to the workspace. Only [`decide`] makes one.
#[derive(Clone, Copy)]
#[must_use]
pub struct Cleared<'a>(&'a [PathChange]);

impl<'a> Cleared<'a> {
    pub fn changes(&self) -> &'a [PathChange] {
        self.0
    }

    #[cfg(test)]
    pub fn unchecked(changes: &'a [PathChange]) -> Self {
        Self(changes)
    }
}

/// The objections that no approval lifts come first.
pub fn decide<'c>(
    changes: &'c [PathChange],
    origin: Origin<'_>,
    rules: &Rules<'_>,
) -> Result<Cleared<'c>, Vec<Objection>> {
    let object = |change: &PathChange| {
        let (by_rules, meanwhile) = match origin {
            Origin::Command { tree, meanwhile, .. } => {
                (rules.object_to(change, changes, tree), Some(meanwhile))
            }
            Origin::Amendment { tree } => (rules.object_to(change, changes, tree), Some(&Changed::default())),
            // The policy may protect more now than when the request was held.
            Origin::Approval(_) | Origin::Revert if !change.old.is_dir() && !change.new.is_dir() => {
                (rules.object_to_name(&change.path), None)
            }
            Origin::Approval(_) | Origin::Undo | Origin::Revert => (None, None),
            Origin::NativeEdit { .. } => return object_to_write_in_place(&change.path, rules),
        };
        match by_rules {
            Some(barred) if !barred.rule.can_be_approved() => Some(barred),
            _ if meanwhile.is_some_and(|meanwhile| conflicts(change, meanwhile, rules)) => {
                Some(Objection::conflict(&change.path))
            }
            _ => by_rules,
        }
    };
    let mut objections = if let Origin::Command { known, .. } = origin { known.to_vec() } else { Vec::new() };
    objections.extend(match origin {
        Origin::Command { provenance, .. } => object_to_deletions(changes, provenance, rules),
        Origin::Amendment { .. } => object_to_deletions(changes, &Provenance::default(), rules),
        _ => Vec::new(),
    });
    objections.extend(changes.iter().filter_map(object));
    if !matches!(origin, Origin::Approval(_) | Origin::Undo | Origin::Revert) && rules.lands() {
        let (steering, is_known) = (Steering::new(rules), !matches!(origin, Origin::NativeEdit { .. }));
        objections.extend(
            changes
                .iter()
                .filter_map(|change| steering.object_to(&change.path, is_known.then_some(&change.new))),
        );
    }
    if !matches!(origin, Origin::NativeEdit { .. }) {
        objections.extend(changes.iter().find_map(|change| object_if_in_use(change, rules)));
    }
    match (origin, changes.first()) {
        (Origin::Approval(held), _) => {
            objections.extend(held.iter().filter(|objection| !objection.rule.can_be_approved()).cloned());
        }
        (Origin::Command { spent_check: Some(check), .. }, Some(first)) => {
            objections.insert(0, spent(check, &first.path))
        }
        (Origin::NativeEdit { spent_check: Some(check) }, Some(first)) => {
            objections.push(spent(check, &first.path))
        }
        _ => {}
    }
    objections.sort_by_key(|objection| objection.rule.can_be_approved());
    if objections.is_empty() { Ok(Cleared(changes)) } else { Err(objections) }
}

fn spent(check: &str, path: &RelPath) -> Objection {
    let reason = format!("cannot be edited: `{}` still fails, and its corrections are spent", excerpt(check));
    Objection::new(Rule::Corrections, path, reason)
}

fn object_to_write_in_place(path: &RelPath, rules: &Rules<'_>) -> Option<Objection> {
    let has_other_names = || metadata(path, rules).is_some_and(|meta| meta.is_file() && meta.nlink() > 1);
    rules.object_to_name(path).or_else(|| rules.object_to_place(path, false)).or_else(|| {
        if has_other_names() {
            Some(Objection::new(
                Rule::Link,
                path,
                "has other names, which would change too; edit it with a shell command",
            ))
        } else if Classifier::new(rules, &rules.workspace.root).is_by_product(path).unwrap_or(true) {
            Some(Objection::new(Rule::Surface, path, "is ignored by git, and your surface does not name it"))
        } else {
            None
        }
    })
}

/// Whether a process has the file open for writing, so that its later writes would miss a replacement.
pub fn is_in_use(file: &Path) -> bool {
    let Ok(open) = disk::open_regular(file) else { return false };
    // An editor that is saving, or a child process that has yet to drop what it inherited, lets go in a moment.
    let stays_open = |_| {
        std::thread::sleep(Duration::from_millis(5));
        is_lease_refused(&open)
    };
    // A remote file system may refuse every lease.
    is_lease_refused(&open) && !disk::is_remote(file) && (0..50).all(stays_open)
}

fn object_if_in_use(change: &PathChange, rules: &Rules<'_>) -> Option<Objection> {
    let file = change.old.content().and_then(|_| rules.snapshot.root.locate(&change.path).ok())?;
    is_in_use(&file.path).then(|| Objection::in_use(&change.path))
}

fn metadata(path: &RelPath, rules: &Rules<'_>) -> Option<Metadata> {
    Some(rules.snapshot.root.lstat(path).ok()??.1)
}

/// Whether the command worked from another version of the path than the workspace has now.
fn conflicts(change: &PathChange, meanwhile: &Changed, rules: &Rules<'_>) -> bool {
    let (path, snapshot) = (&change.path, rules.snapshot);
    if change.is_new_dir() && snapshot.root.is_dir(path) {
        // Two who make the same directory do not disagree.
        return false;
    } else if meanwhile.paths.contains(path)
        || change.old.exists() && (meanwhile.is_above(path) || meanwhile.folders.contains(path))
    {
        return true;
    }
    let is_new = |meta: &Metadata| changed_at(meta) >= snapshot.time;
    if meanwhile.unknown {
        // If nothing is there now, only the directory's time can tell that something was.
        let witness = if change.old.exists() { path.clone() } else { path.folder().unwrap_or_default() };
        // A directory that was swapped for an older one has a new change time, and so has the list that names it.
        let was_swapped = |dir: RelPath| {
            metadata(&dir, rules).is_some_and(|meta| is_new(&meta) && modified_at(&meta) < changed_at(&meta))
                && metadata(&dir.folder().unwrap_or_default(), rules)
                    .is_some_and(|up| modified_at(&up) >= snapshot.time)
        };
        return metadata(&witness, rules).is_some_and(|meta| is_new(&meta))
            || path.folder().unwrap_or_default().descent().any(was_swapped);
    }
    // A write through another name of a file, or through a mapping, raises no event for this name.
    change.old.content().and_then(|_| metadata(path, rules)).is_some_and(|meta| {
        let since = if meta.nlink() > 1 { snapshot.time } else { snapshot.exact_time };
        (since..=clock::exact_time()).contains(&changed_at(&meta))
    })
}
