//! What is remembered of each path of a copy.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::clock::changed_at;

pub type Stamps = HashMap<Box<OsStr>, FileStamps>;

/// One path of the copy, as it was last seen.
#[derive(Default)]
pub struct FileStamps {
    /// The stamp of the workspace's file that it equals; 0 if there is none.
    pub source: u64,
    /// The content stamp of the workspace's file that it was copied from; 0 if there is none.
    pub base: u32,
    pub own: u64,
    pub children: Option<Box<Stamps>>,
}

pub fn stamp(meta: &Metadata) -> u64 {
    let content = (!meta.is_dir()).then(|| (meta.len(), meta.mtime(), meta.mtime_nsec(), changed_at(meta)));
    BuildHasherDefault::<DefaultHasher>::new().hash_one((meta.ino(), meta.mode(), content)) | 1
}

/// Leaves out the change time, which a new name or mode of the file changes too.
pub fn content_stamp(meta: &Metadata) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        meta.ino(),
        meta.len(),
        meta.mtime(),
        meta.mtime_nsec(),
    )) as u32
        | 1
}

pub fn find<'a>(entries: &'a mut Stamps, path: &Path) -> Option<&'a mut FileStamps> {
    let mut names = path.iter();
    let first = entries.get_mut(names.next()?);
    names.fold(first, |entry, name| entry?.children.as_mut()?.get_mut(name))
}

/// The paths at or beneath which a copy may differ from the workspace, for another reason than a change there.
#[derive(Default)]
pub struct Dirty(pub BTreeSet<RelPath>);

impl Dirty {
    pub fn add(&mut self, path: &RelPath) {
        if !path.ancestors().any(|above| self.0.contains(above)) {
            self.0.insert(path.clone());
        }
    }
}
