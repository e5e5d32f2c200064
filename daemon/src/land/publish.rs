//! The quick half of a landing: the renames, the check of what they displaced, and the commit.

use std::io;

use portero_policy::{Change, RelPath};
use portero_store::Commit;
use portero_tree::{Objection, Rule, disk, summaries};

use super::prepare::Staged;
use super::slots::{self, Side};
use super::{Cause, Failure, fault, rename};
use crate::error::{Context, Error};

pub struct Landed {
    pub changes: Vec<Change>,
    /// For the caller's stderr.
    pub notes: Vec<String>,
}

impl Staged<'_> {
    /// Makes the changes, and writes what `commit` makes of their list: all of that or none, even across a
    /// crash. `lock` is the workspace's landing lock, which is let go at the commit.
    pub fn publish<Lock>(
        self,
        lock: Lock,
        commit: impl FnOnce(Vec<Change>) -> Commit,
    ) -> Result<Landed, Failure> {
        let mut moved = 0;
        if let Err(cause) =
            self.move_all(&mut moved).and_then(|()| self.verify()).and_then(|()| self.commit(commit))
        {
            return Err(Failure { cause, aftermath: self.landing.take_back(moved) });
        }
        drop(lock);
        let store = self.target.store;
        let stays = |dir: &RelPath| format!("{dir} stays: it holds files that were not to be deleted");
        let mut landed = Landed {
            changes: summaries(&self.landing.changes),
            notes: self.staying.iter().map(stays).collect(),
        };
        let flushed = store.flush();
        store.send_outbox_or_warn();
        match flushed {
            Ok(()) => landed.notes.extend(self.landing.finish()),
            // The displaced files stay staged, and the next start removes them.
            Err(error) => landed
                .notes
                .push(format!("the changes landed, but a power cut could take them back: {error}")),
        }
        Ok(landed)
    }

    /// `moved` counts the moves that may have happened.
    fn move_all(&self, moved: &mut usize) -> Result<(), Cause> {
        let landing = &self.landing;
        self.require_same_workspace()?;
        landing.set_modes(|dir| dir.old | 0o700).cannot("open a directory for writing")?;
        for (index, step) in landing.journal.moves.iter().enumerate() {
            let slots = landing.slots(index);
            let mut apply = || {
                fault::step()?;
                let target = landing.root.locate(&step.path)?;
                if disk::lstat(&target.path)?.as_ref().map(disk::FileStamp::of) != self.stamps[index] {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                *moved = index + 1;
                match (step.takes_old, step.puts_new) {
                    (true, true) => rename::replace(&slots.new, &target.path, &slots.old),
                    (true, false) => rename::to_free(&target.path, &slots.old),
                    (false, _) => rename::to_free(&slots.new, &target.path),
                }
            };
            match apply() {
                Err(error) if disk::is_absent(&error) || error.kind() == io::ErrorKind::AlreadyExists => {
                    return Err(Objection::changed_since(&step.path).into());
                }
                other => other.cannot(format_args!("land {}", step.path))?,
            }
        }
        Ok(())
    }

    /// Checks that each move displaced what was judged and stored, directories' contents included.
    fn verify(&self) -> Result<(), Cause> {
        let landing = &self.landing;
        landing.set_modes(|dir| dir.new).cannot("set a directory's mode")?;
        landing.flush().cannot("flush the changes")?;
        for (index, step) in landing.journal.moves.iter().enumerate().filter(|(_, step)| step.takes_old) {
            slots::compare(landing.slots(index).displaced(), landing.tree(step), Side::Old)?;
        }
        self.require_same_workspace()
    }

    fn require_same_workspace(&self) -> Result<(), Cause> {
        if self.target.root.is_at(self.target.path) {
            return Ok(());
        }
        let first = self.landing.changes.first().map(|change| change.path.clone()).unwrap_or_default();
        Err(Objection::new(Rule::Conflict, &first, "is in a workspace that was moved or replaced meanwhile")
            .into())
    }

    fn commit(&self, commit: impl FnOnce(Vec<Change>) -> Commit) -> Result<(), Cause> {
        let mut commit = commit(summaries(&self.landing.changes));
        commit.entry.landing = Some(self.landing.journal.name.clone());
        fault::step().cannot("record the landing")?;
        match self.target.store.commit_landing(self.landing.key, &commit, &self.landing.changes) {
            Err(decided @ portero_store::Error::Decided(_)) => Err(Error::refused(decided).into()),
            other => Ok(other.cannot("record the landing")?),
        }
    }
}
