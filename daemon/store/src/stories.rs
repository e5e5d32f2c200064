//! What each grant was asked and what it answered. Unlike the ledger, this is kept only for `limits.keep_days`.

use portero_policy::delegation::history::Handoff;

use crate::database::{json, now, parse};
use crate::{GrantId, Result, Store};

#[derive(Default)]
pub struct Story {
    /// In milliseconds since 1970.
    pub opened_at: Option<u64>,
    pub task: Option<String>,
    pub handoff: Option<Handoff>,
}

impl Store {
    pub fn story(&self, grant: GrantId) -> Result<Story> {
        let sql = "SELECT opened_at, task, handoff FROM stories WHERE grant_id = ?";
        let row: Option<(Option<i64>, _, Option<String>)> =
            self.database.rows(sql, [grant], |row| row.try_into())?.pop();
        let (opened_at, task, handoff) = row.unwrap_or_default();
        let handoff = handoff.map(|handoff| parse(handoff.as_bytes())).transpose()?;
        Ok(Story { opened_at: opened_at.map(i64::cast_unsigned), task, handoff })
    }

    /// The first call for a grant notes when it was opened.
    pub fn save_task(&self, grant: GrantId, task: Option<&str>) -> Result<()> {
        let sql = "INSERT INTO stories VALUES (?1, ?2, ?3, NULL) ON CONFLICT DO UPDATE SET task = ?3";
        self.database.execute(sql, (grant, now(), task)).map(drop)
    }

    pub fn save_handoff(&self, grant: GrantId, handoff: &Handoff) -> Result<()> {
        let sql = "INSERT INTO stories VALUES (?1, NULL, NULL, ?2) ON CONFLICT DO UPDATE SET handoff = ?2";
        self.database.execute(sql, (grant, json(handoff)?)).map(drop)
    }
}
