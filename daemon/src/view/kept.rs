//! Which paths a view keeps for itself, and when the workspace wins them back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::clock::{FileTime, changed_at};
use portero_tree::{ChangeSet, Next, PathChange, Root, any_beneath, walk};
use serde::{Deserialize, Serialize};

use crate::changes::journals::{database_of, holds_data, is_index};
use crate::workspace::Changed;

#[derive(Default, Serialize, Deserialize)]
pub struct Kept {
    /// Each stands for everything beneath it.
    pub tops: BTreeMap<RelPath, Top>,
    /// How a verifier's copy differs from the workspace, by-products aside.
    pub edits: BTreeMap<RelPath, PathChange>,
    /// The workspace's changes before this time have been dealt with.
    pub since: FileTime,
    /// No less than the disk that all this takes.
    pub bytes: u64,
    /// Counts the calls of [`Kept::add`].
    #[serde(skip)]
    version: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Top {
    /// The workspace had the path when the view took it over.
    existed: bool,
    /// It equals the workspace's, so losing it is no news.
    is_same: bool,
    #[serde(skip)]
    version: u64,
}

impl Kept {
    pub fn holds(&self, path: &Path) -> bool {
        !self.tops.is_empty() && path.ancestors().any(|above| self.tops.contains_key(above))
    }

    /// The topmost kept path that is `path` or holds it.
    pub fn top_of(&self, path: &RelPath) -> Option<RelPath> {
        path.descent().find(|above| self.tops.contains_key(above))
    }

    /// Changes whenever something at, above or beneath `path` is taken over or forgotten.
    pub fn version_of(&self, path: &RelPath) -> Option<u64> {
        let above = path.ancestors().filter_map(|above| self.tops.get(above));
        let beneath = self.tops.range::<RelPath, _>(path..).take_while(|(top, _)| top.starts_with(path));
        above.chain(beneath.map(|(_, top)| top)).map(|top| top.version).reduce(u64::wrapping_add)
    }

    /// Takes over what a command left, and gives the topmost paths to keep. A verifier keeps everything.
    pub fn add(&mut self, found: &ChangeSet, keeps_edits: bool, workspace: &Root) -> Vec<RelPath> {
        self.version += 1;
        let mut new: BTreeMap<&RelPath, bool> = found.private.iter().map(|path| (path, false)).collect();
        for path in found.unchanged.iter().filter(|path| keeps_edits || self.holds(path)) {
            new.insert(path, true);
        }
        if keeps_edits {
            self.edits.retain(|path, _| !path.ancestors().any(|above| found.unchanged.contains(above)));
            for change in found.changes.iter().filter(|change| !change.path.is_root()) {
                new.insert(&change.path, false);
                self.edits.insert(change.path.clone(), change.clone());
            }
        }
        let mut topmost: Vec<RelPath> = Vec::new();
        for (path, is_same) in new {
            if !topmost.last().is_some_and(|above| path.starts_with(above)) {
                let existed = matches!(workspace.lstat(path), Ok(Some(_)));
                self.tops.insert(path.clone(), Top { existed, is_same, version: self.version });
                topmost.push(path.clone());
            }
        }
        topmost
    }

    /// Forgets all that is kept at or beneath `path`.
    pub fn forget(&mut self, path: &RelPath) {
        remove_beneath(&mut self.tops, path);
        remove_beneath(&mut self.edits, path);
    }

    /// Whether `more` bytes take the view past `limit`. The kept files are in `dir`, and `is_replaced` tells
    /// those whose successors are among the new bytes.
    pub fn would_exceed(
        &mut self,
        more: u64,
        limit: u64,
        dir: &Path,
        is_replaced: impl Fn(&Path, &Metadata) -> bool,
    ) -> bool {
        // A command that adds next to nothing may be the one that cleans up.
        if more < 1 << 20 || self.bytes + more <= limit {
            return false;
        }
        // The running sum also counts what has since been replaced.
        let (mut all, mut left) = (0, 0);
        for top in self.tops.keys() {
            let _ = walk(&dir.join(top), |rest, _, meta| {
                all += meta.blocks() * 512;
                left += if is_replaced(&top.descendant(rest), meta) { 0 } else { meta.blocks() * 512 };
                Ok(Next::Enter)
            });
        }
        self.bytes = all;
        left + more > limit
    }

    /// The kept paths that `changed` outdates, each with whether anything is lost with it.
    pub fn outdated(&self, changed: &Changed, workspace: &Root) -> Vec<(RelPath, bool)> {
        let journals = changed.paths.iter().filter_map(|path| Some((path, database_of(path)?)));
        let written: BTreeSet<_> =
            journals.filter(|(path, _)| self.is_filled(path, workspace)).map(|(_, of)| of).collect();
        let has_new_version = |database: &RelPath| {
            let is_touched = changed.paths.contains(database);
            let is_newer = || match workspace.lstat(database) {
                Ok(Some((_, meta))) => changed_at(&meta) >= self.since,
                _ => is_touched,
            };
            written.contains(database) || (is_touched || changed.unknown) && is_newer()
        };
        let is_outdated = |path: &RelPath, top: &Top| {
            if written.contains(path) || database_of(path).is_some_and(|database| has_new_version(&database))
            {
                return true;
            }
            if changed.within(path).any(|touched| self.has_changed(touched, path, top, workspace)) {
                return true;
            }
            if !changed.unknown && !changed.is_above(path) {
                return false;
            }
            let folder = path.folder().unwrap_or_default();
            let exists = matches!(workspace.lstat(path), Ok(Some(_)));
            let is_untouched =
                || changed.unknown && !has_changed_since(&workspace.path().join(path), self.since);
            exists != top.existed
                || exists && !is_untouched()
                || !workspace.is_dir(&folder) && !self.holds(&folder)
        };
        let outdated = self.tops.iter().filter(|(path, top)| is_outdated(path, top));
        outdated.map(|(path, top)| (path.clone(), !top.is_same && !is_index(path))).collect()
    }

    /// Whether the event for `touched`, at or beneath the kept `path`, stands for a change. A program that only reads
    /// a database opens it for writing, and makes and removes its journals.
    fn has_changed(&self, touched: &RelPath, path: &RelPath, top: &Top, workspace: &Root) -> bool {
        match workspace.lstat(touched) {
            Ok(None) if database_of(touched).is_some() => touched == path && top.existed,
            _ if database_of(touched).is_some() => self.is_filled(touched, workspace),
            Ok(Some((_, meta))) => changed_at(&meta) >= self.since || !top.existed,
            _ => true,
        }
    }

    /// Whether somebody has written data into the workspace's `journal`.
    fn is_filled(&self, journal: &RelPath, workspace: &Root) -> bool {
        matches!(workspace.lstat(journal), Ok(Some((_, meta))) if holds_data(journal, &meta) && changed_at(&meta) >= self.since)
    }

    /// The folders that a layer has only because something kept lies beneath them.
    pub fn parents(&self) -> BTreeSet<RelPath> {
        let folders = self.tops.keys().filter_map(RelPath::folder);
        folders
            .flat_map(|folder| folder.descent().collect::<Vec<_>>())
            .filter(|path| !self.holds(path))
            .collect()
    }
}

pub fn remove_beneath<T>(map: &mut BTreeMap<RelPath, T>, top: &RelPath) {
    let beneath: Vec<_> = map
        .range::<RelPath, _>(top..)
        .map(|(path, _)| path)
        .take_while(|path| path.starts_with(top))
        .cloned()
        .collect();
    beneath.iter().for_each(|path| drop(map.remove(path)));
}

/// Whether anything at or under `top` changed at `time` or later.
pub fn has_changed_since(top: &Path, time: FileTime) -> bool {
    any_beneath(top, |_, meta| changed_at(meta) >= time)
}
