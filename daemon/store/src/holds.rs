//! Changes that wait for the parent's decision. Nothing but that decision removes them.

use portero_ledger::Entry;
use portero_policy::RelPath;
use portero_policy::delegation::history::Event;
use portero_tree::{Objection, PathChange};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::database::{execute, json, now};
use crate::{Error, GrantId, GrantRecord, RequestId, Result, Store, grants, outbox};

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub id: RequestId,
    pub grant: GrantId,
    /// When its command started, in milliseconds since 1970. Version 1 of the state did not note that.
    #[serde(default)]
    pub at: Option<u64>,
    pub command: String,
    #[serde(rename = "steps")]
    pub changes: Vec<PathChange>,
    /// The objections that no approval lifts come first.
    pub objections: Vec<Objection>,
    /// The by-products that the command made, which its grant gets back with the approval.
    #[serde(default)]
    pub by_products: Vec<RelPath>,
}

pub(crate) fn insert(connection: &Connection, hold: &Hold, json: &str, bytes: u64) -> Result<()> {
    let row = (hold.id, hold.grant, bytes.cast_signed(), json);
    execute(connection, "REPLACE INTO holds VALUES (?, ?, ?, ?)", row).map(drop)
}

/// Of two decisions on one hold, the second fails here.
pub(crate) fn remove(connection: &Connection, id: RequestId) -> Result<()> {
    match execute(connection, "DELETE FROM holds WHERE id = ?", [id])? {
        0 => Err(Error::Decided(id)),
        _ => Ok(()),
    }
}

impl Store {
    /// Stores `hold`, whose new contents take `bytes`, with the record of its request.
    pub fn add_hold(
        &self,
        grant: &GrantRecord,
        hold: &Hold,
        bytes: u64,
        record: (&Event, &Entry),
    ) -> Result<()> {
        let (data, event, entry) = (json(hold)?, json(record.0)?, json(record.1)?);
        self.database.write(|connection| {
            grants::ensure(connection, grant)?;
            insert(connection, hold, &data, bytes)?;
            grants::add_event(connection, grant.id, &event, now())?;
            outbox::add(connection, &entry)
        })?;
        self.flush().unwrap_or_else(|error| tracing::warn!("cannot flush the store: {error}"));
        self.send_outbox_or_warn();
        Ok(())
    }

    pub fn hold(&self, id: RequestId) -> Result<Option<Hold>> {
        self.database.record("SELECT data FROM holds WHERE id = ?", [id])
    }

    /// Every hold's id and grant, oldest first.
    pub fn hold_ids(&self) -> Result<Vec<(RequestId, GrantId)>> {
        self.database
            .rows("SELECT id, grant_id FROM holds ORDER BY id", [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The size of all that is held.
    pub fn held_bytes(&self) -> Result<u64> {
        let sum =
            self.database.rows("SELECT coalesce(sum(bytes), 0) FROM holds", [], |row| row.get(0))?.pop();
        Ok(sum.map_or(0, i64::cast_unsigned))
    }

    /// Drops a hold and records `entry`, also on a full disk.
    pub fn decline(&self, id: RequestId, grant: GrantId, entry: &Entry) -> Result<()> {
        let event = json(&Event::Declined { id: id.to_string(), at: now().cast_unsigned() })?;
        let entry = json(entry)?;
        self.write_with_reserve(|connection| {
            remove(connection, id)?;
            grants::add_event(connection, grant, &event, now())?;
            outbox::add(connection, &entry)
        })?;
        self.send_outbox_or_warn();
        Ok(())
    }
}
