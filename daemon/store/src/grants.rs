//! Grants, their histories, and what their views keep.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use portero_ledger::Entry;
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Tier};
use portero_tree::disk;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::database::{execute, json, now, parse, text};
use crate::{GrantId, RequestId, Result, Store, outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    Open,
    /// Its subagent has stopped, and may be resumed.
    Ended,
    /// Only its held changes and its operations are left.
    Closed,
    /// It lasts for one request, and is stored, as closed, only if that lands or is held.
    Once,
}

impl fmt::Display for GrantState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl GrantState {
    /// Whether the grant can serve a later request, so that its history is kept.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Open | Self::Ended)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRecord {
    pub id: GrantId,
    /// The token itself is stored only for a runtime's subagent, whose shim reads it.
    pub token_hash: String,
    /// The hash of the token given to the subagent that took this grant by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_token_hash: Option<String>,
    pub name: Option<String>,
    /// What its runtime calls its subagent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_type: Option<String>,
    pub state: GrantState,
    pub workspace: String,
    pub authority: Authority,
    pub tier: Option<Tier>,
    /// The parent's environment without its secrets. It decides which toolchains commands see, so that
    /// no subagent can widen that by its own `PATH`.
    pub env: Vec<(String, String)>,
}

impl GrantRecord {
    /// What is kept once no command can run under the grant.
    pub fn closed(&self) -> Self {
        let env = self.env.iter().filter(|(name, _)| name == "HOME").cloned().collect();
        Self { state: GrantState::Closed, env, ..self.clone() }
    }
}

pub(crate) fn save(connection: &Connection, grant: &GrantRecord, at: i64) -> Result<()> {
    let row = (grant.id, at, !grant.state.is_lasting(), json(grant)?);
    execute(connection, "REPLACE INTO grants VALUES (?, ?, ?, ?)", row).map(drop)
}

/// Stores a grant that has no row, or no longer has one, because an operation or a hold refers to it.
pub(crate) fn ensure(connection: &Connection, grant: &GrantRecord) -> Result<()> {
    let row = (grant.id, now(), json(&grant.closed())?);
    execute(connection, "INSERT OR IGNORE INTO grants VALUES (?, ?, 1, ?)", row).map(drop)
}

/// Adds to the history, unless the grant is closed.
pub(crate) fn add_event(connection: &Connection, grant: GrantId, event: &str, at: i64) -> Result<()> {
    let sql = "INSERT INTO events
               SELECT id, coalesce((SELECT max(number) FROM events WHERE grant_id = ?1), 0) + 1, ?2, ?3
               FROM grants WHERE id = ?1 AND NOT is_closed";
    execute(connection, sql, (grant, at, event)).map(drop)
}

impl Store {
    /// Holds a grant's private home, its temporary files and, between daemons, its private layer.
    pub fn grant_dir(&self, grant: GrantId) -> PathBuf {
        self.state.join("grants").join(grant.to_string())
    }

    /// The directories that a crash in mid-close left. None while damage is reported, which may have taken
    /// their grants' records.
    pub fn orphaned_grant_dirs(&self, is_in_use: impl Fn(GrantId) -> bool) -> Vec<PathBuf> {
        let dirs = std::fs::read_dir(self.state.join("grants")).into_iter().flatten().flatten();
        let orphans = dirs
            .filter(|dir| dir.file_name().to_str().and_then(GrantId::parse).is_some_and(|id| !is_in_use(id)));
        if self.damage_reports().0.is_empty() { orphans.map(|dir| dir.path()).collect() } else { Vec::new() }
    }

    pub fn save_grant(&self, grant: &GrantRecord) -> Result<()> {
        self.database.write(|connection| save(connection, grant, now()))
    }

    /// The grants that are not closed, each with the time of its last use.
    pub fn lasting_grants(&self) -> Result<Vec<(GrantRecord, u64)>> {
        let sql = "SELECT data, id, max(saved_at, coalesce(
                       (SELECT at FROM events WHERE grant_id = id ORDER BY number DESC LIMIT 1), 0))
                   FROM grants WHERE NOT is_closed";
        let mut grants = Vec::new();
        for (data, id, at) in self.database.rows(sql, [], |row| Ok((text(row)?, row.get(1)?, row.get(2)?)))? {
            match parse(&data) {
                Ok(record) => grants.push((record, i64::cast_unsigned(at))),
                Err(error) => self.set_grant_aside(id, &data, &error)?,
            }
        }
        Ok(grants)
    }

    fn set_grant_aside(&self, id: GrantId, data: &[u8], error: &crate::Error) -> Result<()> {
        let file = crate::damage::new_place(&self.state, &format!("{id}.json"))?;
        std::fs::write(&file, data)?;
        self.report_damage(None, format!("the grant {id} is set aside in {}: {error}", file.display()));
        self.database.execute("UPDATE grants SET is_closed = 1 WHERE id = ?", [id]).map(drop)
    }

    pub fn grant(&self, id: GrantId) -> Result<Option<GrantRecord>> {
        self.database.record("SELECT data FROM grants WHERE id = ?", [id])
    }

    /// The closed grants that have `key` as their name or as a token's hash, oldest first.
    pub fn closed_grants(&self, key: &str) -> Result<Vec<GrantRecord>> {
        let sql = "SELECT data FROM grants WHERE is_closed AND json_valid(data)
                   AND ? IN (data ->> 'name', data ->> 'token_hash', data ->> 'agent_token_hash') ORDER BY id";
        self.database.records(sql, [key])
    }

    /// Closes a grant and records `entry`, also on a full disk. Its holds and operations stay.
    pub fn close_grant(&self, grant: &GrantRecord, entry: &Entry) -> Result<()> {
        self.write_with_reserve(|connection| {
            save(connection, &grant.closed(), now())?;
            for table in ["events", "views", "edits"] {
                execute(connection, &format!("DELETE FROM {table} WHERE grant_id = ?"), [grant.id])?;
            }
            outbox::add(connection, &json(entry)?)
        })?;
        self.send_outbox_or_warn();
        Ok(())
    }

    pub fn add_event(&self, grant: GrantId, event: &Event) -> Result<()> {
        let event = json(event)?;
        self.database.write(|connection| add_event(connection, grant, &event, now()))
    }

    /// A grant's history without its first `known` events.
    pub fn events_after(&self, grant: GrantId, known: usize) -> Result<Vec<Event>> {
        let sql = "SELECT data FROM events WHERE grant_id = ? AND number > ? ORDER BY number";
        self.database.rows(sql, (grant, known as i64), text)?.iter().map(|event| parse(event)).collect()
    }

    /// The lasting grant whose history has the request `id`.
    pub fn grant_of_request(&self, id: RequestId) -> Result<Option<GrantId>> {
        let sql = "SELECT grant_id FROM events WHERE json_valid(data) AND data ->> 'id' = ? LIMIT 1";
        Ok(self.database.rows(sql, [id.to_string()], |row| row.get(0))?.pop())
    }

    /// Notes what a grant's view keeps or, with `None`, that it keeps something which only a clean stop saves.
    pub fn save_view(&self, grant: GrantId, kept: Option<&str>) -> Result<()> {
        self.database.execute("REPLACE INTO views VALUES (?, ?)", (grant, kept)).map(drop)
    }

    /// Removes and returns what [`Store::save_view`] noted.
    pub fn take_views(&self) -> Result<Vec<(GrantId, Option<String>)>> {
        let views =
            self.database.rows("SELECT * FROM views", [], |row| Ok((row.get(0)?, row.get(1).ok())))?;
        // On a full disk the rows stay, and the next start takes these views for lost.
        let _ = self.database.execute("DELETE FROM views", ());
        Ok(views)
    }

    /// Writes the one record that the shim reads by itself.
    pub fn save_agent_token(&self, file: &Path, token: &str) -> Result<()> {
        disk::private_dir(&file.with_file_name(""))?;
        Ok(File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(file)?
            .write_all(token.as_bytes())?)
    }
}
