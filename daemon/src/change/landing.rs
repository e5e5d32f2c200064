//! Applies cleared steps to the workspace, all or none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use portero_policy::{RelPath, decode, encode};

use super::journal::{FolderMode, Intent, Mark, Move, rename_to_free, replace};
use super::{Cleared, Journal, Node, Root, Source, Step, fault};
use crate::disk;
use crate::error::{Context, Error, Result};

/// With more files than this, one flush of the file system costs less than one for each.
const FLUSH_EACH_UP_TO: usize = 32;

pub struct Plan<'a> {
    pub id: &'a str,
    pub workspace: &'a Path,
    pub steps: Cleared<'a>,
    pub source: Source<'a>,
    /// The folder that keeps the old contents, for `undo`.
    pub keep_old: Option<&'a Path>,
    pub effects: Box<serde_json::value::RawValue>,
}

/// A landing whose files are in place. Dropping it without `commit` takes it back.
pub struct Landing {
    root: Root,
    journal: Option<Journal>,
}

fn changed_since(path: &RelPath) -> Error {
    Error::refused(format!("{path} has changed since, and nothing overwrites a later edit"))
}

impl Landing {
    /// Is refused if a path no longer holds what its step starts from.
    pub fn apply(journals: &Path, plan: Plan<'_>) -> Result<Self> {
        let root = Root::open(plan.workspace).cannot("open the workspace")?;
        let steps: BTreeMap<_, _> = plan.steps.steps().iter().map(|step| (&step.path, step)).collect();
        let mut found = BTreeMap::new();
        for step in steps.values() {
            let unreadable = format_args!("read {}", step.path);
            let meta = root.lstat(&step.path).cannot(unreadable)?.map(|(_, meta)| meta);
            let above = step.path.folder().unwrap_or_default();
            let has_place = !step.new.exists() || steps.contains_key(&above) || root.is_folder(&above);
            if !has_place || root.node(&step.path).cannot(unreadable)? != step.old {
                return Err(changed_since(&step.path));
            }
            if let Some(blobs) = plan.keep_old {
                Source::Tree(plan.workspace)
                    .keep(&step.path, &step.old, blobs)
                    .cannot("keep the old content")?;
            }
            found.extend(meta.map(|meta| (&step.path, meta)));
        }
        let moves = moves(&root, &steps)?;
        let modes = modes(&root, &steps, &moves).cannot("read a folder's mode")?;
        let workspace = encode(plan.workspace.as_os_str());
        let intent = Intent { id: plan.id.into(), workspace, moves, modes, effects: plan.effects };
        let mut landing = Self { root, journal: None };
        let journal = landing.journal.insert(Journal::begin(journals, intent).cannot("write the journal")?);
        let stager = Stager { root: &landing.root, steps: &steps, found: &found, source: plan.source };
        stager.stage_all(journal, plan.workspace).cannot("stage the changes")?;
        swap(&landing.root, journal, &found)?;
        Ok(landing)
    }

    /// Makes the landing count by `record`, which writes it to the ledger. `remember` then applies the
    /// plan's effects; if that fails, the journal stays for the next start to repeat it.
    pub fn commit(
        mut self,
        record: impl FnOnce() -> Result<()>,
        remember: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        fault::step().cannot("record the landing")?;
        record()?;
        let Some(mut journal) = self.journal.take() else { return Ok(()) };
        journal.commit();
        let finished = journal.finish(&self.root).cannot("remove the old files");
        if let Err(error) = remember().and(finished).and_then(|()| journal.end().cannot("end the journal")) {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        if let Some(journal) = self.journal.take()
            && let Err(error) = journal.take_back(&self.root).and_then(|()| journal.end())
        {
            tracing::error!("cannot take a landing back; the next start tries again: {error}");
        }
    }
}

type Steps<'a> = BTreeMap<&'a RelPath, &'a Step>;

/// The topmost paths to rename. A deleted folder stays if it holds anything that no step deletes.
fn moves(root: &Root, steps: &Steps<'_>) -> Result<Vec<Move>> {
    let mut staying = BTreeSet::new();
    for step in steps.values().rev().filter(|step| step.old.is_folder() && !step.new.is_folder()) {
        let children = root.children(&step.path).cannot(format_args!("list {}", step.path))?;
        if let Some(extra) =
            children.iter().find(|child| !steps.contains_key(child) || staying.contains(child))
        {
            if step.new.exists() {
                return Err(Error::refused(format!(
                    "{} cannot be replaced while it holds {extra}",
                    step.path
                )));
            }
            staying.insert(&step.path);
        }
    }
    let mut moves: Vec<Move> = Vec::new();
    for step in steps.values().filter(|step| !(step.old.is_folder() && step.new.is_folder())) {
        if !staying.contains(&step.path)
            && !moves.last().is_some_and(|above| step.path.starts_with(&above.path))
        {
            moves.push(Move {
                path: step.path.clone(),
                takes_old: step.old.exists(),
                puts_new: step.new.exists(),
            });
        }
    }
    Ok(moves)
}

/// The folders whose mode changes, and those that have to be made writable for a moment.
fn modes(root: &Root, steps: &Steps<'_>, moves: &[Move]) -> io::Result<Vec<FolderMode>> {
    let mut modes = BTreeMap::new();
    for folder in moves.iter().filter_map(|step| step.path.folder()).collect::<BTreeSet<_>>() {
        if let Some((_, meta)) = root.lstat(&folder)?.filter(|(_, meta)| meta.mode() & 0o200 == 0) {
            modes.insert(folder, (disk::mode_of(&meta), disk::mode_of(&meta)));
        }
    }
    for step in steps.values() {
        if let (Node::Folder { mode: old }, Node::Folder { mode: new }) = (&step.old, &step.new) {
            modes.insert(step.path.clone(), (*old, *new));
        }
    }
    Ok(modes.into_iter().map(|(path, (old, new))| FolderMode { path, old, new }).collect())
}

struct Stager<'a> {
    root: &'a Root,
    steps: &'a Steps<'a>,
    found: &'a BTreeMap<&'a RelPath, Metadata>,
    source: Source<'a>,
}

impl Stager<'_> {
    fn stage_all(&self, journal: &mut Journal, workspace: &Path) -> io::Result<()> {
        journal.set_modes(self.root, |folder| folder.old | 0o700)?;
        // Old content may go only once the new is on the disk. Pure creations put nothing at risk.
        let must_flush = self.found.values().any(|meta| !meta.is_dir());
        let flush_each = must_flush && self.steps.len() <= FLUSH_EACH_UP_TO;
        let mut staged = Vec::new();
        for (index, step) in journal.intent.moves.iter().enumerate() {
            let entry = self.root.entry(&step.path)?;
            let place = entry.sibling(journal.names(index).0);
            if step.puts_new {
                self.stage_tree(&step.path, &place, &fs::metadata(entry.sibling("."))?, flush_each)?;
            }
            staged.push(Mark::at(&place)?);
        }
        if must_flush && !flush_each {
            rustix::fs::syncfs(File::open(workspace)?)?;
        }
        journal.note_staged(staged)
    }

    /// Builds the new `top`, and all beneath it, at `place`. `above` is the folder that will hold it.
    fn stage_tree(&self, top: &RelPath, place: &Path, above: &Metadata, flush: bool) -> io::Result<()> {
        let mut folders = Vec::new();
        let under = self.steps.range::<&RelPath, _>(top..).take_while(|(path, _)| path.starts_with(top));
        for (path, step) in under.filter(|(_, step)| step.new.exists()) {
            fault::step()?;
            let mut at = place.to_owned();
            at.extend(path.iter().skip(top.iter().count()));
            let owner = self.found.get(path).unwrap_or(above);
            // Only root can give a file away; anyone can keep a group that they are in.
            let give = || {
                lchown(&at, disk::is_root().then(|| owner.uid()), Some(owner.gid())).or(io::Result::Ok(()))
            };
            match &step.new {
                Node::Folder { mode } => {
                    fs::create_dir(&at).and_then(|()| give())?;
                    folders.push((at, *mode));
                }
                Node::Link { target } => symlink(decode(target), &at).and_then(|()| give())?,
                Node::File { mode, hash } => {
                    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&at)?;
                    io::copy(&mut self.source.open(path, hash)?, &mut file)?;
                    if matches!(step.old, Node::File { .. }) {
                        keep_attributes(&self.root.entry(path)?.path, &file);
                    }
                    if disk::is_root() || step.old.exists() {
                        give()?;
                    }
                    file.set_permissions(Permissions::from_mode(*mode))?;
                    if flush {
                        file.sync_data()?;
                    }
                }
                Node::Absent | Node::Special => {
                    return Err(io::Error::other(format!("{path} cannot be made")));
                }
            }
        }
        folders.iter().rev().try_for_each(|(folder, mode)| disk::set_mode(folder, *mode))
    }
}

/// An edited file keeps the attributes and the access list that it had. Capabilities end with an edit.
fn keep_attributes(old: &Path, new: &File) {
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let size = rustix::fs::llistxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..size].split(|&byte| byte == 0) {
        if (name.starts_with(b"user.") || name == b"system.posix_acl_access")
            && let Ok(size) = rustix::fs::lgetxattr(old, name, &mut value[..])
        {
            let _ = rustix::fs::fsetxattr(new, name, &value[..size], rustix::fs::XattrFlags::empty());
        }
    }
}

/// Moves everything into place, and checks that what it moved away is what was judged.
fn swap(root: &Root, journal: &Journal, found: &BTreeMap<&RelPath, Metadata>) -> Result<()> {
    for (index, step) in journal.intent.moves.iter().enumerate() {
        let swapped = fault::step().and_then(|()| {
            let entry = root.entry(&step.path)?;
            let (new, old) = journal.names(index);
            let (new, old) = (entry.sibling(new), entry.sibling(old));
            match (step.takes_old, step.puts_new) {
                (true, true) => Mark::at(replace(&new, &entry.path, &old)?),
                (true, false) => fs::rename(&entry.path, &old).and_then(|()| Mark::at(&old)),
                (false, _) => rename_to_free(&new, &entry.path).map(|()| None),
            }
        });
        match swapped {
            Ok(taken) if taken == found.get(&step.path).map(Mark::of) => {}
            Err(error) if !disk::is_absent(&error) && error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(error).cannot(format_args!("land {}", step.path));
            }
            _ => return Err(changed_since(&step.path)),
        }
    }
    Ok(())
}
