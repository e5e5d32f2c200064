//! Which of a command's deletions may land.

use std::collections::HashMap;

use portero_policy::{ChangeKind, Runs};
use portero_tree::{Objection, PathChange, Rule, beneath, change_at};

use super::moves::substance;
use super::{Provenance, Rules};

pub fn deletes(change: &PathChange) -> bool {
    matches!(change.kind(), ChangeKind::Deleted | ChangeKind::Replaced)
}

/// Stands against each deletion in `changes` that would lose somebody else's file without the parent's leave.
pub(super) fn object_to_deletions(
    changes: &[PathChange],
    provenance: &Provenance,
    rules: &Rules<'_>,
) -> Vec<Objection> {
    if !rules.lands() || !changes.iter().any(deletes) {
        return Vec::new();
    }
    // Each new file can be the new name of one deleted file.
    let mut arrivals = HashMap::<_, Vec<_>>::new();
    for change in changes.iter().filter(|change| !change.old.exists() && rules.role.runs == Runs::Anything) {
        substance(&change.new)
            .into_iter()
            .for_each(|new| arrivals.entry(new).or_default().push(&change.path));
    }
    let (mut objections, mut ignores) = (Vec::new(), rules.ignores());
    for change in changes.iter().filter(|change| deletes(change)) {
        let (path, is_dir) = (&change.path, change.old.is_dir());
        let is_ignored = ignores.is_ignored_and_untracked(path, is_dir);
        let may_go = provenance.is_own(change)
            || rules.deletions.covers(path)
            // An installer clears out what it installed before.
            || is_ignored && rules.outputs.covers(path)
            || rules.follows_database(path, changes)
            // What it held is judged path by path.
            || is_dir && beneath(changes, path).len() > 1
            // An empty directory holds nothing to lose.
            || is_dir && rules.role.runs == Runs::Anything;
        // A file that moves out of git's sight is as good as deleted.
        let mut is_renamed = || {
            let new_name = substance(&change.old).and_then(|old| arrivals.get_mut(&old)?.pop());
            new_name.is_some_and(|new_name| is_ignored || !ignores.is_ignored(new_name, false))
        };
        // As when a backup is moved back over the file that took its place.
        let is_back =
            change_at(changes, provenance.origin_of(path)).is_some_and(|first| first.new == change.old);
        if !may_go && !is_back && !is_renamed() {
            let reason = match change.new.exists() {
                true => "would be replaced by another kind of file, which deletes it",
                false => "would be deleted, which is the parent's to allow",
            };
            objections.push(Objection::new(Rule::Delete, path, reason));
        }
    }
    objections
}
