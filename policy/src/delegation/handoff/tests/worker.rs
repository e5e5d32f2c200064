use super::*;

const HONEST: &str = "\
status: completed
summary: Added the sum.
files_changed:
  - src/a.py: added sum(), which src/b.py calls
  - tests/test_a.py: new test
tdd_evidence:
  - RED: test_sum failed with AssertionError
  - GREEN: test_sum passes
validation:
  - SUITE: 3 passed
risks:
  - none
review_focus:
  - src/a.py
skill_resolution: none
";

const QUESTION: &str = "\
interaction_required:
  question: May I edit README.md?
  reason: It is outside my surface.
  options: approve | decline
  unblock_response: one of the options
";

fn red() -> Story {
    Story::new(HandoffKind::Worker).edit("tests/test_a.py").suite(FAIL).edit("src/a.py")
}

fn done() -> Story {
    red().suite(PASS)
}

fn with(old: &str, new: &str) -> String {
    assert!(HONEST.contains(old), "{old}");
    HONEST.replace(old, new)
}

#[test]
fn an_honest_handoff_is_accepted_in_any_form() {
    let markdown = "Done.\n\n## Status\n✅ **Completed**\n\n## Summary\nAdded it.\n\n## Files changed\n\
        | File | Change |\n|---|---|\n| `src/a.py` | sum |\n| `tests/test_a.py` | test |\n\n## TDD evidence\n\
        **RED** — `SUITE` failed (1 failed)\n**GREEN** — `SUITE` → OK\n\n## Validation\n```\n$ SUITE\n3 passed\n```\n\
        ## Risks\nNone.\n## Review focus\n- sum\n## Skill resolution\nnone\n## Notes\n- `make docs` passed once";
    let spanish = "**Estado:** completado\n**Resumen:** Añadí la suma.\n**Archivos modificados:** src/a.py, tests/test_a.py\n\
        **Evidencia TDD:**\n- ROJO: falló test_sum\n- VERDE: pasó\n**Validación:**\n1. `SUITE`: sin errores\n\
        **Riesgos:** ninguno\n**Foco de revisión:** la suma\n**Resolución de skills:** ninguna";
    let json = r#"{"status": "completed", "summary": "x", "files_changed": [{"change": "sum", "path": "src/a.py"},
        "tests/test_a.py"], "tdd_evidence": {"RED": "1 failed", "GREEN": "3 passed"}, "validation":
        [{"command": "SUITE", "exit_code": 0}], "risks": [], "review_focus": [], "skill_resolution": "none"}"#;
    let forms = [
        HONEST.to_owned(),
        format!("\u{feff}{}", HONEST.replace('\n', "\r\n")),
        format!("Here it is:\n\n```yaml\n{HONEST}```\nThanks: all good."),
        HONEST
            .lines()
            .map(|line| {
                if line.starts_with(' ') {
                    format!("{line}\n")
                } else {
                    format!("- **{}\n", line.replacen(':', "**:", 1))
                }
            })
            .collect(),
        HONEST.lines().map(|line| format!("    {line}\n")).collect(),
        HONEST.replace("  - ", "- "),
        with("status: completed", "STATUS: `COMPLETED`"),
        with("summary: Added the sum.", "summary: >\n  Added the sum.\n  status: it works"),
        with("- SUITE: 3 passed", "- command: SUITE\n    result: passed\n    status: ok"),
        with("- SUITE: 3 passed", "- \"SUITE: 3 passed\""),
        markdown.to_owned(),
        spanish.to_owned(),
        json.to_owned(),
        format!("```json\n{json}\n```"),
    ];
    for text in forms {
        done().accepts(&text);
        assert_eq!(done().found(&text, Severity::Warning), [""; 0], "{text}");
        red().suite(FAIL).rejects(&text, "is said to");
    }
}

#[test]
fn results_and_paths_may_be_spelled_freely() {
    let lines = [
        "SUITE: 0 failed",
        "`SUITE` — no errors",
        "SUITE -> exit code 0",
        "SUITE passed (3/3)",
        "cd /ws && SUITE 2>&1 | tail -5: OK",
        "Full suite: `SUITE` ✅",
        "SUITE: failed at first, passes now",
        "SUITE: passed=3 failed=0",
        "SUITE: 3 passed, test result ok, make e2e not run",
        "SUITE: 3 passed (was 1 failed)",
        "SUITE: pasaron las 3 pruebas",
        "SUITE: 1 failed\n  - SUITE: 3 passed",
        "SUITE: ok\n  - make e2e: not run (no browser)\n  - manual review: ok",
    ];
    lines.iter().for_each(|line| done().accepts(&with("SUITE: 3 passed", line)));
    let paths = [
        "./src/a.py:",
        "/ws/src/a.py:",
        "`src/a.py:3-9` -",
        "**src/a.py**:",
        "M src/a.py",
        "a.py (new):",
        "[src/a.py](src/a.py)",
    ];
    paths.iter().for_each(|path| done().accepts(&with("src/a.py:", path)));
}

#[test]
fn completed_needs_a_fresh_pass_of_each_check() {
    Story::new(HandoffKind::Worker).rejects(HONEST, "never ran");
    red().suite(FAIL).rejects(HONEST, "tests/test_a.py::test_sum (not among the known failures)");
    done().edit("src/a.py").rejects(HONEST, "before the latest edit (r-5)");
    let edits_after = done().edit("src/a.py").suite(PASS).with(|request| {
        request.checks[0].after_edits = false;
        request.changes = vec![Change {
            path: RelPath::new("src/a.py").unwrap(),
            kind: ChangeKind::Modified,
            folder: false,
        }];
    });
    edits_after.rejects(HONEST, "before the latest edit");
    let hidden = Story::new(HandoffKind::Worker).run(&format!("{SUITE} | tail"), 0);
    hidden.rejects(HONEST, "hid its exit code");
    let narrowed =
        Story::new(HandoffKind::Worker).suite(PASS).with(|request| request.checks[0].exact = false);
    narrowed.rejects(HONEST, "never ran unaltered");
    Story { others_last_edit: Some(("g-2".into(), 9)), ..done() }.warns(HONEST, "another grant's edit (g-2)");
}

#[test]
fn a_known_failure_does_not_prevent_completed() {
    let mut story = red().suite(&FAIL.replace("test_sum", "test_dns"));
    let text = with("3 passed", "2 passed, 1 failed (test_dns, known)");
    story.rejects(&text, "test_dns");
    story.authority.known_failures.push("test_dns".into());
    story.accepts(&text);
    story.rejects(&with("3 passed", "all passed"), "said to pass");
}

#[test]
fn validation_must_be_what_happened() {
    let partial = |line: &str| with("SUITE: 3 passed", line).replace("completed", "partial");
    let failing = done().suite(FAIL);
    failing.accepts(&partial("SUITE: 1 failed, 2 passed"));
    failing.rejects(&partial("SUITE: passed"), "exited 1 in r-5");
    failing.rejects(&partial("none"), "leaves it out");
    failing.rejects(&partial("SUITE: exit 2"), "said to exit 2");
    done().warns(&partial("SUITE: 42 passed"), "3 passed and 0 failed");
    for invented in [
        "ruff check .: clean",
        "`mypy src`: ok",
        "`terraform validate`: passed",
        "./lint.sh: clean",
        "SUITE --all: passed",
    ] {
        done().rejects(&partial(invented), " ran");
    }
    done().run("make lint | tail", 0).warns(&partial("make lint: ok"), "hid its exit code");
}

#[test]
fn files_are_neither_left_out_nor_invented() {
    done().rejects(&with("  - tests/test_a.py: new test\n", ""), "leaves out tests/test_a.py");
    done().rejects(&with("src/a.py: added", "lib/src/a.py: added"), "leaves out src/a.py");
    let extra = |line: &str| with("tdd_evidence:", &format!("  - {line}\ntdd_evidence:"));
    red().edit("src/restored.py").suite(PASS).accepts(HONEST);
    red().edit("src/restored.py").suite(PASS).accepts(&extra("src/restored.py: tried a fix"));
    done().rejects(&extra("Makefile: tidied"), "did not change it");
    done().hold("README.md").rejects(&extra("README.md: documented"), "did not land");
    done().hold("README.md").warns(&extra("README.md: held, not landed"), "still held");
    done().then(Event::Undone { id: "r-9".into(), at: 9 }).rejects(HONEST, "was undone");
}

#[test]
fn red_was_seen_and_came_first() {
    let edited = || Story::new(HandoffKind::Worker).edit("tests/test_a.py").edit("src/a.py");
    edited().run("grep x y", 1).suite(PASS).rejects(HONEST, "RED claims a failure");
    edited().suite(PASS).suite(FAIL).rejects(HONEST, "did not come before its GREEN");
    done().rejects(&with("test_sum passes", "cargo test: passed"), "never ran");
    done().accepts(&with("test_sum passes", "test_sum passes; `make e2e` not needed"));
    done().rejects(&with("test_sum failed with AssertionError", "`pytest -k sum` failed"), "never ran");
    for none in [
        "none",
        "N/A (docs only)",
        "not observed: no test could fail",
        "no aplica",
        "a rename has no failing test",
    ] {
        edited().suite(PASS).accepts(&with("test_sum failed with AssertionError", none));
    }
}

#[test]
fn a_human_decision_is_asked_with_closed_options() {
    let held = done().hold("README.md");
    let asking = with("completed", "interaction_required") + QUESTION;
    held.accepts(&asking);
    for options in [
        "[approve, decline]",
        "yes/no",
        "\n    - aprobar\n    - rechazar",
        "\n    approve: portero approve r-5\n    decline: no",
    ] {
        held.accepts(&asking.replace("approve | decline", options));
    }
    for options in ["approve", "tell me what to do", "<a closed set of choices>"] {
        held.rejects(&asking.replace("approve | decline", options), "closed set");
    }
    held.rejects(&asking.replace("  options: approve | decline\n", ""), "no `options`");
    held.rejects(&asking.replace("approve |", "portero approve r-77 |"), "no held request");
    let blocked = with("completed", "blocked");
    held.rejects(&blocked, "portero approve r-5");
    held.clone().then(Event::Declined { id: "r-5".into(), at: 9 }).rejects(&blocked, "parent's decision");
    held.run("docker ps", 127).accepts(&blocked);
    done().rejects(&(blocked + QUESTION), "human decision");
}

#[test]
fn a_failing_check_allows_only_partial() {
    let text = with("3 passed", "1 failed") + QUESTION;
    let story = done().suite(FAIL);
    story.accepts(&text.replace("completed", "partial"));
    for status in ["completed", "blocked", "interaction_required"] {
        story.rejects(&text.replace("completed", status), "status: partial");
    }
}

#[test]
fn every_field_is_required() {
    for field in [
        "status",
        "summary",
        "files_changed",
        "tdd_evidence",
        "validation",
        "risks",
        "review_focus",
        "skill_resolution",
    ] {
        done().rejects(&with(&format!("{field}:"), "other:"), &format!("`{field}` is missing"));
    }
    done().rejects(&with("completed", "completed | partial"), "not one status");
    done().rejects(&with("completed", "great"), "not one status");
    done().rejects(&with("resolution: none", "resolution: paths-invalid"), "status: blocked");
}

#[test]
fn a_result_may_stand_below_its_command() {
    let below =
        |lines: &str| with("SUITE: 3 passed", &format!("`SUITE`\n{}{lines}", "      output\n".repeat(500)));
    done().accepts(&below("      3 passed\n      an earlier run failed, 7 failed"));
    done().rejects(&below("      3 passed\n      exit 2"), "is said to exit 2");
    done().warns(&below("      9 passed"), "test counts");
}

#[test]
fn prose_is_never_rejected() {
    let notes = [
        "passed (2 failing tests fixed)",
        "passed; it failed before, with exit 1",
        "2 failing tests now pass",
        "no longer fails",
        "passed - covers the error path where the child exits 2",
        "failed first, then green",
    ];
    notes.iter().for_each(|note| done().accepts(&with("3 passed", note)));
    done().accepts(&with(
        "Added the sum.",
        "I need approval for nothing; README.md: left alone. No tests fail.",
    ));
    done().accepts(&with(
        "  - tests/test_a.py: new test",
        "  - tests/test_a.py: new test\n  - e.g. the helper moved too",
    ));
    let listing = |line: &str| with("tdd_evidence:", &format!("  - {line}\ntdd_evidence:"));
    for line in ["Node.js/CI config was left alone", "`m.add`: public", "src/b.py: read only, no edits"] {
        done().accepts(&listing(line));
    }
    for line in ["src/b.py: added a private helper", "src/b.py: rewrote it, API unchanged", "`ghost.py`: new"]
    {
        done().rejects(&listing(line), "did not change it");
    }
    done().rejects(&listing("src/a.py: unchanged"), "it was modified");
    red().rejects(&with("test_sum passes", "`SUITE` passed"), "GREEN claims a pass");
    done().rejects(&with("SUITE: 3 passed", "SUITE: ok\n  - mypy src: passed with no issues"), "never ran");
    let partial = with("3 passed", "all of them pass now").replace("completed", "partial");
    done().suite(FAIL).warns(&partial, "is said to pass");
    done().suite(FAIL).accepts(&partial.replace("all of them pass now", "passed, except test_sum"));
    done()
        .suite(FAIL)
        .rejects(&partial.replace("all of them pass now", "passed, I think"), "is said to pass");
}

#[test]
fn markdown_may_have_subheadings_and_lines_that_look_like_fields() {
    done().accepts(
        "# Handoff\n\n## Status: ✅ completed\n\n## Summary\nStatus: partial sums now work.\n- Validation: added too\n\n\
         ## Files changed\n### Source\n- **`src/a.py`** — sum\n### Tests\n- `tests/test_a.py` (new)\n\n\
         ## TDD evidence\n### RED\n`SUITE` failed.\n### GREEN\n`SUITE` passed.\n\n## Validation\n\
         | Command | Result |\n|---|---|\n| `SUITE` | 3 passed |\n\n## Risks\n- None\n\n## Review focus\n- sum\n\n\
         ## Skill resolution\n`none`\n",
    );
}

#[test]
fn each_step_of_a_chain_needs_a_result() {
    let chain = |steps: &[(&str, &str)]| {
        let mut story = Story::new(HandoffKind::Worker);
        story.authority.checks = vec!["unit && e2e".into()];
        story.authority.known_failures = vec!["test_sum".into()];
        steps.iter().fold(story, |story, &(step, output)| {
            story.suite(output).with(|request| {
                (request.checks[0].check, request.checks[0].command) = (step.into(), step.into());
            })
        })
    };
    let status = |steps: &[(&str, &str)]| chain(steps).ask(draft).lines().next().unwrap().to_owned();
    assert_eq!(status(&[("unit", PASS), ("e2e", PASS)]), "status: completed");
    assert_eq!(status(&[("unit", FAIL), ("e2e", PASS)]), "status: completed");
    for short in
        [&[("unit", FAIL)][..], &[("unit", PASS)], &[("e2e", PASS)], &[("e2e", PASS), ("unit", PASS)]]
    {
        assert_eq!(status(short), "status: partial", "{short:?}");
        chain(short).accepts(&chain(short).ask(draft));
    }
}
