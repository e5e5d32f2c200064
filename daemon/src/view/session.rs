//! One command's use of a view. Whatever is not kept goes when the session is dropped.

use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, mem};

use portero_policy::{RelPath, Tier};

use super::copy::{Copy, Touch, Touched};
use super::kept::Kept;
use super::stack::Stack;
use super::{State, View, layer};
use crate::change::{Root, Rules, Sorted, Sorter};
use crate::clock::{self, FileTime};
use crate::disk::{self, Unlocked};
use crate::error::lock;
use crate::workspace::{Changed, Secrets};

pub struct Session<'v> {
    view: &'v View,
    place: Option<Place>,
    /// Where the command's files are.
    pub tree: PathBuf,
    /// Kept paths that the workspace has won back.
    pub lost: Vec<RelPath>,
    /// Differs from one session to the next if the workspace changed in between.
    pub revision: u64,
    start: FileTime,
    unlocked: Unlocked,
}

enum Place {
    Overlay { stack: Stack, remade: Vec<RelPath> },
    Copy { copy: Copy, touched: Option<Touched> },
}

impl View {
    /// `time` is that of the workspace's refresh that found `secrets`.
    pub fn open(&self, secrets: &Arc<Secrets>, time: FileTime) -> io::Result<Session<'_>> {
        let mut state = lock(&self.state);
        self.catch_up(&mut state, time)?;
        let (place, tree) = if self.tier == Tier::Overlay {
            let root = &self.workspace.root;
            let layers: Vec<_> =
                state.layer.clone().into_iter().chain(secrets.mask(root, &self.trash)?).collect();
            let stack = match state.mounted.take().filter(|stack| stack.is_made_of(&layers)) {
                Some(stack) => stack,
                None => {
                    let run = state.spare.take().map_or_else(|| Stack::folders(&self.trash), Ok)?;
                    Stack::new(run, layers, root, &self.trash)?
                }
            };
            let upper = stack.upper();
            (Place::Overlay { stack, remade: Vec::new() }, upper)
        } else {
            let copy = self.check_out(&mut state, secrets).inspect_err(|_| state.lose_copy())?;
            let dir = copy.dir.clone();
            (Place::Copy { copy, touched: None }, dir)
        };
        let (lost, revision) = (mem::take(&mut state.lost), state.revision);
        let (start, unlocked) = (clock::file_time(), Unlocked::default());
        Ok(Session { view: self, place: Some(place), tree, lost, revision, start, unlocked })
    }

    /// The current copy or, while a command uses that, another that takes its place.
    fn check_out(&self, state: &mut State, secrets: &Arc<Secrets>) -> io::Result<Copy> {
        let redo = mem::take(&mut state.redo);
        if let Some(at) = state.idle.iter().position(|copy| state.is_current(copy)) {
            let mut copy = state.idle.swap_remove(at);
            return copy.sync(secrets, &state.kept, redo).map(|()| copy);
        }
        let fresh = || Copy::new(&self.workspace, &self.trash, self.tier == Tier::Landlock);
        let mut copy = state.idle.pop().map_or_else(fresh, Ok)?;
        copy.reset();
        copy.sync(secrets, &Kept::default(), Default::default())?;
        if let Some((_held, busy)) = state.current.replace((copy.holder.clone(), copy.dir.clone())) {
            copy.adopt(&busy, &state.kept)?;
        }
        Ok(copy)
    }
}

impl State {
    fn is_current(&self, copy: &Copy) -> bool {
        self.current.as_ref().is_some_and(|(_, dir)| *dir == copy.dir)
    }

    /// Starts over after an error has left the current copy in a state that nobody knows.
    fn lose_copy(&mut self) {
        self.current = None;
        self.kept = Kept::default();
    }
}

impl Session<'_> {
    /// The view, and its mount if that is left from an earlier command.
    pub fn for_sandbox(&self) -> io::Result<(portero_sandbox::View, Option<OwnedFd>)> {
        match &self.place {
            Some(Place::Overlay { stack, .. }) => stack.for_sandbox(),
            _ => Ok((portero_sandbox::View::Copy { dir: self.tree.clone() }, None)),
        }
    }

    /// Takes the mount that the command ran on.
    pub fn set_mount(&mut self, mount: Option<OwnedFd>) {
        if let Some(Place::Overlay { stack, .. }) = &mut self.place {
            stack.set_mount(mount);
        }
    }

    /// Whether the view, with `others` of the command's folders, takes more than `limit` bytes.
    pub fn exceeds(&self, limit: u64, others: &[&Path]) -> bool {
        let since = if self.view.tier == Tier::Overlay { 0 } else { self.start };
        let own = disk::usage(&self.tree, since) + others.iter().map(|dir| disk::usage(dir, 0)).sum::<u64>();
        self.would_exceed(own, limit)
    }

    fn would_exceed(&self, more: u64, limit: u64) -> bool {
        let mut state = lock(&self.view.state);
        // A command that adds next to nothing may be the one that cleans up.
        if more < 1 << 20 || state.kept.bytes + more <= limit {
            return false;
        }
        // The running sum also counts what has since been replaced, by this command too.
        let dir = state.layer.as_ref().map_or(self.tree.as_path(), |layer| layer);
        let is_replaced = |path: &Path, meta: &Metadata| match path.strip_prefix(dir) {
            Ok(rest) if state.layer.is_some() => self.tree.join(rest).symlink_metadata().is_ok(),
            _ => clock::changed_at(meta) >= self.start,
        };
        let (mut all, mut left) = (0, 0);
        for top in state.kept.tops.keys() {
            disk::walk(&dir.join(top), |path, meta| {
                all += meta.blocks() * 512;
                left += if is_replaced(path, meta) { 0 } else { meta.blocks() * 512 };
                true
            });
        }
        state.kept.bytes = all;
        left + more > limit
    }

    /// Reads what the command left. `None` if that takes the view past `limit` bytes.
    pub fn sort(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<Option<Sorted>> {
        let written = match &mut self.place {
            Some(Place::Copy { copy, touched }) => {
                let touched = touched.insert(copy.touched(&mut self.unlocked)?);
                touched.iter().filter_map(|touch| touch.meta.as_ref()).map(|meta| meta.blocks() * 512).sum()
            }
            _ => disk::usage(&self.tree, 0).saturating_sub(4096),
        };
        if self.would_exceed(written, limit) {
            return Ok(None);
        }
        lock(&self.view.state).kept.bytes += written;
        match self.sort_within(rules, limit) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Ok(None),
            other => other.map(Some),
        }
    }

    fn sort_within(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<Sorted> {
        let mut sorter = Sorter::new(rules, &self.tree)?;
        sorter.room = limit;
        match &mut self.place {
            Some(Place::Overlay { remade, .. }) => {
                *remade = layer::sort(&self.tree, &mut sorter, &mut self.unlocked)?
            }
            Some(Place::Copy { touched: Some(touched), .. }) => {
                let mut skipped: Option<&RelPath> = None;
                for Touch { path, meta, .. } in touched.iter() {
                    match meta {
                        _ if skipped.is_some_and(|top| path.starts_with(top)) => {}
                        Some(meta) => skipped = (!sorter.present(path, meta)?).then_some(path),
                        None => sorter.gone(path)?,
                    }
                }
            }
            _ => {}
        }
        sorter.finish(|path| lock(&self.view.state).kept.holds(path))
    }

    /// Keeps the by-products, and with `keeps_edits` all else too. `meanwhile` is what changed in the
    /// workspace since `time`, while the command ran. Returns false if another copy has taken this one's place.
    pub fn keep(
        mut self,
        sorted: &Sorted,
        keeps_edits: bool,
        (meanwhile, time): (&Changed, FileTime),
    ) -> io::Result<bool> {
        self.unlocked = Unlocked::default();
        let (view, workspace) = (self.view, Root::open(&self.view.workspace.root)?);
        let mut state = lock(&view.state);
        // A request that overlapped may have seen these events before there was anything to outdate.
        view.feed.add(meanwhile);
        state.kept.since = state.kept.since.min(time);
        match &mut self.place {
            Some(Place::Overlay { stack, .. }) if stack.is_untouched() => {
                if let Some(Place::Overlay { stack, .. }) = self.place.take()
                    && state.revision == self.revision
                {
                    state.mounted = Some(stack);
                }
            }
            Some(Place::Overlay { stack, remade }) => {
                stack.layers.clear();
                for folder in remade.iter().filter(|_| keeps_edits) {
                    view.give_up(&mut state, folder)?;
                }
                let tops = state.kept.add(sorted, keeps_edits, &workspace);
                if !tops.is_empty() {
                    let private = view.own_layer(&mut state)?;
                    let merge = layer::Merge {
                        upper: &self.tree,
                        private: &private,
                        workspace: &workspace,
                        trash: &view.trash,
                    };
                    for top in &tops {
                        merge.take(top, remade.iter().any(|folder| top.starts_with(folder)))?;
                    }
                }
            }
            Some(Place::Copy { copy, touched: Some(touched) }) if state.is_current(copy) => {
                state.kept.add(sorted, keeps_edits, &workspace);
                touched.retain(|touch| !state.kept.holds(&touch.path));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Drop for Session<'_> {
    /// A copy has to be cleaned of what was not kept. A by-product that was half rebuilt goes whole;
    /// one that only gained files loses just those.
    fn drop(&mut self) {
        let Some(Place::Copy { mut copy, touched }) = self.place.take() else { return };
        let touched = touched.map_or_else(|| copy.touched(&mut self.unlocked), Ok);
        self.unlocked = Unlocked::default();
        let mut state = lock(&self.view.state);
        match touched {
            Ok(touched) if state.is_current(&copy) => {
                for Touch { path, is_new, .. } in touched {
                    let top = path.descent().find(|above| state.kept.tops.contains_key(above));
                    if is_new && top.as_ref().is_some_and(|top| *top != path) && copy.take_back(&path).is_ok()
                    {
                        continue;
                    }
                    top.iter().for_each(|top| state.kept.forget(top));
                    state.dropped.extend(top.clone());
                    state.redo.insert(top.unwrap_or(path));
                }
                state.idle.push(copy);
            }
            Ok(_) if state.idle.len() < 2 => state.idle.push(copy),
            Err(_) if state.is_current(&copy) => state.lose_copy(),
            _ => {}
        }
    }
}
