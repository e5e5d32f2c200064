use super::*;

const TASK: &str = "\
## Allowed edit surfaces
src/app/globals.css
- ./lib/export/
* `04. Landing Page/components/**`
+ src/{a,b}.py
1. app/[id]/page.tsx
2) `packages/runtime/` (controller only)
- **/__init__.py — new file

Spec: odd/tasks/export.md, T2, S3-S4

### Verification commands
- `cargo test -p x` (must pass, no failures)

```bash
cargo clippy \\
  --all-targets   # lints
```

    npm test

## Known environmental failures
- `tests/test_net.py::test_dns` (no network)

## Skills to load before work
- rust-style
- `/opt/skills/tdd/SKILL.md`

## Allowed commands
- `npm install *`
## Network
- registry.example:443
## Outputs
- dist/
## Notes
- README.md
";

fn read(text: &str) -> Task {
    parse(text).unwrap()
}

#[test]
fn every_section_is_read() {
    let Task { authority, warnings, .. } = read(TASK);
    assert_eq!(warnings, [""; 0]);
    let surface = [
        "src/app/globals.css",
        "lib/export/",
        "04. Landing Page/components/**",
        "src/{a,b}.py",
        "app/[id]/page.tsx",
        "packages/runtime/",
        "**/__init__.py",
    ];
    assert_eq!(authority.surface, surface);
    assert_eq!(authority.checks, ["cargo test -p x", "cargo clippy --all-targets", "npm test"]);
    assert_eq!(authority.known_failures, ["tests/test_net.py::test_dns"]);
    assert_eq!(authority.skills, ["rust-style", "/opt/skills/tdd/SKILL.md"]);
    assert_eq!(authority.allow, ["npm install *"]);
    assert_eq!(authority.net, ["registry.example:443"]);
    assert_eq!(authority.outputs, ["dist/"]);
    assert_eq!(authority.doc, RelPath::new("odd/tasks/export.md"));
    assert_eq!(authority.specs, ["S3", "S4"]);
    assert_eq!(describe(&authority).len(), 18);
}

#[test]
fn other_spellings_give_the_same_authority() {
    let spellings = [
        format!("\u{feff}{}", TASK.replace('\n', "\r\n")),
        format!("Task: {TASK}"),
        format!("```markdown\n{TASK}```\n"),
        format!("Task: ````\n{TASK}````"),
        format!("Aquí está la tarea:\n\n~~~\n{TASK}~~~\nGracias."),
        TASK.lines().map(|line| format!("      {line}  \n")).collect(),
        TASK.replace("## Allowed edit surfaces", "### ALLOWED EDIT SURFACES:"),
        TASK.replace("## Allowed edit surfaces", "**Allowed edit surfaces**\nEdit only these files:"),
        TASK.replace(
            "## Allowed edit surfaces",
            "Allowed edit surfaces\n---\nDo not edit anything outside these:",
        ),
        TASK.replace("Allowed edit surfaces", "Superficies de edición permitidas")
            .replace("Verification commands", "Verificación\nEjecuta estos comandos, sin cambiarlos:")
            .replace("Spec:", "**Especificación:**"),
    ];
    for text in spellings {
        assert_eq!(read(&text).authority, read(TASK).authority, "{text}");
    }
}

#[test]
fn prose_is_named_and_grants_nothing() {
    let lines = [
        "do not touch `migrations/`",
        "- No toques `migrations/`",
        "- `migrations/` (do not touch)",
        "- `migrations/` is off limits",
        "- migrations/ — read-only",
        "- `lib/` (except `lib/gen/`)",
        "- `a.py` or `b.py`",
        "- `a.py`, `b.py` (read-only)",
        "- `a.py` (do not touch), `b.py`",
        "- `a.py` and `b.py` are examples",
        "- Create `a.py` if the parent agrees",
        "- Add `retry()` to `a.py`",
        "- Add `data.json` to `a.py`",
        "- Never create `a.py`",
        "- Read `a.py`",
        "- Delete `a.py`",
        "- Edit `a.py`, `b.py` stays as it is",
        "- Edit `a.py` after asking me",
        "- Update `a.py` later, in another task",
        "- `make test`",
        "- !migrations/",
        "- ~~migrations/~~",
        "> migrations/",
        "Thanks.",
        "- TBD",
        "Note: migrations/",
        "Do not touch:\n- migrations/",
        "**Forbidden**\n\n- migrations/",
        "Never edit the following files.\n```\nmigrations/\n```",
        "For background:\n- migrations/",
    ];
    for line in lines {
        let task = read(&format!("## Allowed edit surfaces\n- src/\n{line}\n"));
        assert_eq!(task.authority.surface, ["src/"], "{line}");
        assert!(task.warnings[0].starts_with("line 3 "), "{line}: {:?}", task.warnings);
    }
}

#[test]
fn an_exclusion_ends_with_its_nested_list() {
    let task =
        read("## Allowed edit surfaces\n- Do not touch:\n  - migrations/\n- src/\n<!--\n- old/\n-->\n");
    assert_eq!(task.authority.surface, ["src/"]);
}

#[test]
fn prose_is_no_command() {
    let lines = [
        "- make sure that the tests pass",
        "Do not run `make deploy`.",
        "- `make deploy` (do not run this)",
        "`make deploy` is what the pipeline does",
        "Never run:\n```\nmake deploy\n```",
        "```\n# no ejecutar\nmake deploy\n```",
        "- Run `make deploy` only if I say so",
        "- Never run `make deploy`",
        "- Make sure `make deploy` is left alone",
        "- Run `make a` or `make deploy`",
        "- Check `src/a.py` for typos",
        "  and then\n      make deploy",
    ];
    for line in lines {
        let task = read(&format!("## Checks\n- cargo test (all of it)\n{line}\n"));
        assert_eq!(task.authority.checks, ["cargo test"], "{line}");
        assert!(!task.warnings.is_empty(), "{line}");
    }
}

#[test]
fn a_fenced_heading_is_an_example() {
    let example = "```\n## Allowed edit surfaces\n- **\n```\n";
    assert!(read(&format!("A task looks like this:\n{example}")).authority.surface.is_empty());
    assert_eq!(read(&format!("{example}## Allowed edit surfaces\n- a.py\n")).authority.surface, ["a.py"]);
}

#[test]
fn a_block_keeps_its_folder_and_drops_its_output() {
    let checks = |block: &str| read(&format!("## Checks\n```sh\n{block}\n```")).authority.checks;
    assert_eq!(checks("cd api\npytest -k 'a # b'"), ["cd api && pytest -k 'a # b'"]);
    assert_eq!(checks("$ go test ./...\nok  pkg 0.1s"), ["go test ./..."]);
    assert_eq!(checks("for x in a; do\n  t $x\ndone"), ["for x in a; do\n  t $x\ndone"]);
}

#[test]
fn known_failures_are_names_or_commands() {
    let known =
        |line: &str| read(&format!("## Known environmental failures\n{line}")).authority.known_failures;
    for none in ["None.", "- none", "Ninguno.", "N/A", "_None known._"] {
        assert_eq!(known(none), [""; 0], "{none}");
    }
    assert_eq!(known("- net::dns fails without a network"), ["net::dns"]);
    assert_eq!(known("- `pytest -q`: `test_dns` needs a network"), ["test_dns"]);
    assert_eq!(known("- npm run e2e (no browser)"), ["npm run e2e"]);
    assert_eq!(known("- `test_dns` no longer fails"), [""; 0]);
}

#[test]
fn the_template_is_a_task_and_bad_input_is_refused() {
    assert_eq!(read(TEMPLATE).authority.checks, ["python3 -m pytest"]);
    assert_eq!(parse(&"x".repeat(MAX_BYTES + 1)), Err(TaskError::TooLarge));
    assert_eq!(parse("#\0#\0"), Err(TaskError::NotText));
}

#[test]
fn a_long_setup_line_cannot_multiply_the_task() {
    let setup = format!("cd {}", "d".repeat(MAX_BYTES / 3));
    let task = read(&format!("## Verification\n```\n{setup}\nmake a\nmake b\nmake c\n```\n"));
    assert!(task.authority.checks == ["a", "b"].map(|target| format!("{setup} && make {target}")));
    assert!(matches!(&task.warnings[..], [only] if only.contains("too long to repeat")));
}

#[test]
fn a_line_may_hold_several_paths_or_an_order() {
    for line in [
        "`a.py`, `b/c.py`",
        "a.py, b/c.py",
        "`a.py` (new) and `./b/c.py` - the handler",
        "Create `a.py` and `b/c.py`",
        "Create `a.py` and update `b/c.py:10-20`",
        "**Modify:** `a.py`; `b/c.py`.",
        "Update a.py and b/c.py to export the handler",
        "Crea los archivos `a.py` y `b/c.py`",
    ] {
        let task = read(&format!("## Allowed edit surfaces\n- {line}\n"));
        assert_eq!(
            (task.authority.surface, task.warnings),
            (vec!["a.py".into(), "b/c.py".into()], vec![]),
            "{line}"
        );
    }
    let task = read("## Allowed deletions\n- old/\n- Rename `a.py` to `b.py`\n- Remove `c.py` imports\n");
    assert_eq!(task.authority.deletions, ["old/", "a.py"]);
}

#[test]
fn a_check_may_stand_in_an_order() {
    for (line, checks) in [
        ("Run `mytool -x` and make sure it is clean", &["mytool -x"][..]),
        ("Then run `make a`, then `make b`; both must pass.", &["make a", "make b"]),
        ("Make sure `npm test` passes with no warnings", &["npm test"]),
        ("Run `make a`, then run `make b`; if it fails, fix it", &["make a", "make b"]),
        ("Run `make a` in the `web` directory", &["cd web && make a"]),
        ("`make a` and `make b`", &["make a", "make b"]),
        ("Run `pytest` in `my api/` and check that `test_a` passes", &["cd 'my api/' && pytest"]),
    ] {
        assert_eq!(read(&format!("## Verification steps\n- {line}\n")).authority.checks, checks, "{line}");
    }
}

#[test]
fn a_heading_that_nearly_matches_is_named_and_grants_nothing() {
    for (heading, known) in [
        ("## Validation", "## Verification"),
        ("## Verifcation", "## Verification"),
        ("## Verification (optional)", "## Verification"),
        ("**How to test:**", "## Verification"),
        ("### Files to modify", "## Allowed edit surfaces"),
        ("## Files to delete", "## Allowed deletions"),
        ("## Acceptance criteria", "## Verification"),
        ("## Files in scope", "## Allowed edit surfaces"),
        ("## Network access", "## Network"),
    ] {
        let task = read(&format!("{heading}\n- `make test`\n"));
        assert_eq!(task.authority, Authority::default(), "{heading}");
        assert!(
            matches!(&task.warnings[..], [only] if only.contains(heading) && only.contains(known)),
            "{task:?}"
        );
    }
    assert_eq!(
        read("# Make the export's tests run on every platform\n## Context\n## Goal\n").warnings,
        [""; 0]
    );
}

#[test]
fn an_entry_that_stands_in_the_wrong_place_is_named() {
    for text in [
        "## Checks\n### Backend\n- `make a`\n",
        "## Verification: run `make a`\n",
        "Verification: `make a`\n",
    ] {
        let task = read(text);
        assert!(task.authority.checks.is_empty() && task.warnings.len() == 1, "{text}: {task:?}");
    }
    assert_eq!(read("## Acceptance criteria\n## Checks\n- `make a`\n").warnings, [""; 0]);
}

fn baseline_and_warnings(text: &str) -> (Option<String>, usize) {
    let task = parse(text).unwrap();
    (task.authority.baseline, task.warnings.len())
}

#[test]
fn a_line_or_a_heading_names_the_baseline() {
    let texts = [
        "Baseline: v1.2",
        "Fix it.\n- BASELINE: `v1.2`.",
        "**Baseline:** v1.2.",
        "**Baseline commit**: **v1.2** - before the change",
        "**Base commit: v1.2**",
        "Línea base: v1.2 (abc1234)",
        "## Baseline\n\n- `v1.2` — the release\n## Notes\nmain",
        "Baseline\n---\nv1.2",
        "**Baseline**\nv1.2",
        "## Baseline: v1.2",
        "Baseline: None.\nBaseline: v1.2\nBaseline: `v1.2`",
    ];
    for text in texts {
        assert_eq!(baseline_and_warnings(text), (Some("v1.2".into()), 0), "{text}");
    }
    let authority = parse("## Allowed edit surfaces\n- a/\nBaseline: HEAD~2\n- b/").unwrap().authority;
    assert_eq!((authority.baseline.as_deref(), authority.surface.len()), (Some("HEAD~2"), 2));
}

#[test]
fn an_unclear_baseline_grants_nothing() {
    for value in ["all tests pass", "--output=x", "`-p`", "-", "a..b", "`a b`", "main or dev", "main\u{202e}"]
    {
        assert_eq!(baseline_and_warnings(&format!("Baseline: {value}")), (None, 1), "{value}");
    }
    assert_eq!(baseline_and_warnings("## Baseline\nAll tests pass.\nmain"), (None, 2));
    assert_eq!(baseline_and_warnings("Baseline: main\nBaseline: dev"), (Some("main".into()), 1));
    for text in
        ["Baseline: None.", "## Baseline\nNone.", "Fix it.\n```\nBaseline: main\n```", "The baseline: main"]
    {
        assert_eq!(baseline_and_warnings(text), (None, 0), "{text}");
    }
}
