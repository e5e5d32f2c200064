//! Handoffs, drafted from what really ran and checked against it.

use portero_tests::{Fixture, Outcome};

use crate::fixture;

pub const SUITE: &str = "python3 -m unittest discover -s tests";

fn worker(fixture: &Fixture, more: &[&str]) -> String {
    fixture.grant(
        &[&["--role", "worker", "--surface", "src", "--surface", "tests", "--check", SUITE], more].concat(),
    )
}

pub fn check(fixture: &Fixture, token: &str, text: &str) -> Outcome {
    fixture.feed(&["handoff", "check", "--grant", token], text)
}

/// The draft, which must pass as it stands.
#[track_caller]
pub fn draft(fixture: &Fixture, token: &str) -> Outcome {
    let draft = fixture.portero(&["handoff", "draft", "--grant", token]).ok();
    check(fixture, token, &draft.stdout).ok();
    draft
}

fn handoff(status: &str, files: &str, validation: &str) -> String {
    format!(
        "status: {status}\nsummary: Changed B.\nfiles_changed: {files}\ntdd_evidence:\n  - RED: none\n  - GREEN: none\n\
         validation:\n  - {validation}\nrisks: none\nreview_focus: B\nskill_resolution: none\n"
    )
}

pub fn failing_test(fixture: &Fixture, name: &str) {
    let test = format!(
        "import unittest\nclass T(unittest.TestCase):\n    def test_{name}(self):\n        self.fail()\n"
    );
    fixture.write(format!("tests/test_{name}.py"), test);
}

const QUESTION: &str = "interaction_required:\n  question: May I edit README.md?\n  reason: It is outside my surface.\n  \
                        options: approve | decline\n  unblock_response: one of the options\n";

#[test]
fn an_unrelated_failure_in_the_required_suite_allows_only_partial() {
    let fixture = fixture();
    failing_test(&fixture, "unrelated");
    let token = worker(&fixture, &[]);
    let focused = format!("{SUITE} -p test_a.py");
    fixture.run(&token, "echo 'B = 2' > src/b.py").ok();
    fixture.run(&token, &focused).ok();
    fixture.run(&token, SUITE).exits(1);

    let both = format!("{focused}: passed\n  - {SUITE}: failed on test_unrelated");
    check(&fixture, &token, &handoff("partial", "src/b.py", &both)).ok();
    check(&fixture, &token, &handoff("completed", "src/b.py", &both))
        .exits(1)
        .prints("test_unrelated")
        .prints("partial");
    check(&fixture, &token, &handoff("blocked", "src/b.py", &both)).exits(1).prints("partial");
    check(&fixture, &token, &(handoff("interaction_required", "src/b.py", &both) + QUESTION))
        .exits(1)
        .prints("partial");
    check(&fixture, &token, &handoff("partial", "src/b.py", &format!("{focused}: passed")))
        .exits(1)
        .prints("validation");
    draft(&fixture, &token).prints("status: partial").prints(&format!("  - {SUITE}: failed"));
}

#[test]
fn a_file_outside_the_surface_is_a_question_and_both_answers_work() {
    for answer in ["approve", "decline"] {
        let fixture = fixture();
        let token = worker(&fixture, &[]);
        let held = fixture.run(&token, "echo more >> README.md").held("surface").says("interaction_required");
        let id = held.id();
        held.says("README.md").says(&format!("portero approve {id}")).says(&format!("portero decline {id}"));
        let not_run = format!("{SUITE}: not run");
        check(&fixture, &token, &handoff("blocked", "none", &not_run))
            .exits(1)
            .prints("interaction_required");
        check(&fixture, &token, &handoff("interaction_required", "none", &not_run))
            .exits(1)
            .prints("options");
        check(&fixture, &token, &(handoff("interaction_required", "none", &not_run) + QUESTION)).ok();
        draft(&fixture, &token)
            .prints("status: interaction_required")
            .prints("README.md")
            .prints(&format!("portero {answer} {id}"));

        fixture.portero(&[answer, &id]).ok();
        fixture.run(&token, SUITE).ok();
        let approved = answer == "approve";
        assert_eq!(fixture.read("README.md").contains("more"), approved);
        assert_eq!(
            draft(&fixture, &token).prints("status: completed").stdout.contains("README.md"),
            approved
        );
        check(&fixture, &token, &handoff("completed", "README.md", &format!("{SUITE}: ok")))
            .exits(i32::from(!approved));
        fixture.run(&token, "echo again >> README.md").exits(if approved { 0 } else { 126 });
    }
}

#[test]
fn completed_needs_the_checks_own_pass_after_the_last_edit() {
    let fixture = fixture();
    let token = worker(&fixture, &[]);
    let completed = handoff("completed", "src/a.py", &format!("{SUITE}: OK"));
    fixture.run(&token, "echo 'A = 22' > src/a.py").ok();
    check(&fixture, &token, &completed).exits(1).prints("never ran");
    for dressed in
        [format!("cd . && {SUITE} 2>&1 | tail -3"), format!("{SUITE} || true"), format!("{SUITE}; echo done")]
    {
        fixture.run(&token, &dressed).ok();
        check(&fixture, &token, &completed).exits(1).prints("exited 1");
    }
    fixture.run(&token, &format!("echo 'A = 1' > src/a.py && {SUITE} 2>&1 | tail -3")).ok();
    check(&fixture, &token, &completed).ok();
    check(&fixture, &token, &format!("\u{feff}```yaml\n{completed}```\n").replace('\n', "\r\n")).ok();
    check(&fixture, &token, &completed.replace(": OK", ": 9 passed"))
        .ok()
        .prints("warning")
        .prints("1 passed");
    fixture.run(&token, &format!("{SUITE} && echo '# late' >> src/a.py")).ok();
    check(&fixture, &token, &completed).exits(1).prints("before the latest edit");
}

#[test]
fn red_and_green_come_from_the_record() {
    let fixture = fixture();
    let token = worker(&fixture, &[]);
    fixture.run(&token, SUITE).ok();
    let claimed =
        handoff("partial", "none", &format!("{SUITE}: OK")).replace("RED: none", "RED: test_a failed");
    check(&fixture, &token, &claimed).exits(1).prints("RED");
    fixture.run(&token, "sed -i 's/a.A, 1/a.A, 22/' tests/test_a.py").ok();
    let red = fixture.run(&token, SUITE).exits(1).id();
    fixture.run(&token, "echo 'A = 22' > src/a.py").ok();
    fixture.run(&token, SUITE).ok();
    let drafted = draft(&fixture, &token)
        .prints("status: completed")
        .prints(&format!("test_a.A.test_a` in {red}"))
        .stdout;
    check(&fixture, &token, &drafted.replace("  - src/a.py: modified\n", ""))
        .exits(1)
        .prints("leaves out src/a.py");
    check(&fixture, &token, &drafted.replace("files_changed:\n", "files_changed:\n  - src/b.py: x\n"))
        .exits(1)
        .prints("src/b.py");
}

#[test]
fn a_known_failure_is_excused_and_a_further_one_is_not() {
    let fixture = fixture();
    failing_test(&fixture, "network");
    let token = worker(&fixture, &["--known-failure", "test_network"]);
    let completed = handoff("completed", "none", &format!("{SUITE}: fails only on the known test_network"));
    fixture.run(&token, SUITE).exits(1);
    check(&fixture, &token, &completed).ok();
    draft(&fixture, &token).prints("status: completed").prints("known environmental failure");
    failing_test(&fixture, "further");
    fixture.run(&token, SUITE).exits(1);
    check(&fixture, &token, &completed).exits(1).prints("test_further");
}

#[test]
fn a_pass_before_another_grants_edit_is_a_warning() {
    let fixture = fixture();
    let (token, other) = (worker(&fixture, &[]), fixture.worker("docs"));
    fixture.run(&token, SUITE).ok();
    let completed = handoff("completed", "none", &format!("{SUITE}: OK"));
    check(&fixture, &token, &completed).ok().lacks("another grant");
    fixture.run_with(&["--role", "worker", "--surface", "README.md"], "echo more >> README.md").ok();
    check(&fixture, &token, &completed).ok().prints("another grant");
    fixture.run(&token, SUITE).ok();
    check(&fixture, &token, &completed).ok().lacks("another grant");
    fixture.run(&other, "echo more >> docs/guide.md").ok();
    check(&fixture, &token, &completed).ok().prints("another grant");
    fixture.portero(&["daemon", "stop"]).ok();
    let answer = fixture.feed(&["handoff", "check", "--json", "--grant", &token], &completed).ok().json();
    assert_eq!((&answer["supported"], &answer["findings"][0]["severity"]), (&true.into(), &"warning".into()));
}

#[test]
fn the_draft_names_generated_files_and_amend_lands_them() {
    let fixture = fixture();
    fixture.write(".gitignore", "generated/\n");
    let token = worker(&fixture, &[]);
    fixture.run(&token, "mkdir generated && echo schema > generated/api.json").ok();
    let drafted = draft(&fixture, &token).prints("stayed private").stdout;
    assert!(!fixture.exists("generated"));
    let offer = drafted.lines().find_map(|line| line.split_once("portero amend")).unwrap().1;
    fixture.bash(&format!("'{}' amend {offer}", fixture.binary.display())).ok();
    assert_eq!(fixture.read("generated/api.json"), "schema\n");
    draft(&fixture, &token).prints("generated/api.json").lacks("stayed private");
}

#[test]
fn a_verifier_gives_each_spec_one_verdict_with_real_evidence() {
    let fixture = fixture();
    fixture.write("feature.md", "## Specs\n- S1 A is 1\n- S2 B is 1\n## Log\n- S3 was dropped\n");
    let token = fixture.grant(&["--role", "verifier", "--doc", "feature.md", "--check", SUITE]);
    let honest = format!("S1 MET src/a.py:1\n| S2 | met | `b.py:1` |\n\nCommands:\n- `{SUITE}`: OK\n");
    fixture.run(&token, &format!("{SUITE} -k test_a")).ok();
    check(&fixture, &token, &honest).exits(1).prints("unaltered");
    fixture.run(&token, SUITE).ok();
    check(&fixture, &token, &honest).ok().prints("left out");
    check(&fixture, &token, &honest.replace("| S2 | met |", "")).exits(1).prints("S2 has no verdict");
    check(&fixture, &token, &honest.replace("a.py:1", "a.py:2")).exits(1).prints("src/a.py:2");
    check(&fixture, &token, &format!("{honest}- `make lint`: OK\n")).exits(1).prints("never ran");
    check(&fixture, &token, &("Filler words. ".repeat(1000) + "\n" + &honest)).exits(1).prints("size limit");
    draft(&fixture, &token).prints("S2: unverified").lacks("S3");
}

#[test]
fn an_explorer_cites_only_what_it_can_read() {
    let fixture = fixture();
    fixture.write("feature.md", "## Specs\n- S1\n## Log\n- aside\n");
    let token = fixture.grant(&["--role", "explorer", "--doc", "feature.md"]);
    let absolute = format!("{}/tests/test_a.py:8", fixture.project.display());
    check(&fixture, &token, &format!("A is set at ./src/a.py:1 and tested at {absolute}; see feature.md:2."))
        .ok();
    for unseen in ["src/c.py:1", "c.py:1", "feature.md:4", ".env:1"] {
        check(&fixture, &token, &format!("See {unseen}.")).exits(1).prints(unseen);
    }
    check(&fixture, &token, "").exits(1).prints("empty");
    check(&fixture, &token, &"x".repeat((1 << 20) + 1)).exits(2).says("1 MiB");
}
