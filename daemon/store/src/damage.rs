//! Sets damaged state aside, so that other work goes on and nothing is thrown away.

use std::fs;
use std::path::{Path, PathBuf};

use portero_ledger::{Entry, Kind};
use portero_tree::{clock, disk};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::database::{self, Database, connect, damage_marker, is_damage};
use crate::{Result, Store};

const SET_ASIDE: &str = "set-aside";
/// A database up to this size is checked at every start, and a larger one after SQLite has met damage.
const ALWAYS_CHECKED_BYTES: u64 = 16 << 20;

/// Also gives what was wrong, if the database had to be replaced. `is_expected` says that there has been one.
pub fn open_or_replace(state: &Path, is_expected: bool) -> Result<(Database, Option<String>)> {
    let (dir, path) = (state.join("store"), state.join("store/records.db"));
    disk::private_dir(&dir)?;
    let size = path.metadata().map_or(0, |meta| meta.len());
    // SQLite would delete the log of an emptied database, and that may hold the only copy of the records.
    let examined = if size == 0 { Ok(!is_expected) } else { is_sound(&path, size, is_expected) };
    if !is_damage(&examined) && examined? {
        disk::remove(&damage_marker(&path))?;
        return Ok((Database::open(&path)?, None));
    }
    let aside = new_place(state, "store")?;
    fs::rename(&dir, &aside)?;
    disk::private_dir(&dir.join("contents"))?;
    for file in fs::read_dir(aside.join("contents")).into_iter().flatten().flatten() {
        let _ = fs::hard_link(file.path(), dir.join("contents").join(file.file_name()));
    }
    let database = Database::open(&path)?;
    let old = Some(aside.join("records.db")).filter(|_| size > 0).and_then(|old| connect(&old).ok());
    let saved = old.map_or(Ok(0), |old| salvage(&old, &database))?;
    let reason = format!(
        "the state's database was damaged, and is set aside in {}. {saved} of its records could be read and \
         are in use; other grants, held changes and undo history are not",
        aside.display()
    );
    Ok((database, Some(reason)))
}

fn is_sound(path: &Path, size: u64, is_expected: bool) -> Result<bool> {
    let connection = connect(path)?;
    if database::version(&connection)? == 0 {
        return Ok(!is_expected);
    }
    if size > ALWAYS_CHECKED_BYTES && !damage_marker(path).exists() {
        return Ok(true);
    }
    Ok(connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? == "ok")
}

/// Copies each table's rows up to the first that cannot be read, and gives their number.
fn salvage(old: &Connection, new: &Database) -> Result<usize> {
    let tables =
        new.rows("SELECT name FROM sqlite_schema WHERE type = 'table'", [], |row| row.get::<_, String>(0))?;
    let copy_table = |connection: &Connection, table: &String| {
        let Ok(mut select) = old.prepare(&format!("SELECT * FROM {table}")) else { return Ok(0) };
        let columns = select.column_count();
        let insert = format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(", "));
        let rows = select.query_map([], |row| (0..columns).map(|at| row.get::<_, Value>(at)).collect())?;
        let rows = rows.map_while(|row: rusqlite::Result<Vec<Value>>| row.ok());
        Ok(rows.filter_map(|row| database::execute(connection, &insert, params_from_iter(row)).ok()).sum())
    };
    new.write(|connection| tables.iter().map(|table| copy_table(connection, table)).sum::<Result<usize>>())
}

/// A path in `set-aside` at which nothing exists yet.
pub fn new_place(state: &Path, name: &str) -> Result<PathBuf> {
    disk::private_dir(&state.join(SET_ASIDE))?;
    Ok(state.join(SET_ASIDE).join(format!("{}-{name}", clock::now_ms())))
}

impl Store {
    /// Puts `reason` in the log and the ledger, and keeps it for [`Store::damage_reports`].
    pub fn report_damage(&self, workspace: Option<&str>, reason: String) {
        tracing::error!("{reason}");
        let _ = new_place(&self.state, &format!("{}.txt", portero_tree::random_hex().unwrap_or_default()))
            .map(|file| fs::write(file, &reason));
        let workspace = workspace.map(Into::into);
        let _ = self.ledger.append(&Entry {
            event: Kind::Recovery,
            workspace,
            reason: Some(reason),
            ..Entry::default()
        });
    }

    /// What has been set aside, oldest first, until a person removes the directory that is also given.
    pub fn damage_reports(&self) -> (Vec<String>, PathBuf) {
        let dir = self.state.join(SET_ASIDE);
        let mut files: Vec<_> =
            fs::read_dir(&dir).into_iter().flatten().flatten().map(|file| file.path()).collect();
        files.retain(|file| file.extension().is_some_and(|kind| kind == "txt"));
        files.sort();
        (files.iter().filter_map(|file| fs::read_to_string(file).ok()).collect(), dir)
    }
}
