//! File contents by their hash. Each is verified as it is stored, and again whenever it is read.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use portero_tree::{ContentId, disk, lock};
use rusqlite::Connection;

use crate::database::{execute, now};
use crate::{Result, Store};

/// A content up to this size is a row, which shares its flush with the landing's journal.
const LARGEST_ROW: u64 = 64 << 10;
/// Rows are written in transactions of about this size, so that no other request waits long.
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct Contents {
    dir: PathBuf,
    /// Holds files until they are whole.
    incoming: PathBuf,
    tickets: Mutex<Tickets>,
    /// The bytes stored since the last collection.
    pub added: AtomicU64,
}

/// Each writer has a ticket. Collection spares what was stored under that of a live writer, or a later one.
struct Tickets {
    next: i64,
    live: BTreeSet<i64>,
}

impl Contents {
    pub fn open(store: &Path) -> Result<Self> {
        let (dir, incoming) = (store.join("contents"), store.join("incoming"));
        disk::remove(&incoming)?;
        disk::private_dir(&incoming)?;
        disk::private_dir(&dir)?;
        // Starting from the time keeps tickets rising across restarts.
        let tickets = Tickets { next: now() << 12, live: BTreeSet::new() }.into();
        Ok(Self { dir, incoming, tickets, added: AtomicU64::new(0) })
    }

    pub fn file(&self, id: ContentId) -> PathBuf {
        self.dir.join(id.to_string())
    }

    /// Whatever has an earlier ticket is either named by a record or garbage.
    pub fn oldest_live_ticket(&self) -> i64 {
        let tickets = lock(&self.tickets);
        tickets.live.first().copied().unwrap_or(tickets.next)
    }
}

/// Stores contents. They are safe from collection while it lives, so it must outlive the write of the
/// record that names them.
pub struct ContentWriter<'s> {
    store: &'s Store,
    ticket: i64,
    batch: Vec<(ContentId, Vec<u8>)>,
    batch_bytes: usize,
    unflushed: Vec<ContentId>,
    /// The size of all that it was given.
    pub bytes: u64,
}

impl ContentWriter<'_> {
    /// Stores what `file` holds. Returns false, and stores nothing, if that is not the content `id`.
    pub fn keep(&mut self, id: ContentId, file: File) -> Result<bool> {
        let size = file.metadata()?.len();
        self.keep_from(id, size, file.take(size + 1))
    }

    pub fn keep_bytes(&mut self, bytes: &[u8]) -> Result<ContentId> {
        let id = ContentId::of(bytes);
        self.keep_from(id, bytes.len() as u64, bytes).map(|_| id)
    }

    fn keep_from(&mut self, id: ContentId, size: u64, from: impl Read) -> Result<bool> {
        let kept = if size <= LARGEST_ROW { self.keep_row(id, from) } else { self.keep_file(id, size, from) };
        match kept {
            Err(crate::Error::Io(error)) if error.kind() == io::ErrorKind::InvalidData => return Ok(false),
            other => other?,
        }
        self.bytes += size;
        self.store.contents.added.fetch_add(size, Ordering::Relaxed);
        Ok(true)
    }

    fn keep_row(&mut self, id: ContentId, from: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        id.copy_verified(from, &mut bytes)?;
        self.batch_bytes += bytes.len() + 1024;
        self.batch.push((id, bytes));
        if self.batch_bytes > BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    fn keep_file(&mut self, id: ContentId, size: u64, from: impl Read) -> Result<()> {
        let contents = &self.store.contents;
        // The row comes first, so that no collection removes the file once it has been found here.
        self.store.database.write(|connection| self.insert(connection, id, size, None))?;
        self.unflushed.push(id);
        if File::open(contents.file(id)).and_then(ContentId::of_reader).is_ok_and(|found| found == id) {
            return Ok(id.copy_verified(from, io::sink())?);
        }
        let draft = contents.incoming.join(self.ticket.to_string());
        let copied = File::create(&draft).and_then(|file| id.copy_verified(from, file));
        Ok(copied.and_then(|()| fs::rename(&draft, contents.file(id))).inspect_err(|_| {
            self.unflushed.pop();
            let _ = fs::remove_file(&draft);
        })?)
    }

    /// A row is always written anew, which mends one that was damaged.
    fn insert(&self, connection: &Connection, id: ContentId, size: u64, bytes: Option<&[u8]>) -> Result<()> {
        let sql = "INSERT INTO contents VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET ticket = max(ticket, ?3), bytes = ?4";
        execute(connection, sql, (id.0, size.cast_signed(), self.ticket, bytes)).map(drop)
    }

    /// Makes all that it was given readable.
    pub fn write_batch(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            self.store.database.write(|connection| {
                let insert = |(id, bytes): &(_, Vec<u8>)| {
                    self.insert(connection, *id, bytes.len() as u64, Some(bytes))
                };
                self.batch.iter().try_for_each(insert)
            })?;
        }
        self.batch.clear();
        self.batch_bytes = 0;
        Ok(())
    }

    /// The same, and all of it is on the disk after the next [`Store::flush`].
    pub fn flush_files(&mut self) -> Result<()> {
        self.write_batch()?;
        let (contents, files) = (&self.store.contents, std::mem::take(&mut self.unflushed));
        if files.len() > disk::FLUSH_EACH_UP_TO {
            rustix::fs::syncfs(File::open(&contents.dir)?).map_err(io::Error::from)?;
        } else if !files.is_empty() {
            files.into_iter().try_for_each(|id| File::open(contents.file(id))?.sync_data())?;
            File::open(&contents.dir)?.sync_all()?;
        }
        Ok(())
    }
}

impl Drop for ContentWriter<'_> {
    fn drop(&mut self) {
        lock(&self.store.contents.tickets).live.remove(&self.ticket);
    }
}

impl Store {
    pub fn content_writer(&self) -> ContentWriter<'_> {
        let mut tickets = lock(&self.contents.tickets);
        let ticket = tickets.next;
        tickets.next += 1;
        tickets.live.insert(ticket);
        ContentWriter {
            store: self,
            ticket,
            batch: Vec::new(),
            batch_bytes: 0,
            unflushed: Vec::new(),
            bytes: 0,
        }
    }

    /// Writes a content to `to`. After an error, what was written must not be used.
    pub fn copy_content(&self, id: ContentId, to: impl Write) -> io::Result<()> {
        let sql = "SELECT bytes FROM contents WHERE hash = ? AND bytes IS NOT NULL";
        let copied =
            match self.database.rows(sql, [id.0], crate::database::text).map_err(io::Error::other)?.pop() {
                Some(bytes) => id.copy_verified(&bytes[..], to),
                None => File::open(self.contents.file(id)).and_then(|file| id.copy_verified(file, to)),
            };
        copied.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other("its content is no longer kept (limits.disk_mb)"),
            io::ErrorKind::InvalidData => io::Error::other("its stored content is damaged"),
            _ => error,
        })
    }

    /// `None` if the content is not stored.
    pub fn content_size(&self, id: ContentId) -> Result<Option<u64>> {
        let mut found =
            self.database.rows("SELECT size FROM contents WHERE hash = ?", [id.0], |row| row.get(0))?;
        Ok(found.pop().map(i64::cast_unsigned))
    }
}
