//! An edit by a runtime's own tool is the grant's only as far as something shows that.

use serde_json::{Value, json};

use crate::subagent::Subagent;
use crate::{Fixture, fixture};

const LINES: &str = "one\n2\n3\n4\nfive\n";

/// The worker has been allowed to turn `one` into `two`.
fn allowed_edit() -> (Fixture, Subagent, Value) {
    let fx = fixture();
    fx.write("src/n", LINES);
    let worker = Subagent::launch(&fx, "w", "## Allowed edit surfaces\n- src\n");
    let input = json!({"file_path": fx.project.join("src/n"), "old_string": "one", "new_string": "two"});
    assert_eq!(worker.tool(&fx, "PreToolUse", "e", "Edit", &input), Value::Null);
    (fx, worker, input)
}

#[test]
fn an_unreported_edit_is_the_grants_if_the_file_is_what_the_call_asked_for() {
    let (fx, ..) = allowed_edit();
    fx.write("src/n", LINES.replace("one", "two"));
    fx.portero(&["undo"]).ok().prints("src/n");
    assert_eq!(fx.read("src/n"), LINES);
}

#[test]
fn an_edit_that_never_ran_does_not_claim_the_persons_but_the_old_content_is_kept() {
    let (fx, worker, _) = allowed_edit();
    fx.write("src/n", "person\n");
    worker.stop(&fx);
    fx.portero(&["undo"]).ok().prints("nothing to undo");
    assert_eq!(fx.read("src/n"), "person\n");
    let record = fx.ledger().into_iter().find(|record| record["event"] == "recovery").unwrap();
    fx.portero(&["diff", record["id"].as_str().unwrap()]).ok().prints("-five").prints("+person");
}

#[test]
fn what_the_person_typed_while_the_call_waited_is_not_part_of_a_reported_edit() {
    let (fx, worker, input) = allowed_edit();
    fx.write("src/n", LINES.replace("five", "person").replace("one", "two"));
    worker.tool(&fx, "PostToolUse", "e", "Edit", &input);
    fx.portero(&["diff"]).ok().prints("+two").lacks("person");
    fx.portero(&["undo"]).ok();
    assert_eq!(fx.read("src/n"), LINES.replace("five", "person"));
}

#[test]
fn a_call_that_failed_claims_nothing() {
    let (fx, worker, input) = allowed_edit();
    fx.write("src/n", "person\n");
    worker.tool(&fx, "PostToolUseFailure", "e", "Edit", &input);
    assert_eq!(fx.portero(&["diff"]).ok().stdout, "");
}

#[test]
fn a_write_is_the_grants_after_a_formatter_but_not_after_a_persons_addition() {
    for (found, is_undone) in [("f(\"a\");\r\n", true), ("f('a')\nperson\n", false)] {
        let (fx, worker, _) = allowed_edit();
        let input = json!({"file_path": fx.project.join("src/new"), "content": "f( 'a' )\n"});
        worker.tool(&fx, "PreToolUse", "w", "Write", &input);
        fx.write("src/new", found);
        worker.tool(&fx, "PostToolUse", "w", "Write", &input);
        fx.portero(&["diff"]).ok().prints("+f(").lacks("person");
        fx.portero(&["undo"]).exits(if is_undone { 0 } else { 126 });
        assert_eq!(fx.exists("src/new"), !is_undone);
    }
}

#[test]
fn a_command_that_lands_while_an_edit_is_pending_is_counted_once() {
    for does_edit_run in [true, false] {
        let (fx, worker, input) = allowed_edit();
        fx.bash(&worker.shim_command(&fx, "sed -i s/five/shell/ src/n")).ok();
        if does_edit_run {
            fx.write("src/n", fx.read("src/n").replace("one", "two"));
            worker.tool(&fx, "PostToolUse", "e", "Edit", &input);
        }
        worker.stop(&fx);
        assert!(fx.ledger().iter().all(|record| record["event"] != "recovery"));
        fx.portero(&["undo"]).ok();
        assert_eq!(fx.read("src/n"), LINES);
    }
}
