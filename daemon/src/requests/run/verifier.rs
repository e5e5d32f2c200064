//! What a verifier's command did to its copy, and what that means for its checks.

use std::collections::BTreeSet;

use portero_policy::{Judgement, RelPath};
use portero_tree::{ChangeSet, PathChange, change_at, lock, summaries};

use super::record::RunRecord;
use crate::requests::context::RequestContext;
use crate::words::{OUTSIDE_EFFECTS, list};

/// `before` is how the copy differed from the workspace when the command started.
pub fn note_edits(
    context: &mut RequestContext<'_>,
    record: &mut RunRecord,
    judgement: &Judgement,
    found: &ChangeSet,
    before: &[PathChange],
) {
    let is_new = |change: &&PathChange| change_at(before, &change.path) != Some(change);
    let new: Vec<PathChange> = found.changes.iter().filter(is_new).cloned().collect();
    record.facts.changes = summaries(&new);
    record.facts.private = found.private.iter().cloned().collect();
    if record.facts.on_baseline {
        let was_there = |change: &&PathChange| {
            change_at(before, &change.path).map_or(&change.old, |earlier| &earlier.new).exists()
        };
        // A file that equals the workspace's again is no change, and no longer the baseline's either.
        let restored = before.iter().filter(|change| found.unchanged.contains(&change.path));
        let edited: Vec<_> =
            new.iter().filter(was_there).chain(restored).map(|change| &change.path).collect();
        if !edited.is_empty() {
            *lock(&context.grant.resources.baseline) = None;
            let paths = list(edited);
            context.notes.push(format!("the next run on the baseline starts without this change to {paths}"));
        }
    } else if !record.facts.checks.is_empty() {
        let edits = |changes: &[PathChange]| -> BTreeSet<RelPath> {
            changes
                .iter()
                .filter(|change| change.old.exists() && !change.new.is_dir())
                .map(|change| change.path.clone())
                .collect()
        };
        let mut edited = edits(before);
        if judgement.only_checks_edit || judgement.own_exit {
            record.facts.mutated = edits(&new).into_iter().collect();
        } else {
            // The rest of the text may have made the edit, and may have taken it back after the check.
            let mut ignores = context.rules().ignores();
            let rewritten = found.unchanged.iter().filter(|path| ignores.is_tracked(path).unwrap_or(true));
            edited.extend(edits(&new).into_iter().chain(rewritten.cloned()));
        }
        record.facts.edited_copy = edited.into_iter().collect();
    }
    if !record.facts.edited_copy.is_empty() {
        let paths = list(&record.facts.edited_copy);
        context.notes.push(format!(
            "this check ran on an edited copy ({paths}), so it is no evidence about the workspace"
        ));
    }
    if !record.facts.mutated.is_empty() {
        context.notes.push(format!(
                "unexpected mutation: the check changed {} in your copy. Report it as a blocker; it is left in place \
                 to inspect.",
                list(&record.facts.mutated)
            ));
    }
    context.notes.extend(record.facts.connected.then(|| OUTSIDE_EFFECTS.into()));
}
