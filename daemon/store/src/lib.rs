//! Everything that the daemon remembers: records in one SQLite database, and file contents by their hash.
//!
//! A write is atomic, and survives a crash of the daemon once it returns. It survives a power cut after
//! [`Store::flush`]. No lock of the store's is held while a request waits for the disk to flush.

mod agents;
mod collect;
mod contents;
mod damage;
mod database;
mod grants;
mod holds;
mod ids;
mod landings;
mod lost;
mod migrate;
mod operations;
mod outbox;
mod stories;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use portero_ledger::Ledger;

pub use agents::{Binding, Launched, Life, PendingEdit, edit_key};
pub use collect::Retention;
pub use contents::ContentWriter;
use database::Database;
pub use grants::{GrantRecord, GrantState};
pub use holds::Hold;
pub use ids::{GrantId, RequestId};
pub use landings::{DirMode, Journal, Move, Phase, Unfinished};
pub use operations::{Commit, Operation, OperationKind};
pub use stories::Story;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a stored record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error(transparent)]
    Ledger(#[from] portero_ledger::Error),
    #[error("the state has format version {0}, which needs a newer portero")]
    Newer(u32),
    #[error("{0} has been approved or declined meanwhile")]
    Decided(RequestId),
}

/// Disk space that is kept so that a grant can be closed on a full disk.
const RESERVE_BYTES: u64 = 512 << 10;
/// How much of it is given up at a time, since another process may take whatever is free.
const RESERVE_SLICE: u64 = 32 << 10;

pub struct Store {
    /// The state directory.
    state: PathBuf,
    database: Database,
    ledger: Arc<Ledger>,
    contents: contents::Contents,
    request_numbers: Mutex<ids::Counter>,
    grant_numbers: Mutex<ids::Counter>,
    /// The outbox may hold a record that the ledger lacks.
    has_unsent: AtomicBool,
    /// Held while the outbox is sent, so that no record goes twice.
    sending: Mutex<()>,
    collector: Mutex<collect::Collector>,
}

impl Store {
    /// Opens the store in `state`. State of an earlier format is migrated, and a damaged database is set aside.
    pub fn open(state: &Path, ledger: Arc<Ledger>) -> Result<Self> {
        let is_expected = migrate::is_done(state)?;
        let log_copy = lost::copy_log(state);
        let (database, damage) = damage::open_or_replace(state, is_expected)?;
        let store = Self {
            state: state.to_owned(),
            contents: contents::Contents::open(&state.join("store"))?,
            request_numbers: ids::Counter::new("requests").into(),
            grant_numbers: ids::Counter::new("grants").into(),
            has_unsent: AtomicBool::new(true),
            sending: Mutex::default(),
            collector: Mutex::default(),
            database,
            ledger,
        };
        if let Some(reason) = damage {
            store.skip_numbers_in_ledger()?;
            store.report_damage(None, reason);
        } else if let Some(log_copy) = &log_copy {
            store.report_lost_records(log_copy)?;
        }
        migrate::run(&store)?;
        store.reconcile_outbox()?;
        store.refill_reserve();
        lost::mark_running(state, log_copy);
        Ok(store)
    }

    /// Waits until every write so far is on the disk.
    pub fn flush(&self) -> Result<()> {
        self.database.flush()
    }

    /// Whether SQLite has found the database damaged. The next [`Store::open`] sets it aside.
    pub fn is_damaged(&self) -> bool {
        self.database.is_damaged()
    }

    /// Upkeep that no request waits for.
    pub fn maintain(&self) -> Result<()> {
        self.refill_reserve();
        self.trim_outbox()?;
        self.database.checkpoint_soon();
        self.database.shrink()
    }

    /// Frees SQLite's page caches.
    pub fn release_memory(&self) {
        self.database.release_memory();
    }

    /// Called once no request is left.
    pub fn shut_down(&self) -> Result<()> {
        self.return_numbers()?;
        self.trim_outbox()?;
        self.database.empty_log()?;
        Ok(lost::mark_stopped(&self.state)?)
    }

    fn reserve_file(&self) -> PathBuf {
        self.state.join("store/reserve")
    }

    /// On a nearly full disk it takes back only as much as there is.
    fn refill_reserve(&self) {
        let _ = File::options().create(true).append(true).open(self.reserve_file()).and_then(|mut file| {
            let missing = RESERVE_BYTES.saturating_sub(file.metadata()?.len());
            io::copy(&mut io::repeat(0xff).take(missing), &mut file)
        });
    }

    /// For a write that frees disk. While it fails, it is tried again with more of the reserve's space.
    fn write_with_reserve<T>(&self, write: impl Fn(&rusqlite::Connection) -> Result<T>) -> Result<T> {
        let release = || {
            let file = File::options().write(true).open(self.reserve_file()).ok()?;
            let size = file.metadata().ok().map(|meta| meta.len()).filter(|&size| size > 0)?;
            file.set_len(size.saturating_sub(RESERVE_SLICE)).ok()
        };
        loop {
            match self.database.write(&write) {
                Err(Error::Sqlite(_)) if release().is_some() => {}
                other => return other,
            }
        }
    }
}
