//! What a grant's commands see: the workspace as it is now, without its secrets, plus what the grant keeps.

mod copy;
mod kept;
pub mod layer;
mod private;
mod relocate;
mod session;
mod stack;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io, mem};

use portero_policy::{RelPath, Tier};

use crate::change::Step;
use crate::clock::{self, FileTime};
use crate::disk::{self, Scratch, Trash, stored};
use crate::error::lock;
use crate::workspace::{Changed, Feed, Workspace};
use copy::Copy;
use kept::Kept;
pub use private::Private;
pub use session::Session;
use stack::Stack;

pub struct View {
    tier: Tier,
    workspace: Arc<Workspace>,
    trash: Trash,
    feed: Feed,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: Kept,
    /// Kept paths that the workspace won back, of which nobody has been told.
    lost: Vec<RelPath>,
    /// Copies: kept paths that went with a command whose changes were not kept, of which nobody has been told.
    dropped: Vec<RelPath>,
    /// Counts the times that the workspace was seen to change.
    revision: u64,
    /// Overlay: the private layer, which running commands share.
    layer: Option<Arc<Scratch>>,
    /// Overlay: an upper and a work folder, made ahead.
    spare: Option<Scratch>,
    /// Overlay: the last command's mount, while nothing in it has changed.
    mounted: Option<Stack>,
    /// Copies: the one that has what is kept, in use or not.
    current: Option<(Arc<Scratch>, PathBuf)>,
    /// Copies: those that no command uses.
    idle: Vec<Copy>,
    /// Copies: the paths to bring into the current one again.
    redo: BTreeSet<RelPath>,
}

impl View {
    pub fn new(tier: Tier, workspace: &Arc<Workspace>, trash: &Trash) -> Self {
        let (feed, workspace) = (workspace.subscribe(), workspace.clone());
        Self { tier, workspace, trash: trash.clone(), feed, state: Mutex::default() }
    }

    /// Makes the next command's folders, off the request's path.
    pub fn prepare(&self) {
        if self.tier == Tier::Overlay && lock(&self.state).spare.is_none() {
            let spare = Stack::folders(&self.trash).ok();
            lock(&self.state).spare = spare;
        }
    }

    /// Unmounts what is kept mounted for the next command.
    pub fn rest(&self) {
        lock(&self.state).mounted = None;
    }

    /// The kept paths that went with earlier commands since the last call.
    pub fn take_dropped(&self) -> Vec<RelPath> {
        mem::take(&mut lock(&self.state).dropped)
    }

    /// How a verifier's copy differs from the workspace.
    pub fn edits(&self) -> Vec<Step> {
        lock(&self.state).kept.edits.values().cloned().collect()
    }

    /// What the view keeps, as of the workspace's last refresh at `time`.
    pub fn private(&self, time: FileTime) -> io::Result<Option<Private>> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, time)?;
        let files = state
            .current
            .clone()
            .or_else(|| state.layer.clone().map(|layer| (layer.clone(), layer.to_path_buf())));
        let tops: BTreeSet<_> = state.kept.tops.keys().cloned().collect();
        Ok(files.filter(|_| !tops.is_empty()).map(|(holder, dir)| Private::new(holder, dir, tops, self.tier)))
    }

    /// Gives up what is kept around `paths`, which have landed.
    pub fn release(&self, paths: &[Step]) -> io::Result<()> {
        let mut state = lock(&self.state);
        let landed =
            Changed { paths: paths.iter().map(|step| step.path.clone()).collect(), ..Changed::default() };
        let tops: Vec<_> = state.kept.tops.keys().filter(|top| landed.reaches_into(top)).cloned().collect();
        tops.iter().try_for_each(|top| self.give_up(&mut state, top))
    }

    /// Lets the workspace win wherever it has changed something that is kept.
    fn catch_up(&self, state: &mut State, time: FileTime) -> io::Result<()> {
        let changed = self.feed.take();
        if !changed.is_empty() {
            (state.revision, state.mounted) = (state.revision + 1, None);
            self.yield_to(state, &changed).inspect_err(|_| self.feed.add(&changed))?;
        }
        state.kept.since = time;
        Ok(())
    }

    fn yield_to(&self, state: &mut State, changed: &Changed) -> io::Result<()> {
        for (path, is_loss) in state.kept.outdated(changed, &self.workspace.root) {
            self.give_up(state, &path)?;
            state.lost.extend(is_loss.then_some(path));
        }
        // A layer's folder would show its own mode in place of the real one's.
        for folder in state.layer.as_ref().map(|_| state.kept.parents()).unwrap_or_default() {
            let own = state.layer.as_ref().and_then(|layer| layer.join(&folder).symlink_metadata().ok());
            if let (Some(own), Some(real)) = (own, disk::lstat(&self.workspace.root.join(&folder))?)
                && real.is_dir()
                && disk::mode_of(&own) != disk::mode_of(&real)
            {
                disk::imitate(&self.own_layer(state)?.join(&folder), &real)?;
            }
        }
        Ok(())
    }

    fn give_up(&self, state: &mut State, path: &RelPath) -> io::Result<()> {
        if self.tier == Tier::Overlay {
            let layer = self.own_layer(state)?;
            layer::take_out(&layer, path, &self.trash, |folder| state.kept.holds(folder))?;
        } else {
            state.redo.insert(path.clone());
        }
        state.kept.forget(path);
        Ok(())
    }

    /// The private layer, for changing. A mounted layer must not change, so one in use gets a twin.
    fn own_layer(&self, state: &mut State) -> io::Result<PathBuf> {
        state.mounted = None;
        if let Some(layer) = state.layer.as_ref().filter(|layer| Arc::strong_count(layer) == 1) {
            return Ok(layer.to_path_buf());
        }
        let twin = self.trash.folder()?;
        if let Some(shared) = &state.layer {
            layer::link_all(shared, &twin)?;
        }
        Ok(state.layer.insert(twin.into()).to_path_buf())
    }

    /// Moves an overlay's private layer into `dir`, where it outlives the daemon. A copy does not.
    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.layer.is_some() {
            let time = clock::next_tick();
            self.workspace.poll();
            self.catch_up(&mut state, time)?;
            fs::rename(self.own_layer(&mut state)?, dir.join("view"))?;
            stored::save(&dir.join("view.json"), &mem::take(&mut state.kept))?;
        }
        Ok(())
    }

    /// The overlay view that `save` left in `dir`, if any.
    pub fn restore(dir: &Path, workspace: &Arc<Workspace>, trash: &Trash) -> io::Result<Option<Self>> {
        let Some(kept) = stored::load(&dir.join("view.json"))? else {
            return trash.discard(&dir.join("view")).map(|()| None);
        };
        fs::remove_file(dir.join("view.json"))?;
        let layer = trash.reserve();
        fs::rename(dir.join("view"), &*layer)?;
        let view = Self::new(Tier::Overlay, workspace, trash);
        view.feed.add(&Changed::unknown());
        *lock(&view.state) = State { kept, layer: Some(layer.into()), ..State::default() };
        Ok(Some(view))
    }
}
