//! Git's index, in any of its formats.

use std::io;
use std::path::Path;

use gix_hash::ObjectId;
use gix_index::entry::{Flags, Mode};
use gix_index::write::{Extensions, Options};

use super::{Config, failed};

pub struct Index(gix_index::File);

impl Index {
    /// An empty one if there is no such file.
    pub fn read(file: &Path, config: &Config) -> io::Result<Self> {
        gix_index::File::at_or_default(file, config.hash, true, Default::default())
            .map(Self)
            .map_err(|error| failed(format_args!("{} is not a git index: {error}", file.display())))
    }

    /// The regular files, at every stage of a merge.
    pub(super) fn files(&self) -> impl Iterator<Item = (&[u8], ObjectId)> {
        let files =
            self.0.entries().iter().filter(|entry| matches!(entry.mode, Mode::FILE | Mode::FILE_EXECUTABLE));
        files.map(|entry| (&**entry.path(&self.0), entry.id))
    }

    /// The index as a file, in which git takes the paths that `is_unseen` for unchanged.
    pub(super) fn trusting(mut self, is_unseen: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
        for (entry, _) in self.0.entries_mut_with_paths().filter(|(_, path)| is_unseen(path)) {
            // In a sparse checkout git drops the first mark from a file that is present, as a stand-in is.
            entry.flags |= Flags::SKIP_WORKTREE | Flags::ASSUME_VALID | Flags::EXTENDED;
        }
        let extensions =
            Extensions::Given { tree_cache: true, untracked_cache: false, end_of_index_entry: false };
        let mut bytes = Vec::new();
        self.0.write_to(&mut bytes, Options { extensions, skip_hash: false }).map_err(failed).map(|_| bytes)
    }
}

/// The paths in an index, in a fraction of its memory.
pub(super) struct Tracked {
    names: Vec<u8>,
    /// Where each name starts and ends, in the names' order.
    spans: Vec<(u32, u32)>,
}

impl Tracked {
    pub fn of(Index(index): &Index) -> Self {
        let (mut names, mut spans) = (Vec::new(), Vec::with_capacity(index.entries().len()));
        for entry in index.entries() {
            let start = names.len() as u32;
            names.extend_from_slice(entry.path(index));
            spans.push((start, names.len() as u32));
        }
        Self { names, spans }
    }

    /// Whether git tracks `path`, or anything beneath it.
    pub fn holds(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path) || {
            let dir = [path, b"/"].concat();
            self.first_from(&dir).is_some_and(|name| name.starts_with(&dir))
        }
    }

    fn first_from(&self, start: &[u8]) -> Option<&[u8]> {
        let name = |&(start, end): &(u32, u32)| &self.names[start as usize..end as usize];
        self.spans.get(self.spans.partition_point(|span| name(span) < start)).map(name)
    }
}
