//! A view that is an overlayfs mount: the workspace, a mask for its secrets, the private git directories, the
//! grant's private layer, and one upper layer for each command.

mod extract;
mod session;
mod stack;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io, mem};

use portero_policy::RelPath;
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::{ChangeSet, Next, PathChange, Root, Scratch, ScratchDir, disk, lock, walk};

use super::interface::{Session, View};
use super::layer;
use super::live::{Live, Parcel, ToolCaches};
use super::private::Private;
use super::tracker::Tracker;
use crate::workspace::{Changed, Secrets, Workspace, WorkspaceSnapshot};
use session::OverlaySession;
use stack::Stack;

/// The name of a saved private layer, in its grant's directory.
const SAVED: &str = "view";

pub struct OverlayView {
    workspace: Arc<Workspace>,
    scratch: ScratchDir,
    state: Mutex<State>,
}

struct State {
    tracker: Tracker<Written>,
    /// The private layer, which running commands share.
    layer: Option<Arc<Scratch>>,
    /// An upper and a work directory, made ahead.
    spare: Option<Scratch>,
    /// The last command's mount, if it can serve the next.
    mounted: Option<Stack>,
}

/// What one command wrote, as an upper layer.
#[derive(Clone)]
struct Written {
    _holder: Arc<Scratch>,
    dir: PathBuf,
    /// The directories that it made anew, so that nothing older shows through them.
    remade: BTreeSet<RelPath>,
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

    /// Moves what is to be kept of `found` into the private layer, and gives its topmost paths.
    fn merge(
        &self,
        state: &mut State,
        (written, sender): (&Written, Option<&Live>),
        found: &ChangeSet,
        keeps_edits: bool,
        workspace: &Root,
    ) -> io::Result<Vec<RelPath>> {
        let tops = state.tracker.kept.add(found, keeps_edits, workspace);
        if tops.is_empty() {
            return Ok(tops);
        }
        let inboxes = state.tracker.inboxes(sender);
        if !inboxes.is_empty() {
            match self.pack(written, &tops).map(Arc::new) {
                Ok(parcel) => inboxes.iter().for_each(|inbox| inbox.deliver(&parcel)),
                Err(error) => tracing::warn!("cannot pass private files on to running commands: {error}"),
            }
        }
        let private = self.own_layer(state)?;
        let merge =
            layer::Merge { upper: &written.dir, private: &private, workspace, scratch: &self.scratch };
        for top in &tops {
            merge.take(top, top.ancestors().any(|above| written.remade.contains(above)))?;
        }
        Ok(tops)
    }

    fn pack(&self, written: &Written, tops: &[RelPath]) -> io::Result<Parcel> {
        let (mut parcel, tree) =
            (Parcel::new(&self.scratch, &self.workspace.root)?, Root::open(&written.dir)?);
        let mut caches = ToolCaches::default();
        for top in tops {
            if tree.lstat(top)?.is_none() {
                parcel.removed.push(top.clone());
                continue;
            }
            walk(&written.dir.join(top), |rest, at, meta| {
                let path = top.descendant(rest);
                if caches.hold(&tree, &path) {
                    return Ok(Next::Skip);
                } else if layer::is_whiteout(meta) || meta.is_dir() && layer::is_opaque(at) {
                    parcel.removed.push(path.clone());
                }
                parcel.add(&tree, &path, true).map(|()| Next::Enter)
            })?;
        }
        Ok(parcel)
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
        let reused = state.mounted.take().and_then(|stack| stack.catch_up(&layers, snapshot));
        let mut stack = match reused {
            Some(stack) => stack,
            None => {
                let dirs = state.spare.take().map_or_else(|| Stack::make_dirs(&self.scratch), Ok)?;
                Stack::new(dirs, layers, Live::new(&self.workspace, snapshot, secrets), root, &self.scratch)?
            }
        };
        state.tracker.start(&mut stack.live);
        Ok(Box::new(OverlaySession::new(self.clone(), stack, &mut state)))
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
        let Some((written, found)) = state.tracker.unpark(id, &snapshot.root) else {
            return Ok(BTreeSet::new());
        };
        self.merge(&mut state, (&written, None), &found, false, &snapshot.root).map(|_| found.private)
    }

    fn put(&self, tree: Scratch, path: &RelPath, snapshot: &WorkspaceSnapshot) -> io::Result<()> {
        let written = Written { dir: tree.to_path_buf(), _holder: tree.into(), remade: BTreeSet::new() };
        let mut state = lock(&self.state);
        let top = state.tracker.kept.top_of(path).unwrap_or_else(|| path.clone());
        let found = ChangeSet { private: [top].into(), ..ChangeSet::default() };
        self.merge(&mut state, (&written, None), &found, false, &snapshot.root).map(drop)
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
