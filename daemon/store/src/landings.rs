//! The journals of landings in progress, from which a crash is mended.

use portero_policy::RelPath;
use portero_tree::{PathChange, STAGING_PREFIX};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::database::{execute, json, parse, text};
use crate::{Commit, GrantRecord, Result, Store, operations};

#[derive(Serialize, Deserialize)]
pub struct Journal {
    /// The `landing` of the ledger's record. The staged files are named after it.
    pub name: String,
    pub grant: GrantRecord,
    pub moves: Vec<Move>,
    pub modes: Vec<DirMode>,
    /// The directories that the moves are staged in, as `portero_policy::encode` spells them.
    pub stages: Vec<String>,
}

/// One rename in the workspace. A whole directory moves at once.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub path: RelPath,
    pub takes_old: bool,
    pub puts_new: bool,
    /// An index into [`Journal::stages`].
    #[serde(default)]
    pub stage: usize,
}

/// A directory's mode before the landing and after it. In between, its owner may write to it.
#[derive(Serialize, Deserialize)]
pub struct DirMode {
    pub path: RelPath,
    pub old: u32,
    pub new: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The workspace is untouched, and whatever is staged can go.
    Staging = 0,
    /// Everything is staged, and any of the moves may have happened.
    Publishing = 1,
    /// The landing counts. Only what it displaced is left to remove.
    Committed = 2,
}

pub struct Unfinished {
    pub key: i64,
    pub phase: Phase,
    pub journal: Journal,
    pub changes: Vec<PathChange>,
}

impl Journal {
    /// The name of a directory that is made for this landing alone.
    pub fn stage_name(&self) -> String {
        format!("{STAGING_PREFIX}{}", self.name)
    }
}

pub(crate) fn insert(connection: &Connection, journal: &str, changes: &str, phase: Phase) -> Result<i64> {
    let key = operations::insert_change_set(connection, changes)?;
    execute(connection, "INSERT INTO landings VALUES (?, ?)", (key, journal))?;
    set_phase(connection, key, phase).map(|()| key)
}

fn set_phase(connection: &Connection, key: i64, phase: Phase) -> Result<()> {
    execute(connection, "REPLACE INTO phases VALUES (?, ?)", (key, phase as i64)).map(drop)
}

impl Store {
    /// Gives the key by which the other methods know the landing.
    pub fn begin_landing(&self, journal: &Journal, changes: &[PathChange]) -> Result<i64> {
        let (journal, changes) = (json(journal)?, json(changes)?);
        self.database.write(|connection| insert(connection, &journal, &changes, Phase::Staging))
    }

    /// After this, and not before, the workspace may be changed.
    pub fn allow_publishing(&self, key: i64) -> Result<()> {
        self.database.write(|connection| set_phase(connection, key, Phase::Publishing))?;
        self.flush()
    }

    /// The point of no return. The caller then flushes, and sends the outbox.
    pub fn commit_landing(&self, key: i64, commit: &Commit, changes: &[PathChange]) -> Result<()> {
        let write = commit.encode(changes)?;
        self.database.write(|connection| {
            write(connection, key)?;
            set_phase(connection, key, Phase::Committed)
        })
    }

    /// Notes that the landing was taken back, but for `remainder`, which becomes an operation.
    pub fn abandon_landing(&self, key: i64, remainder: Option<(&Commit, &[PathChange])>) -> Result<()> {
        let remainder = match remainder {
            Some((commit, changes)) => Some((commit.encode(changes)?, json(changes)?)),
            None => None,
        };
        self.write_with_reserve(|connection| {
            if let Some((write, changes)) = &remainder {
                write(connection, operations::insert_change_set(connection, changes)?)?;
            }
            set_phase(connection, key, Phase::Staging)
        })?;
        self.send_outbox_or_warn();
        self.flush()
    }

    /// Forgets a journal whose staged files are gone.
    pub fn end_landing(&self, key: i64) -> Result<()> {
        self.database.write(|connection| {
            let unused =
                "DELETE FROM change_sets WHERE id = (SELECT id FROM phases WHERE id = ? AND phase != ?)";
            execute(connection, unused, (key, Phase::Committed as i64))?;
            execute(connection, "DELETE FROM landings WHERE id = ?", [key])?;
            execute(connection, "DELETE FROM phases WHERE id = ?", [key]).map(drop)
        })
    }

    /// The landings that have not ended. One whose journal cannot be read is reported and forgotten.
    pub fn unfinished_landings(&self) -> Result<Vec<Unfinished>> {
        let sql = "SELECT landings.data, id, phase FROM landings JOIN phases USING (id) ORDER BY id";
        let mut unfinished = Vec::new();
        for (journal, key, phase) in
            self.database.rows(sql, [], |row| Ok((text(row)?, row.get(1)?, row.get(2)?)))?
        {
            let phase = match phase {
                0 => Phase::Staging,
                2 => Phase::Committed,
                _ => Phase::Publishing,
            };
            match parse(&journal).and_then(|journal| Ok((journal, self.change_set(key)?))) {
                Ok((journal, changes)) => unfinished.push(Unfinished { key, phase, journal, changes }),
                Err(error) => {
                    let reason = format!(
                        "a landing cannot be mended, and its files stay in {STAGING_PREFIX}* directories: {error}"
                    );
                    self.report_damage(None, reason);
                    self.end_landing(key)?;
                }
            }
        }
        Ok(unfinished)
    }

    pub(crate) fn change_set(&self, key: i64) -> Result<Vec<PathChange>> {
        parse(
            &self
                .database
                .rows("SELECT data FROM change_sets WHERE id = ?", [key], text)?
                .pop()
                .unwrap_or_default(),
        )
    }
}
