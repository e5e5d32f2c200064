//! What was parsed of git's files, kept from one request to the next.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gix_ignore::Search;
use portero_tree::clock::{FileTime, changed_at};
use portero_tree::{disk, lock};

use super::index::Tracked;
use super::repository::tops_around;
use super::{Config, Environment, Index, Repository, Stamp, stamp};

/// The inode of a `.git` and, if that is a file, its change time.
type Identity = (u64, FileTime);

#[derive(Default)]
pub struct Cache {
    /// By the file's content.
    rules: Mutex<HashMap<Vec<u8>, Arc<Search>>>,
    /// By the top of the work tree.
    repositories: Mutex<HashMap<PathBuf, (Identity, Repository)>>,
    /// These two by git directory.
    configs: Mutex<HashMap<PathBuf, Arc<Config>>>,
    indexes: Mutex<HashMap<PathBuf, (Stamp, Arc<Tracked>)>>,
}

impl Cache {
    pub fn clear(&self) {
        lock(&self.rules).clear();
        lock(&self.repositories).clear();
        lock(&self.configs).clear();
        lock(&self.indexes).clear();
    }

    /// As [`Repository::at`].
    pub fn repository(&self, top: &Path) -> Option<Repository> {
        let meta = top.join(".git").metadata().ok()?;
        let identity = (meta.ino(), if meta.is_dir() { 0 } else { changed_at(&meta) });
        let mut known = lock(&self.repositories);
        if known.get(top).is_none_or(|(seen, _)| *seen != identity) {
            known.insert(top.to_owned(), (identity, Repository::at(top)?));
        }
        Some(known[top].1.clone())
    }

    /// As [`Repository::around`].
    pub fn repository_around(&self, dir: &Path, environment: &Environment) -> Option<Repository> {
        tops_around(dir, &environment.home).find_map(|top| self.repository(top))
    }

    pub fn config(&self, repository: &Repository, environment: &Environment) -> io::Result<Arc<Config>> {
        let mut known = lock(&self.configs);
        if let Some(config) = known.get(&repository.dir).filter(|config| config.is_current(environment)) {
            return Ok(config.clone());
        }
        let config = Arc::new(Config::read(Some(repository), environment)?);
        known.insert(repository.dir.clone(), config.clone());
        Ok(config)
    }

    /// The patterns of an ignore file, for paths from its directory.
    pub(super) fn rules(&self, file: &Path) -> Option<Arc<Search>> {
        let text = disk::read_small(file)?;
        let mut known = lock(&self.rules);
        if known.len() > 512 {
            known.clear();
        }
        let compiled = known.entry(text).or_insert_with_key(|text| {
            let mut search = Search::default();
            // Only a base directory can make this fail, and there is none.
            let _ = search.add_patterns_buffer(text, file, None, Default::default());
            search.into()
        });
        Some(compiled.clone())
    }

    pub(super) fn tracked(
        &self,
        repository: &Repository,
        environment: &Environment,
    ) -> io::Result<Arc<Tracked>> {
        let file = repository.dir.join("index");
        let (stamp, mut known) = (stamp(&file), lock(&self.indexes));
        if let Some((_, tracked)) = known.get(&repository.dir).filter(|(seen, _)| *seen == stamp) {
            return Ok(tracked.clone());
        }
        let tracked = Arc::new(Tracked::of(&Index::read(&file, &*self.config(repository, environment)?)?));
        known.insert(repository.dir.clone(), (stamp, tracked.clone()));
        Ok(tracked)
    }
}
