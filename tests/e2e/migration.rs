//! State that commit 9b20170 wrote opens whole. `state-v1/capture` shows what each scenario did.

mod crashes;
mod restore;

use portero_tests::{Fixture, snapshot};
use serde_json::{Value, json};

use crate::subagent::Subagent;
use restore::{fact, restore};

/// The grant `builder` has landed three commands, and its check passed after the last.
fn stopped() -> Fixture {
    restore("stopped")
}

#[track_caller]
fn assert_builder_is_undone(fx: &Fixture) {
    assert_eq!([fx.read("src/a.py"), fx.read("src/b.py")], ["A = 1\n", "B = 1\n"]);
    assert!(!fx.exists("src/new"));
}

#[test]
fn opening_changes_no_file_and_continues_the_ledger() {
    let fx = stopped();
    let (tree, old_records) = (snapshot(&fx.project), fx.ledger());
    let status = fx.portero(&["status", "--json"]).ok().json();
    fx.portero(&["daemon", "stop"]).ok();
    assert_eq!(fx.portero(&["status", "--json"]).ok().json(), status, "the second start sees other state");
    assert_eq!(snapshot(&fx.project), tree);

    fx.run(&fact(&fx, "token"), "true").ok();
    let records = fx.ledger();
    assert!(records.len() > old_records.len() && records.starts_with(&old_records));
    assert!(records.iter().all(|record| record["event"] != "recovery"), "{records:#?}");
    fx.portero(&["audit", "verify"]).ok().prints("intact");
}

#[test]
fn a_token_still_opens_its_grant_with_the_same_authority() {
    let fx = stopped();
    let token = fact(&fx, "token");
    assert_eq!(fx.run(&token, "echo 'A = 4' > src/a.py").ok().report["grant"], "g-1");
    assert_eq!(fx.read("src/a.py"), "A = 4\n");
    fx.run(&token, "echo x >> docs/guide.md").held("surface");
    fx.portero(&["grant", "--role", "worker", "--surface", "src/b.py"]).says("g-1").lacks("pt_");
}

#[test]
fn a_subagent_keeps_its_grant() {
    let fx = stopped();
    let (subagent, grant) = (Subagent("a".into()), fact(&fx, "subagent-grant"));
    let command = subagent.shim_command(&fx, "echo 'M = 2' > lib/m.py");
    assert!(command.contains(&format!("__shim {grant} ")), "{command}");
    fx.bash(&command).ok();
    assert_eq!(fx.read("lib/m.py"), "M = 2\n");
    fx.bash(&subagent.shim_command(&fx, "echo x >> src/a.py")).exits(126).says("outside your surface");
}

#[test]
fn a_shim_call_from_before_the_upgrade_runs() {
    let fx = stopped();
    fx.portero(&["__shim", &fact(&fx, "subagent-grant"), "cat lib/m.py"]).ok().prints("M = 1");
}

#[test]
fn a_pending_native_edit_becomes_the_grants_when_it_is_reported() {
    let fx = stopped();
    let input = json!({"file_path": "lib/l.py", "content": "L = 2\n"});
    assert_eq!(Subagent("a".into()).tool(&fx, "PostToolUse", "pending", "Write", &input), Value::Null);
    let grant = fact(&fx, "subagent-grant");
    fx.portero(&["diff", "--grant", &grant]).ok().prints("-L = 1\n+L = 2\n").prints("+M = 1\n");
    fx.portero(&["undo", "--grant", &grant]).ok();
    assert_eq!(fx.read("lib/l.py"), "L = 1\n");
    assert!(!fx.exists("lib/m.py"));
}

#[test]
fn the_holds_of_an_open_a_closed_and_a_one_command_grant_can_be_approved() {
    let fx = stopped();
    for (name, line) in
        [("held-open", "+open\n"), ("held-closed", "docs/manual.md"), ("held-once", "+once\n")]
    {
        let id = fact(&fx, name);
        fx.portero(&["status"]).ok().prints(&format!("held {id} "));
        fx.portero(&["diff", &id]).ok().prints(line);
        fx.portero(&["approve", &id]).ok();
    }
    let landed = ["README.md", "docs/manual.md", "NOTES.md"].map(|path| fx.read(path));
    assert_eq!(landed, ["# demo\nopen\n", "guide\n", "once\n"]);
    assert!(!fx.exists("docs/guide.md"));
    assert_eq!(fx.portero(&["status", "--json"]).ok().json()["held"], json!([]));
}

#[test]
fn an_old_hold_of_a_closed_grant_can_be_undone_after_its_approval() {
    let fx = stopped();
    let (tree, id) = (snapshot(&fx.project), fact(&fx, "held-closed"));
    fx.portero(&["approve", &id]).ok();
    fx.portero(&["undo", "--request", &id]).ok();
    assert_eq!(snapshot(&fx.project), tree);
}

#[test]
fn diff_and_undo_cover_old_and_new_landings_of_a_grant() {
    let fx = stopped();
    fx.run(&fact(&fx, "token"), "echo 'D = 1' > src/new/d.py").ok();
    let diff = fx.portero(&["diff", "--grant", "builder"]).ok();
    diff.prints("-A = 1\n")
        .prints("+A = 3\n")
        .prints("-B = 1\n+B = 2\n")
        .prints("+C = 1\n")
        .prints("+D = 1\n");
    fx.portero(&["undo", "--grant", "builder"]).ok();
    assert_builder_is_undone(&fx);
}

#[test]
fn each_old_landing_can_be_shown_and_undone_by_its_request_id() {
    let fx = stopped();
    let [first, second, third] = ["first", "second", "third"].map(|name| fact(&fx, name));
    fx.portero(&["diff", &third]).ok().prints("-A = 2\n+A = 3\n").lacks("src/b.py");
    fx.portero(&["undo", "--request", &first]).exits(126).says("src/a.py");
    fx.portero(&["undo", "--request", &second]).ok();
    assert_eq!([fx.read("src/a.py"), fx.read("src/b.py")], ["A = 3\n", "B = 1\n"]);
    fx.portero(&["undo", "--request", &third]).ok();
    assert_eq!(fx.read("src/a.py"), "A = 2\n");
    fx.portero(&["undo", "--request", &first]).ok();
    assert_builder_is_undone(&fx);
}

#[test]
fn a_handoff_still_cites_the_check() {
    let fx = stopped();
    let draft = fx.portero(&["handoff", "draft", "--grant", "builder"]).ok();
    draft.prints("grep -q 3 src/a.py: passed").prints("src/new/c.py");
}

#[test]
fn a_project_policy_stays_trusted_until_it_is_edited() {
    let fx = stopped();
    let token = fact(&fx, "token");
    fx.run(&token, "python3 -V").ok().lacks("not trusted");
    let is_in_force = || fx.portero(&["policy", "show"]).ok().stdout.contains("\"python3 -V\"");
    assert!(is_in_force());
    fx.write("portero.toml", fx.read("portero.toml") + "# edited\n");
    fx.run(&token, "python3 -V").says("not trusted");
    assert!(!is_in_force());
}

#[test]
fn by_products_that_a_clean_stop_saved_stay_private() {
    // Only an overlay's private layer outlives the daemon.
    let fx = stopped().on_tier("overlay");
    assert_eq!(fx.run(&fact(&fx, "token"), "cat build/out").ok().stdout, "built\n");
    assert!(!fx.exists("build"));
}

#[test]
fn no_id_is_used_again() {
    for scenario in ["stopped", "command_unrecorded"] {
        let fx = restore(scenario);
        let number = |id: &Value| id.as_str().map(|id| id[2..].parse::<u64>().unwrap());
        let old_records = fx.ledger();
        let report = fx.run(&fx.worker("tests/"), "true").ok().report;
        for field in ["id", "grant"] {
            let highest = old_records.iter().filter_map(|record| number(&record[field])).max().unwrap();
            assert!(number(&report[field]).unwrap() > highest, "{scenario}: {report}");
        }
    }
}
