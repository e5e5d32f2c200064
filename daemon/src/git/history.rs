//! Which of a repository's blobs are secret. What the search found is kept on disk, so it runs once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use gix_hash::ObjectId;
use gix_object::Kind;
use portero_policy::{Policy, RelPath, SecretName, encode};
use portero_tree::{ContentId, disk, is_staging_name, lock};

use super::objects::Listing;
use super::pack::Pack;
use super::record::{Record, SeenIndex};
use super::search::{Search, short};
use super::{Config, Index, Objects, Progress, Repository, stamp};

const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);
const STAND_IN: &[u8] = b"# Portero hides this secret.\n";

/// Each secret blob, with what git prints in its place.
pub type SecretBlobs = BTreeMap<ObjectId, Vec<u8>>;

/// The histories of all repositories. Linked work trees share one.
pub struct Histories {
    dir: PathBuf,
    open: Mutex<HashMap<PathBuf, Weak<History>>>,
}

impl Histories {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, open: Mutex::default() }
    }

    /// What is searched for depends on the workspace: the policy's globs start from it, and it has the links.
    pub fn of(&self, subject: &Subject<'_>) -> Arc<History> {
        let Subject { repository, workspace, policy, linked, .. } = subject;
        let places =
            (RelPath::within(workspace, &repository.top), RelPath::within(&repository.top, workspace));
        let key = format!("{:?} {places:?} {linked:?} {}", repository.common, policy.secrets().hash());
        let dir = self.dir.join(&ContentId::of(key.as_bytes()).to_string()[..32]);
        let mut open = lock(&self.open);
        open.retain(|_, history| history.strong_count() > 0);
        open.get(&dir).and_then(Weak::upgrade).unwrap_or_else(|| {
            let _ = fs::File::open(&dir).and_then(|dir| dir.set_modified(SystemTime::now()));
            let history = Arc::new(History { dir: dir.clone(), known: Mutex::default() });
            open.insert(dir, Arc::downgrade(&history));
            history
        })
    }

    /// Removes what is kept for repositories that have not been used for a month.
    pub fn collect(&self) {
        for entry in self.dir.read_dir().into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|meta| meta.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(KEPT_UNUSED) && !lock(&self.open).contains_key(&entry.path()) {
                let _ = disk::remove(&entry.path());
            }
        }
    }
}

pub struct History {
    /// Holds the record, and packs that were written without their secrets.
    pub(super) dir: PathBuf,
    known: Mutex<Option<Known>>,
}

#[derive(Default)]
struct Known {
    record: Record,
    /// The suspects whose content has been read, each with its stand-in if it is secret.
    judged: HashMap<(ObjectId, RelPath), Option<Vec<u8>>>,
}

/// One repository, as a workspace has it at one moment.
pub struct Subject<'a> {
    pub repository: &'a Repository,
    pub config: &'a Config,
    pub objects: &'a Objects,
    pub workspace: &'a Path,
    pub policy: &'a Policy,
    /// The workspace's files that are secret for a link to them, and not for their own names.
    pub linked: &'a BTreeSet<RelPath>,
}

impl Subject<'_> {
    fn suspect(&self, path: &[u8]) -> Option<RelPath> {
        // Outside the workspace only the rules for names apply, so no glob may take it for a path inside.
        let outside = || RelPath::new(Path::new("\u{1}").join(OsStr::from_bytes(path)));
        let name = self.repository.path_in(self.workspace, path).or_else(outside)?;
        (self.policy.secret_name(&name) != SecretName::No || self.linked.contains(&name)).then_some(name)
    }
}

impl History {
    /// Searches what is new in `listing` and in the indexes.
    pub fn catch_up(
        &self,
        subject: &Subject<'_>,
        listing: &Listing,
        progress: &Progress,
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let (objects, mut known) = (subject.objects, lock(&self.known));
        let Known { record, .. } =
            known.get_or_insert_with(|| Known { record: Record::load(&self.dir), ..Known::default() });
        let (suspect, before) = (|path: &[u8]| subject.suspect(path), record.clone());
        let new_packs: Vec<_> =
            listing.packs.iter().filter(|(name, _)| !record.packs.contains(*name)).collect();
        // Repacking makes old objects look new. Their ids are many, so they stay on disk until that happens.
        let mut searched = if new_packs.is_empty() { HashSet::new() } else { record.searched(&self.dir) };
        let new_loose = listing.loose.keys().filter(|id| !record.loose.contains(&short(id)));
        let new_loose: Vec<_> = new_loose.filter_map(|id| Some((*id, objects.kind(id)?))).collect();
        let mut all = new_loose.clone();
        for (_, index) in &new_packs {
            all.extend(Pack::open(index, objects)?.commits_and_trees(objects)?);
        }
        let mut search =
            Search { objects, suspect: &suspect, searched: &mut searched, found: &mut record.suspects };
        let outcome = search.run(all, progress, tick);
        let is_done = |(id, kind): &&(ObjectId, Kind)| {
            matches!(kind, Kind::Blob | Kind::Tag) || searched.contains(&short(id))
        };
        record.loose = listing.loose.keys().map(short).filter(|id| record.loose.contains(id)).collect();
        record.loose.extend(new_loose.iter().filter(is_done).map(|(id, _)| short(id)));
        if outcome.is_ok() {
            record.packs = listing.packs.keys().cloned().collect();
        }
        let indexes = record.indexes.split_off("");
        let outcome = outcome.and_then(|()| {
            subject.repository.indexes().iter().try_for_each(|file| {
                let (name, stamp) = (encode(file.as_os_str()), stamp(file));
                let seen = match indexes.get(&name).filter(|seen| seen.stamp == stamp) {
                    Some(seen) => seen.clone(),
                    None => {
                        let index = Index::read(file, subject.config)?;
                        let found: Vec<_> =
                            index.files().filter_map(|(path, id)| Some((id, suspect(path)?))).collect();
                        record.suspects.extend(found.iter().cloned());
                        SeenIndex { stamp, suspects: found.into_iter().map(|(_, path)| path).collect() }
                    }
                };
                record.indexes.insert(name, seen);
                Ok(())
            })
        });
        if *record != before || !new_packs.is_empty() {
            let saved = record.save(&self.dir, (!new_packs.is_empty()).then_some(&searched));
            saved.unwrap_or_else(|error| tracing::warn!("cannot keep what a search found: {error}"));
        }
        outcome
    }

    /// The secret blobs, and the index if it may have one of the workspace's `hidden` files. A large index is
    /// costly to read, and most have none.
    pub fn secrets(
        &self,
        subject: &Subject<'_>,
        hidden: &BTreeSet<RelPath>,
    ) -> io::Result<(SecretBlobs, Option<Index>)> {
        let Subject { repository, objects, workspace, policy, config, .. } = *subject;
        let stand_in = |path: &RelPath, content: &[u8]| {
            policy.secrets().config_stand_in(path, content).unwrap_or_else(|| STAND_IN.into())
        };
        let (mut known, mut blobs) = (lock(&self.known), SecretBlobs::new());
        let Known { record, judged, .. } = known.get_or_insert_default();
        for suspect @ (id, path) in &record.suspects {
            if !judged.contains_key(suspect) && objects.contains(id) {
                let verdict = objects.read(id).map_or(Some(STAND_IN.into()), |content| {
                    let content = repository.lfs_content(&content).unwrap_or(content);
                    policy.secrets().holds_secret(path, &content).then(|| stand_in(path, &content))
                });
                judged.insert(suspect.clone(), verdict);
            }
            // Every version of a hidden file is secret, but for configuration from before it had a credential.
            let is_hidden = hidden.contains(path) && !policy.secrets().is_config(path);
            let text = judged
                .get(suspect)
                .and_then(|text| text.clone().or_else(|| is_hidden.then(|| STAND_IN.into())));
            blobs.extend(text.map(|text| (*id, text)));
        }
        let file = repository.dir.join("index");
        let seen = record.indexes.get(&encode(file.as_os_str()));
        let tracks_hidden = seen.is_none_or(|seen| seen.suspects.iter().any(|path| hidden.contains(path)));
        drop(known);
        // A blob may equal a secret whatever its name, or have no name at all after `git add` and `git reset`.
        for path in hidden {
            let content = disk::read_small(&workspace.join(path));
            let id = content.as_ref().and_then(|content| objects.id_of(content));
            blobs.extend(id.zip(content.map(|content| stand_in(path, &content))));
        }
        blobs.retain(|id, _| !id.is_empty_blob() && objects.contains(id));
        let hides_dir =
            hidden.iter().any(|path| workspace.join(path).is_dir() && !is_staging_name(path.name()));
        if blobs.is_empty() && !hides_dir && !tracks_hidden && repository.top.starts_with(workspace) {
            return Ok((blobs, None));
        }

        let index = Index::read(&file, config)?;
        // What a file that commands can read has too, as `.env.example` may, is no secret.
        for (path, id) in index.files() {
            if blobs.contains_key(&id) && subject.suspect(path).is_none() {
                blobs.remove(&id);
            }
        }
        Ok((blobs, Some(index)))
    }
}
