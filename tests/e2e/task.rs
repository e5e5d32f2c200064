//! Grants from a parent's task text.

use portero_tests::{Fixture, Outcome};

use crate::fixture;

const TASK: &str = "\
Add the export. Spec items are below.
Spec: odd/export.md, T2, S1-S2

## Allowed edit surfaces
- `src/` (the exporter only)
Do not touch `docs/`.

## Verification
- `python3 -m unittest discover -s tests`

## Known environmental failures
None.

## Allowed commands
- `python3 --version`

## Outputs
- build/schema.json
";

fn project() -> Fixture {
    let fixture = fixture();
    fixture.write("odd/export.md", "## Specs\n- S1 CSV\n- S2 JSON\n## Log\n- an aside\n");
    fixture
}

fn grant(fixture: &Fixture, task: impl AsRef<[u8]>) -> Outcome {
    fixture.feed(&["grant", "--role", "worker", "--task", "-"], task)
}

#[test]
fn a_task_gives_what_its_sections_say_and_no_more() {
    let fixture = project();
    let granted = grant(&fixture, TASK).ok().says("surface: src/").says("feature document: odd/export.md");
    let granted = granted.says("line 6 grants nothing").says("Do not touch `docs/`");
    let token = granted.stdout.trim();
    fixture.run(token, "echo 'B = 2' > src/b.py && python3 --version").ok();
    fixture.run(token, "python3 -m unittest discover -s tests").ok();
    fixture.run(token, "mkdir build && echo {} > build/schema.json").ok();
    assert_eq!(
        (fixture.read("src/b.py"), fixture.read("build/schema.json")),
        ("B = 2\n".into(), "{}\n".into())
    );
    fixture.run(token, "python3 -c 1").exits(126);
    fixture.run(token, "echo x > docs/guide.md").exits(126);
    assert_eq!(fixture.read("docs/guide.md"), "guide\n");
    fixture.portero(&["read", "--grant", token, "odd/export.md"]).ok().prints("S2").lacks("an aside");
}

#[test]
fn other_spellings_give_the_same_grant() {
    let fixture = project();
    let understood = |task: &str| {
        let token = grant(&fixture, task).ok().stdout.trim().to_owned();
        let status = fixture.portero(&["status", "--json", "--grant", &token]).ok().json();
        fixture.portero(&["close", "--grant", &token]).ok();
        ["surface", "checks", "allow", "outputs", "doc", "specs"].map(|key| status["grants"][0][key].clone())
    };
    let clean = understood(TASK);
    assert!(clean.iter().all(|value| !value.is_null()), "{clean:?}");
    let spellings = [
        format!("\u{feff}{}", TASK.replace('\n', "\r\n")),
        format!("Task: ```markdown\n{TASK}```"),
        TASK.replace("## Allowed edit surfaces", "### ALLOWED EDIT SURFACES")
            .replace("Do not touch", "No toques"),
    ];
    for task in spellings {
        assert_eq!(understood(&task), clean, "{task}");
    }
}

#[test]
fn a_bad_task_is_refused_with_its_cause() {
    let fixture = project();
    let tasks: [(&[u8], &str); 5] = [
        (b"Edit whatever you need in `src/`.", "surface"),
        (b"## Allowed edit surfaces\n- anything under src\n", "anything under src"),
        (b"## Allowed edit surfaces\n- ../elsewhere\n", "../elsewhere"),
        (b"\xff\xfe#\0#\0", "UTF-8"),
        (&[b'x'; (1 << 20) + 1], "1 MiB"),
    ];
    for (task, cause) in tasks {
        let refused = grant(&fixture, task).says(cause);
        assert!(refused.code != 0 && refused.stdout.is_empty(), "{refused:#?}");
    }
    grant(&fixture, TASK).ok();
}

#[test]
fn a_skill_becomes_readable_and_its_neighbours_do_not() {
    let fixture = project();
    let (skill, other) = (fixture.home.join("skills/tdd/SKILL.md"), fixture.home.join("notes/plan.md"));
    fixture.write(&skill, "write the test first\n").write(&other, "unrelated\n");
    let (skill, other) = (skill.to_str().unwrap(), other.to_str().unwrap());
    let task = format!("{TASK}\n## Skills to load before work\n- rust-style\n- `{skill}`\n");
    let token = grant(&fixture, task).ok().stdout.trim().to_owned();
    fixture.portero(&["read", "--grant", &token, skill]).ok().prints("test first");
    fixture.run(&token, &format!("cat {skill}")).ok().prints("test first");
    fixture.portero(&["read", "--grant", &token, other]).exits(126).lacks("unrelated");
    fixture.portero(&["read", "--role", "explorer", skill]).exits(126).lacks("test first");
}
