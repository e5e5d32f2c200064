//! Keeps the store within its limits: old operations expire, and contents are collected.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use portero_ledger::{Entry, Kind};
use portero_tree::{ContentId, disk, lock};

use crate::database::{execute, now};
use crate::{GrantId, Hold, PendingEdit, Result, Store};

const DAY_MS: i64 = 86_400_000;

/// Zero means no limit.
#[derive(Clone, Copy)]
pub struct Retention {
    /// How long a closed grant's operations, task and handoff are kept.
    pub keep_days: u64,
    /// The size of all stored contents.
    pub disk_mb: u64,
}

impl Retention {
    /// In bytes.
    pub fn quota(self) -> u64 {
        if self.disk_mb == 0 { u64::MAX } else { self.disk_mb.saturating_mul(1 << 20) }
    }
}

#[derive(Default)]
pub(crate) struct Collector {
    /// The size of the contents after the last collection.
    bytes: u64,
}

/// Why a content is stored. Past the quota, the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// A grant wrote it, and its own next operation replaced it.
    Intermediate,
    /// A grant wrote it, and left it in the workspace.
    Result,
    /// A grant displaced it and did not write it, so there may be no other copy.
    Original,
    /// It is held, a landing or an edit is using it, or the latest operation displaced it.
    Needed,
}

/// Each content's highest worth, and the latest operation that gives it that.
#[derive(Default)]
struct Marks(HashMap<ContentId, (Worth, i64)>);

impl Marks {
    fn add(&mut self, content: Option<ContentId>, worth: Worth, operation: i64) {
        if let Some(content) = content {
            let mark = self.0.entry(content).or_insert((worth, operation));
            *mark = (*mark).max((worth, operation));
        }
    }
}

impl Store {
    /// Collects if the contents may have passed the quota. That costs nothing while they have not.
    pub fn enforce_quota(&self, retention: Retention) -> Result<()> {
        let Ok(known) = self.collector.try_lock().map(|collector| collector.bytes) else { return Ok(()) };
        let added = self.contents.added.load(Ordering::Relaxed);
        // If what is needed exceeds the quota by itself, not every small landing tries again.
        let is_due = known + added > retention.quota() && added > retention.quota() / 32;
        if is_due { self.collect(retention) } else { Ok(()) }
    }

    /// Removes what has expired, the contents that nothing names and, past the quota, those worth least.
    pub fn collect(&self, retention: Retention) -> Result<()> {
        let mut collector = lock(&self.collector);
        self.expire(retention.keep_days)?;
        self.contents.added.store(0, Ordering::Relaxed);
        let cutoff = self.contents.oldest_live_ticket();
        let marks = self.mark()?;
        let mut stored = self.list_contents()?;
        stored.sort_by_cached_key(|(content, _)| marks.0.get(content).copied());
        let mut total: u64 = stored.iter().map(|(_, size)| size).sum();
        let goal = if total > retention.quota() { retention.quota() / 10 * 9 } else { u64::MAX };
        let (mut doomed, mut originals) = (Vec::new(), 0);
        for (content, size) in stored {
            match marks.0.get(&content) {
                Some((worth, _)) if total <= goal || *worth == Worth::Needed => break,
                Some((Worth::Original, _)) => originals += 1,
                _ => {}
            }
            total -= size;
            doomed.push(content);
        }
        doomed.chunks(500).try_for_each(|batch| self.delete_contents(batch, cutoff))?;
        collector.bytes = total;
        if originals > 0 {
            let reason =
                format!("{originals} of the oldest contents kept for undo were dropped (limits.disk_mb)");
            self.record(&Entry { event: Kind::Recovery, reason: Some(reason), ..Entry::default() })?;
        }
        Ok(())
    }

    fn expire(&self, keep_days: u64) -> Result<()> {
        let days_ago =
            |days: u64| now().saturating_sub(i64::try_from(days).unwrap_or(i64::MAX).saturating_mul(DAY_MS));
        let cutoff = if keep_days == 0 { 0 } else { days_ago(keep_days) };
        // An approval or an undo after the close starts the time again.
        let sql = "SELECT id FROM grants WHERE is_closed AND id NOT IN (SELECT grant_id FROM holds)
                   AND saved_at < ?1
                   AND NOT EXISTS (SELECT 1 FROM operations WHERE grant_id = grants.id AND at >= ?1)";
        self.write_with_reserve(|connection| {
            let expired: Vec<GrantId> =
                connection.prepare(sql)?.query_map([cutoff], |row| row.get(0))?.collect::<Result<_, _>>()?;
            for grant in expired {
                execute(connection, crate::ids::RESERVE, (crate::lost::FORGOTTEN, grant))?;
                let sets = "DELETE FROM change_sets WHERE id IN (SELECT change_set FROM operations WHERE grant_id = ?)";
                for sql in [sets, "DELETE FROM operations WHERE grant_id = ?", "DELETE FROM grants WHERE id = ?"] {
                    execute(connection, sql, [grant])?;
                }
            }
            execute(connection, "DELETE FROM stories WHERE grant_id NOT IN (SELECT id FROM grants)", ())?;
            for (table, days) in [("launches", 1), ("bindings", 30)] {
                let sql = format!(
                    "DELETE FROM {table} WHERE saved_at < ?
                     AND coalesce(grant_id, 0) NOT IN (SELECT id FROM grants WHERE NOT is_closed)"
                );
                execute(connection, &sql, [days_ago(days)])?;
            }
            Ok(())
        })
    }

    /// Reads the records in the order in which a content passes from one to the next, so that none is missed.
    fn mark(&self) -> Result<Marks> {
        let mut marks = Marks::default();
        for edit in self.database.records::<PendingEdit>("SELECT data FROM edits", [])? {
            edit.before.values().for_each(|node| marks.add(node.content(), Worth::Needed, 0));
        }
        for (id, _) in self.hold_ids()? {
            let changes = self.database.records::<Hold>("SELECT data FROM holds WHERE id = ?", [id])?;
            let changes = changes.iter().flat_map(|hold| &hold.changes);
            changes.for_each(|change| marks.add(change.new.content(), Worth::Needed, 0));
        }
        for key in self.database.rows("SELECT id FROM landings", [], |row| row.get(0))? {
            let changes = self.readable_change_set(key)?;
            changes.iter().for_each(|change| marks.add(change.old.content(), Worth::Needed, 0));
        }
        let sql = "SELECT grant_id, number, change_set FROM operations ORDER BY grant_id, number";
        let log: Vec<(GrantId, i64, i64)> = self.database.rows(sql, [], |row| row.try_into())?;
        let latest = log.iter().map(|(_, number, _)| *number).max();
        for of_one_grant in log.chunk_by(|a, b| a.0 == b.0) {
            let mut written = HashMap::new();
            let mut originals = HashSet::new();
            for &(_, number, change_set) in of_one_grant {
                for change in self.readable_change_set(change_set)? {
                    let own = written.insert(change.path, (change.new.content(), number));
                    let old = change.old.content();
                    let is_own = own.is_some_and(|(content, _)| content == old);
                    if let Some((content, number)) = own.filter(|_| !is_own) {
                        marks.add(content, Worth::Result, number);
                    }
                    if is_own && !originals.contains(&old) {
                        marks.add(old, Worth::Intermediate, number);
                    } else {
                        originals.insert(old);
                        marks.add(
                            old,
                            if Some(number) == latest { Worth::Needed } else { Worth::Original },
                            number,
                        );
                    }
                }
            }
            written.into_values().for_each(|(content, number)| marks.add(content, Worth::Result, number));
        }
        Ok(marks)
    }

    /// A damaged record names nothing, but a failure to read must not make contents look unused.
    fn readable_change_set(&self, key: i64) -> Result<Vec<portero_tree::PathChange>> {
        match self.change_set(key) {
            Err(crate::Error::Record(_)) => Ok(Vec::new()),
            other => other,
        }
    }

    /// Each content and its size, read in pieces so that no request waits long for the reader.
    fn list_contents(&self) -> Result<Vec<(ContentId, u64)>> {
        let sql = "SELECT rowid, hash, size FROM contents WHERE rowid > ? ORDER BY rowid LIMIT 2000";
        let (mut all, mut after) = (Vec::new(), 0);
        loop {
            let rows: Vec<(i64, [u8; 32], i64)> = self.database.rows(sql, [after], |row| row.try_into())?;
            let Some(&(last, ..)) = rows.last() else { return Ok(all) };
            all.extend(rows.into_iter().map(|(_, hash, size)| (ContentId(hash), size.cast_unsigned())));
            after = last;
        }
    }

    fn delete_contents(&self, batch: &[ContentId], cutoff: i64) -> Result<()> {
        self.write_with_reserve(|connection| {
            for &content in batch {
                let sql = "DELETE FROM contents WHERE hash = ? AND ticket < ?";
                if execute(connection, sql, (content.0, cutoff))? > 0 {
                    disk::remove(&self.contents.file(content))?;
                }
            }
            Ok(())
        })
    }
}
