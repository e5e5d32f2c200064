//! Moves state of format version 1, which was JSON files, into the store.
//!
//! The records go in by one transaction, and the files are removed only after it is on the disk. So a crash or
//! a full disk at any moment leaves a state that the next start migrates again.

mod v1;

use std::fs::{self, File};
use std::path::Path;

use portero_tree::disk;
use rusqlite::Connection;

use crate::database::{VERSION, execute, json};
use crate::{Error, Result, Store, agents, damage, grants, holds, landings, operations};
use v1::State;

/// Version 1 kept a counter in this file. With a later version in it, that release refuses to start.
const VERSION_FILE: &str = "grants.json";
/// The counter whose row shows that the records are in.
const MIGRATED: &str = "migrated";

fn stated_version(state: &Path) -> Option<u32> {
    let file: serde_json::Value = serde_json::from_slice(&fs::read(state.join(VERSION_FILE)).ok()?).ok()?;
    file["version"].as_u64()?.try_into().ok()
}

/// Whether `state` has had a database.
pub fn is_done(state: &Path) -> Result<bool> {
    match stated_version(state) {
        Some(newer) if newer > VERSION => Err(Error::Newer(newer)),
        version => Ok(version == Some(VERSION)),
    }
}

pub fn run(store: &Store) -> Result<()> {
    if is_done(&store.state)? {
        return Ok(());
    }
    let is_imported = store.database.rows("SELECT 1 FROM counters WHERE name = ?", [MIGRATED], |_| Ok(()))?;
    if is_imported.is_empty() {
        import(store)?;
    }
    store.flush()?;
    File::open(store.state.join("store"))?.sync_all()?;
    v1::files(&store.state).iter().try_for_each(|path| disk::remove(path))?;
    let draft = store.state.join("version.new");
    fs::write(&draft, format!("{{\"version\":{VERSION},\"data\":null}}\n"))?;
    Ok(fs::rename(draft, store.state.join(VERSION_FILE))?)
}

fn import(store: &Store) -> Result<()> {
    let mut state = State::read(&store.state, &store.ledger)?;
    store.skip_numbers_in_ledger()?;
    store.skip_numbers("requests", state.last_request)?;
    store.skip_numbers("grants", state.last_grant)?;
    let mut writer = store.content_writer();
    for (id, file) in &state.contents {
        if !writer.keep(*id, File::open(file)?)? {
            state.damaged.push((file.clone(), "its content does not match its name".into()));
        }
    }
    writer.flush_files()?;
    for operation in state.grants.iter_mut().flat_map(|grant| &mut grant.operations) {
        operation.id = Some(operation.id.map_or_else(|| store.next_request(), Ok)?);
    }
    for (at, (file, why)) in state.damaged.iter().enumerate() {
        let aside = damage::new_place(
            &store.state,
            &format!("{at}-{}", file.file_name().unwrap_or_default().display()),
        )?;
        fs::copy(file, &aside)?;
        let (file, aside) = (file.display(), aside.display());
        store
            .report_damage(None, format!("{file} could not be migrated, and is set aside as {aside}: {why}"));
    }
    store.database.write(|connection| insert(connection, &state))
}

fn insert(connection: &Connection, state: &State) -> Result<()> {
    let mut log = Vec::new();
    for grant in &state.grants {
        let id = grant.record.id;
        grants::save(connection, &grant.record, grant.used_at)?;
        grant
            .events
            .iter()
            .try_for_each(|event| grants::add_event(connection, id, &json(event)?, grant.used_at))?;
        grant.edits.iter().try_for_each(|(key, edit)| agents::save_edit(connection, id, key, edit))?;
        if let Some(kept) = &grant.view {
            execute(connection, "INSERT INTO views VALUES (?, ?)", (id, kept))?;
        }
        log.extend(grant.operations.iter().map(|operation| (&grant.record, operation)));
    }
    log.sort_by_key(|(_, operation)| operation.at);
    for (grant, operation) in log {
        let change_set = operations::insert_change_set(connection, &json(&operation.changes)?)?;
        if let Some(id) = operation.id {
            operations::insert(connection, id, grant, &operation.kind, change_set, operation.at)?;
        }
    }
    state.holds.iter().try_for_each(|(hold, bytes)| holds::insert(connection, hold, &json(hold)?, *bytes))?;
    for landing in &state.landings {
        landings::insert(connection, &json(&landing.journal)?, &json(&landing.changes)?, landing.phase)?;
    }
    state.launches.iter().try_for_each(|(launched, at)| agents::save_launch(connection, launched, *at))?;
    state.bindings.iter().try_for_each(|(binding, at)| agents::save_binding(connection, binding, *at))?;
    execute(connection, "INSERT INTO counters VALUES (?, 1)", [MIGRATED]).map(drop)
}
