//! Appends records, rotates the files and removes old ones.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use nix::unistd::{User, gethostname, getuid};
use portero_policy::LedgerSettings;
use serde_json::{Map, Value, json};

use crate::files::{self, Backward};
use crate::journal::Journal;
use crate::record::{Link, is_torn, shorten};
use crate::{Entry, Error, Kind, Redactor, Result, failed};

/// How far back recovery looks. A crash leaves its traces at the very end.
const RECENT_BYTES: usize = 4 << 20;
/// No record takes more than this share of what is kept, so that no command can push the others out.
const RECORDS_KEPT_AT_LEAST: u64 = 32;
const HOUR: i64 = 3600;

/// The writing end of a ledger. A folder has one at a time.
pub struct Ledger {
    host: String,
    user: String,
    state: Mutex<State>,
    /// By workspace.
    redactors: Mutex<HashMap<String, Redactor>>,
}

pub(crate) struct State {
    dir: PathBuf,
    lock: File,
    settings: LedgerSettings,
    head: Link,
    /// The highest number that a file has had.
    number: u64,
    current: Option<Current>,
    /// When retention was last applied, in seconds.
    swept: i64,
    pub journal: Journal,
    journal_is_down: bool,
    /// The ledger's own entries, which go in before the next one.
    notes: Vec<Entry>,
}

/// The file that is being appended to.
struct Current {
    path: PathBuf,
    file: File,
    identity: (u64, u64),
    length: u64,
    begun: Timestamp,
}

impl Ledger {
    /// Reads only the ledger's end. A line that a crash tore is cut off, on the record.
    pub fn open(dir: &Path, settings: LedgerSettings) -> Result<Self> {
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let user =
            User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name);
        let lock = lock_folder(dir)?;
        let own = own_files(dir)?;
        let mut notes = Vec::new();
        let mut current = None;
        if let Some(path) = own.last() {
            notes.extend(mend(path)?);
            current = Some(Current::open(path, &mut OpenOptions::new())?);
        }
        let head = own.iter().rev().find_map(|path| files::last_link(path).transpose()).transpose()?;
        let mut state = State {
            dir: dir.to_owned(),
            lock,
            settings,
            head: head.unwrap_or_else(|| Link::origin(&host)),
            number: own.last().and_then(|path| files::number(path)).unwrap_or(0),
            current,
            swept: 0,
            journal: Journal::default(),
            journal_is_down: false,
            notes,
        };
        state.write_notes(&host, &user, Timestamp::now())?;
        Ok(Self { host, user, state: Mutex::new(state), redactors: Mutex::default() })
    }

    /// Applies to the next record.
    pub fn configure(&self, settings: &LedgerSettings) {
        let mut state = self.state();
        let kept = |settings: &LedgerSettings| (settings.keep_mb, settings.keep_days);
        if kept(&state.settings) != kept(settings) {
            state.swept = 0;
        }
        state.settings.clone_from(settings);
    }

    /// From now on, the records of `workspace` lose the values that `redactor` knows.
    pub fn redact_with(&self, workspace: &Path, redactor: &Redactor) {
        self.redactors().insert(workspace.to_string_lossy().into(), redactor.clone());
    }

    pub fn has_redactor(&self, workspace: &Path) -> bool {
        self.redactors().contains_key(&*workspace.to_string_lossy())
    }

    fn redactors(&self) -> MutexGuard<'_, HashMap<String, Redactor>> {
        self.redactors.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Redacts `entry` and writes it whole or not at all. It does not wait for the disk. Gives the record's number.
    pub fn append(&self, entry: &Entry) -> Result<u64> {
        self.append_at(entry, Timestamp::now)
    }

    pub(crate) fn append_at(&self, entry: &Entry, clock: impl FnOnce() -> Timestamp) -> Result<u64> {
        let redactor =
            entry.workspace.as_ref().and_then(|workspace| self.redactors().get(workspace).cloned());
        let mut fields = signed(entry.fields(&redactor.unwrap_or_default()), &self.host, &self.user);
        let room = megabytes(self.state().settings.keep_mb) / RECORDS_KEPT_AT_LEAST;
        shorten(&mut fields, room.try_into().unwrap_or(usize::MAX));
        let mut state = self.state();
        let now = clock();
        state.let_go_if_due(now);
        let retired = state.plan_retention(now);
        let noted = state.write_notes(&self.host, &self.user, now);
        if noted.is_ok() {
            // A file that will not go is tried again at the next sweep.
            retired.iter().for_each(|path| drop(fs::remove_file(path)));
        } else if !retired.is_empty() {
            state.notes.retain(|note| note.event != Kind::Retention);
            state.swept = 0;
        }
        noted?;
        state.write(now, entry.event, &fields).map(|()| state.head.seq)
    }

    /// The number of the newest record.
    pub fn last_number(&self) -> u64 {
        self.state().head.seq
    }

    /// Waits until the records so far are on the disk.
    pub fn flush(&self) -> Result<()> {
        let dir = self.state().dir.clone();
        let newest = own_files(&dir)?.into_iter().rev().take(2);
        newest.chain([dir]).try_for_each(|path| {
            File::open(&path).and_then(|file| file.sync_all()).map_err(failed("flush", &path))
        })
    }

    /// The recent commands that started and have no result, oldest first.
    pub fn unfinished(&self) -> Result<Vec<Entry>> {
        let (mut finished, mut unfinished) = (HashSet::new(), Vec::new());
        self.recent(|entry| match entry.event {
            Kind::Request => drop(finished.insert(entry.id)),
            Kind::Start if !finished.remove(&entry.id) => unfinished.push(entry),
            _ => {}
        })?;
        unfinished.reverse();
        Ok(unfinished)
    }

    /// Visits the last records, newest first.
    pub fn recent(&self, mut visit: impl FnMut(Entry)) -> Result<()> {
        let state = self.state();
        let mut read = 0;
        for path in own_files(&state.dir)?.iter().rev() {
            let mut lines = Backward::open(path)?;
            while let Some(line) = lines.previous()? {
                serde_json::from_slice(&line).into_iter().for_each(&mut visit);
                // One huge record must not use up the window.
                read += line.len().min(RECENT_BYTES / 256);
                if read > RECENT_BYTES {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Leaves the current file if it is full, is old, or is no longer as this writer left it.
    fn let_go_if_due(&mut self, now: Timestamp) {
        let Some(current) = &self.current else { return };
        let LedgerSettings { rotate_mb, rotate_days, keep_mb, keep_days, .. } = self.settings;
        let age = now.as_second() - current.begun.as_second();
        let found = fs::metadata(&current.path).map(|found| ((found.dev(), found.ino()), found.len()));
        if found.ok() != Some((current.identity, current.length)) {
            let name = current.path.file_name().unwrap_or_default().display();
            let reason =
                format!("{name} was removed, replaced or changed by something other than the daemon");
            self.notes.push(note(Kind::Recovery, reason, []));
        // Retention takes whole files, so none may outgrow what is kept.
        } else if !(current.length >= megabytes(rotate_mb).min(megabytes(keep_mb))
            || current.length > 0 && age >= days(rotate_days).min(days(keep_days)))
        {
            return;
        }
        if let Some(Current { file, .. }) = self.current.take() {
            // Off the request's path. Without it a power cut could leave a hole in mid-chain.
            let _ = thread::Builder::new().spawn(move || file.sync_data());
        }
        self.swept = 0;
    }

    /// The oldest files that are beyond what is kept. Their removal is put on the record first.
    fn plan_retention(&mut self, now: Timestamp) -> Vec<PathBuf> {
        if (now.as_second() - self.swept).abs() < HOUR {
            return Vec::new();
        }
        self.swept = now.as_second();
        let size = |path: &PathBuf| fs::metadata(path).map_or(0, |found| found.len());
        let mut own = own_files(&self.dir).unwrap_or_default();
        let mut total: u64 = own.iter().map(size).sum();
        // The newest file stays, so that the chain's head is never only in memory.
        own.pop();
        let (mut retired, mut last) = (Vec::new(), None);
        for path in own {
            let Ok(link) = files::last_link(&path) else { break };
            let is_old =
                |link: &Link| now.as_second() - link.time.as_second() >= days(self.settings.keep_days);
            if total <= megabytes(self.settings.keep_mb) && !link.as_ref().is_none_or(is_old) {
                break;
            }
            total = total.saturating_sub(size(&path));
            last = link.or(last);
            retired.push(path);
        }
        if let Some(Link { seq, hash, .. }) = last {
            let detail =
                [("through", json!(seq)), ("through_hash", json!(hash)), ("files", json!(retired.len()))];
            self.notes.push(note(Kind::Retention, format!("records up to {seq} are past retention"), detail));
        }
        retired
    }

    fn write_notes(&mut self, host: &str, user: &str, now: Timestamp) -> Result<()> {
        while let Some(note) = self.notes.first() {
            let (event, fields) = (note.event, signed(note.fields(&Redactor::default()), host, user));
            self.write(now, event, &fields)?;
            self.notes.remove(0);
        }
        Ok(())
    }

    fn write(&mut self, now: Timestamp, event: Kind, fields: &Map<String, Value>) -> Result<()> {
        let current = match &mut self.current {
            Some(current) => current,
            None => {
                let next = self.next_file(now)?;
                self.current.insert(next)
            }
        };
        let (line, link) = self.head.extend(now, event, fields);
        if let Err(cause) = current.file.write_all(line.as_bytes()) {
            // If this fails too, the next record sees the wrong length and starts a new file.
            let _ = current.file.set_len(current.length);
            return Err(failed("write", &current.path)(cause));
        }
        current.length += line.len() as u64;
        self.head = link;
        if self.settings.journald {
            let sent = self.journal.send(&self.head, fields);
            if let Err(cause) = &sent
                && !self.journal_is_down
            {
                let reason = format!("journald is missing records from {} on: {cause}", self.head.seq);
                self.notes.push(note(Kind::Recovery, reason, []));
            }
            self.journal_is_down = sent.is_err();
        }
        Ok(())
    }

    fn next_file(&mut self, now: Timestamp) -> Result<Current> {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        if identity(fs::metadata(&self.dir)) != identity(self.lock.metadata()) {
            self.lock = lock_folder(&self.dir)?;
        }
        let on_disk = own_files(&self.dir)?.last().and_then(|path| files::number(path));
        let number = self.number.max(on_disk.unwrap_or(0)).saturating_add(1);
        let path = files::numbered(&self.dir, number);
        let next = Current::open(&path, OpenOptions::new().create_new(true).mode(0o600))?;
        self.number = number;
        Ok(Current { begun: now, ..next })
    }
}

impl Current {
    fn open(path: &Path, options: &mut OpenOptions) -> Result<Self> {
        let file = options.append(true).open(path).map_err(failed("write", path))?;
        let found = file.metadata().map_err(failed("write", path))?;
        let begun = files::first_link(path).map_or_else(Timestamp::now, |link| link.time);
        Ok(Self {
            path: path.to_owned(),
            file,
            identity: (found.dev(), found.ino()),
            length: found.len(),
            begun,
        })
    }
}

/// Whether a daemon has the ledger in `dir` open.
pub fn has_writer(dir: &Path) -> bool {
    File::open(dir).is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn lock_folder(dir: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed("create", dir))?;
    let folder = File::open(dir).map_err(failed("open", dir))?;
    // A daemon that is just exiting, or `has_writer`, holds the lock for a moment.
    for _ in 0..500 {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
            // Some network file systems cannot lock a folder. The daemon's own lock still holds.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok(folder),
        }
    }
    Err(Error::Busy(dir.to_owned()))
}

fn own_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = files::list(dir)?;
    paths.retain(|path| files::number(path).is_some());
    Ok(paths)
}

/// Makes the file end in a newline. What it has to cut off is kept in the entry that it returns.
fn mend(path: &Path) -> Result<Option<Entry>> {
    if !path.is_file() {
        return Err(failed("write", path)(io::Error::other("it is not a regular file")));
    }
    let Some(line) = Backward::open(path)?.previous()?.filter(|line| !line.ends_with(b"\n")) else {
        return Ok(None);
    };
    let Current { mut file, length, .. } = Current::open(path, &mut OpenOptions::new())?;
    if !is_torn(&line) {
        return file.write_all(b"\n").map(|()| None).map_err(failed("mend", path));
    }
    file.set_len(length - line.len() as u64).map_err(failed("mend", path))?;
    let fragment = String::from_utf8_lossy(&line[..line.len().min(4096)]).replace('\0', "");
    let detail = [("torn_bytes", json!(line.len())), ("fragment", json!(fragment))];
    Ok(Some(note(Kind::Recovery, "a last line, torn by a crash, was cut off".into(), detail)))
}

fn note<const N: usize>(event: Kind, reason: String, detail: [(&str, Value); N]) -> Entry {
    let detail = detail.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    Entry { event, reason: Some(reason), detail, ..Entry::default() }
}

fn signed(mut fields: Map<String, Value>, host: &str, user: &str) -> Map<String, Value> {
    fields.extend([("host".into(), host.into()), ("user".into(), user.into())]);
    fields
}

/// In bytes. Zero means no limit.
fn megabytes(limit: u64) -> u64 {
    if limit == 0 { u64::MAX } else { limit.saturating_mul(1 << 20) }
}

/// In seconds. Zero means no limit.
fn days(limit: u64) -> i64 {
    i64::try_from(limit).ok().filter(|&days| days > 0).map_or(i64::MAX, |days| days.saturating_mul(24 * HOUR))
}
