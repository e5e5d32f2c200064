//! Landings that a crash of the old daemon cut off. Each edits `src/a.py` and `src/b.py` and makes `src/new`.
//!
//! The inode numbers in the old journals match no restored file, so recovery has to go by content.

use portero_tests::{Fixture, snapshot};
use serde_json::json;

use super::assert_builder_is_undone;
use super::restore::{fact, restore};

fn has_staging_files(fx: &Fixture) -> bool {
    snapshot(&fx.project).keys().any(|path| path.to_string_lossy().contains(".portero-landing-"))
}

/// The scenario, after the first start of the new daemon.
#[track_caller]
fn recovered(scenario: &str) -> Fixture {
    let fx = restore(scenario);
    assert!(has_staging_files(&fx), "the capture has no landing in progress");
    fx.portero(&["status"]).ok();
    assert!(!has_staging_files(&fx), "{:#?}", snapshot(&fx.project));
    assert!(fx.ledger().iter().any(|record| record["event"] == "recovery"), "{:#?}", fx.ledger());
    fx.portero(&["audit", "verify"]).ok();
    fx
}

#[track_caller]
fn assert_edits_landed(fx: &Fixture) {
    let files = ["src/a.py", "src/b.py", "src/new/c.py"].map(|path| fx.read(path));
    assert_eq!(files, ["A = 2\n", "B = 2\n", "C = 1\n"]);
}

#[test]
fn a_landing_that_the_ledger_lacks_is_taken_back() {
    let fx = recovered("command_unrecorded");
    assert_builder_is_undone(&fx);
    assert_eq!(fx.portero(&["diff", "--grant", "builder"]).ok().stdout, "");
    fx.run(&fact(&fx, "token"), "echo 'A = 2' > src/a.py").ok();
}

#[test]
fn a_landing_that_the_ledger_has_is_finished_and_can_be_undone() {
    let fx = recovered("command_recorded");
    assert_edits_landed(&fx);
    fx.portero(&["undo", "--grant", "builder"]).ok();
    assert_builder_is_undone(&fx);
}

#[test]
fn an_approval_that_the_ledger_has_is_finished_and_holds_nothing() {
    let fx = recovered("approval_recorded");
    assert_edits_landed(&fx);
    assert!(fx.exists("src/README.md") && !fx.exists("README.md"));
    assert_eq!(fx.portero(&["status", "--json"]).ok().json()["held"], json!([]));
    fx.portero(&["undo", "--request", &fact(&fx, "held")]).ok();
    assert_builder_is_undone(&fx);
    assert_eq!(fx.read("README.md"), "# demo\n");
}

#[test]
fn an_undo_that_the_ledger_has_is_finished() {
    let fx = recovered("undo_recorded");
    assert_builder_is_undone(&fx);
    assert_eq!(fx.portero(&["diff", "--grant", "builder"]).ok().stdout, "");
}
