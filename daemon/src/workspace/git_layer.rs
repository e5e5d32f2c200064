//! The private git directories of a workspace, as files on disk from which views are made.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::RelPath;
use portero_tree::{Scratch, disk};

use crate::git::Item;

/// Nothing in it changes once it is made.
pub struct GitLayer {
    /// Laid out like the workspace.
    pub dir: Arc<Scratch>,
    pub facts: GitFacts,
}

/// What a sandbox has to know of a workspace's repositories.
#[derive(Clone, Default, PartialEq)]
pub struct GitFacts {
    /// Each `.git` and `.jj` that the layer has.
    pub tops: BTreeSet<RelPath>,
    /// Where the workspace lies in a larger work tree. Empty if it does not.
    pub place: RelPath,
    /// The object directories that the private ones borrow from, with their inodes.
    pub borrowed: BTreeSet<(PathBuf, u64)>,
    /// Those that git also looks for at their own paths.
    pub alternates: BTreeSet<PathBuf>,
    /// Real directories that have a secret in them or may, and real files that may hold tokens.
    pub tainted: BTreeSet<PathBuf>,
    pub configs: BTreeSet<PathBuf>,
    /// The repositories that commands cannot use, and why.
    pub problems: Vec<String>,
}

impl GitFacts {
    pub fn add(&mut self, more: &Self) {
        let more = more.clone();
        self.tops.extend(more.tops);
        self.place = more.place.max(self.place.clone());
        self.borrowed.extend(more.borrowed);
        self.alternates.extend(more.alternates);
        self.tainted.extend(more.tainted);
        self.configs.extend(more.configs);
        self.problems.extend(more.problems);
    }
}

/// Writes `items` into the layer `dir`. Those that `earlier` has too become hard links to its files.
pub fn write_items(
    dir: &Path,
    workspace: &Path,
    items: &mut BTreeMap<RelPath, Item>,
    earlier: Option<&Path>,
    is_same: impl Fn(&RelPath, &Item) -> bool,
) -> io::Result<()> {
    let mut locked = Vec::new();
    for (path, item) in items.iter_mut() {
        let file = dir.join(path);
        if crate::git::is_metadata_name(path.name()) {
            // A layer's directory shows its own mode in place of the real one's.
            locked.push(disk::make_parents(dir, workspace, path)?);
        }
        fs::create_dir_all(file.parent().unwrap_or(dir))?;
        match earlier.filter(|_| !matches!(item, Item::Dir { .. }) && is_same(path, item)) {
            Some(earlier) if fs::hard_link(earlier.join(path), &file).is_ok() => {}
            _ => write_item(&file, item)?,
        }
        if let Item::Text { content, .. } = item {
            *content = Vec::new();
        }
    }
    let mut dirs = items.iter().filter_map(|(path, item)| match item {
        Item::Dir { mode } => Some((path, *mode)),
        _ => None,
    });
    dirs.try_for_each(|(path, mode)| disk::set_mode(&dir.join(path), mode))
}

fn write_item(file: &Path, item: &Item) -> io::Result<()> {
    match item {
        Item::Dir { .. } => fs::create_dir_all(file),
        Item::Symlink { target } => symlink(target, file),
        Item::Copy { source, .. } => match File::open(source) {
            // Its removal has raised an event, so the next request looks again.
            Err(error) if disk::is_absent(&error) => Ok(()),
            opened => {
                let (mut from, mut to) = (opened?, File::create_new(file)?);
                let meta = from.metadata()?;
                io::copy(&mut from, &mut to)?;
                to.set_modified(meta.modified()?).and_then(|()| disk::set_mode(file, disk::mode_of(&meta)))
            }
        },
        Item::Text { id, content, mode, modified } => {
            let mut to = File::create_new(file)?;
            id.copy_verified(&content[..], &mut to).and_then(|()| to.flush())?;
            modified.map_or(Ok(()), |time| to.set_modified(time)).and_then(|()| disk::set_mode(file, *mode))
        }
    }
}
