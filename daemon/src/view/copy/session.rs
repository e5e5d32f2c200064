//! One command's use of a copy, which afterwards has to be cleaned of what is not kept.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, mem};

use portero_policy::RelPath;
use portero_sandbox::Sandbox;
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::disk::Unlocked;
use portero_tree::{ChangeSet, Root, disk_usage, lock};

use super::compare::Touch;
use super::mirror::Mirror;
use super::{CopyView, ParkedFiles, State, is_current};
use crate::changes::{Classifier, Rules};
use crate::view::backdate::backdate;
use crate::view::interface::{Losses, Session};
use crate::view::kept::Kept;
use crate::view::live::{Live, Mark, Parcel, Target, ToolCaches};
use crate::workspace::{Changed, WorkspaceSnapshot};

pub struct CopySession {
    view: Arc<CopyView>,
    /// `None` once it has been given back.
    copy: Option<Mirror>,
    tree: PathBuf,
    live: Live,
    /// `None` until the copy has been compared.
    touched: Option<Vec<Touch>>,
    losses: Losses,
    revision: u64,
    since: FileTime,
    unlocked: Unlocked,
}

impl CopySession {
    pub(super) fn new(view: Arc<CopyView>, copy: Mirror, live: Live, state: &mut State) -> Self {
        Self {
            view,
            live,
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

    fn push(&mut self, push: impl FnOnce(&mut Live, &Target<'_>) -> io::Result<()>) -> io::Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        let (tree, has_touched) =
            (&Root::open(&self.tree)?, &|path: &RelPath, now: Option<&_>| copy.differs(path, now));
        push(
            &mut self.live,
            &Target {
                view: tree,
                store: tree,
                is_overlay: false,
                used_at: self.view.in_place.then_some(&self.tree),
                has_touched,
            },
        )
    }

    /// What the command has done since the last look.
    fn compare(&mut self) -> io::Result<Vec<Touch>> {
        let Some(copy) = &mut self.copy else { return Ok(Vec::new()) };
        let is_withheld = self.live.withheld();
        let (mut touched, marks) = (copy.touched(&mut self.unlocked)?, &mut self.live.marks);
        touched.retain(|touch| {
            !is_withheld(&touch.path) && !marks.account_for(&touch.path, touch.meta.as_ref())
        });
        let mut vanished = BTreeSet::from_iter(marks.vanished(&Root::open(&self.tree)?));
        touched.iter().for_each(|touch| _ = vanished.remove(&touch.path));
        touched.extend(vanished.into_iter().map(Touch::deletion));
        for touch in touched.iter().filter(|_| self.live.is_job) {
            marks.0.insert(touch.path.clone(), Mark::by_command(touch.meta.as_ref(), false));
        }
        Ok(touched)
    }

    /// Passes the files that have just been kept on to the other sessions and, with `is_behind`, to the current copy.
    fn send(&self, kept: &[Touch], state: &mut State, is_behind: bool) -> io::Result<()> {
        let inboxes = state.tracker.inboxes(Some(&self.live));
        if kept.is_empty() || inboxes.is_empty() && !is_behind {
            return Ok(());
        }
        let (mut parcel, tree) = (Parcel::new(&self.view.scratch, &self.tree)?, Root::open(&self.tree)?);
        let mut caches = ToolCaches::default();
        for touch in kept.iter().filter(|touch| is_behind || !caches.hold(&tree, &touch.path)) {
            match touch.meta {
                Some(_) => parcel.add(&tree, &touch.path, false)?,
                None => parcel.removed.push(touch.path.clone()),
            }
        }
        let parcel = Arc::new(parcel);
        inboxes.iter().for_each(|inbox| inbox.deliver(&parcel));
        if is_behind {
            state.add_arrival(parcel);
        }
        Ok(())
    }

    /// Gives the copy back. A by-product that was half rebuilt goes whole; one that only gained files loses
    /// just those.
    fn clean_up(&mut self, state: &mut State, touched: io::Result<Vec<Touch>>) {
        let Some(mut copy) = self.copy.take() else { return };
        self.unlocked = Unlocked::default();
        match touched {
            Ok(touched) if is_current(&state.current, &copy) => {
                state.redo.extend(mem::take(&mut self.live.marks.0).into_keys());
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

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.live.wakeup()
    }

    fn follow(&mut self, _: &Sandbox) -> io::Result<()> {
        self.push(|live, target| live.follow(target, &|| Ok(())))
    }

    fn diverged(&self) -> Vec<RelPath> {
        self.live.diverged.iter().cloned().collect()
    }

    fn leave_to_job(&mut self) {
        self.live.is_job = true;
    }

    fn time_to_measure(&self) -> Duration {
        const PER_FILE: Duration = Duration::from_micros(3);
        PER_FILE.mul_f64(self.copy.as_ref().map_or(0, |copy| copy.files) as f64)
    }

    fn exceeds(&self, limit: u64, elsewhere: u64) -> bool {
        let written = disk_usage(&self.tree, self.since).saturating_sub(self.live.marks.pushed_bytes());
        self.would_exceed(written + elsewhere, limit)
    }

    fn classify(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<ChangeSet> {
        if self.live.is_job {
            self.push(Live::receive)?;
        }
        self.touched = Some(self.compare()?);
        let touched = self.touched.as_deref().unwrap_or_default();
        let written =
            touched.iter().filter_map(|touch| touch.meta.as_ref()).map(|meta| meta.blocks() * 512).sum();
        if self.would_exceed(written, limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        lock(&self.view.state).tracker.kept.bytes += written;
        let mut classifier = Classifier::new(rules, &self.tree);
        classifier.room = limit;
        self.live.overwritten.iter().try_for_each(|path| classifier.overwritten(path))?;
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

    fn backdate(&mut self, found: &ChangeSet, edit: FileTime) -> io::Result<()> {
        let (Some(copy), Some(touched)) = (&mut self.copy, &self.touched) else { return Ok(()) };
        let outputs =
            touched.iter().filter(|touch| touch.path.ancestors().any(|top| found.private.contains(top)));
        let outputs = outputs.filter_map(|touch| {
            Some((clock::modified_at(touch.meta.as_ref().filter(|meta| meta.is_file())?), touch.path.clone()))
        });
        let tree = Root::open(&self.tree)?;
        for (time, path) in backdate(&tree, outputs.collect(), edit)? {
            self.live.marks.note_backdated(&path, time);
            if let Some((_, now)) = tree.lstat(&path)?.filter(|(_, now)| clock::modified_at(now) == time) {
                copy.restamp(&path, &now);
            }
        }
        // From here on, a write gives a file another stamp.
        clock::next_tick();
        Ok(())
    }

    fn keep(
        &mut self,
        found: &ChangeSet,
        keeps_edits: bool,
        meanwhile: &Changed,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<bool> {
        let view = self.view.clone();
        let mut state = lock(&view.state);
        state.tracker.replay(meanwhile, snapshot.time);
        let is_ours = self.copy.as_ref().is_some_and(|copy| is_current(&state.current, copy));
        let is_kept = is_ours || self.live.is_job;
        if is_kept {
            self.live.add_private(&state.tracker.kept.add(found, keeps_edits, &snapshot.root));
        }
        let touched = self.touched.take().unwrap_or_default();
        let (kept, rest): (Vec<_>, _) =
            touched.into_iter().partition(|touch| state.tracker.kept.holds(&touch.path));
        if is_kept {
            state.supersede(
                kept.iter()
                    .filter(|touch| touch.meta.as_ref().is_none_or(|meta| !meta.is_dir()))
                    .map(|touch| &touch.path),
            );
        }
        let sent = if is_kept { self.send(&kept, &mut state, !is_ours) } else { Ok(()) };
        if !self.live.is_job {
            self.clean_up(&mut state, Ok(rest));
        } else if let Some(current) = state.current.as_mut().filter(|_| is_ours) {
            current.since = None;
            // A copy with a lent secret in it must never serve another command.
            if !current.lent.is_empty() {
                let other = view.check_out(&mut state, &snapshot.secrets)?;
                state.idle.push(other);
            }
        }
        self.unlocked = Unlocked::default();
        sent.map(|()| is_kept)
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
        if self.copy.is_some() {
            let touched = self.touched.take().map_or_else(|| self.compare(), Ok);
            let view = self.view.clone();
            self.clean_up(&mut lock(&view.state), touched);
        }
    }
}
