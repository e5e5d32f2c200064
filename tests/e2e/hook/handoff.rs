//! The check of a handoff when its subagent stops.

use serde_json::json;

use super::{Agent, fixture, parent, task};

const CHECK: &str = "grep -q 2 src/a.py";

fn completed() -> String {
    format!(
        "status: completed\nsummary: A is two\nfiles_changed:\n  - src/a.py: the value\ntdd_evidence:\n  - RED: none, a constant\n  \
         - GREEN: none, a constant\nvalidation:\n  - {CHECK}: passed\nrisks:\n  - none\nreview_focus:\n  - src/a.py\n\
         skill_resolution: none\n"
    )
}

fn worker<'a>(parent: &Agent<'a>) -> Agent<'a> {
    parent.delegate("a", "worker", &format!("{}## Verification\n- `{CHECK}`\n", task("src/**")))
}

#[test]
fn a_false_claim_goes_back_until_it_is_true() {
    let fx = fixture();
    let worker = worker(&parent(&fx, "claude"));
    worker.write("src/a.py", "A = 2\n").silent();
    assert_eq!(worker.stop(&completed()).mentions(CHECK).0["decision"], "block");
    worker.run(CHECK).ok();
    // A native edit outdates the pass like any other.
    worker.write("src/a.py", "A = 22\n").silent();
    assert_eq!(worker.stop(&completed()).0["decision"], "block");
    worker.run(CHECK).ok();
    assert!(worker.stop(&completed()).mentions("proved: the tests fail").0["decision"].is_null());
}

#[test]
fn the_parent_gets_the_proof_or_the_command_for_it() {
    for (seconds, told) in [(5, "proved: the tests fail"), (0, "portero prove --grant g-1")] {
        let fx = fixture();
        fx.policy(&format!("[limits]\nprove_seconds = {seconds}\n"));
        let parent = parent(&fx, "claude");
        let worker = worker(&parent);
        worker.write("src/a.py", "A = 2\n").silent();
        worker.run(CHECK).ok();
        worker.stop(&completed());
        parent.shell("git status").mentions(told);
        fx.portero(&["prove"]).ok();
    }
}

#[test]
fn after_two_tries_the_parent_is_told_once() {
    let fx = fixture();
    let parent = parent(&fx, "codex");
    let worker = worker(&parent);
    for _ in 0..2 {
        assert_eq!(worker.stop(&completed()).0["decision"], "block");
        fx.portero(&["daemon", "stop"]).ok();
    }
    assert!(worker.stop(&completed()).mentions("do not rely on").0["decision"].is_null());
    parent.with(json!({"session_id": "another"})).shell("git status").silent();
    parent.shell("git status").mentions("do not rely on").mentions(CHECK);
    parent.send("Stop", json!({})).silent();
}

#[test]
fn a_report_handed_back_by_tool_is_checked_there() {
    let fx = fixture();
    let worker = worker(&parent(&fx, "claude"));
    let hand_back = || worker.call("SubagentHandback", json!({"message": completed()}));
    worker.run("echo 'A = 2' > src/a.py").ok();
    hand_back().denied(CHECK);
    worker.run(CHECK).ok();
    hand_back().mentions("proved: the tests fail");
    worker.stop("I have handed my report back.").silent();
}

#[test]
fn native_edits_count_against_the_correction_limit() {
    let fx = fixture();
    let worker = worker(&parent(&fx, "claude"));
    for value in 3..6 {
        worker.write("src/a.py", &format!("A = {value}\n")).silent();
        worker.run(CHECK).exits(1);
    }
    worker.write("src/a.py", "A = 2\n").denied("partial");
}

#[test]
fn a_runtimes_own_helper_stops_without_a_grant() {
    let fx = fixture();
    parent(&fx, "claude").child("chore", "").stop("A title").silent();
    assert_eq!(fx.portero(&["status", "--json"]).ok().json()["grants"], json!([]));
}
