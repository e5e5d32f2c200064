//! Tells what a command wrote into its view from what is already accounted for.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use portero_policy::RelPath;
use portero_tree::Root;
use portero_tree::clock::{FileTime, changed_at, modified_at};

use crate::view::layer::is_whiteout;

/// One version of a file. A directory has no length and no times, which follow its contents.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    inode: u64,
    mode: u32,
    pub len: u64,
    pub modified: FileTime,
    pub changed: FileTime,
}

impl Version {
    /// `None` for a whiteout.
    pub fn of(meta: &Metadata) -> Option<Self> {
        let (len, modified, changed) =
            if meta.is_dir() { (0, 0, 0) } else { (meta.len(), modified_at(meta), changed_at(meta)) };
        (!is_whiteout(meta)).then(|| Self { inode: meta.ino(), mode: meta.mode(), len, modified, changed })
    }

    pub fn is_dir(&self) -> bool {
        rustix::fs::FileType::from_raw_mode(self.mode).is_dir()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// It was pushed in, from this version of its source.
    Gate(Option<Version>),
    /// The command wrote it, and it has been read since.
    Command,
}

#[derive(Clone, Copy)]
pub struct Mark {
    /// As it is stored: in the upper layer, or in the copy. `None` is a deletion.
    pub version: Option<Version>,
    pub author: Author,
    /// The directory hid the lower layers already.
    pub is_opaque: bool,
}

impl Mark {
    pub fn by_command(stored: Option<&Metadata>, is_opaque: bool) -> Self {
        Self { version: stored.and_then(Version::of), author: Author::Command, is_opaque }
    }

    pub fn matches(&self, stored: Option<&Metadata>) -> bool {
        match (self.version, stored.and_then(Version::of)) {
            // Keeping a command's file gives it more names, and each changes that time.
            (Some(then), Some(now)) if self.author == Author::Command => {
                then == Version { changed: then.changed, ..now }
            }
            (then, now) => then == now,
        }
    }
}

#[derive(Default)]
pub struct Marks(pub BTreeMap<RelPath, Mark>);

impl Marks {
    pub fn account_for(&self, path: &RelPath, stored: Option<&Metadata>) -> bool {
        self.0.get(path).is_some_and(|mark| mark.matches(stored))
    }

    /// The topmost marked files that are gone from `store` without a trace, and so were deleted by the command.
    pub fn vanished(&self, store: &Root) -> Vec<RelPath> {
        let present = self.0.iter().filter(|(_, mark)| mark.version.is_some()).map(|(path, _)| path);
        let is_gone = |path: &&RelPath| {
            matches!(store.lstat(path), Ok(None)) && path.folder().is_some_and(|dir| store.is_dir(&dir))
        };
        present.filter(is_gone).cloned().collect()
    }

    /// Forgets all at and beneath `top`.
    pub fn forget(&mut self, top: &RelPath) {
        crate::view::kept::remove_beneath(&mut self.0, top);
    }

    /// What the pushed files take, which is not the command's doing.
    pub fn pushed_bytes(&self) -> u64 {
        let pushed =
            self.0.values().filter(|mark| mark.author != Author::Command).filter_map(|mark| mark.version);
        pushed.map(|version| version.len.next_multiple_of(4096)).sum()
    }

    pub fn note_backdated(&mut self, path: &RelPath, modified: FileTime) {
        if let Some(version) = self.0.get_mut(path).and_then(|mark| mark.version.as_mut()) {
            version.modified = modified;
        }
    }
}
