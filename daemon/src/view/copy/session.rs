//! One command's use of a copy, which afterwards has to be cleaned of what is not kept.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, mem};

use portero_policy::RelPath;
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::disk::Unlocked;
use portero_tree::{ChangeSet, disk_usage, lock};

use super::mirror::{Mirror, Touch};
use super::{CopyView, ParkedFiles, State, is_current};
use crate::changes::{Classifier, Rules};
use crate::view::interface::{Losses, Session};
use crate::view::kept::Kept;
use crate::workspace::{Changed, WorkspaceSnapshot};

pub struct CopySession {
    view: Arc<CopyView>,
    /// `None` once it has been given back.
    copy: Option<Mirror>,
    tree: PathBuf,
    /// `None` until the copy has been compared.
    touched: Option<Vec<Touch>>,
    losses: Losses,
    revision: u64,
    since: FileTime,
    unlocked: Unlocked,
}

impl CopySession {
    pub(super) fn new(view: Arc<CopyView>, copy: Mirror, state: &mut State) -> Self {
        Self {
            view,
            tree: copy.dir.clone(),
            copy: Some(copy),
            touched: None,
            losses: mem::take(&mut state.tracker.losses),
            revision: state.tracker.revision,
            since: clock::file_time(),
            unlocked: Unlocked::default(),
        }
    }

    fn would_exceed(&self, more: u64, limit: u64) -> bool {
        let is_replaced = |_: &Path, meta: &Metadata| clock::changed_at(meta) >= self.since;
        lock(&self.view.state).tracker.kept.would_exceed(more, limit, &self.tree, is_replaced)
    }

    /// Gives the copy back. A by-product that was half rebuilt goes whole; one that only gained files loses
    /// just those.
    fn clean_up(&mut self, state: &mut State, touched: io::Result<Vec<Touch>>) {
        let Some(mut copy) = self.copy.take() else { return };
        self.unlocked = Unlocked::default();
        match touched {
            Ok(touched) if is_current(&state.current, &copy) => {
                let has_additions = touched.iter().any(|touch| is_addition(touch, &state.tracker.kept));
                for touch in touched {
                    if is_addition(&touch, &state.tracker.kept) && copy.take_back(&touch.path).is_ok() {
                        continue;
                    }
                    let top = state.tracker.kept.top_of(&touch.path);
                    top.iter().for_each(|top| state.tracker.kept.forget(top));
                    state.tracker.losses.dropped.extend(top.clone());
                    state.redo.insert(top.unwrap_or(touch.path));
                }
                if has_additions {
                    // Taking them back must not look like the next command's work.
                    clock::next_tick();
                }
                state.idle.push(copy);
            }
            Ok(_) if state.idle.len() < 2 => state.idle.push(copy),
            Err(_) if is_current(&state.current, &copy) => state.lose_copy(),
            _ => {}
        }
    }

    /// Moves out of the copy whatever of the by-products `tops` the clean-up would remove.
    fn move_out(&mut self, tops: &BTreeSet<RelPath>, kept: &Kept) -> io::Result<ParkedFiles> {
        let mut files = ParkedFiles { dir: self.view.scratch.make_dir()?, paths: Vec::new() };
        let (Some(copy), Some(touched)) = (&mut self.copy, &self.touched) else { return Ok(files) };
        let to_move = |touch: &Touch| {
            let top = touch.path.descent().find(|top| tops.contains(top))?;
            Some(if kept.holds(&touch.path) && !is_addition(touch, kept) { top } else { touch.path.clone() })
        };
        for path in touched.iter().filter_map(to_move).collect::<BTreeSet<_>>() {
            if !files.paths.last().is_some_and(|above| path.starts_with(above)) {
                if self.tree.join(&path).symlink_metadata().is_ok() {
                    fs::rename(self.tree.join(&path), files.dir.join(files.paths.len().to_string()))?;
                    copy.take_back(&path)?;
                }
                files.paths.push(path);
            }
        }
        Ok(files)
    }
}

/// Whether the command added the path to a by-product that was there before.
fn is_addition(touch: &Touch, kept: &Kept) -> bool {
    touch.is_new && kept.top_of(&touch.path).is_some_and(|top| top != touch.path)
}

impl Session for CopySession {
    fn tree(&self) -> &Path {
        &self.tree
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn take_losses(&mut self) -> Losses {
        mem::take(&mut self.losses)
    }

    fn for_sandbox(&self) -> io::Result<(portero_sandbox::View, Option<OwnedFd>)> {
        let top = self.copy.as_ref().map_or(&self.tree, |copy| &copy.top).clone();
        Ok((portero_sandbox::View::Copy { dir: self.tree.clone(), top }, None))
    }

    fn exceeds(&self, limit: u64, elsewhere: u64) -> bool {
        self.would_exceed(disk_usage(&self.tree, self.since) + elsewhere, limit)
    }

    fn classify(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<ChangeSet> {
        self.touched = self.copy.as_mut().map(|copy| copy.touched(&mut self.unlocked)).transpose()?;
        let touched = self.touched.as_deref().unwrap_or_default();
        let written =
            touched.iter().filter_map(|touch| touch.meta.as_ref()).map(|meta| meta.blocks() * 512).sum();
        if self.would_exceed(written, limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        lock(&self.view.state).tracker.kept.bytes += written;
        let mut classifier = Classifier::new(rules, &self.tree);
        classifier.room = limit;
        let mut skipped: Option<&RelPath> = None;
        for Touch { path, meta, .. } in touched {
            match meta {
                _ if skipped.is_some_and(|top| path.starts_with(top)) => {}
                Some(meta) => skipped = (!classifier.present(path, meta)?).then_some(path),
                None => classifier.gone(path)?,
            }
        }
        let mut found = classifier.finish(|path| lock(&self.view.state).tracker.kept.holds(path))?;
        let stale = touched.iter().filter(|touch| touch.was_outdated(&rules.snapshot.root));
        found.stale = stale.map(|touch| touch.path.clone()).collect();
        Ok(found)
    }

    fn keep(
        mut self: Box<Self>,
        found: &ChangeSet,
        keeps_edits: bool,
        meanwhile: &Changed,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<bool> {
        let view = self.view.clone();
        let mut state = lock(&view.state);
        state.tracker.replay(meanwhile, snapshot.time);
        let is_ours = self.copy.as_ref().is_some_and(|copy| is_current(&state.current, copy));
        if is_ours {
            state.tracker.kept.add(found, keeps_edits, &snapshot.root);
        }
        let mut touched = self.touched.take().unwrap_or_default();
        touched.retain(|touch| !state.tracker.kept.holds(&touch.path));
        self.clean_up(&mut state, Ok(touched));
        Ok(is_ours)
    }

    fn park(mut self: Box<Self>, id: RequestId, found: &ChangeSet, snapshot: &WorkspaceSnapshot) {
        let view = self.view.clone();
        let mut state = lock(&view.state);
        let is_ours = self.copy.as_ref().is_some_and(|copy| is_current(&state.current, copy));
        let files = is_ours.then(|| self.move_out(&found.private, &state.tracker.kept));
        let touched = self.touched.take().unwrap_or_default();
        self.clean_up(&mut state, Ok(touched));
        if let Some(Ok(files)) = files {
            state.tracker.park(id, found, snapshot, files);
        }
    }
}

impl Drop for CopySession {
    fn drop(&mut self) {
        if let Some(copy) = &mut self.copy {
            let touched = self.touched.take().map_or_else(|| copy.touched(&mut self.unlocked), Ok);
            let view = self.view.clone();
            self.clean_up(&mut lock(&view.state), touched);
        }
    }
}
