//! Launches, the ties between subagents and their grants, and edits that a runtime's tool is making.

use std::collections::BTreeMap;

use portero_ledger::Entry;
use portero_policy::RelPath;
use portero_policy::delegation::history;
use portero_protocol::agent::{Intent, Launch};
use portero_tree::{ContentId, Node, PathChange, change_at};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::database::{execute, json, now, parse, text};
use crate::{Commit, GrantId, Result, Store, operations};

/// A launch, from the parent's call until its subagent ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launched {
    pub runtime: String,
    pub session: String,
    pub launch: Launch,
    /// The parent's workspace.
    #[serde(default)]
    pub workspace: String,
    /// In milliseconds since 1970.
    pub at: u64,
    /// A worker's grant is opened at once, so that a parallel launch finds its surface taken.
    pub reserved: Option<GrantId>,
    /// The subagent that it started.
    pub agent: Option<String>,
}

/// A subagent, and the grant that it works under.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub runtime: String,
    pub session: String,
    pub agent: String,
    pub agent_type: String,
    /// Where it started.
    pub cwd: String,
    /// Its task, until that has become a grant.
    pub prompt: Option<String>,
    /// The call that launched it.
    pub call: Option<String>,
    pub grant: Option<GrantId>,
    /// The grant was made without a task, and gives way to one that has it.
    pub is_provisional: bool,
    /// It was told the form of a handoff, by its role definition or by its parent.
    pub owes_handoff: bool,
    pub life: Life,
    /// The runtime's own sandbox lets it change nothing.
    pub is_read_only: bool,
    /// The files in which the runtime has saved the output of its calls, oldest first.
    pub saved_output: Vec<String>,
}

/// Where a subagent stands. A start or a call leads to `Working` from either other state.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    /// It has not started, or has stopped and may be resumed. Its grant runs nothing.
    #[default]
    Stopped,
    Working {
        /// How often its report has gone back.
        retries: u32,
    },
    /// Its report has passed through a tool, so its last words are no handoff.
    Reported,
}

/// An edit that was allowed and has not been seen to end.
#[derive(Serialize, Deserialize)]
pub struct PendingEdit {
    pub facts: history::Request,
    pub entry: Entry,
    pub before: BTreeMap<RelPath, Node>,
    /// What the tool would make of each file, where that is known.
    #[serde(default)]
    pub intents: BTreeMap<RelPath, Intent>,
}

/// The key of a tool call's edit. A runtime's own id may have any length.
pub fn edit_key(call: &str) -> String {
    ContentId::of(call.as_bytes()).to_string()[..32].to_owned()
}

pub(crate) fn save_launch(connection: &Connection, launched: &Launched, at: i64) -> Result<()> {
    let Launched { runtime, session, launch, reserved, .. } = launched;
    let row = (runtime, session, &launch.call, at, reserved, json(launched)?);
    execute(connection, "REPLACE INTO launches VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
}

pub(crate) fn save_binding(connection: &Connection, binding: &Binding, at: i64) -> Result<()> {
    let row = (&binding.runtime, &binding.agent, &binding.session, at, binding.grant, json(binding)?);
    execute(connection, "REPLACE INTO bindings VALUES (?, ?, ?, ?, ?, ?)", row).map(drop)
}

pub(crate) fn save_edit(
    connection: &Connection,
    grant: GrantId,
    key: &str,
    edit: &PendingEdit,
) -> Result<()> {
    let paths = json(&edit.before.keys().collect::<Vec<_>>())?;
    let sql = "INSERT INTO edits VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET paths = ?4, data = ?5";
    execute(connection, sql, (grant, key, &edit.entry.workspace, paths, json(edit)?)).map(drop)
}

/// Makes the pending edits of a workspace start from the result of `changes`, so that those are not theirs too.
pub(crate) fn rebase_edits(
    connection: &Connection,
    workspace: Option<&str>,
    changes: &[PathChange],
) -> Result<()> {
    let mut pending =
        connection.prepare_cached("SELECT paths, grant_id, call FROM edits WHERE workspace = ?")?;
    let pending = pending.query_map([workspace], |row| Ok((text(row)?, row.get(1)?, row.get(2)?)))?;
    for (paths, grant, key) in pending.collect::<Result<Vec<(_, GrantId, String)>, _>>()? {
        let paths: Vec<RelPath> = parse(&paths).unwrap_or_default();
        let shared: Vec<_> = paths.iter().filter_map(|path| change_at(changes, path)).collect();
        let read = || {
            connection.query_row(
                "SELECT data FROM edits WHERE grant_id = ? AND call = ?",
                (grant, &key),
                text,
            )
        };
        if !shared.is_empty()
            && let Ok(mut edit) = parse::<PendingEdit>(&read()?)
        {
            for change in shared {
                if let Some(before) =
                    edit.before.get_mut(&change.path).filter(|before| **before == change.old)
                {
                    before.clone_from(&change.new);
                }
            }
            save_edit(connection, grant, &key, &edit)?;
        }
    }
    Ok(())
}

impl Store {
    pub fn save_launch(&self, launched: &Launched) -> Result<()> {
        self.database.write(|connection| save_launch(connection, launched, now()))
    }

    pub fn remove_launch(&self, launched: &Launched) -> Result<()> {
        let key = [&launched.runtime, &launched.session, &launched.launch.call];
        self.database
            .execute("DELETE FROM launches WHERE runtime = ? AND session = ? AND call = ?", key)
            .map(drop)
    }

    pub fn launch(&self, runtime: &str, session: &str, call: &str) -> Result<Option<Launched>> {
        let sql = "SELECT data FROM launches WHERE runtime = ? AND session = ? AND call = ?";
        self.database.record(sql, [runtime, session, call])
    }

    pub fn launches(&self, runtime: &str, session: &str) -> Result<Vec<Launched>> {
        self.database
            .records("SELECT data FROM launches WHERE runtime = ? AND session = ?", [runtime, session])
    }

    /// The launches, of any session, that have a grant reserved.
    pub fn reservations(&self) -> Result<Vec<Launched>> {
        self.database.records("SELECT data FROM launches WHERE grant_id IS NOT NULL", [])
    }

    /// The launches, of any session, whose subagent may run in a session of its own.
    pub fn standalone_launches(&self, runtime: &str) -> Result<Vec<Launched>> {
        let sql = "SELECT data FROM launches WHERE runtime = ? AND data ->> '$.launch.may_stand_alone'";
        self.database.records(sql, [runtime])
    }

    pub fn save_binding(&self, binding: &Binding) -> Result<()> {
        self.database.write(|connection| save_binding(connection, binding, now()))
    }

    pub fn binding(&self, runtime: &str, agent: &str) -> Result<Option<Binding>> {
        self.database.record("SELECT data FROM bindings WHERE runtime = ? AND agent = ?", [runtime, agent])
    }

    pub fn bindings(&self, runtime: &str, session: &str) -> Result<Vec<Binding>> {
        self.database
            .records("SELECT data FROM bindings WHERE runtime = ? AND session = ?", [runtime, session])
    }

    /// The subagent that works under `grant`.
    pub fn binding_of(&self, grant: GrantId) -> Result<Option<Binding>> {
        Ok(self.database.records("SELECT data FROM bindings WHERE grant_id = ?", [grant])?.pop())
    }

    pub fn save_edit(&self, grant: GrantId, key: &str, edit: &PendingEdit) -> Result<()> {
        self.database.write(|connection| save_edit(connection, grant, key, edit))
    }

    /// The keys of a grant's pending edits, oldest first.
    pub fn edit_keys(&self, grant: GrantId) -> Result<Vec<String>> {
        self.database
            .rows("SELECT call FROM edits WHERE grant_id = ? ORDER BY rowid", [grant], |row| row.get(0))
    }

    /// `None` also if its record is damaged.
    pub fn edit(&self, grant: GrantId, key: &str) -> Result<Option<PendingEdit>> {
        Ok(self
            .database
            .records("SELECT data FROM edits WHERE grant_id = ? AND call = ?", (grant, key))?
            .pop())
    }

    pub fn remove_edit(&self, grant: GrantId, key: &str) -> Result<()> {
        self.database.execute(REMOVE_EDIT, (grant, key)).map(drop)
    }

    /// Turns a pending edit into an operation.
    pub fn commit_edit(&self, key: &str, commit: &Commit, changes: &[PathChange]) -> Result<()> {
        let (write, change_set) = (commit.encode(changes)?, json(changes)?);
        self.database.write(|connection| {
            execute(connection, REMOVE_EDIT, (commit.grant.id, key))?;
            write(connection, operations::insert_change_set(connection, &change_set)?)
        })?;
        self.send_outbox_or_warn();
        Ok(())
    }
}

const REMOVE_EDIT: &str = "DELETE FROM edits WHERE grant_id = ? AND call = ?";
