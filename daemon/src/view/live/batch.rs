//! Takes one batch of the workspace's events into a view in which a command runs.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use portero_policy::RelPath;

use super::caches::ToolCaches;
use super::push::{Manner, Push};
use crate::workspace::Changed;

/// In a larger batch, ignored files raise no events.
const SMALL_BATCH: usize = 1000;
/// How many files are looked up again after a mount has forgotten them, and how many pushed ones it never forgets.
const MOST_RELOOKED: usize = 20_000;
const MOST_PINNED: usize = 256;

impl Push<'_> {
    pub fn changes(
        &mut self,
        changed: &Changed,
        forget_lookups: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let (view, mut caches) = (self.target.view, ToolCaches::default());
        let paths = Vec::from_iter(changed.paths.iter().filter(|path| !caches.hold(view, path)));
        self.live.is_exact &=
            paths.len() == changed.paths.len() && changed.folders.is_empty() && !changed.unknown;

        // An overlay can neither list nor remove a directory that went from beneath it, until it forgets that one.
        let lost = BTreeSet::from_iter(
            paths.iter().filter(|path| changed.lost_dirs.contains(**path) && view.is_dir(path)),
        );
        if self.target.is_overlay && (changed.unknown || !lost.is_empty()) {
            self.live.is_exact = false;
            for path in paths.iter().filter(|path| !view.is_dir(path) && changed.is_above(path)) {
                self.named(path, paths.len());
            }
            self.forget(forget_lookups);
            self.live.hide_again(self.target, self.from)?;
            for dir in lost.into_iter().filter(|dir| !view.is_dir(dir) && !self.from.is_dir(dir)) {
                let _ = self.target.unlink_unseen(&mut self.live.marks, dir, true);
            }
        }
        if changed.unknown {
            let _ = self.children(&RelPath::default(), Manner { raises_events: true, ..Manner::default() });
        }
        paths.iter().for_each(|path| self.named(path, paths.len()));
        Ok(())
    }

    fn named(&mut self, path: &RelPath, batch: usize) {
        let is_ignored = (self.is_ignored)(path);
        let raises_events = !is_ignored || batch <= SMALL_BATCH && !self.from.is_dir(path);
        self.path(path, Manner { is_named: true, raises_events, overrides: self.live.is_job && !is_ignored });
    }

    /// A watch on a file itself is tied to the overlay's own lookup of it, so those are kept or made again.
    fn forget(&mut self, forget_lookups: &dyn Fn() -> io::Result<()>) {
        let (view, from) = (self.target.view, self.from);
        let pushed = self
            .live
            .marks
            .0
            .iter()
            .filter(|(_, mark)| mark.version.is_some_and(|version| !version.is_dir()));
        let is_in_same_dir = |path: &&RelPath| {
            let parent = path.folder().unwrap_or_default();
            from.is_dir(&parent) && view.children(&parent).is_ok_and(|names| !names.is_empty())
        };
        let pushed = pushed.map(|(path, _)| path).filter(|path| !(self.is_ignored)(path)).take(MOST_PINNED);
        let pinned =
            Vec::from_iter(pushed.filter(is_in_same_dir).filter_map(|path| view.open_file(path).ok()));
        forget_lookups().unwrap_or_else(|error| tracing::warn!("{error}"));
        drop(pinned);

        let (mut waiting, mut left) = (VecDeque::from([RelPath::default()]), MOST_RELOOKED);
        while let Some(dir) = waiting.pop_front() {
            for child in view.children(&dir).unwrap_or_default().into_iter().take(left) {
                left -= 1;
                if view.is_dir(&child) && !self.live.hides(&child) && !(self.is_ignored)(&child) {
                    waiting.push_back(child);
                }
            }
            waiting.retain(|_| left > 0);
        }
    }
}
