//! One command's use of an overlay.

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use portero_policy::RelPath;
use portero_sandbox::{Mount, Sandbox};
use portero_store::RequestId;
use portero_tree::clock::{FileTime, modified_at};
use portero_tree::disk::Unlocked;
use portero_tree::{ChangeSet, Next, Root, disk_usage, lock, walk};

use super::extract::extract;
use super::stack::Stack;
use super::{OverlayView, State, Written};
use crate::changes::{Classifier, Rules};
use crate::view::backdate::backdate;
use crate::view::interface::{Losses, Session, changed_in};
use crate::view::layer;
use crate::workspace::{Changed, WorkspaceSnapshot};

/// After a landing of more paths than this, the mount is not kept.
const MOST_REPUSHED: usize = 100;

pub struct OverlaySession {
    view: Arc<OverlayView>,
    /// `None` once the view has it back.
    stack: Option<Stack>,
    /// The upper layer itself, unless that has other files too or is still in use.
    written: Written,
    is_extracted: bool,
    losses: Losses,
    revision: u64,
    unlocked: Unlocked,
}

impl OverlaySession {
    pub(super) fn new(view: Arc<OverlayView>, stack: Stack, state: &mut State) -> Self {
        Self {
            view,
            written: Written { _holder: stack.run.clone(), dir: stack.upper(), remade: BTreeSet::new() },
            stack: Some(stack),
            is_extracted: false,
            losses: mem::take(&mut state.tracker.losses),
            revision: state.tracker.revision,
            unlocked: Unlocked::default(),
        }
    }

    fn stack(&mut self) -> io::Result<&mut Stack> {
        self.stack.as_mut().ok_or_else(|| io::Error::other("the view was given back"))
    }

    fn would_exceed(&self, more: u64, limit: u64, tree: &Path) -> bool {
        let State { tracker, layer, .. } = &mut *lock(&self.view.state);
        let is_replaced = |path: &Path, _: &_| tree.join(path).symlink_metadata().is_ok();
        tracker.kept.would_exceed(more, limit, layer.as_ref().map_or(tree, |layer| layer), is_replaced)
    }

    /// Has `written` hold only what the command has written since the last call.
    fn extract(&mut self) -> io::Result<()> {
        self.unlocked = Unlocked::default();
        let dir = self.view.scratch.make_dir()?;
        let stack = self.stack()?;
        let is_withheld = stack.live.withheld();
        extract(&stack.upper(), &dir, &mut stack.live.marks, &is_withheld)?;
        self.written = Written { dir: dir.to_path_buf(), _holder: dir.into(), remade: BTreeSet::new() };
        self.is_extracted = true;
        Ok(())
    }

    /// Whether the mount can serve the next command, given that the changes in `found` have landed.
    fn can_be_reused(&mut self, found: &ChangeSet) -> io::Result<bool> {
        let is_plain = found.private.is_empty() && found.unchanged.is_empty() && found.git.is_empty();
        if !is_plain || found.changes.len() > MOST_REPUSHED || !self.stack()?.is_reusable() {
            return Ok(false);
        }
        if !self.is_extracted && !self.stack()?.is_empty() {
            self.extract()?;
        }
        Ok(self.stack()?.live.finish(&found.changes))
    }
}

impl Session for OverlaySession {
    fn tree(&self) -> &Path {
        &self.written.dir
    }

    fn written_at(&self, path: &RelPath) -> FileTime {
        // Extracting a file has changed its change time.
        let mark = self.stack.as_ref().and_then(|stack| stack.live.marks.0.get(path)?.version);
        match (mark, &self.stack) {
            (Some(version), _) => version.changed,
            (None, Some(stack)) => changed_in(&stack.upper(), path),
            (None, None) => FileTime::MAX,
        }
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn take_losses(&mut self) -> Losses {
        mem::take(&mut self.losses)
    }

    fn for_sandbox(&self) -> io::Result<(portero_sandbox::View, Option<OwnedFd>)> {
        self.stack.as_ref().ok_or(io::ErrorKind::NotFound)?.for_sandbox()
    }

    fn set_mount(&mut self, mount: Option<Mount>) {
        if let Some(stack) = &mut self.stack {
            stack.set_mount(mount);
        }
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.stack.as_ref()?.live.wakeup()
    }

    fn follow(&mut self, sandbox: &Sandbox) -> io::Result<()> {
        self.stack()?.follow(sandbox)
    }

    fn leave_to_job(&mut self) {
        self.stack.iter_mut().for_each(|stack| stack.live.is_job = true);
    }

    fn diverged(&self) -> Vec<RelPath> {
        self.stack.iter().flat_map(|stack| &stack.live.diverged).cloned().collect()
    }

    fn exceeds(&self, limit: u64, elsewhere: u64) -> bool {
        self.stack.as_ref().is_some_and(|stack| {
            let written = disk_usage(&stack.upper(), 0).saturating_sub(stack.live.marks.pushed_bytes());
            self.would_exceed(written + elsewhere, limit, &stack.upper())
        })
    }

    fn classify(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<ChangeSet> {
        let stack = self.stack()?;
        if stack.live.is_job {
            stack.receive()?;
        }
        if stack.live.is_job || !stack.live.marks.0.is_empty() {
            self.extract()?;
        }
        let tree = &self.written.dir;
        let written = disk_usage(tree, 0).saturating_sub(4096);
        if self.would_exceed(written, limit, tree) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        lock(&self.view.state).tracker.kept.bytes += written;
        let mut classifier = Classifier::new(rules, tree);
        classifier.room = limit;
        let mut overwritten = self.stack.iter().flat_map(|stack| &stack.live.overwritten);
        overwritten.try_for_each(|path| classifier.overwritten(path))?;
        let remade = layer::classify(tree, &mut classifier, &mut self.unlocked)?;
        let found = classifier.finish(|path| lock(&self.view.state).tracker.kept.holds(path));
        self.written.remade = remade;
        found
    }

    fn backdate(&mut self, found: &ChangeSet, edit: FileTime) -> io::Result<()> {
        let (tree, mut outputs) = (Root::open(&self.written.dir)?, Vec::new());
        for top in &found.private {
            let Ok(located) = tree.locate(top) else { continue };
            walk(&located.path, |rest, _, meta| {
                outputs.extend(meta.is_file().then(|| (modified_at(meta), top.descendant(rest))));
                Ok(Next::Enter)
            })?;
        }
        for (time, path) in backdate(&tree, outputs, edit)? {
            self.stack()?.live.marks.note_backdated(&path, time);
        }
        Ok(())
    }

    fn keep(
        &mut self,
        found: &ChangeSet,
        keeps_edits: bool,
        meanwhile: &Changed,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<bool> {
        self.unlocked = Unlocked::default();
        let is_job = self.stack()?.live.is_job;
        let can_be_reused =
            !is_job && (!keeps_edits || found.changes.is_empty()) && self.can_be_reused(found)?;
        // A layer that a mount holds is not changed but copied.
        let stack = self.stack.take_if(|_| !is_job).filter(|_| can_be_reused);
        let (view, mut state) = (&self.view, lock(&self.view.state));
        state.tracker.replay(meanwhile, snapshot.time);
        if stack.is_some() {
            state.mounted = stack;
            return Ok(true);
        }
        let remade: Vec<_> = self.written.remade.iter().filter(|_| keeps_edits).cloned().collect();
        remade.iter().for_each(|dir| state.tracker.kept.forget(dir));
        view.take_out(&mut state, &remade)?;
        let sender = self.stack.as_ref().map(|stack| &stack.live);
        let tops = view.merge(&mut state, (&self.written, sender), found, keeps_edits, &snapshot.root)?;
        self.stack.iter_mut().for_each(|stack| stack.live.add_private(&tops));
        Ok(true)
    }

    fn park(self: Box<Self>, id: RequestId, found: &ChangeSet, snapshot: &WorkspaceSnapshot) {
        lock(&self.view.state).tracker.park(id, found, snapshot, self.written.clone());
    }
}
