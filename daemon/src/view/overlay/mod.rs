//! A view that is an overlayfs mount: the workspace, a mask for its secrets, the private git directories, the
//! grant's private layer, and one upper layer for each command.

mod stack;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io, mem};

use portero_policy::RelPath;
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::disk::{self, Unlocked};
use portero_tree::{ChangeSet, PathChange, Root, Scratch, ScratchDir, disk_usage, lock};

use super::interface::{Losses, Session, View};
use super::layer;
use super::private::Private;
use super::tracker::Tracker;
use crate::changes::{Classifier, Rules};
use crate::workspace::{Changed, Secrets, Workspace, WorkspaceSnapshot};
use stack::Stack;

/// The name of a saved private layer, in its grant's directory.
const SAVED: &str = "view";

pub struct OverlayView {
    workspace: Arc<Workspace>,
    scratch: ScratchDir,
    state: Mutex<State>,
}

struct State {
    tracker: Tracker<Upper>,
    /// The private layer, which running commands share.
    layer: Option<Arc<Scratch>>,
    /// An upper and a work directory, made ahead.
    spare: Option<Scratch>,
    /// The last command's mount, while nothing in it has changed.
    mounted: Option<Stack>,
}

/// What one command wrote.
struct Upper {
    stack: Stack,
    /// The directories that it made anew, so that nothing older shows through them.
    remade: BTreeSet<RelPath>,
}

struct OverlaySession {
    view: Arc<OverlayView>,
    upper: Upper,
    tree: PathBuf,
    losses: Losses,
    revision: u64,
    unlocked: Unlocked,
}

impl OverlayView {
    pub fn new(workspace: &Arc<Workspace>, scratch: &ScratchDir) -> Self {
        let state =
            State { tracker: Tracker::new(workspace), layer: None, spare: None, mounted: None }.into();
        Self { workspace: workspace.clone(), scratch: scratch.clone(), state }
    }

    pub fn restore(
        dir: &Path,
        record: &str,
        workspace: &Arc<Workspace>,
        scratch: &ScratchDir,
    ) -> io::Result<Self> {
        let (view, layer) = (Self::new(workspace, scratch), scratch.reserve());
        fs::rename(dir.join(SAVED), &*layer)?;
        let mut state = lock(&view.state);
        state.tracker.kept = serde_json::from_str(record)?;
        state.tracker.feed.add(&Changed::unknown());
        state.layer = Some(layer.into());
        drop(state);
        Ok(view)
    }

    /// Lets the workspace win wherever it has changed something that is kept.
    fn catch_up(&self, state: &mut State, workspace: &Root, time: FileTime) -> io::Result<()> {
        let Some(outdated) = state.tracker.catch_up(workspace, time) else { return Ok(()) };
        state.mounted = None;
        self.take_out(state, &outdated)?;
        // A layer's directory would show its own mode in place of the real one's.
        for dir in state.tracker.kept.parents() {
            let own = state.layer.as_ref().and_then(|layer| layer.join(&dir).symlink_metadata().ok());
            if let (Some(own), Some((_, real))) = (own, workspace.lstat(&dir)?)
                && real.is_dir()
                && disk::mode_of(&own) != disk::mode_of(&real)
            {
                disk::imitate(&self.own_layer(state)?.join(&dir), &real)?;
            }
        }
        Ok(())
    }

    /// Removes paths that are no longer kept. If that fails the whole layer goes, so that none of them shows.
    fn take_out(&self, state: &mut State, paths: &[RelPath]) -> io::Result<()> {
        let taken = paths.iter().try_for_each(|path| {
            layer::take_out(&self.own_layer(state)?, path, &self.scratch, |dir| state.tracker.kept.holds(dir))
        });
        taken.inspect_err(|_| {
            state.layer = None;
            state.tracker.lose_all();
        })
    }

    /// The private layer, for changing. A mounted layer must not change, so one in use gets a twin.
    fn own_layer(&self, state: &mut State) -> io::Result<PathBuf> {
        state.mounted = None;
        if let Some(layer) = state.layer.as_ref().filter(|layer| Arc::strong_count(layer) == 1) {
            return Ok(layer.to_path_buf());
        }
        let twin = self.scratch.make_dir()?;
        if let Some(shared) = &state.layer {
            layer::link_all(shared, &twin)?;
        }
        Ok(state.layer.insert(twin.into()).to_path_buf())
    }

    /// Moves what is to be kept of `found` from `upper` into the private layer.
    fn merge(
        &self,
        state: &mut State,
        upper: &Upper,
        found: &ChangeSet,
        keeps_edits: bool,
        workspace: &Root,
    ) -> io::Result<()> {
        let tops = state.tracker.kept.add(found, keeps_edits, workspace);
        if tops.is_empty() {
            return Ok(());
        }
        let private = self.own_layer(state)?;
        let merge = layer::Merge {
            upper: &upper.stack.upper(),
            private: &private,
            workspace,
            scratch: &self.scratch,
        };
        tops.iter()
            .try_for_each(|top| merge.take(top, top.ancestors().any(|above| upper.remade.contains(above))))
    }
}

impl View for OverlayView {
    fn open(
        self: Arc<Self>,
        snapshot: &WorkspaceSnapshot,
        secrets: &Arc<Secrets>,
    ) -> io::Result<Box<dyn Session>> {
        let (root, mut state) = (&self.workspace.root, lock(&self.state));
        self.catch_up(&mut state, &snapshot.root, snapshot.time)?;
        let git = secrets.git.as_ref().filter(|git| !git.facts.tops.is_empty()).map(|git| git.dir.clone());
        let layers: Vec<_> =
            state.layer.clone().into_iter().chain(git).chain(secrets.mask(root, &self.scratch)?).collect();
        let stack = match state.mounted.take().filter(|stack| stack.is_made_of(&layers)) {
            Some(stack) => stack,
            None => {
                let dirs = state.spare.take().map_or_else(|| Stack::make_dirs(&self.scratch), Ok)?;
                Stack::new(dirs, layers, root, &self.scratch)?
            }
        };
        Ok(Box::new(OverlaySession {
            view: self.clone(),
            tree: stack.upper(),
            upper: Upper { stack, remade: BTreeSet::new() },
            losses: mem::take(&mut state.tracker.losses),
            revision: state.tracker.revision,
            unlocked: Unlocked::default(),
        }))
    }

    fn private(&self, snapshot: &WorkspaceSnapshot) -> io::Result<Option<Private>> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, &snapshot.root, snapshot.time)?;
        Ok(state.layer.as_ref().and_then(|layer| Private::new(layer, layer, &state.tracker.kept, true)))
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
        let mut state = lock(&self.state);
        let tops = state.tracker.release(landed);
        self.take_out(&mut state, &tops)
    }

    fn unpark(&self, id: RequestId, snapshot: &WorkspaceSnapshot) -> io::Result<BTreeSet<RelPath>> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, &snapshot.root, snapshot.time)?;
        let Some((upper, found)) = state.tracker.unpark(id, &snapshot.root) else {
            return Ok(BTreeSet::new());
        };
        self.merge(&mut state, &upper, &found, false, &snapshot.root).map(|()| found.private)
    }

    fn drop_parked(&self, id: RequestId) {
        lock(&self.state).tracker.drop_parked(id);
    }

    fn prepare(&self) {
        if lock(&self.state).spare.is_none() {
            let spare = Stack::make_dirs(&self.scratch).ok();
            lock(&self.state).spare = spare;
        }
    }

    fn unmount(&self) {
        lock(&self.state).mounted = None;
    }

    fn save(&self, dir: &Path) -> io::Result<Option<String>> {
        let mut state = lock(&self.state);
        if state.layer.is_none() {
            return Ok(None);
        }
        let time = clock::next_tick();
        self.workspace.poll();
        self.catch_up(&mut state, &Root::open(&self.workspace.root)?, time)?;
        disk::private_dir(dir).and_then(|()| disk::remove(&dir.join(SAVED)))?;
        fs::rename(self.own_layer(&mut state)?, dir.join(SAVED))?;
        Ok(Some(serde_json::to_string(&mem::take(&mut state.tracker.kept))?))
    }
}

impl OverlaySession {
    fn would_exceed(&self, more: u64, limit: u64) -> bool {
        let State { tracker, layer, .. } = &mut *lock(&self.view.state);
        let is_replaced = |path: &Path, _: &_| self.tree.join(path).symlink_metadata().is_ok();
        tracker.kept.would_exceed(more, limit, layer.as_ref().map_or(&self.tree, |layer| layer), is_replaced)
    }
}

impl Session for OverlaySession {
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
        self.upper.stack.for_sandbox()
    }

    fn set_mount(&mut self, mount: Option<OwnedFd>) {
        self.upper.stack.set_mount(mount);
    }

    fn exceeds(&self, limit: u64, elsewhere: u64) -> bool {
        self.would_exceed(disk_usage(&self.tree, 0) + elsewhere, limit)
    }

    fn classify(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<ChangeSet> {
        let written = disk_usage(&self.tree, 0).saturating_sub(4096);
        if self.would_exceed(written, limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        lock(&self.view.state).tracker.kept.bytes += written;
        let mut classifier = Classifier::new(rules, &self.tree);
        classifier.room = limit;
        self.upper.remade = layer::classify(&self.tree, &mut classifier, &mut self.unlocked)?;
        classifier.finish(|path| lock(&self.view.state).tracker.kept.holds(path))
    }

    fn keep(
        self: Box<Self>,
        found: &ChangeSet,
        keeps_edits: bool,
        meanwhile: &Changed,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<bool> {
        let Self { view, mut upper, revision, unlocked, .. } = *self;
        drop(unlocked);
        let mut state = lock(&view.state);
        state.tracker.replay(meanwhile, snapshot.time);
        if upper.stack.is_untouched() {
            if state.tracker.revision == revision {
                state.mounted = Some(upper.stack);
            }
            return Ok(true);
        }
        upper.stack.layers.clear();
        let remade: Vec<_> = upper.remade.iter().filter(|_| keeps_edits).cloned().collect();
        remade.iter().for_each(|dir| state.tracker.kept.forget(dir));
        view.take_out(&mut state, &remade)?;
        view.merge(&mut state, &upper, found, keeps_edits, &snapshot.root).map(|()| true)
    }

    fn park(self: Box<Self>, id: RequestId, found: &ChangeSet, snapshot: &WorkspaceSnapshot) {
        let Self { view, mut upper, .. } = *self;
        upper.stack.layers.clear();
        upper.stack.set_mount(None);
        lock(&view.state).tracker.park(id, found, snapshot, upper);
    }
}
