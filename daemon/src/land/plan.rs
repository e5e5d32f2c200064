//! Turns changes into the renames that make them, and chooses where to stage.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use portero_policy::{RelPath, encode};
use portero_store::{DirMode, Journal, Move};
use portero_tree::{Node, Objection, PathChange, Root, Rule, beneath, change_at, disk, random_hex};
use rustix::fs::{Access, AtFlags, CWD, StatxFlags};

use super::{Cause, Target};
use crate::error::Context;
use crate::git;

/// Leaves out the new directories that somebody has made since, and the deleted ones in which
/// something would be left. Also gives the latter.
pub fn applicable<'c>(
    root: &Root,
    changes: &'c [PathChange],
) -> Result<(Cow<'c, [PathChange]>, Vec<RelPath>), Cause> {
    let mut staying = BTreeSet::new();
    for change in changes.iter().rev().filter(|change| change.old.is_dir() && !change.new.is_dir()) {
        let children = root.children(&change.path).cannot(format_args!("list {}", change.path))?;
        let unlisted =
            children.iter().find(|child| change_at(changes, child).is_none() || staying.contains(child));
        let survivor = || beneath(changes, &change.path)[1..].iter().find(|inner| inner.new.exists());
        match unlisted.or_else(|| survivor().map(|inner| &inner.path)) {
            Some(extra) if change.new.exists() => {
                let reason = format!("cannot be replaced while it holds {extra}");
                return Err(Objection::new(Rule::Conflict, &change.path, reason).into());
            }
            Some(_) => drop(staying.insert(&change.path)),
            None => {}
        }
    }
    let applies = |change: &&PathChange| {
        !(staying.contains(&change.path) || change.is_new_dir() && root.is_dir(&change.path))
    };
    let applicable = if changes.iter().all(|change| applies(&change)) {
        changes.into()
    } else {
        changes.iter().filter(applies).cloned().collect()
    };
    Ok((applicable, staying.into_iter().cloned().collect()))
}

pub fn journal(target: Target<'_>, changes: &[PathChange]) -> io::Result<Journal> {
    let mut journal = Journal {
        name: random_hex()?,
        grant: target.grant.closed(),
        moves: Vec::new(),
        modes: Vec::new(),
        stages: Vec::new(),
    };
    let (mut stage_of_dir, mut stage_of_mount) = (HashMap::new(), HashMap::new());
    let mut modes = BTreeMap::new();
    for PathChange { path, old, new } in changes {
        if let (Node::Dir { mode: old }, Node::Dir { mode: new }) = (old, new) {
            modes.insert(path.clone(), (*old, *new));
            continue;
        } else if journal.moves.last().is_some_and(|above| path.starts_with(&above.path)) {
            continue;
        }
        let dir = path.folder().unwrap_or_default();
        if !stage_of_dir.contains_key(&dir) {
            let open = target.root.subdir(&dir)?;
            let (mode, mount) = (disk::mode_of(&open.metadata()?), mount_of(&open.path())?);
            if mode & 0o200 == 0 {
                modes.entry(dir.clone()).or_insert((mode, mode));
            }
            let stage = *stage_of_mount.entry(mount).or_insert_with(|| {
                let stage = stage_parent(target, &dir, mount).join(journal.stage_name());
                journal.stages.push(encode(stage.as_os_str()));
                journal.stages.len() - 1
            });
            stage_of_dir.insert(dir.clone(), stage);
        }
        // Moving a directory to another parent writes to it.
        if let (&Node::Dir { mode }, _) | (_, &Node::Dir { mode }) = (old, new)
            && mode & 0o700 != 0o700
        {
            modes.insert(path.clone(), (mode, mode));
        }
        let (takes_old, puts_new) = (old.exists(), new.exists());
        journal.moves.push(Move { path: path.clone(), takes_old, puts_new, stage: stage_of_dir[&dir] });
    }
    journal.modes = modes.into_iter().map(|(path, (old, new))| DirMode { path, old, new }).collect();
    Ok(journal)
}

/// A rename works only between directories that have the same one. The device tells subvolumes apart.
type Mount = (u64, u64);

fn mount_of(dir: &Path) -> io::Result<Mount> {
    Ok((rustix::fs::statx(CWD, dir, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id, dir.metadata()?.dev()))
}

/// Out of git's sight and reach if `mount` allows that, and else as high above `dir` as it allows.
fn stage_parent(target: Target<'_>, dir: &RelPath, mount: Mount) -> PathBuf {
    let outside = git::Repository::at(target.path)
        .map(|repository| repository.dir)
        .into_iter()
        .chain([target.spare_dir.to_owned()]);
    let inside = [RelPath::default()].into_iter().chain(dir.descent()).map(|above| target.path.join(above));
    let is_usable = |parent: &PathBuf| {
        mount_of(parent).is_ok_and(|found| found == mount)
            && rustix::fs::access(parent, Access::WRITE_OK).is_ok()
    };
    outside.chain(inside).find(is_usable).unwrap_or_else(|| target.path.join(dir))
}
