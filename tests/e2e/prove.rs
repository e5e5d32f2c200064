//! `portero prove`, and the proof that a `completed` handoff gets by itself.

use portero_tests::{Fixture, Outcome};
use serde_json::{Value, json};

use crate::fixture;
use crate::handoff::{SUITE, check, draft, failing_test};

fn worker(fx: &Fixture, more: &[&str]) -> String {
    fx.grant(
        &[&["--role", "worker", "--surface", "src", "--surface", "tests", "--check", SUITE], more].concat(),
    )
}

fn write_test(fx: &Fixture, token: &str, head: &str, body: &str) {
    let test = format!(
        "import unittest\n{head}\nclass T(unittest.TestCase):\n    def test_new(self):\n        {body}\n"
    );
    fx.run(token, &format!("cat > tests/test_new.py <<'END'\n{test}END")).ok();
}

/// The old and the new `b.py` have one length and, most likely, one second.
fn fix_b(fx: &Fixture, token: &str, body: &str) {
    write_test(fx, token, "from src import b", body);
    fx.run(token, &format!("echo 'B = 2' > src/b.py && {SUITE}")).ok();
}

#[track_caller]
fn prove(fx: &Fixture, token: &str, verdict: &str) -> Value {
    let before = fx.bash("find . -name .git -prune -o -type f -printf '%p %C@\\n' | sort").stdout;
    let proof =
        fx.portero(&["prove", "--grant", token, "--json"]).exits(i32::from(verdict != "proved")).json();
    assert_eq!(proof["verdict"], verdict, "{proof:#}");
    assert_eq!(fx.bash("find . -name .git -prune -o -type f -printf '%p %C@\\n' | sort").stdout, before);
    proof
}

fn printed(fx: &Fixture, token: &str) -> Outcome {
    fx.portero(&["prove", "--grant", token])
}

#[test]
fn a_test_is_proved_only_if_it_fails_without_the_code() {
    let fx = fixture();
    let token = worker(&fx, &[]);
    fix_b(&fx, &token, "b.B");
    prove(&fx, &token, "unproved");
    write_test(&fx, &token, "from src import b", "self.assertEqual(b.B, 2)");
    let proof = prove(&fx, &token, "proved");
    assert_eq!(proof["checks"][0]["without_code"]["failing"], json!(["test_new.T.test_new"]));
    assert_eq!((&proof["checks"][0]["old_tests"], &proof["expectations"]), (&Value::Null, &json!([])));
    printed(&fx, &token).ok().prints("proved: ").says("without the code").lacks("import error");

    // The ledger has every run, and the worker's own record has none.
    let runs = fx
        .ledger()
        .into_iter()
        .filter(|record| record["event"] == "request" && record["detail"]["proof"].is_string());
    assert_eq!(runs.count(), 6);
    draft(&fx, &token).prints("before the latest edit").prints("RED: none");
}

#[test]
fn a_failure_to_import_is_told_apart() {
    let fx = fixture();
    let token = worker(&fx, &[]);
    write_test(&fx, &token, "from src.deep import c", "pass");
    fx.run(&token, "mkdir src/deep && echo 'C = 1' > src/deep/c.py").ok();
    assert_eq!(prove(&fx, &token, "proved")["checks"][0]["without_code"]["only_build_error"], true);
    printed(&fx, &token).prints("only on a build or import error");
}

#[test]
fn old_expectations_that_no_longer_hold_are_named() {
    let edits = [
        ("sed -i 's/assertEqual(a.A, 1)/assertTrue(a.A)/' tests/test_a.py", "test_a.A.test_a", "changed"),
        ("sed -i 's/    def test_a/    @unittest.skip(\"x\")\\n&/' tests/test_a.py", "test_a", "skipped"),
        ("rm tests/test_a.py", "test_a", "removed"),
    ];
    for (edit, test, fate) in edits {
        let fx = fixture();
        let token = worker(&fx, &["--delete", "tests"]);
        write_test(&fx, &token, "", "pass");
        fx.run(&token, &format!("echo 'A = 5' > src/a.py && {edit} && {SUITE}")).ok();
        assert_eq!(prove(&fx, &token, "unproved")["expectations"], json!([{"test": test, "fate": fate}]));
    }
}

#[test]
fn a_pass_that_rests_on_private_files_fails_and_contradicts_the_handoff() {
    let fx = fixture();
    fx.write(".gitignore", "build/\n__pycache__/\n").policy("[limits]\nprove_seconds = 0\n");
    let token = worker(&fx, &[]);
    write_test(&fx, &token, "", "self.assertEqual(open('build/out').read(), '2\\n')");
    fx.run(&token, "mkdir build && echo 2 > build/out && echo 'B = 2' > src/b.py").ok();
    fx.run(&token, SUITE).ok();
    let completed = draft(&fx, &token).prints("status: completed").prints("stayed private: build").stdout;
    check(&fx, &token, &completed).ok().prints("portero prove --grant g-1");

    assert!(prove(&fx, &token, "failed")["reason"].as_str().unwrap().contains("private build"));
    check(&fx, &token, &completed).exits(1).prints("without the worker's private files");
    draft(&fx, &token).prints("status: partial");

    fx.portero(&["amend", "--grant", &token, "--output", "build"]).ok();
    prove(&fx, &token, "proved");
    check(&fx, &token, &completed).ok().prints("proved: ");
}

#[test]
fn a_quick_check_is_proved_once_and_again_after_anybodys_edit() {
    let fx = fixture();
    let token = worker(&fx, &[]);
    fix_b(&fx, &token, "self.assertEqual(b.B, 2)");
    let proofs = || fx.ledger().iter().filter(|record| record["event"] == "proof").count();
    let completed = draft(&fx, &token).stdout;
    fx.portero(&["daemon", "stop"]).ok();
    let answer = fx.feed(&["handoff", "check", "--json", "--grant", &token], &completed).ok().json();
    assert_eq!((&answer["proof"]["verdict"], proofs()), (&json!("proved"), 1));
    check(&fx, &token, &completed.replace("completed", "partial")).ok().lacks("proved");

    fx.write("src/a.py", "A = 7\n");
    check(&fx, &token, &completed).exits(1).prints("outside the gate: src/a.py").prints("test_a.A.test_a");
    fx.write("src/a.py", "A = 1\n");
    check(&fx, &token, &completed).ok().prints("proved: ");
    assert_eq!(proofs(), 3);
}

#[test]
fn only_the_workers_own_edits_are_taken_out() {
    let fx = fixture();
    fx.write("src/b.py", "B = 1\n\n\n\nOTHER = 1\n").commit();
    let token = worker(&fx, &[]);
    write_test(&fx, &token, "from src import b", "self.assertEqual(b.OTHER, 2)");
    fx.run(&token, "sed -i 's/B = 1/B = 2/' src/b.py").ok();
    fx.write("src/b.py", "B = 2\n\n\n\nOTHER = 2\n");
    prove(&fx, &token, "unproved");
    fx.write("src/b.py", "B = 3\n\n\n\nOTHER = 2\n");
    assert!(prove(&fx, &token, "inconclusive")["reason"].as_str().unwrap().contains("src/b.py"));
}

#[test]
fn a_known_failure_neither_fails_a_proof_nor_makes_one() {
    let fx = fixture();
    failing_test(&fx, "network");
    let token = worker(&fx, &["--known-failure", "test_network"]);
    fx.run(&token, "echo 'B = 2' > src/b.py").ok();
    prove(&fx, &token, "unproved");
    write_test(&fx, &token, "from src import b", "self.assertEqual(b.B, 2)");
    prove(&fx, &token, "proved");
}

#[test]
fn no_run_sees_what_an_earlier_one_left() {
    let fx = fixture();
    let script = "set -eC; mkdir -p build; echo > build/once; echo > ~/.once; echo > \"${TMPDIR:-/tmp}/once\"; echo >> README.md; test $(wc -l < README.md) = 1\n";
    fx.write(".gitignore", "build/\n").write("README.md", "").write("once.sh", script).commit();
    let token = fx.grant(&["--role", "worker", "--surface", "src", "--check", "sh once.sh"]);
    fx.run(&token, "echo 'B = 2' > src/b.py").ok();
    prove(&fx, &token, "unproved");
}

#[test]
fn a_deleted_or_renamed_file_is_back_in_the_run_without_the_code() {
    let fx = fixture();
    let script = "! test -e src/b.py -a -e src/old/x -a -L src/link -a ! -e src/c.py";
    fx.write("src/old/x", "").write("gone.sh", script).bash("ln -s a.py src/link").ok();
    let token =
        fx.grant(&["--role", "worker", "--surface", "src", "--delete", "src", "--check", "sh gone.sh"]);
    fx.run(&token, "mv src/b.py src/c.py && rm -r src/old src/link && echo > src/old").ok();
    prove(&fx, &token, "proved");
}

#[test]
fn what_cannot_be_proved_says_why() {
    let fx = fixture();
    let unchecked = fx.worker("docs");
    printed(&fx, &unchecked).exits(1).prints("inconclusive").prints("--check");
    printed(&fx, &fx.grant(&["--role", "verifier"])).exits(2).says("changes nothing");
    fx.run(&unchecked, "portero prove").exits(126);
    fx.portero(&["close", "--grant", &unchecked]).ok();
    printed(&fx, &unchecked).exits(2).says("closed");

    fx.policy("[limits]\ntimeout_seconds = 1\n");
    let slow = fx.grant(&["--role", "worker", "--surface", "src", "--check", "sleep 60"]);
    printed(&fx, &slow).exits(1).prints("inconclusive").prints("timeout");
}

#[test]
fn a_check_starts_where_it_means_what_the_worker_ran() {
    for (check, ran) in [
        ("cd src && grep 2 b.py", "grep 2 b.py"),
        ("grep 2 src/b.py", "cd .. && grep 2 src/b.py"),
        ("grep 2 b.py", "grep 2 b.py"),
    ] {
        let fx = fixture();
        let token = fx.grant(&["--role", "worker", "--surface", "src", "--check", check]);
        let text = format!("echo 'B = 2' > b.py && {ran}");
        Outcome::fed(
            fx.command(&["run", "--grant", &token, "-c", &text]).current_dir(fx.project.join("src")),
            "",
        )
        .ok();
        prove(&fx, &token, "proved");
    }
}

#[test]
fn a_check_has_the_toolchain_that_the_worker_ran_it_with() {
    let mut fx = fixture();
    fx.write("tools/bin/suite", "#!/bin/sh\ngrep -q 2 src/b.py\n")
        .write("tools/bin/activate", "export PATH=$PWD/tools/bin:$PATH\n");
    fx.bash("chmod +x tools/bin/suite").ok();
    let token = fx.grant(&["--role", "worker", "--surface", "src", "--check", "suite"]);
    fx.run(&token, "echo 'B = 2' > src/b.py && source tools/bin/activate && suite").ok();
    prove(&fx, &token, "proved");

    let (own, tools) = (fx.env["PATH"].clone(), fx.project.join("tools/bin"));
    fx.set("PATH", format!("{}:{own}", tools.display())).run(&token, "suite").ok();
    fx.set("PATH", own).portero(&["daemon", "stop"]).ok();
    prove(&fx, &token, "proved");
}

#[test]
fn the_step_after_a_known_failure_is_run_too() {
    let fx = fixture();
    failing_test(&fx, "network");
    let check = format!("{SUITE} && grep -q 2 src/b.py");
    let token = fx.grant(&[
        "--role",
        "worker",
        "--surface",
        "src",
        "--check",
        &check,
        "--known-failure",
        "test_network",
    ]);
    prove(&fx, &token, "failed");
    fx.run(&token, "echo 'B = 2' > src/b.py").ok();
    prove(&fx, &token, "proved");
}
