//! A view that is a real copy of the workspace, for the tiers without overlayfs.

mod compare;
mod mirror;
mod room;
mod session;
mod spares;
mod stamps;
mod sync;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io, mem};

use portero_policy::RelPath;
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::disk::{self, Unlocked};
use portero_tree::{ChangeSet, PathChange, Root, Scratch, ScratchDir, lock};

use super::interface::{Progress, Session, View};
use super::live::{Live, Parcel};
use super::private::Private;
use super::tracker::Tracker;
use crate::workspace::{Secrets, Workspace, WorkspaceSnapshot};
use mirror::Mirror;
use session::CopySession;
pub use spares::Spares;

pub struct CopyView {
    workspace: Arc<Workspace>,
    scratch: ScratchDir,
    spares: Spares,
    /// Commands use a copy at its own path.
    in_place: bool,
    state: Mutex<State>,
}

struct State {
    tracker: Tracker<ParkedFiles>,
    current: Option<Current>,
    /// The copies that no command uses.
    idle: Vec<Mirror>,
    /// The paths to bring into the current copy again.
    redo: BTreeSet<RelPath>,
    /// Kept files that the current copy does not have yet.
    arrivals: Vec<Arrival>,
}

struct Arrival {
    parcel: Arc<Parcel>,
    /// Those of its files and removals that nothing has replaced since.
    wanted: BTreeSet<RelPath>,
}

/// The copy that has what is kept, in use or not.
struct Current {
    holder: Arc<Scratch>,
    dir: PathBuf,
    /// When its latest command got it. `None` if that has ended, and left it to a job.
    since: Option<FileTime>,
    /// The secrets that were lent to that command.
    lent: Vec<RelPath>,
}

/// Paths that were moved out of a copy. The file of each is named by its index, and absent for a deletion.
struct ParkedFiles {
    dir: Scratch,
    paths: Vec<RelPath>,
}

impl CopyView {
    pub fn new(workspace: &Arc<Workspace>, scratch: &ScratchDir, spares: &Spares, in_place: bool) -> Self {
        let state = State {
            tracker: Tracker::new(workspace),
            current: None,
            idle: Vec::new(),
            redo: BTreeSet::new(),
            arrivals: Vec::new(),
        }
        .into();
        Self {
            workspace: workspace.clone(),
            scratch: scratch.clone(),
            spares: spares.clone(),
            in_place,
            state,
        }
    }

    /// The current copy or, while a command uses that, another that takes its place.
    fn check_out(&self, state: &mut State, secrets: &Arc<Secrets>) -> io::Result<Mirror> {
        let ready = self.bring_up_to_date(state, secrets).and_then(|copy| self.unpack_arrivals(state, copy));
        let copy = ready.inspect_err(|_| state.lose_copy())?;
        let since = Some(clock::file_time());
        state.current =
            Some(Current { holder: copy.holder.clone(), dir: copy.dir.clone(), since, lent: Vec::new() });
        Ok(copy)
    }

    fn unpack_arrivals(&self, state: &mut State, mut copy: Mirror) -> io::Result<Mirror> {
        if !state.arrivals.is_empty() {
            for Arrival { parcel, wanted } in mem::take(&mut state.arrivals) {
                parcel.unpack(&copy.dir, self.in_place, &self.scratch, |path| {
                    wanted.contains(path) && state.tracker.kept.holds(path)
                })?;
            }
            copy.touched(&mut Unlocked::default())?;
        }
        Ok(copy)
    }

    fn bring_up_to_date(&self, state: &mut State, secrets: &Arc<Secrets>) -> io::Result<Mirror> {
        let (redo, tracker) = (mem::take(&mut state.redo), &mut state.tracker);
        if let Some(at) = state.idle.iter().position(|copy| is_current(&state.current, copy)) {
            let mut copy = state.idle.swap_remove(at);
            return copy.sync(secrets, &tracker.kept, redo).map(|()| copy);
        }
        let mut copy = match state.idle.pop() {
            Some(copy) => copy,
            None => self.obtain(secrets, &mut |_, _| Ok(()))?,
        };
        copy.restore(secrets)?;
        if let Some(busy) = &state.current {
            // What the running command has touched may be half written, or never land.
            let unfinished =
                copy.adopt(&busy.dir, &tracker.kept, busy.since.unwrap_or(FileTime::MAX), &busy.lent)?;
            unfinished.iter().for_each(|top| tracker.kept.forget(top));
            tracker.losses.dropped.extend(unfinished.iter().cloned());
            copy.sync(secrets, &tracker.kept, unfinished)?;
        }
        Ok(copy)
    }

    /// A copy that an ended grant has left, or a new one.
    fn obtain(&self, secrets: &Arc<Secrets>, progress: Progress<'_>) -> io::Result<Mirror> {
        if let Some(mut copy) = self.spares.take(&self.workspace, |copy| copy.suits(secrets, self.in_place))
            && copy.find_silent_edits().is_ok()
        {
            return Ok(copy);
        }
        let mut copy = Mirror::new(&self.workspace, secrets, &self.scratch, self.in_place)?;
        let size = room::Size::of(&self.workspace.root);
        size.fit_in(&copy.holder).or_else(|_| {
            self.spares.clear();
            self.scratch.flush();
            size.fit_in(&copy.holder)
        })?;
        copy.fill(secrets, &mut |done| progress(done.min(size.files), size.files))?;
        copy.files = size.files;
        Ok(copy)
    }
}

impl Drop for CopyView {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        state.current = None;
        state.idle.drain(..).for_each(|copy| self.spares.give(&self.workspace, copy));
    }
}

fn is_current(current: &Option<Current>, copy: &Mirror) -> bool {
    current.as_ref().is_some_and(|current| current.dir == copy.dir)
}

impl State {
    fn catch_up(&mut self, snapshot: &WorkspaceSnapshot) {
        self.redo.extend(self.tracker.catch_up(&snapshot.root, snapshot.time).unwrap_or_default());
    }

    fn add_arrival(&mut self, parcel: Arc<Parcel>) {
        let wanted = parcel.removed.iter().chain(&parcel.paths).cloned().collect();
        self.arrivals.push(Arrival { parcel, wanted });
    }

    /// Newer versions of `files` are kept now, so those that wait are of no use.
    fn supersede<'a>(&mut self, files: impl Iterator<Item = &'a RelPath> + Clone) {
        self.arrivals.retain_mut(|Arrival { parcel, wanted }| {
            for file in files.clone() {
                wanted.remove(file);
                // The directories above a file are made with it.
                file.descent()
                    .filter(|dir| !parcel.removed.contains(dir))
                    .for_each(|dir| _ = wanted.remove(&dir));
            }
            !wanted.is_empty()
        });
    }

    /// Taking the current copy from a running command would cost that command its own by-products.
    fn is_current_free(&self) -> bool {
        self.idle.iter().any(|copy| is_current(&self.current, copy))
            || self.current.as_ref().is_some_and(|current| current.since.is_none())
    }

    /// Starts over after an error has left the current copy in a state that nobody knows.
    fn lose_copy(&mut self) {
        self.current = None;
        self.tracker.lose_all();
    }
}

impl View for CopyView {
    fn stock(&self, secrets: &Arc<Secrets>, progress: Progress<'_>) -> io::Result<bool> {
        if !lock(&self.state).idle.is_empty() {
            return Ok(false);
        }
        let copy = self.obtain(secrets, progress)?;
        lock(&self.state).idle.push(copy);
        Ok(true)
    }

    fn open(
        self: Arc<Self>,
        snapshot: &WorkspaceSnapshot,
        secrets: &Arc<Secrets>,
    ) -> io::Result<Box<dyn Session>> {
        let mut state = lock(&self.state);
        state.catch_up(snapshot);
        let mut copy = self.check_out(&mut state, secrets)?;
        let mut live = Live::new(&self.workspace, snapshot, secrets);
        copy.has_held_secret |= !live.lent().is_empty();
        live.add_changes(copy.pending());
        state.current.iter_mut().for_each(|current| current.lent = live.lent());
        state.tracker.start(&mut live);
        Ok(Box::new(CopySession::new(self.clone(), copy, live, &mut state)))
    }

    fn private(&self, snapshot: &WorkspaceSnapshot) -> io::Result<Option<Private>> {
        let mut state = lock(&self.state);
        state.catch_up(snapshot);
        if !state.arrivals.is_empty() && state.is_current_free() {
            let copy = self.check_out(&mut state, &snapshot.secrets)?;
            state.idle.push(copy);
        }
        Ok(state
            .current
            .as_ref()
            .and_then(|copy| Private::new(&copy.holder, &copy.dir, &state.tracker.kept, false)))
    }

    fn keeps_anything(&self) -> bool {
        !lock(&self.state).tracker.kept.tops.is_empty()
    }

    fn keeps(&self, path: &RelPath) -> bool {
        lock(&self.state).tracker.kept.tops.contains_key(path)
    }

    fn edits(&self) -> Vec<PathChange> {
        lock(&self.state).tracker.kept.edits.values().cloned().collect()
    }

    fn release(&self, landed: &[PathChange]) -> io::Result<()> {
        let State { tracker, redo, .. } = &mut *lock(&self.state);
        redo.extend(tracker.release(landed));
        Ok(())
    }

    fn unpark(&self, id: RequestId, snapshot: &WorkspaceSnapshot) -> io::Result<BTreeSet<RelPath>> {
        let mut state = lock(&self.state);
        state.catch_up(snapshot);
        let is_free = state.is_current_free();
        let Some((files, found)) = state.tracker.unpark(id, &snapshot.root).filter(|_| is_free) else {
            return Ok(BTreeSet::new());
        };
        let mut copy = self.check_out(&mut state, &snapshot.secrets)?;
        let mut wanted = files
            .paths
            .iter()
            .enumerate()
            .filter(|(_, path)| path.ancestors().any(|top| found.private.contains(top)));
        let put_back = wanted.try_for_each(|(index, path)| {
            let (from, to) = (files.dir.join(index.to_string()), copy.dir.join(path));
            let Some(_unlocked) = disk::make_parents(&copy.dir, &copy.dir, path)? else { return Ok(()) };
            self.scratch.discard(&to)?;
            if disk::lstat(&from)?.is_some() { fs::rename(from, to) } else { Ok(()) }
        });
        put_back.and_then(|()| copy.touched(&mut Unlocked::default())).inspect_err(|_| state.lose_copy())?;
        state.tracker.kept.add(&found, false, &snapshot.root);
        state.idle.push(copy);
        Ok(found.private)
    }

    fn put(&self, tree: Scratch, path: &RelPath, snapshot: &WorkspaceSnapshot) -> io::Result<()> {
        let mut parcel = Parcel::new(&self.scratch, &self.workspace.root)?;
        parcel.add(&Root::open(&tree)?, path, true)?;
        let (parcel, mut state) = (Arc::new(parcel), lock(&self.state));
        let top = state.tracker.kept.top_of(path).unwrap_or_else(|| path.clone());
        state.tracker.kept.add(
            &ChangeSet { private: [top].into(), ..ChangeSet::default() },
            false,
            &snapshot.root,
        );
        state.tracker.inboxes(None).iter().for_each(|inbox| inbox.deliver(&parcel));
        state.supersede([path].into_iter());
        state.add_arrival(parcel);
        Ok(())
    }

    fn drop_parked(&self, id: RequestId) {
        lock(&self.state).tracker.drop_parked(id);
    }
}
