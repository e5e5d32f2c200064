//! What anybody but one grant has changed in the workspace since some time, by the files' own times.
//!
//! That needs no record of events, so it holds across restarts and on file systems that report none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::time::UNIX_EPOCH;

use portero_policy::RelPath;
use portero_store::Operation;
use portero_tree::clock::{FileTime, changed_at, modified_at};
use portero_tree::{Next, Node, is_staging_name, walk};

use super::Rules;
use crate::git::is_metadata_name;

/// Each changed path with its time, by-products aside. A directory stands for a file that was removed from it.
/// `own` are all the grant's operations.
pub fn changed_since(since: FileTime, rules: &Rules<'_>, own: &[Operation]) -> Vec<(RelPath, FileTime)> {
    let changes = own.iter().flat_map(|operation| &operation.changes);
    let left: BTreeMap<_, _> = changes.map(|change| (&change.path, &change.new)).collect();
    // The directories whose new time has another cause than somebody's removal.
    let mut explained: BTreeSet<_> =
        left.iter().filter(|(_, node)| !node.exists()).filter_map(|(path, _)| path.folder()).collect();
    let (mut ignores, mut files, mut dirs) = (rules.ignores(), Vec::new(), Vec::new());
    // A directory that cannot be listed is hidden from the checks too.
    let _ = walk(&rules.snapshot.root.path().join("."), |path, full, meta| {
        let is_changed = changed_at(meta) >= since;
        explained.extend(path.folder().filter(|_| is_changed && is_made_since(meta, since)));
        if !path.is_root()
            && (is_changed || meta.is_dir())
            && (is_metadata_name(path.name())
                || is_staging_name(path.name())
                || rules.policy.is_by_product(path, meta.is_dir())
                    && !ignores.is_tracked(path).unwrap_or(true)
                || ignores.is_ignored_and_untracked(path, meta.is_dir()))
        {
            return Ok(Next::Skip);
        }
        let is_own =
            || left.get(path).is_some_and(|&node| Node::read(full, meta).is_ok_and(|now| now == *node));
        if meta.is_dir()
            && is_changed
            && modified_at(meta) >= since
            && !(is_made_since(meta, since) && is_own())
        {
            dirs.push((path.clone(), changed_at(meta)));
        } else if !meta.is_dir() && is_changed && !is_own() {
            files.push((path.clone(), changed_at(meta)));
        }
        Ok(Next::Enter)
    });
    files.extend(dirs.into_iter().filter(|(dir, _)| !explained.contains(dir)));
    files.sort();
    files
}

/// True also where the file system does not say.
fn is_made_since(meta: &Metadata, since: FileTime) -> bool {
    let born = meta.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
    born.is_none_or(|born| born.as_nanos() >= since.unsigned_abs().into())
}
