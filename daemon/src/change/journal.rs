//! The record of a landing in progress, from which it can be taken back or finished after a crash.
//!
//! New content is staged beside its target under a reserved name and then exchanged with it, so the old
//! content stays until the ledger has the landing's record. That record is the point of no return.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use portero_policy::{RelPath, decode};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Root, fault};
use crate::disk::{self, stored};

const PREFIX: &str = ".portero-landing-";

/// Starts the id of each landing of this daemon's.
static OWN: LazyLock<String> =
    LazyLock::new(|| format!("{:x}{:x}", crate::clock::now_ms(), std::process::id()));

pub fn landing_id() -> io::Result<String> {
    Ok(format!("{}{:.16}", *OWN, crate::ids::random()?))
}

/// Whether `name` is of the kind that landings use, so that no command may make it.
pub fn is_reserved_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PREFIX.as_bytes())
}

/// Whether this daemon stages a file under `name`, which is gone again in a moment.
pub fn is_staging_name(name: &OsStr) -> bool {
    name.as_bytes().strip_prefix(PREFIX.as_bytes()).is_some_and(|id| id.starts_with(OWN.as_bytes()))
}

/// One rename in the workspace. Whole folders move at once.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub path: RelPath,
    pub takes_old: bool,
    pub puts_new: bool,
}

/// A folder's mode, before the landing and after it. In between, its owner may write to it.
#[derive(Serialize, Deserialize)]
pub struct FolderMode {
    pub path: RelPath,
    pub old: u32,
    pub new: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Intent {
    /// The ledger's record of this landing has the same.
    pub id: String,
    pub workspace: String,
    pub moves: Vec<Move>,
    pub modes: Vec<FolderMode>,
    /// What the grant has to remember once the landing counts.
    pub effects: Box<serde_json::value::RawValue>,
}

/// Tells a file from its replacement, and from itself after an edit. A rename does not change it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mark(u64, u64, i64, i64);

impl Mark {
    pub fn of(meta: &Metadata) -> Self {
        Self(meta.ino(), meta.len(), meta.mtime(), meta.mtime_nsec())
    }

    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        Ok(disk::lstat(path)?.as_ref().map(Self::of))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<I, M> {
    Intent(I),
    Staged(M),
}

pub struct Journal {
    file: PathBuf,
    pub intent: Intent,
    /// The staged file of each move. Empty until all are staged, and until then nothing has moved.
    staged: Vec<Option<Mark>>,
}

impl Journal {
    pub fn begin(dir: &Path, intent: Intent) -> io::Result<Self> {
        let journal = Self { file: dir.join(&intent.id), intent, staged: Vec::new() };
        let written = fault::step()
            .and_then(|()| stored::append(&journal.file, &Line::<_, ()>::Intent(&journal.intent)));
        written.inspect_err(|_| drop(fs::remove_file(&journal.file))).map(|()| journal)
    }

    /// The landings that an earlier daemon did not end.
    pub fn unfinished(dir: &Path) -> io::Result<Vec<Self>> {
        disk::private_folder(dir)?;
        let mut journals = Vec::new();
        for entry in fs::read_dir(dir)? {
            let file = entry?.path();
            let mut lines = stored::lines::<Line<Intent, Vec<Option<Mark>>>>(&file)?.into_iter();
            match (lines.next(), lines.next()) {
                (Some(Line::Intent(intent)), Some(Line::Staged(staged))) => {
                    journals.push(Self { file, intent, staged })
                }
                (Some(Line::Intent(intent)), _) => journals.push(Self { file, intent, staged: Vec::new() }),
                _ => fs::remove_file(file)?,
            }
        }
        Ok(journals)
    }

    pub fn workspace(&self) -> PathBuf {
        decode(&self.intent.workspace).into()
    }

    /// The names of a move's new content and of its old one.
    pub fn names(&self, index: usize) -> (String, String) {
        let new = format!("{PREFIX}{}-{index}", self.intent.id);
        (new.clone(), new + "-old")
    }

    pub fn note_staged(&mut self, staged: Vec<Option<Mark>>) -> io::Result<()> {
        fault::step()?;
        stored::append(&self.file, &Line::<(), _>::Staged(&staged))?;
        self.staged = staged;
        Ok(())
    }

    /// Whether the ledger is known to have the record.
    pub fn is_committed(&self) -> bool {
        self.file.extension().is_some()
    }

    /// The ledger has the record. Said here too, because the ledger does not keep it for ever.
    pub fn commit(&mut self) {
        let done = self.file.with_extension("done");
        if fault::step().and_then(|()| fs::rename(&self.file, &done)).is_ok() {
            self.file = done;
        }
    }

    /// Puts the old files back. One that somebody has edited since stays as it is.
    pub fn take_back(&self, root: &Root) -> io::Result<()> {
        self.set_modes(root, |folder| folder.old | 0o700)?;
        for (index, (step, staged)) in self.intent.moves.iter().zip(&self.staged).enumerate().rev() {
            let Ok(entry) = root.entry(&step.path) else { continue };
            let (new, old) = self.names(index);
            let (new, old) = (entry.sibling(new), entry.sibling(old));
            let is_old_aside = disk::lstat(&old)?.is_some();
            if staged.is_some() && Mark::at(&entry.path)? == *staged {
                if !step.takes_old || is_old_aside {
                    fs::rename(&entry.path, &new)?;
                } else if disk::lstat(&new)?.is_some() {
                    renameat_with(CWD, &new, CWD, &entry.path, RenameFlags::EXCHANGE)?;
                }
            }
            if is_old_aside && disk::lstat(&entry.path)?.is_none() {
                fs::rename(&old, &entry.path)?;
            }
        }
        self.clear(root)?;
        self.set_modes(root, |folder| folder.old)
    }

    /// Removes the old files.
    pub fn finish(&self, root: &Root) -> io::Result<()> {
        // Removing needs no room, so here only an injected kill has any effect.
        let _ = fault::step();
        self.set_modes(root, |folder| folder.new | 0o700)?;
        self.clear(root)?;
        self.set_modes(root, |folder| folder.new)
    }

    pub fn end(self) -> io::Result<()> {
        let _ = fault::step();
        fs::remove_file(self.file)
    }

    fn clear(&self, root: &Root) -> io::Result<()> {
        for (index, step) in self.intent.moves.iter().enumerate() {
            if let Ok(entry) = root.entry(&step.path) {
                let (new, old) = self.names(index);
                disk::remove(&entry.sibling(new))?;
                disk::remove(&entry.sibling(old))?;
            }
        }
        Ok(())
    }

    /// Opens folders from the top down, and locks them from the bottom up.
    pub fn set_modes(&self, root: &Root, mode: impl Fn(&FolderMode) -> u32) -> io::Result<()> {
        let (open, locked): (Vec<_>, Vec<_>) =
            self.intent.modes.iter().partition(|folder| mode(folder) & 0o100 != 0);
        for folder in open.into_iter().chain(locked.into_iter().rev()) {
            if let Some((entry, meta)) = root.lstat(&folder.path)?
                && meta.is_dir()
                && disk::mode_of(&meta) != mode(folder)
            {
                disk::set_mode(&entry.path, mode(folder))?;
            }
        }
        Ok(())
    }
}

/// Renames `from` to `to`, where nothing may be.
pub fn rename_to_free(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL) if disk::lstat(to)?.is_none() => fs::rename(from, to),
        other => Ok(other?),
    }
}

/// Puts `new` at `target`, and gives the name that the old content then has: `new`, or on a file system
/// that cannot exchange, `aside`.
pub fn replace<'a>(new: &'a Path, target: &Path, aside: &'a Path) -> io::Result<&'a Path> {
    match renameat_with(CWD, new, CWD, target, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL) => {
            fs::rename(target, aside).and_then(|()| rename_to_free(new, target)).map(|()| aside)
        }
        other => Ok(other.map(|()| new)?),
    }
}
