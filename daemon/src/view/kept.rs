//! Which paths a view keeps for itself, and when the workspace wins them back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use portero_policy::RelPath;
use serde::{Deserialize, Serialize};

use crate::change::{Root, Sorted, Step};
use crate::clock::{FileTime, changed_at};
use crate::disk;
use crate::workspace::Changed;

#[derive(Default, Serialize, Deserialize)]
pub struct Kept {
    /// Each stands for everything beneath it.
    pub tops: BTreeMap<RelPath, Top>,
    /// How a verifier's copy differs from the workspace, by-products aside.
    pub edits: BTreeMap<RelPath, Step>,
    /// The workspace's changes before this time have been dealt with.
    pub since: FileTime,
    /// No less than the disk that all this takes.
    pub bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Top {
    /// The workspace had the path when the view took it over.
    existed: bool,
    /// It equals the workspace's, so losing it is no news.
    is_same: bool,
}

impl Kept {
    pub fn holds(&self, path: &Path) -> bool {
        !self.tops.is_empty() && path.ancestors().any(|above| self.tops.contains_key(above))
    }

    /// Takes over what a command left, and gives the topmost paths to keep. A verifier keeps everything.
    pub fn add(&mut self, sorted: &Sorted, keeps_edits: bool, workspace: &Root) -> Vec<RelPath> {
        let mut new: BTreeMap<&RelPath, bool> = sorted.private.iter().map(|path| (path, false)).collect();
        for path in sorted.unchanged.iter().filter(|path| keeps_edits || self.holds(path)) {
            new.insert(path, true);
        }
        if keeps_edits {
            self.edits.retain(|path, _| !path.ancestors().any(|above| sorted.unchanged.contains(above)));
            for step in sorted.steps.iter().filter(|step| !step.path.is_root()) {
                new.insert(&step.path, false);
                self.edits.insert(step.path.clone(), step.clone());
            }
        }
        let mut topmost: Vec<RelPath> = Vec::new();
        for (path, is_same) in new {
            if !topmost.last().is_some_and(|above| path.starts_with(above)) {
                let existed = matches!(workspace.lstat(path), Ok(Some(_)));
                self.tops.insert(path.clone(), Top { existed, is_same });
                topmost.push(path.clone());
            }
        }
        topmost
    }

    /// Forgets all that is kept at or beneath `path`.
    pub fn forget(&mut self, path: &RelPath) {
        self.tops.retain(|top, _| !top.starts_with(path));
        self.edits.retain(|edit, _| !edit.starts_with(path));
    }

    /// The kept paths that `changed` outdates, each with whether anything is lost with it.
    pub fn outdated(&self, changed: &Changed, root: &Path) -> Vec<(RelPath, bool)> {
        let Ok(workspace) = Root::open(root) else { return Vec::new() };
        let is_outdated = |path: &RelPath, top: &Top| {
            if changed.reaches_into(path) {
                return true;
            }
            if !changed.unknown && !changed.is_above(path) {
                return false;
            }
            let folder = path.folder().unwrap_or_default();
            let exists = matches!(workspace.lstat(path), Ok(Some(_)));
            let is_untouched =
                || changed.unknown && disk::walk(&root.join(path), |_, meta| changed_at(meta) < self.since);
            exists != top.existed
                || exists && !is_untouched()
                || !workspace.is_folder(&folder) && !self.holds(&folder)
        };
        let outdated = self.tops.iter().filter(|(path, top)| is_outdated(path, top));
        outdated.map(|(path, top)| (path.clone(), !top.is_same)).collect()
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
