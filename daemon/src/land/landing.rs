//! The two ways in which a landing ends: it is taken back, or it is finished.
//!
//! Both go by what the files hold, so they work the same after a crash, and can be repeated.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{RelPath, decode};
use portero_store::{Commit, DirMode, Journal, Move, OperationKind, Store};
use portero_tree::{PathChange, Root, beneath, clock, disk, summaries};

use super::slots::{self, Side, Slots, exists};
use super::{fault, rename};
use crate::error::{Context, Result};
use crate::words::list;

/// A landing that has a journal in the store.
pub struct Landing<'a> {
    pub store: &'a Store,
    pub root: &'a Root,
    pub key: i64,
    pub journal: Journal,
    pub changes: Cow<'a, [PathChange]>,
}

impl Landing<'_> {
    pub fn stages(&self) -> impl Iterator<Item = PathBuf> {
        self.journal.stages.iter().map(|stage| decode(stage).into())
    }

    pub fn slots(&self, index: usize) -> Slots {
        let stage = self.journal.stages.get(self.journal.moves[index].stage).map(|stage| decode(stage));
        let slot = |ending| {
            Path::new(stage.as_deref().unwrap_or_default())
                .join(format!("{}-{index}{ending}", self.journal.stage_name()))
        };
        Slots { new: slot(""), old: slot("-old") }
    }

    pub fn tree(&self, step: &Move) -> &[PathChange] {
        beneath(&self.changes, &step.path)
    }

    /// Opens directories from the top down, and locks them from the bottom up. A mode that somebody else has
    /// set meanwhile stays.
    pub fn set_modes(&self, wanted: impl Fn(&DirMode) -> u32) -> io::Result<()> {
        let (open, locked): (Vec<_>, Vec<_>) =
            self.journal.modes.iter().partition(|dir| wanted(dir) & 0o100 != 0);
        for dir in open.into_iter().chain(locked.into_iter().rev()) {
            if let Some((found, meta)) = self.root.lstat(&dir.path)?
                && meta.is_dir()
                && disk::mode_of(&meta) != wanted(dir)
                && [dir.old | 0o700, dir.new | 0o700].contains(&(disk::mode_of(&meta) | 0o700))
            {
                disk::set_mode(&found.path, wanted(dir))?;
            }
        }
        Ok(())
    }

    /// Waits until the renames and modes are on the disk.
    pub fn flush(&self) -> io::Result<()> {
        let moved_in = self.journal.moves.iter().filter_map(|step| step.path.folder());
        let dirs: BTreeSet<_> =
            moved_in.chain(self.journal.modes.iter().map(|dir| dir.path.clone())).collect();
        let flush = |dir: &RelPath| File::open(self.root.subdir(dir)?.path())?.sync_all();
        if dirs.len() <= disk::FLUSH_EACH_UP_TO && dirs.iter().try_for_each(flush).is_ok() {
            return Ok(());
        }
        let mut mounts = self.stages().chain([self.root.path()]).filter_map(|dir| File::open(dir).ok());
        mounts.try_for_each(|dir| Ok(rustix::fs::syncfs(dir)?))
    }

    /// Takes back those of the first `moved` moves that have happened, and ends the landing. A path that
    /// somebody has edited since stays as it is, and becomes an operation. Gives a sentence for each thing that
    /// is not as it was.
    pub fn take_back(self, moved: usize) -> Vec<String> {
        let mut aftermath = Vec::new();
        let _ = self.set_modes(|dir| dir.old | 0o700);
        let mut stuck: Vec<_> =
            (0..moved).rev().filter(|&index| !self.move_back(index).unwrap_or(false)).collect();
        stuck.reverse();
        let remainder: Vec<_> =
            stuck.iter().flat_map(|&index| self.tree(&self.journal.moves[index])).cloned().collect();
        let rescued = self.clear_slots(moved, &mut aftermath);
        let restored =
            self.set_modes(|dir| dir.old).and_then(|()| if moved > 0 { self.flush() } else { Ok(()) });
        match self.abandon(&remainder) {
            Ok(sentence) => aftermath.extend(sentence),
            // The journal stays, and the next start comes to the same result.
            Err(error) => {
                let stays = (!remainder.is_empty()).then(|| {
                    format!("the change to {} stays", list(remainder.iter().map(|change| &change.path)))
                });
                tracing::warn!("{error}");
                return aftermath.into_iter().chain(stays).collect();
            }
        }
        aftermath.extend(self.end(rescued.and(restored)));
        aftermath
    }

    /// Returns whether the move's path is free of the landing's change.
    fn move_back(&self, index: usize) -> io::Result<bool> {
        let (step, slots) = (&self.journal.moves[index], self.slots(index));
        let holds = |path: &Path, side| slots::compare(path, self.tree(step), side).is_ok();
        let is_staged = slots.new.parent().is_some_and(exists);
        let has_not_moved = match (step.takes_old, step.puts_new) {
            (_, false) => !exists(&slots.old),
            (false, true) => exists(&slots.new),
            (true, true) => !exists(&slots.old) && holds(&slots.new, Side::New),
        };
        if is_staged && has_not_moved {
            return Ok(true);
        }
        let displaced = Some(slots.displaced()).filter(|displaced| step.takes_old && exists(displaced));
        if displaced.is_some() && !step.puts_new {
            self.make_parents(&step.path)?;
        }
        let target = self.root.locate(&step.path)?;
        match (exists(&target.path), displaced) {
            (false, None) => Ok(!step.takes_old),
            (false, Some(displaced)) => rename::to_free(displaced, &target.path).map(|()| true),
            (true, _) if !step.puts_new || !holds(&target.path, Side::New) => {
                Ok(step.takes_old && holds(&target.path, Side::Old) || !is_staged)
            }
            (true, None) if step.takes_old || !is_staged => Ok(false),
            (true, None) => rename::to_free(&target.path, &slots.new).map(|()| true),
            (true, Some(displaced)) => {
                let aside = if displaced == slots.new { &slots.old } else { &slots.new };
                rename::replace(displaced, &target.path, aside).map(|()| true)
            }
        }
    }

    /// Git removes a directory that the landing has emptied.
    fn make_parents(&self, path: &RelPath) -> io::Result<()> {
        for dir in path.folder().unwrap_or_default().descent().filter(|dir| !self.root.is_dir(dir)) {
            let missing = self.root.locate(&dir)?;
            std::fs::create_dir(&missing.path)?;
            disk::imitate(&missing.path, &missing.parent.metadata()?)?;
        }
        Ok(())
    }

    /// Gives the sentence for `remainder`, if there is any.
    fn abandon(&self, remainder: &[PathChange]) -> Result<Option<String>> {
        const RECORD: &str = "record that a landing was taken back";
        if remainder.is_empty() {
            return self.store.abandon_landing(self.key, None).cannot(RECORD).map(|()| None);
        }
        let (id, changes) = (self.store.next_request().cannot(RECORD)?, summaries(remainder));
        let sentence = format!(
            "the change to {} stays, as {id}, because someone edited or locked that meanwhile (`portero diff {id}` shows it)",
            list(changes.iter().map(|change| &change.path))
        );
        let commit = Commit {
            id,
            kind: OperationKind::Remainder,
            grant: self.journal.grant.clone(),
            entry: Entry { id: Some(id.to_string()), changes: changes.clone(), ..self.entry(&sentence) },
            event: Some(Event::Adjusted { id: id.to_string(), at: clock::now_ms(), changes }),
            widen: None,
        };
        self.store
            .abandon_landing(self.key, Some((&commit, remainder)))
            .cannot(RECORD)
            .map(|()| Some(sentence))
    }

    /// Removes what a committed landing displaced, and ends it. Gives a sentence for whatever it had to keep.
    pub fn finish(self) -> Vec<String> {
        // Removing needs no room, so here only an injected kill has any effect.
        let _ = fault::step();
        let mut notes = Vec::new();
        let rescued = self.clear_slots(self.journal.moves.len(), &mut notes);
        let ended = rescued.and(self.set_modes(|dir| dir.new));
        let _ = fault::step();
        notes.extend(self.end(ended));
        notes
    }

    /// Empties the slots of the first `moved` moves. What somebody wrote into one goes back to the workspace.
    fn clear_slots(&self, moved: usize, sentences: &mut Vec<String>) -> io::Result<()> {
        let mut outcome = Ok(());
        for (index, step) in self.journal.moves.iter().enumerate().take(moved) {
            let Slots { new, old } = self.slots(index);
            for slot in [new, old].into_iter().filter(|slot| exists(slot)) {
                slots::remove_known(&slot, self.tree(step));
                match exists(&slot).then(|| self.rescue(&slot, &step.path)).transpose() {
                    Ok(sentence) => sentences.extend(sentence),
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    /// Moves `slot` beside `path`, or as near as there is a directory.
    fn rescue(&self, slot: &Path, path: &RelPath) -> io::Result<String> {
        let dir = path.folder().unwrap_or_default().descent().take_while(|dir| self.root.is_dir(dir)).last();
        let name = path.name().to_string_lossy();
        let copy = |number: u32| {
            let ending = if number == 0 { String::new() } else { format!("-{number}") };
            let name = &name[..name.floor_char_boundary(200)];
            dir.clone().unwrap_or_default().child(format!("{name}.conflict-{:.6}{ending}", self.journal.name))
        };
        let copy =
            (0..).map(copy).find(|copy| !matches!(self.root.lstat(copy), Ok(Some(_)))).unwrap_or_default();
        rename::to_free(slot, &self.root.locate(&copy)?.path)?;
        let sentence = format!(
            "someone wrote to the old {path} while it was being replaced, and that is kept as {copy}"
        );
        let _ = self.store.record(&self.entry(&sentence));
        Ok(sentence)
    }

    /// Removes the staging directories and the journal. After an error the files stay, and are reported.
    fn end(&self, outcome: io::Result<()>) -> Option<String> {
        let remove_staged = || {
            // Version 1 of the journal staged in the workspace's own directories.
            let (own, shared): (Vec<_>, Vec<_>) =
                self.stages().partition(|stage| stage.ends_with(self.journal.stage_name()));
            let mut loose =
                (0..self.journal.moves.len()).filter(|_| !shared.is_empty()).map(|index| self.slots(index));
            loose.try_for_each(|slots| disk::remove(&slots.new).and(disk::remove(&slots.old)))?;
            own.iter().try_for_each(|stage| disk::remove(stage))
        };
        let sentence = outcome.and_then(|()| remove_staged()).err().map(|error| {
            let stages = list(self.stages().map(|stage| stage.display().to_string()));
            format!(
                "a landing could not be cleared up ({error}), and what is left of it is set aside in {stages}"
            )
        });
        if let Some(sentence) = &sentence {
            self.store.report_damage(Some(&self.journal.grant.workspace), sentence.clone());
        }
        self.store
            .end_landing(self.key)
            .unwrap_or_else(|error| tracing::warn!("cannot end a journal: {error}"));
        sentence
    }

    /// A `recovery` record for the ledger.
    pub fn entry(&self, reason: &str) -> Entry {
        let grant = &self.journal.grant;
        Entry {
            event: Kind::Recovery,
            grant: Some(grant.id.to_string()),
            workspace: Some(decode(&grant.workspace).to_string_lossy().into()),
            reason: Some(reason.into()),
            ..Entry::default()
        }
    }
}
