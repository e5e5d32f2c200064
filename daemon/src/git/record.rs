//! What the search of a history has found, as it is kept on disk. It can always be found again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::{fs, io};

use gix_hash::ObjectId;
use portero_policy::RelPath;
use portero_tree::{ContentId, disk};
use serde::{Deserialize, Serialize};

use super::Stamp;
use super::search::ShortId;

/// The names have the format's version in them. The first holds a [`Record`] in JSON, and then a hash of that.
pub(super) const FILES: [&str; 2] = ["record-1", "searched-1"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The packs and the loose objects that have been searched.
    pub packs: BTreeSet<String>,
    pub loose: BTreeSet<ShortId>,
    /// Blobs with a name that is secret, or may be.
    pub suspects: BTreeSet<(ObjectId, RelPath)>,
    /// By the file's path.
    pub indexes: BTreeMap<String, SeenIndex>,
    /// The hash of the second file, which lists the commits and trees that have been searched.
    searched: Option<ContentId>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenIndex {
    pub stamp: Stamp,
    pub suspects: Vec<RelPath>,
}

impl Record {
    /// An empty one if it is absent or damaged.
    pub fn load(dir: &Path) -> Self {
        let bytes = fs::read(dir.join(FILES[0])).unwrap_or_default();
        let whole = bytes.split_last_chunk().filter(|(body, hash)| ContentId::of(body).0 == **hash);
        whole.and_then(|(body, _)| serde_json::from_slice(body).ok()).unwrap_or_default()
    }

    pub fn searched(&self, dir: &Path) -> HashSet<ShortId> {
        let bytes =
            fs::read(dir.join(FILES[1])).ok().filter(|bytes| Some(ContentId::of(bytes)) == self.searched);
        bytes.unwrap_or_default().as_chunks().0.iter().map(|id| ShortId::from_le_bytes(*id)).collect()
    }

    pub fn save(&mut self, dir: &Path, searched: Option<&HashSet<ShortId>>) -> io::Result<()> {
        disk::private_dir(dir)?;
        if let Some(searched) = searched {
            let bytes: Vec<_> = searched.iter().flat_map(|id| id.to_le_bytes()).collect();
            self.searched = Some(ContentId::of(&bytes));
            fs::write(dir.join(FILES[1]), bytes)?;
        }
        let mut bytes = serde_json::to_vec(self)?;
        bytes.extend(ContentId::of(&bytes).0);
        fs::write(dir.join(FILES[0]), bytes)
    }
}
