//! An object directory with all of a repository's objects but its secret blobs.
//!
//! Clean files are hard links to the real ones, where the file system allows. A pack with a secret in it is
//! written again, once.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gix_hash::ObjectId;
use portero_tree::{ContentId, Scratch, ScratchDir, disk};

use super::objects::{Listing, loose_name};
use super::pack::{Pack, compress};
use super::{History, Objects, SecretBlobs, failed};

pub struct FilteredObjects {
    /// Like a git directory, it has `objects` in it.
    pub dir: Scratch,
    files: BTreeMap<String, Source>,
}

#[derive(PartialEq)]
enum Source {
    File(PathBuf),
    Blob(Vec<u8>),
}

impl FilteredObjects {
    pub fn new(scratch: &ScratchDir) -> io::Result<Self> {
        let dir = scratch.make_dir()?;
        fs::create_dir_all(dir.join("objects/pack")).map(|()| Self { dir, files: BTreeMap::new() })
    }

    /// Changes the directory in place, since sandboxes have it mounted. Gives each secret's id with its stand-in's.
    pub fn update(
        &mut self,
        objects: &Objects,
        listing: &Listing,
        secrets: &SecretBlobs,
        history: &History,
    ) -> io::Result<Vec<(ObjectId, ObjectId)>> {
        let loose = listing.loose.iter().map(|(id, at)| (loose_name(id), &objects.dirs[*at]));
        let mut wanted: BTreeMap<_, _> =
            loose.map(|(name, dir)| (name.clone(), Source::File(dir.join(name)))).collect();
        let mut replaced = Vec::new();
        for (secret, text) in secrets {
            let own = objects.id_of(text).ok_or_else(|| failed("cannot hash a stand-in"))?;
            // Under the secret's own id it serves the programs that ignore replace refs.
            wanted.extend([secret, &own].map(|id| (loose_name(id), Source::Blob(text.clone()))));
            replaced.extend((own != *secret).then_some((*secret, own)));
        }
        for index in listing.packs.values() {
            let clean = without_secrets(index, objects, secrets, &history.dir)?;
            let promisor = index.with_extension("promisor");
            for file in [clean.with_extension("pack"), clean.clone()]
                .into_iter()
                .chain(promisor.exists().then_some(promisor))
            {
                let name = Path::new(clean.file_name().unwrap_or_default())
                    .with_extension(file.extension().unwrap_or_default());
                wanted.insert(format!("pack/{}", name.display()), Source::File(file));
            }
        }

        let dir = self.dir.join("objects");
        for (name, source) in wanted.iter().filter(|(name, source)| self.files.get(*name) != Some(source)) {
            let file = dir.join(name);
            fs::create_dir_all(file.parent().unwrap_or(&dir)).and_then(|()| disk::remove(&file))?;
            match source {
                Source::File(real) => {
                    fs::hard_link(real, &file).or_else(|_| fs::copy(real, &file).map(drop))?
                }
                Source::Blob(text) => {
                    let header = gix_object::encode::loose_header(gix_object::Kind::Blob, text.len() as u64);
                    fs::write(file, compress(&[&header[..], text].concat())?)?;
                }
            }
        }
        self.files
            .keys()
            .filter(|name| !wanted.contains_key(*name))
            .try_for_each(|name| disk::remove(&dir.join(name)))?;
        self.files = wanted;
        remove_unlinked_packs(&history.dir);
        Ok(replaced)
    }
}

/// The index of the pack itself or, if that has a secret, of its twin in `cache`.
fn without_secrets(
    index: &Path,
    objects: &Objects,
    secrets: &SecretBlobs,
    cache: &Path,
) -> io::Result<PathBuf> {
    let pack = Pack::open(index, objects)?;
    let dropped: BTreeSet<_> = secrets.keys().filter(|id| pack.contains(id)).copied().collect();
    if dropped.is_empty() {
        return Ok(index.to_owned());
    }
    let name = ContentId::of(format!("{:?} {dropped:?}", index.file_name()).as_bytes());
    let twin = cache.join(format!("pack-{name}.idx"));
    if !twin.exists() || !twin.with_extension("pack").exists() {
        let draft = cache.join(format!("draft-{}.idx", portero_tree::random_hex()?));
        let written = disk::private_dir(cache).and_then(|()| pack.write_without(&dropped, objects, &draft));
        let ends = ["pack", "idx"].map(|end| (draft.with_extension(end), twin.with_extension(end)));
        written
            .and_then(|()| ends.iter().try_for_each(|(from, to)| fs::rename(from, to)))
            .inspect_err(|_| ends.iter().for_each(|(draft, _)| drop(fs::remove_file(draft))))?;
    }
    Ok(twin)
}

/// Frees the twins that no object directory has, and drafts that a crash left. Another work tree may be about to
/// link a fresh one.
fn remove_unlinked_packs(cache: &Path) {
    for entry in cache
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| !super::record::FILES.iter().any(|own| entry.file_name() == *own))
    {
        let is_old = |meta: &fs::Metadata| {
            meta.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60))
        };
        if entry.metadata().is_ok_and(|meta| meta.nlink() == 1 && is_old(&meta)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
