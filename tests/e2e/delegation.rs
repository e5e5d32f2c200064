//! The parent's decisions, the correction limit and the verifier's tools.

use portero_tests::{Fixture, Outcome, snapshot};

use crate::fixture;
use crate::handoff::{SUITE, check, draft, failing_test};

/// Runs the `portero amend` that a refusal offers.
#[track_caller]
fn accept_offer(fixture: &Fixture, refusal: &Outcome) {
    let offer = refusal.stderr.lines().find_map(|line| line.split_once("portero amend "));
    let flags = offer.unwrap_or_else(|| panic!("no offer: {refusal:#?}")).1.split("    ").next().unwrap();
    fixture.bash(&format!("'{}' amend {flags}", fixture.binary.display())).ok();
}

#[track_caller]
fn fails(outcome: Outcome) -> Outcome {
    assert_ne!(outcome.code, 0, "{outcome:#?}");
    outcome
}

#[test]
fn approve_lands_what_was_held_without_running_it_again() {
    let fixture = fixture();
    let token = fixture.worker("src");
    let held = fixture
        .run(&token, "echo $RANDOM$RANDOM$RANDOM | tee README.md src/a.py; mv docs/guide.md docs/new.md");
    let (id, written) = (held.id(), held.exits(126).stdout);
    fixture.portero(&["status"]).ok().prints(&id).prints("README.md");
    fixture.portero(&["diff", &id]).ok().prints("-# demo").prints(&format!("+{written}"));
    fixture.portero(&["daemon", "stop"]).ok();
    fixture.portero(&["approve", &id]).ok();
    assert_eq!([fixture.read("README.md"), fixture.read("src/a.py")], [written.clone(), written]);
    assert!(fixture.exists("docs/new.md") && !fixture.exists("docs/guide.md"));
    fails(fixture.portero(&["approve", &id])).says(&id);
    fixture.run(&token, "echo more >> README.md").ok();
    fixture.run(&token, "echo x > docs/other.md").held("surface");
}

#[test]
fn approve_refuses_when_a_file_has_changed_since() {
    let fixture = fixture();
    let token = fixture.worker("src");
    let id = fixture.run(&token, "echo held | tee README.md src/a.py").held("surface").id();
    let before = snapshot(&fixture.write("README.md", "mine\n").project);
    fails(fixture.portero(&["approve", &id])).says("README.md");
    fixture.portero(&["decline", &id]).ok();
    fixture.portero(&["status"]).ok().lacks(&id);
    fails(fixture.portero(&["approve", &id]));
    assert_eq!(snapshot(&fixture.project), before);
}

#[test]
fn the_amend_that_a_refusal_offers_unblocks_the_worker() {
    let fixture = fixture();
    let token = fixture.grant(&["--role", "worker", "--surface", "src"]);
    for script in [
        "python3 -c 'print(\"it ran, with a * and a $\")'",
        "cd src && NO_COLOR=1 perl -e 'print \"it ran\"' | cat",
    ] {
        let refusal = fixture.run(&token, script).exits(126).says("interaction_required");
        draft(&fixture, &token).prints("status: interaction_required");
        accept_offer(&fixture, &refusal);
        fixture.run(&token, script).ok().prints("it ran");
    }
    fixture.run(&token, "python3 -c 'print(2)'").ok();
    fixture.run(&token, "python3 src/a.py").exits(126);
    fixture.run(&token, "rm README.md").exits(126).lacks("portero amend");
}

#[test]
fn overlapping_workers_are_refused_by_name() {
    let fixture = fixture();
    let first = fixture.grant(&["--role", "worker", "--surface", "src/*.py", "--name", "first"]);
    let overlapping = ["grant", "--role", "worker", "--surface", "src/a.*"];
    fails(fixture.portero(&overlapping)).says("first");
    let second = fixture.worker("src/*.rs");
    fails(fixture.portero(&["amend", "--grant", &second, "--surface", "src"])).says("first");
    fixture.run_with(&["--role", "worker", "--surface", "src"], "echo 'A = 2' > src/a.py").ok();
    let id = fixture.run(&second, "echo 'B = 2' > src/b.py").held("surface").id();
    fixture.portero(&["approve", &id]).ok().says("both can now edit");
    fixture.portero(&["close", "--grant", &second]).ok();
    fixture.portero(&["close", "--grant", &first]).ok();
    fails(fixture.run(&first, "true"));
    fixture.portero(&overlapping).ok();
}

#[test]
fn undo_takes_back_one_workers_changes_and_nothing_else() {
    let fixture = fixture();
    fixture.write("src/a.py", "A = 1  # uncommitted\n");
    let (token, other) = (fixture.worker("src"), fixture.worker("docs"));
    fixture.run(&other, "echo theirs >> docs/guide.md").ok();
    let before = snapshot(&fixture.project);
    fixture
        .run(&token, "echo one >> src/a.py; mkdir src/new; echo new > src/new/c.py; chmod +x src/b.py")
        .ok();
    fixture.run(&token, "echo two >> src/a.py").ok();
    let id = fixture.run(&token, "mv README.md src/README.md").exits(126).id();
    fixture.portero(&["approve", &id]).ok();
    fixture
        .portero(&["diff", "--grant", &token])
        .ok()
        .prints("+one\n+two")
        .prints("src/new/c.py")
        .lacks("theirs");
    fixture.portero(&["undo", "--grant", &token]).ok();
    assert_eq!(snapshot(&fixture.project), before);
    draft(&fixture, &token).prints("files_changed:\n  - none");
}

#[test]
fn undo_never_overwrites_a_later_edit() {
    let fixture = fixture();
    let token = fixture.worker("src");
    fixture.run(&token, "echo worker | tee src/a.py src/b.py").ok();
    let before = snapshot(&fixture.write("src/b.py", "worker\nmine\n").project);
    fails(fixture.portero(&["undo", "--grant", &token])).says("src/b.py");
    assert_eq!(snapshot(&fixture.project), before);
    // The edit is still someone else's after the worker has built on it.
    fixture.run(&token, "echo more >> src/b.py").ok();
    fails(fixture.portero(&["undo", "--grant", &token])).says("src/b.py");
    assert!(fixture.read("src/b.py").contains("mine"));
}

#[test]
fn close_frees_the_disk_and_keeps_what_is_held() {
    let fixture = fixture();
    let token = fixture.worker("src");
    let large_files = || fixture.bash("find \"$PORTERO_HOME\" -type f -size +900k").stdout;
    fixture.run(&token, "mkdir build && head -c 1000000 /dev/urandom > build/big").ok();
    assert_ne!(large_files(), "");
    let id = fixture.run(&token, "echo kept > README.md").held("surface").id();
    fixture.portero(&["close", "--grant", &token]).ok();
    portero_tests::wait_until("the by-products are gone", || large_files().is_empty());
    fixture.portero(&["approve", &id]).ok();
    assert_eq!(fixture.read("README.md"), "kept\n");
}

#[test]
fn an_idle_grant_expires_and_what_it_holds_stays() {
    let fixture = fixture();
    let idle = fixture.worker("src");
    let id = fixture.run(&idle, "echo kept > README.md").held("surface").id();
    let after = |hours: i64| {
        fixture.portero(&["daemon", "stop"]).ok();
        crate::age_records(&fixture, hours);
        fixture.portero(&["grant", "--role", "worker", "--surface", "src"])
    };
    fails(after(20)).says("overlap");
    after(10).ok();
    fails(fixture.run(&idle, "true"));
    fixture.portero(&["approve", &id]).ok();
    assert_eq!(fixture.read("README.md"), "kept\n");
}

#[test]
fn no_subagent_reaches_the_parents_commands() {
    let fixture = fixture();
    let token = fixture.worker("src");
    let id = fixture.run(&token, "echo x > README.md").held("surface").id();
    for command in
        [&format!("approve {id}"), "amend --surface '**'", "undo", "close", "grant --role verifier"]
    {
        assert_eq!(fixture.run(&token, &format!("portero {command}")).exits(126).report["verdict"], "denied");
    }
    fixture.portero(&["approve", &id]).ok();
}

#[test]
fn a_failing_check_earns_two_corrections() {
    let fixture = fixture();
    let token =
        fixture.grant(&["--role", "worker", "--surface", "src", "--surface", "tests", "--check", SUITE]);
    for red in ["2", "33", "444", "5555"] {
        fixture.run(&token, &format!("sed -i 's/a.A, [0-9]*/a.A, {red}/' tests/test_a.py")).ok();
        fixture.run(&token, SUITE).exits(1);
    }
    for wrong in ["66", "777", "88888"] {
        fixture.run(&token, &format!("echo 'A = {wrong}' > src/a.py")).ok();
        fixture.run(&token, SUITE).exits(1);
        fixture.run(&token, SUITE).exits(1);
    }
    let fix = "echo 'A = 5555' > src/a.py";
    fixture.run(&token, fix).exits(126).says("partial");
    fixture.run(&token, "cat src/a.py").ok().prints("88888");
    draft(&fixture, &token).prints("status: partial").prints("spent");

    fixture.portero(&["amend", "--grant", &token, "--corrections", "1"]).ok();
    fixture.run(&token, fix).ok();
    fixture.run(&token, SUITE).ok();
    for wrong in ["9", "10", "111"] {
        fixture.run(&token, &format!("echo 'A = {wrong}' > src/a.py")).ok();
        fixture.run(&token, SUITE).exits(1);
    }
}

#[test]
fn a_verifier_compares_with_the_baseline() {
    let fixture = fixture();
    fixture.write("src/a.py", "A = 22\n").write("src/new.py", "");
    let token = fixture.grant(&["--role", "verifier", "--check", SUITE]);
    fixture
        .run_with(&["--grant", &token, "--on-baseline"], "cat src/a.py; ls src")
        .ok()
        .prints("A = 1\n")
        .lacks("new.py");
    fixture.run_with(&["--grant", &token, "--on-baseline"], SUITE).ok();
    check(&fixture, &token, &format!("src/a.py:1\nCommands:\n- `{SUITE}`: passed"))
        .exits(1)
        .prints("baseline");
    for (probe, comparison) in
        [(SUITE, "new_failure"), ("false", "old_failure"), ("ls src/new.py", "fixed"), ("true", "passes")]
    {
        assert_eq!(
            fixture.run_with(&["--grant", &token, "--compare"], probe).report["comparison"],
            comparison
        );
    }
    draft(&fixture, &token).prints("on the baseline");
    assert_eq!(fixture.read("src/a.py"), "A = 22\n");
    let on_baseline = ["--grant", &fixture.worker("src"), "--on-baseline"];
    fixture.run_with(&on_baseline, "cat src/a.py; echo x > src/b.py").ok().prints("A = 1");
    assert_eq!(fixture.read("src/b.py"), "B = 1\n");
    fails(fixture.run_with(&["--role", "verifier", "--baseline", "nowhere", "--on-baseline"], "true"))
        .says("nowhere");
}

#[test]
fn a_further_failing_test_is_new_though_the_baseline_fails_too() {
    let fixture = fixture();
    failing_test(&fixture, "old");
    fixture.write("feature.md", "## Specs\n- S1 A is 1\n").commit();
    let token = fixture.grant(&["--role", "verifier", "--doc", "feature.md", "--check", SUITE]);
    let compare = || fixture.run_with(&["--grant", &token, "--compare"], SUITE).exits(1);
    assert_eq!(compare().says("advisory").report["comparison"], "old_failure");
    check(&fixture, &token, "S1 MET src/a.py:1").ok();
    fixture.write("src/a.py", "A = 22\n");
    assert_eq!(compare().says("is new: test_a.A.test_a").report["comparison"], "new_failure");
    check(&fixture, &token, "S1 MET src/a.py:1").exits(1).prints("failed");
}

#[test]
fn a_check_that_changes_tracked_files_is_a_blocker() {
    let fixture = fixture();
    fixture.write("format.sh", "echo '# formatted' >> src/a.py; echo x > run.log\n").commit();
    let token = fixture.grant(&["--role", "verifier", "--check", "sh format.sh"]);
    let mutating = fixture.run(&token, "sh format.sh").says("mutation").says("blocker");
    assert_eq!(mutating.report["mutated"], serde_json::json!(["src/a.py"]));
    fixture.run(&token, "git diff").ok().prints("+# formatted");
    assert_eq!(fixture.read("src/a.py"), "A = 1\n");
    check(&fixture, &token, "All is well at src/a.py:1.\n- `sh format.sh`: passed")
        .exits(1)
        .prints("mutation");
    draft(&fixture, &token).prints("Unexpected mutation").prints("src/a.py");
}

#[test]
fn a_pass_on_an_edited_copy_is_no_evidence() {
    let mend = "echo 'A = 1' > src/a.py";
    for scripts in [vec![mend.to_owned(), SUITE.to_owned()], vec![format!("{mend} && {SUITE}")]] {
        let fixture = fixture();
        fixture.write("src/a.py", "A = 22\n").write("feature.md", "## Specs\n- S1 A is 1\n");
        let token = fixture.grant(&["--role", "verifier", "--doc", "feature.md", "--check", SUITE]);
        let mut outcomes: Vec<_> = scripts.iter().map(|script| fixture.run(&token, script).ok()).collect();
        outcomes.pop().unwrap().says("src/a.py");
        check(&fixture, &token, &format!("S1 MET src/a.py:1\n- `{SUITE}`: passed")).exits(1).prints("edited");
        draft(&fixture, &token).prints("edited copy");
    }
}

#[test]
fn held_requests_that_make_the_same_folder_can_each_be_approved() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let [a, b, again] = ["a", "b", "a"].map(|name| {
        fx.run(&worker, &format!("mkdir notes; echo {name} > notes/{name}")).held("surface").id()
    });
    fx.portero(&["approve", &a]).ok();
    fx.portero(&["approve", &b]).ok();
    fails(fx.portero(&["approve", &again])).says("notes/a has changed");
    assert_eq!(fx.read("notes/a") + &fx.read("notes/b"), "a\nb\n");
}

#[test]
fn a_mutation_is_the_checks_whatever_harmless_text_surrounds_it() {
    let fx = fixture();
    fx.write("fix.sh", "echo more >> README.md\n");
    let run = |text| fx.run_with(&["--role", "verifier", "--check", "sh fix.sh"], text).ok();
    for text in ["sh fix.sh || true", "sh fix.sh; echo $?", "ls; sh fix.sh 2>&1 | grep -c x; git status"] {
        run(text).says("unexpected mutation").lacks("no evidence");
    }
    run("echo probe >> src/a.py; sh fix.sh").says("no evidence").lacks("unexpected mutation");
}

#[test]
fn every_run_on_the_baseline_starts_from_the_commit_that_the_grant_names() {
    let fx = fixture();
    let verifier = fx.write("src/a.py", "A = 2\n").grant(&["--role", "verifier"]);
    let there = |text| fx.run_with(&["--grant", &verifier, "--on-baseline"], text).ok();
    there("echo own > probe").lacks("starts without");
    there("cat probe").prints("own");
    for edit in ["echo junk | tee src/a.py src/b.py", "echo 'A = 2' > src/a.py"] {
        there(edit).says("starts without");
        assert_eq!(there("cat src/a.py src/b.py").stdout, "A = 1\nB = 1\n");
    }
    fx.commit();
    there("cat src/a.py").prints("A = 2");
    fx.portero(&["amend", "--grant", &verifier, "--baseline", "HEAD~"]).ok();
    there("cat src/a.py").prints("A = 1");
}

#[test]
fn the_client_starts_no_second_gate_inside_a_command() {
    let fx = fixture();
    fx.write("ask.sh", format!("'{}' grant --role reader\n", fx.binary.display()));
    fx.run(&fx.worker("src/"), "sh ask.sh").exits(126).says("cannot reach the gate").lacks("pt_");
    fx.bash("sh ask.sh").ok().prints("pt_");
}
