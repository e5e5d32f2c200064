//! Notices records that went with a damaged write-ahead log. SQLite takes such a log for one that was never
//! finished, and drops its rest without a word. The ledger still knows of them.

use std::fs;
use std::path::{Path, PathBuf};

use portero_ledger::Kind;
use portero_policy::Verdict;
use portero_tree::disk;

use crate::{GrantId, RequestId, Result, Store, damage};

/// Exists from a daemon's start until its clean stop, after which the log is empty.
const RUNNING: &str = "store/running";
/// The counter that has the highest grant whose records may be gone for a known reason.
pub const FORGOTTEN: &str = "forgotten grants";

/// After a crash, copies the log before SQLite can write over it. Gives where to, also if the disk had no room.
pub fn copy_log(state: &Path) -> Option<PathBuf> {
    let copy = state.join(RUNNING).exists().then(|| state.join("store/log-at-start"))?;
    let _ = fs::copy(state.join("store/records.db-wal"), &copy).or_else(|_| disk::remove(&copy).map(|()| 0));
    Some(copy)
}

pub fn mark_running(state: &Path, log_copy: Option<PathBuf>) {
    let _ = log_copy.map(fs::remove_file);
    let _ = fs::write(state.join(RUNNING), "");
}

pub fn mark_stopped(state: &Path) -> std::io::Result<()> {
    disk::remove(&state.join(RUNNING))
}

impl Store {
    /// Reports it if the store lacks the ledger's latest grant, operation or undecided hold.
    pub(crate) fn report_lost_records(&self, log_copy: &Path) -> Result<()> {
        let (mut grant, mut operation, mut hold) = (None, None, None);
        self.ledger.recent(|entry| {
            let of = entry.grant.as_deref().and_then(GrantId::parse);
            let request = of.zip(entry.id.as_deref().and_then(RequestId::parse));
            match entry.event {
                Kind::Grant => grant = of,
                Kind::Request if entry.verdict == Some(Verdict::Held) => hold = request,
                Kind::Approve | Kind::Decline if hold == request => hold = None,
                _ => {}
            }
            operation = request.filter(|_| entry.landing.is_some()).or(operation);
        })?;
        let forgotten = self.counter(FORGOTTEN)?;
        let is_missing = |table: &str, (grant, id): (GrantId, i64)| -> Result<bool> {
            let found =
                self.database.rows(&format!("SELECT 1 FROM {table} WHERE id = ?"), [id], |_| Ok(()))?;
            Ok(grant.0 > forgotten && found.is_empty())
        };
        // A hold may have been decided without its record having reached the ledger yet.
        let is_decided = !self
            .database
            .rows("SELECT 1 FROM outbox WHERE number NOT IN (SELECT number FROM sent)", [], |_| Ok(()))?
            .is_empty();
        let latest = [
            ("grants", grant.map(|id| (id, id.0))),
            ("operations", operation.map(|(grant, id)| (grant, id.0))),
            ("holds", hold.filter(|_| !is_decided).map(|(grant, id)| (grant, id.0))),
        ];
        for (table, row) in latest {
            if row.map_or(Ok(false), |row| is_missing(table, row))? {
                let aside = damage::new_place(&self.state, "records.db-wal")?;
                let _ = fs::rename(log_copy, &aside);
                self.report_damage(
                    None,
                    format!(
                        "the state has lost its latest grants, held changes or undo history, which the ledger lists, to \
                         a power cut or a damaged log. What was left of the log is set aside as {}",
                        aside.display()
                    ),
                );
                return self.skip_numbers_in_ledger();
            }
        }
        Ok(())
    }
}
