//! What the gate records of a check, and what it will not conclude from that.

use portero_tests::Fixture;

use crate::fixture;
use crate::handoff::{SUITE, check, draft, failing_test};

fn worker(fx: &Fixture, checks: &[&str], more: &[&str]) -> String {
    fx.policy("[limits]\nprove_seconds = 0\n");
    let checks = checks.iter().flat_map(|check| ["--check", check]);
    fx.grant(&Vec::from_iter(
        ["--role", "worker", "--surface", "src", "--surface", "tests"]
            .into_iter()
            .chain(checks)
            .chain(more.iter().copied()),
    ))
}

#[test]
fn checks_count_in_one_chain_after_their_set_up_and_an_edit() {
    let fx = fixture();
    fx.write("env.sh", "export MODE=dev\n").write("t.sh", "test $MODE = dev\n");
    let token = worker(&fx, &["source env.sh && sh t.sh", &format!("source env.sh && {SUITE}")], &[]);
    fx.run(&token, &format!("source env.sh && sh t.sh && {SUITE} && echo 'B = 3' > src/b.py")).ok();
    draft(&fx, &token).prints("status: partial").prints("before the latest edit");
    fx.run(&token, &format!("echo 'B = 2' > src/b.py && source env.sh && sh t.sh && {SUITE}")).ok();
    draft(&fx, &token).prints("status: completed");
}

#[test]
fn an_added_variable_makes_it_another_command() {
    let fx = fixture();
    fx.write("t.sh", "test -n \"$SKIP\" || grep -q 2 src/b.py\n");
    let token = worker(&fx, &["sh t.sh"], &[]);
    for text in ["SKIP=1 sh t.sh", "export SKIP=1; sh t.sh", "env SKIP=1 sh t.sh"] {
        fx.run(&token, text).ok().says("does not count as the check");
        draft(&fx, &token).prints("status: partial").prints("never ran unaltered");
    }
    fx.run(&token, "echo 'B = 2' > src/b.py; timeout 60 sh t.sh").ok().lacks("does not count");
    draft(&fx, &token).prints("status: completed");
}

#[test]
fn a_known_failure_excuses_no_step_that_never_ran() {
    let fx = fixture();
    failing_test(&fx, "dns");
    let token = worker(
        &fx,
        &[&format!("{SUITE} && true"), &format!("sh -c '{SUITE} && true'")],
        &["--known-failure", "test_dns"],
    );
    fx.run(&token, &format!("{SUITE} && true")).exits(1);
    draft(&fx, &token).prints("status: partial").prints("`true` did not run");
    fx.run(&token, &format!("{SUITE}; true; sh -c '{SUITE} && true'")).exits(1);
    draft(&fx, &token).prints("status: partial").lacks("did not run").prints("kept other tests from running");
}

#[test]
fn a_failure_that_the_gate_caused_spends_no_correction() {
    for (script, is_gates) in
        [("import os; os.environ['API_TOKEN']", true), ("import os; os.environ['MODE']", false)]
    {
        let mut fx = fixture();
        fx.set("API_TOKEN", "hunter22hunter22").write("t.py", script);
        let token = worker(&fx, &["python3 t.py"], &[]);
        for round in 0..3 {
            fx.run(&token, &format!("echo {round} >> src/b.py; python3 t.py")).exits(1);
        }
        let drafted =
            draft(&fx, &token).prints(if is_gates { "status: blocked" } else { "status: partial" }).stdout;
        check(&fx, &token, &drafted.replace("status: partial", "status: blocked"))
            .exits(i32::from(!is_gates));
        fx.run(&token, "echo more >> src/b.py").exits(if is_gates { 0 } else { 126 });
    }
}

#[test]
fn a_known_failures_complaint_is_no_obstacle_to_another_test() {
    let fx = fixture();
    fx.write(
        "tests/test_dns.py",
        "import unittest\nclass T(unittest.TestCase):\n    def test_dns(self): self.fail('no .env')\n",
    );
    for (known, status) in [("test_dns", "status: partial"), ("test_other", "status: blocked")] {
        let token = worker(&fx, &[SUITE], &["--known-failure", known]);
        fx.run(&token, &format!("echo 'A = 22' > src/a.py; {SUITE}")).exits(1);
        draft(&fx, &token).prints(status);
        fx.portero(&["close", "--grant", &token]).ok();
    }
}

#[test]
fn anybodys_later_change_is_a_warning_and_a_by_product_is_none() {
    let fx = fixture();
    fx.write(".gitignore", "*.log\n").commit();
    let token = worker(&fx, &[SUITE], &[]);
    for (change, is_told) in
        [("echo x > run.log; git status", false), ("echo x > notes", true), ("rm docs/guide.md", true)]
    {
        fx.run(&token, &format!("echo '# more' >> src/b.py && {SUITE}")).ok();
        fx.portero(&["daemon", "stop"]).ok();
        fx.bash(change).ok();
        assert_eq!(draft(&fx, &token).stdout.contains("outside the gate"), is_told, "{change}");
    }
}

#[test]
fn compare_reads_the_output_and_is_a_workers_preserve_evidence() {
    let fx = fixture();
    fx.write("t.sh", "echo broken: old; grep -q 1 src/b.py || echo broken: new; exit 1\n").commit();
    let commit = fx.bash("git rev-parse HEAD").stdout.trim().to_owned();
    let token = worker(&fx, &["sh t.sh"], &[]);
    let compare = |text| fx.run_with(&["--grant", &token, "--compare"], text);
    assert_eq!(compare("sh t.sh").says("pre-existing").report["comparison"], "old_failure");
    fx.run(&token, "echo 'B = 2' > src/b.py").ok();
    assert_eq!(compare("sh t.sh").lacks("pre-existing").says("broken: new").report["comparison"], "unknown");
    assert_eq!(compare("cat src/b.py; false").report["comparison"], "unknown");
    let (same, other) = (compare("cat src/a.py; pwd").ok().report, compare("cat src/b.py").ok().report);
    assert_eq!([&same["output"], &other["output"], &same["baseline_commit"]], ["same", "different", &commit]);
    draft(&fx, &token)
        .prints(&format!(
            "PRESERVE: `cat src/a.py; pwd` has the same exit code and output as on the baseline {commit:.12}"
        ))
        .prints("PRESERVE: `cat src/b.py` passes, but prints something else");
}

#[test]
fn a_task_names_its_baseline() {
    let fx = fixture();
    fx.write("src/a.py", "A = 22\n").commit();
    let task = format!("Baseline: HEAD~1\n## Verification\n- `{SUITE}`\n");
    let token =
        fx.feed(&["grant", "--role", "verifier", "--task", "-"], task).ok().says("baseline: HEAD~1").stdout;
    assert_eq!(
        fx.run_with(&["--grant", token.trim(), "--compare"], SUITE).report["comparison"],
        "new_failure"
    );
}

#[test]
fn the_draft_asks_about_what_waits() {
    let fx = fixture();
    let token = worker(&fx, &[SUITE], &[]);
    fx.run(&token, &format!("echo 'B = 2' > src/b.py && {SUITE}")).ok();
    fx.run(&token, "git stash").exits(126);
    draft(&fx, &token).prints("status: completed");
    fx.run(&token, "touch src/stray").ok();
    fx.run(&token, "rm src/stray").exits(126);
    fx.portero(&["status"]).prints("--delete");
    fx.portero(&["revert", "--grant", &token, "src/stray"]).ok();
    fx.portero(&["status"]).lacks("--delete");
    draft(&fx, &token).lacks("stray");
    let offered = fx.run(&token, "mypy src").exits(126).id();
    draft(&fx, &token).prints(&format!("approve: portero approve {offered}"));
    let held = ["README.md", "docs/guide.md"]
        .map(|path| fx.run(&token, &format!("echo more >> {path}")).held("surface").id());
    fx.run(&token, "git stash").exits(126);
    draft(&fx, &token).prints(&format!("approve: portero approve {}", held.join(" ")));
}

#[test]
fn red_is_the_failure_of_the_workers_own_test() {
    let fx = fixture();
    fx.write("t.sh", "test -e ready && sh tests/t.sh\n").write("tests/t.sh", "");
    let token = worker(&fx, &["sh t.sh"], &[]);
    fx.run(&token, "sh t.sh").exits(1);
    fx.write("ready", "").run(&token, "echo 'grep -q 2 src/b.py' > tests/t.sh").ok();
    let red = fx.run(&token, "sh t.sh").exits(1).id();
    fx.run(&token, "echo 'B = 3' > src/b.py; sh t.sh").exits(1);
    fx.run(&token, "echo 'B = 2' > src/b.py; sh t.sh").ok();
    draft(&fx, &token).prints(&format!("RED: `sh t.sh` failed (exit 1) in {red}\n"));
}
