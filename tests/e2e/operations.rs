//! The operation log: `diff` and `undo` of one request, after `close`, and with other people's edits in between.

use portero_tests::{Outcome, snapshot};

use crate::{Fixture, age_records, fixture};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n";

fn undo(fx: &Fixture, id: &str) -> Outcome {
    fx.portero(&["undo", "--request", id])
}

fn id_of(undone: Outcome) -> String {
    undone.ok().stdout.split([' ', ':']).nth(3).unwrap().to_owned()
}

#[test]
fn any_one_landing_approval_or_undo_is_taken_back_by_its_id() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let first = fx.run(&worker, "echo 2 > src/a.py").ok().id();
    let held = fx.run(&worker, "mv docs manual").held("delete").id();
    fx.portero(&["approve", &held]).ok();
    let once = fx.run_with(&["--role", "worker", "--surface", "tests/"], "echo x > tests/new.py").ok().id();
    let all = snapshot(&fx.project);
    for (id, path, is_there) in [(&held, "docs/guide.md", true), (&once, "tests/new.py", false)] {
        let undone = id_of(undo(&fx, id));
        assert_eq!((fx.exists(path), fx.read("src/a.py")), (is_there, "2\n".into()));
        undo(&fx, id).exits(126).says(&undone);
        undo(&fx, &undone).ok();
        assert_eq!(snapshot(&fx.project), all);
    }
    fx.portero(&["diff", &first]).ok().prints("-A = 1\n+2").lacks("guide");
    undo(&fx, "r-999").exits(2).says("landed nothing");
}

#[test]
fn diff_and_undo_work_after_close_until_keep_days_have_passed() {
    let fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", "src/", "--name", "export"]);
    fx.run(&worker, "echo 2 > src/a.py").ok();
    fx.portero(&["close", "--grant", "export"]).ok();
    let after_days = |days: i64| {
        fx.portero(&["daemon", "stop"]).ok();
        age_records(&fx, days * 24);
        // A daemon collects when it starts, and does not stop before that is done.
        fx.portero(&["status"]).ok();
        fx.portero(&["daemon", "stop"]).ok();
    };
    after_days(6);
    for name in ["export", "g-1", &worker] {
        fx.portero(&["diff", "--grant", name]).ok().prints("+2");
    }
    fx.portero(&["undo", "--grant", "export"]).ok();
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
    after_days(8);
    fx.portero(&["diff", "--grant", "export"]).exits(2).says("keep_days");
}

#[test]
fn with_edits_interleaved_diff_shows_and_undo_takes_back_only_the_grants_own() {
    let fx = fixture();
    let worker = fx.write("src/n", LINES).worker("src/");
    fx.run(&worker, "sed -i s/1/first/ src/n").ok();
    fx.bash("sed -i s/4/person/ src/n").ok();
    fx.run(&worker, "sed -i s/7/last/ src/n").ok();
    fx.portero(&["diff"]).ok().prints("+first").prints("+last").lacks("+person");
    fx.portero(&["undo"]).ok();
    assert_eq!(fx.read("src/n"), LINES.replace('4', "person"));
}

#[test]
fn undo_names_a_line_that_both_edited_and_changes_nothing() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "echo worker > src/a.py; echo worker > src/b.py").ok();
    fx.write("src/a.py", "worker and person\n");
    fx.portero(&["undo"]).exits(126).says("src/a.py");
    assert_eq!(fx.read("src/b.py"), "worker\n");
    fx.bash("git checkout -q src/a.py").ok();
    fx.portero(&["undo"]).ok();
    assert_eq!(fx.read("src/b.py"), "B = 1\n");
}

#[test]
fn undo_does_not_delete_a_persons_edit_that_a_rename_carried_off() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "echo worker >> src/a.py").ok();
    fx.bash("echo person >> src/a.py").ok();
    let rename = fx.run(&worker, "mv src/a.py src/final.py").held("delete").id();
    fx.portero(&["approve", &rename]).ok();
    fx.bash("git checkout -q src/a.py").ok();
    fx.portero(&["undo"]).exits(126).says("src/a.py");
    fx.bash("rm src/a.py").ok();
    undo(&fx, &rename).ok();
    assert_eq!(fx.read("src/a.py"), "A = 1\nworker\nperson\n");
}

#[test]
fn undo_keeps_a_directory_of_the_grants_in_which_a_persons_file_is_or_was() {
    for command in ["echo worker >> src/new/mine", "mv src/new/mine src/taken"] {
        let fx = fixture();
        let worker = fx.worker("src/");
        fx.run(&worker, "mkdir src/new; touch src/new/own").ok();
        fx.write("src/new/mine", "person\n");
        let outcome = fx.run(&worker, command);
        if outcome.code != 0 {
            fx.portero(&["approve", &outcome.id()]).ok();
        }
        fx.portero(&["undo"]).ok().says("src/new stays");
        assert_eq!((fx.read("src/new/mine"), fx.exists("src/new/own")), ("person\n".into(), false));
    }
}

#[test]
fn diff_tells_bytes_apart_that_are_not_utf8() {
    let fx = fixture();
    let worker = fx.write("src/text", b"caf\xe9\n").worker("src/");
    fx.run(&worker, r"printf 'caf\xe8\n' > src/text").ok();
    fx.portero(&["diff"]).ok().prints("-caf\\xe9\n+caf\\xe8");
}

#[test]
fn a_damaged_content_never_lands() {
    let fx = fixture();
    let worker = fx.write("src/big", "old\n".repeat(50_000)).worker("src/");
    fx.run(&worker, "echo new > src/big").ok();
    let damage = |byte: &str| {
        fx.bash(&format!(
            "printf {byte} | dd conv=notrunc of=\"$(echo \"$PORTERO_HOME\"/state/store/contents/*)\""
        ))
        .ok()
    };
    damage("x");
    fx.portero(&["undo"]).exits(125).says("damaged");
    assert_eq!(fx.read("src/big"), "new\n");
    damage("o");
    fx.portero(&["undo"]).ok();
}

#[test]
fn a_name_means_its_latest_grant_also_if_that_landed_nothing() {
    let fx = fixture();
    for script in ["echo 2 > src/a.py", "true"] {
        fx.run(&fx.grant(&["--role", "worker", "--surface", "src/", "--name", "w"]), script).ok();
        fx.portero(&["close"]).ok();
    }
    for _ in 0..2 {
        fx.portero(&["daemon", "stop"]).ok();
        fx.portero(&["undo", "--grant", "w"]).ok().prints("g-2 has landed nothing");
    }
}

#[test]
fn diff_needs_no_workspace() {
    let fx = fixture();
    let id = fx.run(&fx.worker("src/"), "echo 2 > src/a.py").ok().id();
    fx.bash(&format!("cd ..; mv project gone; {} diff {id}; mv gone project", fx.binary.display()))
        .ok()
        .prints("-A = 1");
}
