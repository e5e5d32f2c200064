//! End-to-end tests of the built binary. `PORTERO_TIER` picks the tier that they run on.

mod attachment;
mod audit;
mod beside;
mod binary;
mod bounds;
mod confinement;
mod copies;
mod crashes;
mod daemon;
mod delegation;
mod deletions;
mod devices;
mod diffs;
mod doctor;
mod dotenv;
mod evidence;
mod general;
mod git;
mod handoff;
mod hook;
mod init;
mod jobs;
mod judge;
mod kernels;
mod landing;
mod like_bash;
mod live;
mod loopback;
mod manual;
mod mcp;
mod migration;
mod model;
mod native_edits;
mod net;
mod net_installs;
mod offers;
mod operations;
mod policy;
mod ports;
mod private;
mod prove;
mod report;
mod revert;
mod review;
mod secret_places;
mod secrets;
mod shim;
mod steering;
mod subagent;
mod task;
mod tools;
mod trees;
mod unconfigured;
mod views;
mod warn;

use portero_tests::Fixture;

const BINARY: &str = env!("CARGO_BIN_EXE_portero");

fn fixture() -> Fixture {
    Fixture::new(BINARY)
}

/// Makes every record of a stopped daemon's `hours` older.
fn age_records(fixture: &Fixture, hours: i64) {
    let store = rusqlite::Connection::open(fixture.gate.join("state/store/records.db")).unwrap();
    for (table, time) in [("grants", "saved_at"), ("events", "at"), ("operations", "at")] {
        store.execute(&format!("UPDATE {table} SET {time} = {time} - ?"), [hours * 3_600_000]).unwrap();
    }
}
