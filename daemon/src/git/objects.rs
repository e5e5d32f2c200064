//! A repository's objects: its own, and those that it borrows through alternates.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use gix_hash::{ObjectId, oid};
use gix_object::bstr::ByteSlice;
use gix_object::{Exists, Find, FindHeader, Kind};

use super::repository::LFS_POINTER;
use super::{Config, Repository, SecretBlobs, failed};

/// Bounds what one object may make the daemon allocate.
const LARGEST_OBJECT: usize = 1 << 30;
const DELTA_CACHE_BYTES: usize = 32 << 20;

pub struct Objects {
    /// The repository's own directory first.
    pub dirs: Vec<PathBuf>,
    pub(super) hash: gix_hash::Kind,
    database: gix_odb::Handle,
}

/// The files that hold a repository's objects at one moment.
#[derive(Default, PartialEq)]
pub struct Listing {
    /// The index files of packs, by name.
    pub(super) packs: BTreeMap<String, PathBuf>,
    /// Each with its place in [`Objects::dirs`].
    pub(super) loose: BTreeMap<ObjectId, usize>,
}

impl Objects {
    pub fn open(repository: &Repository, config: &Config) -> io::Result<Self> {
        let own = repository.common.join("objects").canonicalize()?;
        let borrowed = gix_odb::alternate::resolve(own.clone(), Path::new("/")).map_err(failed)?;
        let mut dirs = vec![own.clone()];
        dirs.extend(borrowed.iter().filter_map(|dir| dir.canonicalize().ok()));
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(LARGEST_OBJECT),
            use_multi_pack_index: false,
            ..Default::default()
        };
        let mut database = gix_odb::at_opts(own, config.hash, [], options)?;
        database
            .set_pack_cache(|| Box::new(gix_pack::cache::lru::MemoryCappedHashmap::new(DELTA_CACHE_BYTES)));
        Ok(Self { dirs, hash: config.hash, database })
    }

    /// Calls `watch` on each directory before it is read.
    pub fn list(&self, watch: &mut dyn FnMut(&Path)) -> Listing {
        let mut listing = Listing::default();
        let mut names_in = |dir: &Path| {
            watch(dir);
            let entries = dir.read_dir().into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect::<Vec<_>>()
        };
        for (at, dir) in self.dirs.iter().enumerate() {
            for start in names_in(dir).into_iter().filter(|name| name.len() == 2) {
                let ids = names_in(&dir.join(&start)).into_iter().map(|rest| start.clone() + &rest);
                listing
                    .loose
                    .extend(ids.filter_map(|hex| Some((ObjectId::from_hex(hex.as_bytes()).ok()?, at))));
            }
            // Packing adds a pack and then removes loose files, so this order misses no object.
            for name in names_in(&dir.join("pack")).into_iter().filter(|name| name.ends_with(".idx")) {
                let index = dir.join("pack").join(&name);
                listing.packs.extend(index.with_extension("pack").is_file().then_some((name, index)));
            }
        }
        listing
    }

    pub(super) fn contains(&self, id: &oid) -> bool {
        self.database.exists(id)
    }

    /// Whether a checkout could have written this content, with either kind of line ending.
    pub fn has_version(&self, content: &[u8]) -> bool {
        let has = |content: &[u8]| self.id_of(content).is_some_and(|id| self.contains(&id));
        has(content) || has(&content.replace("\r\n", "\n"))
    }

    /// Whether Git LFS keeps the content of one of `secrets` in its own store.
    pub fn has_lfs_pointer(&self, secrets: &SecretBlobs) -> bool {
        secrets.keys().any(|id| self.read(id).is_some_and(|blob| blob.starts_with(LFS_POINTER)))
    }

    pub(super) fn id_of(&self, content: &[u8]) -> Option<ObjectId> {
        gix_object::compute_hash(self.hash, Kind::Blob, content).ok()
    }

    pub(super) fn kind(&self, id: &oid) -> Option<Kind> {
        Some(self.database.try_header(id).ok()??.kind)
    }

    /// `None` if the object is absent, as in a partial clone, or damaged.
    pub(super) fn read(&self, id: &oid) -> Option<Vec<u8>> {
        let mut buffer = Vec::new();
        Some(self.database.try_find(id, &mut buffer).ok()??.data.to_vec())
    }
}

pub(super) fn loose_name(id: &oid) -> String {
    let hex = id.to_string();
    format!("{}/{}", &hex[..2], &hex[2..])
}
