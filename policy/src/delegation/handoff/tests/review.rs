use super::*;

const HONEST: &str = "S1 MET - src/a.py:3\n- S2: met - src/b.py:4-20\n\nCommands run:\n- `SUITE`: 3 passed\n";

fn verified() -> Story {
    Story::new(HandoffKind::Verifier).suite(PASS)
}

#[test]
fn verdicts_are_read_in_any_form() {
    let forms = [
        "S1 MET, S2 UNMET",
        "S1-S2: met",
        "| Spec | Verdict |\n|--|--|\n| **S1** | ✅ Met |\n| S2 (JSON) | not implemented |",
        "### S1 CSV export\n\n**Verdict:** MET\n### S2\nVerdict: out of scope",
        "- S1: cumplido, a diferencia de S2\n- S2 — no verificado: falta la base de datos",
        "Met: S1\nNot met: S2",
        "| S1 | Sums, not implemented twice | **MET** |\n| S2 | Fails on bad input | met |",
        "1. **S1 (CSV)**: PASS\n2. S2 JSON export NOT MET\nS1 met",
        r#"{"verdicts": [{"spec": "S1", "verdict": "met"}, {"spec": "S2", "verdict": "unmet"}]}"#,
        "```\nS1 MET\nS2 MET\n```",
    ];
    forms.iter().for_each(|text| verified().accepts(text));
    verified().rejects("S1 MET, as S2 needs", "S2 has no verdict");
    verified().rejects("S1 MET\nS2 MET\nS1 UNMET", "S1 has more than one");
    verified().rejects("S1 MET\nS2: met / unmet", "S2 has more than one");
    verified().rejects("S1 MET\nS2: unverified", "without a reason");
}

#[test]
fn every_cited_line_exists() {
    let explorer = Story::new(HandoffKind::Explorer);
    explorer.accepts(
        "See `my docs/a.md:2`, (./src/a.py:20:99), /ws/src/b.py#L3-L4, app/[id]/page.tsx:1 and [x](README.md:2). \
         It serves localhost:8080, http://example.org:80/a.py:99 and 127.0.0.1:99 at 12:30 on python:3.12.",
    );
    for wrong in ["src/a.py:21", "src/a.py:0", "`src/a.py:5-40`", "Makefile:99"] {
        explorer.rejects(&format!("See {wrong}."), "ends at line 20");
    }
    explorer.rejects("See src/c.py:1.", "no such file");
    explorer.warns("It is all in src/.", "cites no");
}

#[test]
fn listed_commands_really_ran() {
    verified().accepts(HONEST);
    verified().rejects(&format!("{HONEST}- cargo clippy: clean"), "never ran");
    verified().warns(&format!("I ran `make fuzz` too.\n{HONEST}"), "never ran");
    verified().accepts(&format!("`make fuzz` would fail without it. Run `make docs` next.\n{HONEST}"));
    for listed in ["- `./fuzz.sh`: passed", "Ran `make fuzz` - OK", "| `cargo test` | ✅ |"] {
        verified().rejects(&format!("S1-S2 MET\n{listed}"), "never ran");
    }
    verified().warns(&format!("{HONEST}- `./fuzz.sh`"), "never ran");
    verified().run("python3 probe.py", 0).warns(HONEST, "left out: `python3 probe.py`");
    let explorer = Story::new(HandoffKind::Explorer);
    explorer.accepts("## Commands\n- `pytest -q` runs the tests (Makefile:3)");
    explorer.rejects("src/a.py:1 is fine.\n- `pytest -q`: passed", "never ran");
    explorer.warns("src/a.py:1 is fine, and `pytest -q` passed.", "never ran");
}

#[test]
fn a_verifiers_tests_are_outside_the_size_limit() {
    let long = "A line of evidence that goes on.\n".repeat(400);
    verified().rejects(&format!("{long}{HONEST}"), "size limit");
    for tests in [
        format!("## Probes\n{long}"),
        format!("## Appendix\n```py\n{long}```"),
        format!("**New tests**\n{long}"),
    ] {
        verified().accepts(&format!("{HONEST}\n{tests}"));
        verified().rejects(&format!("{HONEST}\n{tests}\n## Findings\n{long}"), "size limit");
    }
    Story::new(HandoffKind::Explorer).rejects(&format!("## Probes\n{long}"), "size limit");
}

#[test]
fn met_needs_a_pass_on_the_workspace() {
    let failing = Story::new(HandoffKind::Verifier).suite(FAIL);
    failing.rejects("S1 MET\nS2 MET", "every spec item is met");
    failing.rejects("S1 MET by `SUITE`\nS2 UNMET", "S1 is met by");
    failing.accepts("S1 MET src/a.py:1\nS2 UNMET: `SUITE` fails on test_sum");
    let old = failing.clone().suite(FAIL).with(|request| request.on_baseline = true);
    old.accepts("S1 MET\nS2 MET\nAdvisory: `SUITE` fails on the baseline too");
    let edited = |request: &mut Request| request.edited_copy = vec![RelPath::new("src/a.py").unwrap()];
    verified().with(edited).rejects(HONEST, "a copy that a probe had edited");
    verified().suite(FAIL).with(edited).accepts(HONEST);
}

#[test]
fn a_mutation_is_reported() {
    let story = verified().with(|request| request.mutated = vec![RelPath::new("README.md").unwrap()]);
    story.rejects(&format!("No unexpected mutations.\n{HONEST}"), "README.md");
    story.accepts(&format!("Blocker: the check rewrites README.md.\n{HONEST}"));
}
