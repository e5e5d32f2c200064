//! Compares what is on the disk with one side of a move, and removes only what matches.
//!
//! A `tree` is the changes at and beneath a move's path. `base` is where that path's file is now.

use std::path::{Path, PathBuf};
use std::{fs, io};

use portero_tree::disk::{self, Unlocked};
use portero_tree::{Node, Objection, PathChange};

use crate::changes::is_in_use;

/// The two names that a move has in its staging directory.
pub struct Slots {
    /// Holds the new file and, after an exchange, the old one.
    pub new: PathBuf,
    /// Holds an old file that was not exchanged.
    pub old: PathBuf,
}

impl Slots {
    /// Where the old file is, if the move has happened.
    pub fn displaced(&self) -> &Path {
        if exists(&self.old) { &self.old } else { &self.new }
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    Old,
    New,
}

impl Side {
    fn of(self, change: &PathChange) -> &Node {
        match self {
            Self::Old => &change.old,
            Self::New => &change.new,
        }
    }
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn path_in(base: &Path, tree: &[PathChange], change: &PathChange) -> PathBuf {
    let mut path = base.to_owned();
    path.extend(change.path.iter().skip(tree[0].path.iter().count()));
    path
}

fn read(path: &Path, unlocked: &mut Unlocked) -> io::Result<Node> {
    let Some(meta) = disk::lstat(path)? else { return Ok(Node::Absent) };
    unlocked.add(path, &meta).and_then(|()| Node::read(path, &meta))
}

/// A landing opens directories to their owner for a moment, so those bits tell nothing.
fn is_same(found: &Node, wanted: &Node) -> bool {
    match (found, wanted) {
        (Node::Dir { mode: found }, Node::Dir { mode: wanted }) => found | 0o700 == wanted | 0o700,
        _ => found == wanted,
    }
}

/// Fails unless `base` holds that side of `tree` and no more, and no process can still write to it.
pub fn compare(base: &Path, tree: &[PathChange], side: Side) -> Result<(), Objection> {
    let (mut unlocked, mut unexplained) = (Unlocked::default(), 1_i64);
    for change in tree.iter().filter(|change| side.of(change).exists()) {
        let (path, wanted) = (path_in(base, tree, change), side.of(change));
        if wanted.content().is_some() && is_in_use(&path) {
            return Err(Objection::in_use(&change.path));
        } else if !read(&path, &mut unlocked).is_ok_and(|found| is_same(&found, wanted)) {
            return Err(Objection::changed_since(&change.path));
        } else if wanted.is_dir() {
            unexplained += fs::read_dir(&path).map_or(1, Iterator::count) as i64;
        }
        unexplained -= 1;
    }
    if unexplained == 0 { Ok(()) } else { Err(Objection::changed_since(&tree[0].path)) }
}

/// Removes each file under `base` that equals either side of its change and is not open for writing, and each
/// directory that is empty then.
pub fn remove_known(base: &Path, tree: &[PathChange]) {
    let mut dirs: Vec<PathBuf> = Vec::new();
    for change in tree {
        let path = path_in(base, tree, change);
        // Only what lies in a real directory is looked at, so that no symlink is followed.
        if path != base && dirs.binary_search_by(|dir| Some(dir.as_path()).cmp(&path.parent())).is_err() {
            continue;
        }
        let is_free = !is_in_use(&path);
        let found = read(&path, &mut Unlocked::default());
        match found {
            Ok(Node::Dir { mode }) => {
                let _ = (mode & 0o700 != 0o700).then(|| disk::set_mode(&path, mode | 0o700));
                dirs.push(path);
            }
            Ok(found) if is_free && found.exists() && (found == change.old || found == change.new) => {
                let _ = fs::remove_file(path);
            }
            _ => {}
        }
    }
    dirs.iter().rev().for_each(|dir| drop(fs::remove_dir(dir)));
}
