//! The connections to SQLite: one that writes, one that reads, and one that checkpoints in the background.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use portero_tree::lock;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The version of the state directory's format.
pub const VERSION: u32 = 2;
/// A write-ahead log longer than this is copied into the database.
const LOG_BYTES: u64 = 4 << 20;

pub struct Database {
    path: PathBuf,
    writer: Arc<Mutex<Connection>>,
    reader: Mutex<Connection>,
    /// The write-ahead log. Flushing it here, and not in a commit, leaves the writer free meanwhile.
    log: File,
    checkpointer: Option<(SyncSender<()>, JoinHandle<()>)>,
}

pub fn connect(path: &Path) -> Result<Connection> {
    // This file system layer locks other processes out and needs no shared memory, so it works on NFS.
    let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl")?;
    connection.set_prepared_statement_cache_capacity(48);
    connection.execute_batch(&format!(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {LOG_BYTES};
         PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY"
    ))?;
    Ok(connection)
}

pub fn version(connection: &Connection) -> Result<u32> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        newer if newer > VERSION => Err(Error::Newer(newer)),
        known => Ok(known),
    }
}

/// Exists from when SQLite reports damage until the database has been examined.
pub fn damage_marker(database: &Path) -> PathBuf {
    database.with_extension("damaged")
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let writer = connect(path)?;
        let schema = include_str!("schema.sql");
        if version(&writer)? == 0 {
            writer.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
            writer.execute_batch(&format!("BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT"))?;
        } else {
            writer.execute_batch(schema)?;
        }
        let writer = Arc::new(Mutex::new(writer));
        let log = File::open(path.with_extension("db-wal"))?;
        let checkpointer = Some(start_checkpointer(connect(path)?, writer.clone(), log.try_clone()?)?);
        Ok(Self { path: path.to_owned(), reader: connect(path)?.into(), writer, log, checkpointer })
    }

    /// Runs `write` as one transaction. On a full disk it runs again once the log's space can be used anew.
    pub fn write<T>(&self, write: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let mut writer = lock(&self.writer);
        let attempt = |writer: &mut Connection| {
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = write(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        let mut outcome = attempt(&mut writer);
        if code_of(&outcome) == Some(ErrorCode::DiskFull) && checkpoint(&writer, "RESTART").is_ok() {
            outcome = attempt(&mut writer);
        }
        if length(&self.log) > LOG_BYTES {
            self.checkpoint_soon();
        }
        self.note_damage(outcome)
    }

    /// Has the log copied into the database, without waiting for that.
    pub fn checkpoint_soon(&self) {
        let _ = self.checkpointer.as_ref().map(|(wake, _)| wake.try_send(()));
    }

    pub fn execute(&self, sql: &str, params: impl Params + Clone) -> Result<usize> {
        self.write(|connection| execute(connection, sql, params.clone()))
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        map: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = || {
            Ok(lock(&self.reader).prepare_cached(sql)?.query_map(params, map)?.collect::<Result<_, _>>()?)
        };
        self.note_damage(rows())
    }

    /// The record in the first column of the query's one row.
    pub fn record<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.rows(sql, params, text)?.pop().map(|json| parse(&json)).transpose()
    }

    /// The same for each row. A damaged record is left out, so that it fails only the requests that name it.
    pub fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let readable = |json: Vec<u8>| parse(&json).inspect_err(|error| tracing::error!("{error}")).ok();
        Ok(self.rows(sql, params, text)?.into_iter().filter_map(readable).collect())
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.log.sync_data()?)
    }

    /// Gives back the disk that deleted rows and a long log take.
    pub fn shrink(&self) -> Result<()> {
        let free = || self.rows("PRAGMA freelist_count", [], |row| row.get::<_, i64>(0));
        let free_pages = free()?.pop().unwrap_or(0);
        // In pieces, so that no request waits long for the writer.
        for _ in 0..free_pages / 256 {
            self.write(|connection| Ok(connection.pragma(None, "incremental_vacuum", 256, |_| Ok(()))?))?;
        }
        if free_pages >= 256 || length(&self.log) > LOG_BYTES { self.empty_log() } else { Ok(()) }
    }

    pub fn release_memory(&self) {
        for connection in [&*self.writer, &self.reader] {
            let _ = lock(connection).execute_batch("PRAGMA shrink_memory");
        }
    }

    pub fn empty_log(&self) -> Result<()> {
        self.flush()?;
        checkpoint(&lock(&self.writer), "TRUNCATE")
    }

    pub fn is_damaged(&self) -> bool {
        damage_marker(&self.path).exists()
    }

    fn note_damage<T>(&self, outcome: Result<T>) -> Result<T> {
        if is_damage(&outcome) {
            let _ = fs::write(damage_marker(&self.path), "");
        }
        outcome
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.checkpointer.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

fn start_checkpointer(
    own: Connection,
    writer: Arc<Mutex<Connection>>,
    log: File,
) -> Result<(SyncSender<()>, JoinHandle<()>)> {
    let (wake, woken) = mpsc::sync_channel(1);
    let thread = thread::Builder::new().name("checkpoint".into()).spawn(move || {
        for () in woken {
            let mut done = checkpoint(&own, "PASSIVE");
            // The log starts over only if no write came during a checkpoint, so steady writers have to pause.
            if length(&log) > 8 * LOG_BYTES {
                done = checkpoint(&lock(&writer), "PASSIVE");
            }
            done.unwrap_or_else(|error| tracing::warn!("cannot checkpoint the store: {error}"));
        }
    })?;
    Ok((wake, thread))
}

fn checkpoint(connection: &Connection, mode: &str) -> Result<()> {
    Ok(connection.pragma(None, "wal_checkpoint", mode, |_| Ok(()))?)
}

fn length(mut file: &File) -> u64 {
    file.seek(SeekFrom::End(0)).unwrap_or(0)
}

fn code_of<T>(outcome: &Result<T>) -> Option<ErrorCode> {
    match outcome {
        Err(Error::Sqlite(error)) => error.sqlite_error_code(),
        _ => None,
    }
}

pub fn is_damage<T>(outcome: &Result<T>) -> bool {
    matches!(code_of(outcome), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

pub fn execute(connection: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(connection.prepare_cached(sql)?.execute(params)?)
}

/// The first column as bytes, which damage may have left invalid as UTF-8.
pub fn text(row: &Row<'_>) -> rusqlite::Result<Vec<u8>> {
    Ok(row.get_ref(0)?.as_bytes().unwrap_or_default().to_vec())
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(json)?)
}

pub fn json(record: &(impl Serialize + ?Sized)) -> Result<String> {
    Ok(serde_json::to_string(record)?)
}

/// The time as a column holds it.
pub fn now() -> i64 {
    portero_tree::clock::now_ms().cast_signed()
}
