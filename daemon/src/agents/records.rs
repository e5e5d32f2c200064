//! What is stored about launches and subagents. The files are the only copy, so a restart loses nothing.

use std::fs;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use portero_protocol::agent::Launch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::disk::{self, stored};
use crate::error::{Context, Result, lock};

/// A launch, from the parent's call until its subagent ends.
#[derive(Serialize, Deserialize)]
pub struct Launched {
    pub runtime: String,
    pub session: String,
    pub launch: Launch,
    /// In milliseconds since 1970.
    pub at: u64,
    /// A worker's grant is opened at once, so that a parallel launch finds its surface taken.
    pub reserved: Option<String>,
    /// The subagent that it started.
    pub agent: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub runtime: String,
    pub session: String,
    pub agent: String,
    pub agent_type: String,
    /// Where it started.
    pub cwd: String,
    /// Its task, until that has become a grant.
    pub prompt: Option<String>,
    /// The call that launched it.
    pub call: Option<String>,
    pub grant: Option<String>,
    /// The grant was made without a task, and gives way to one that has it.
    pub is_provisional: bool,
    /// It was told the form of a handoff, by its role definition or by its parent.
    pub owes_handoff: bool,
    pub is_running: bool,
    /// The runtime's own sandbox lets it change nothing.
    pub is_read_only: bool,
    /// How often its report has gone back.
    pub retries: u32,
    /// Its report has passed through a tool, so its last words are no handoff.
    pub has_reported: bool,
}

/// One folder of records, each under a hash of its key.
pub struct Shelf<T> {
    folder: PathBuf,
    holds: PhantomData<T>,
}

/// Held from reading a record until it is written back.
pub fn exclusively() -> MutexGuard<'static, ()> {
    static RECORDS: Mutex<()> = Mutex::new(());
    lock(&RECORDS)
}

impl Session<'_> {
    pub(super) fn launches(&self) -> Shelf<Launched> {
        Shelf { folder: self.gate.home.agents().join("launches"), holds: PhantomData }
    }

    pub(super) fn bindings(&self) -> Shelf<Binding> {
        Shelf { folder: self.gate.home.agents().join("bindings"), holds: PhantomData }
    }
}

pub trait Keyed: Serialize + DeserializeOwned {
    fn key(&self) -> Vec<&str>;
}

impl Keyed for Launched {
    fn key(&self) -> Vec<&str> {
        vec![&self.runtime, &self.session, &self.launch.call]
    }
}

/// Without the session, whose id can change while a subagent runs in the background.
impl Keyed for Binding {
    fn key(&self) -> Vec<&str> {
        vec![&self.runtime, &self.agent]
    }
}

impl<T: Keyed> Shelf<T> {
    fn path(&self, key: &[&str]) -> PathBuf {
        self.folder.join(format!("{:.32}.json", blake3::hash(key.join("\0").as_bytes()).to_hex()))
    }

    pub fn get(&self, key: &[&str]) -> Result<Option<T>> {
        stored::load(&self.path(key)).cannot("read a subagent's record")
    }

    pub fn put(&self, record: &T) -> Result<()> {
        let saved =
            disk::private_folder(&self.folder).and_then(|()| stored::save(&self.path(&record.key()), record));
        saved.cannot("store a subagent's record")
    }

    pub fn remove(&self, record: &T) -> Result<()> {
        disk::remove(&self.path(&record.key())).cannot("remove a subagent's record")
    }

    /// One that cannot be read fails only its own subagent's calls.
    pub fn all(&self) -> Vec<T> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        files
            .filter(|file| file.extension().is_some_and(|kind| kind == "json"))
            .filter_map(|file| stored::load(&file).ok()?)
            .collect()
    }

    /// Removes the records that were last written over `days` ago, unless `is_needed`.
    pub fn prune(&self, days: u64, is_needed: impl Fn(&T) -> bool) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|meta| meta.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age.as_secs() > days * 86_400)
                && let Ok(Some(record)) = stored::load(&entry.path())
                && !is_needed(&record)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
