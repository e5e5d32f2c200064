//! The operation log: each change to a workspace, in order.

use portero_ledger::Entry;
use portero_policy::Authority;
use portero_policy::delegation::history::Event;
use portero_tree::PathChange;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};

use crate::database::{execute, json, now, parse, text};
use crate::{GrantId, GrantRecord, RequestId, Result, Store, agents, grants, holds, outbox};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    Command,
    /// It has the id of the hold that it landed.
    Approval,
    /// Private files landed, because the grant or the ignore rules changed.
    Amendment,
    NativeEdit,
    /// The grant took back its own changes to some paths.
    Revert,
    /// The part of a failed landing that somebody edited before it could be taken back.
    Remainder,
    /// It took these operations back.
    Undo(Vec<RequestId>),
    /// A file changed while a native edit was allowed, and nothing shows that the grant did it.
    Unclaimed,
}

pub struct Operation {
    pub id: RequestId,
    pub grant: GrantId,
    pub kind: OperationKind,
    pub changes: Vec<PathChange>,
}

/// All that is written, in one transaction, when an operation comes to count.
pub struct Commit {
    pub id: RequestId,
    pub kind: OperationKind,
    pub grant: GrantRecord,
    /// For the grant's history.
    pub event: Option<Event>,
    /// For the ledger.
    pub entry: Entry,
    /// Added to the grant's authority.
    pub widen: Option<Authority>,
}

pub(crate) fn insert_change_set(connection: &Connection, json: &str) -> Result<i64> {
    execute(connection, "INSERT INTO change_sets (data) VALUES (?)", [json])?;
    Ok(connection.last_insert_rowid())
}

pub(crate) fn insert(
    connection: &Connection,
    id: RequestId,
    grant: &GrantRecord,
    kind: &OperationKind,
    change_set: i64,
    at: i64,
) -> Result<()> {
    let row = (id, grant.id, &grant.workspace, at, change_set, json(kind)?);
    execute(connection, "INSERT INTO operations VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).map(drop)
}

impl Commit {
    /// Gives the write for a change set. The large parts are encoded here, before the writer is locked.
    pub(crate) fn encode(&self, changes: &[PathChange]) -> Result<impl Fn(&Connection, i64) -> Result<()>> {
        let (event, entry) = (self.event.as_ref().map(json).transpose()?, json(&self.entry)?);
        Ok(move |connection: &Connection, change_set| {
            grants::ensure(connection, &self.grant)?;
            if self.kind == OperationKind::Approval {
                holds::remove(connection, self.id)?;
            }
            if let Some(more) = &self.widen {
                let stored =
                    connection.query_row("SELECT data FROM grants WHERE id = ?", [self.grant.id], text)?;
                let mut grant: GrantRecord = parse(&stored)?;
                grant.authority.widen(more.clone());
                grants::save(connection, &grant, now())?;
            }
            insert(connection, self.id, &self.grant, &self.kind, change_set, now())?;
            event.iter().try_for_each(|event| grants::add_event(connection, self.grant.id, event, now()))?;
            agents::rebase_edits(connection, self.entry.workspace.as_deref(), changes)?;
            outbox::add(connection, &entry)
        })
    }
}

impl Store {
    /// A grant's operations, oldest first.
    pub fn operations(&self, grant: GrantId) -> Result<Vec<Operation>> {
        self.select_operations("grant_id = ?", [grant])
    }

    pub fn operation(&self, id: RequestId) -> Result<Option<Operation>> {
        Ok(self.select_operations("operations.id = ?", [id])?.pop())
    }

    fn select_operations(&self, condition: &str, params: impl Params) -> Result<Vec<Operation>> {
        let sql = format!(
            "SELECT change_sets.data, operations.id, grant_id, operations.data
             FROM operations JOIN change_sets ON change_sets.id = change_set WHERE {condition} ORDER BY number"
        );
        let rows = self
            .database
            .rows(&sql, params, |row| Ok((text(row)?, row.get(1)?, row.get(2)?, row.get::<_, String>(3)?)))?;
        let decode = |(changes, id, grant, kind): (Vec<u8>, _, _, String)| {
            Ok(Operation { id, grant, kind: parse(kind.as_bytes())?, changes: parse(&changes)? })
        };
        rows.into_iter().map(decode).collect()
    }

    /// The other grant whose operation in `grant`'s workspace is the latest, and the time of that.
    pub fn last_operation_beside(&self, grant: &GrantRecord) -> Result<Option<(GrantId, u64)>> {
        let sql = "SELECT grant_id, at FROM operations WHERE workspace = ? AND grant_id != ? ORDER BY number DESC LIMIT 1";
        let mut found = self.database.rows(sql, (&grant.workspace, grant.id), |row| {
            Ok((row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned()))
        })?;
        Ok(found.pop())
    }
}
