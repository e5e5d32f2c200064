//! Histories to check handoffs against.

mod review;
mod worker;

use super::*;
use crate::delegation::history::{CheckRun, Event, Request};
use crate::{Authority, Change, ChangeKind, RelPath, Verdict};

const SUITE: &str = "npm run test:unit -- --grep 'a: b'";
const PASS: &str = "=== 3 passed in 0.1s ===";
const FAIL: &str = "FAILED tests/test_a.py::test_sum - assert\n=== 1 failed, 2 passed in 0.1s ===";

#[derive(Clone)]
struct Story {
    kind: HandoffKind,
    authority: Authority,
    history: Vec<Event>,
    others_last_edit: Option<(String, u64)>,
}

impl Story {
    fn new(kind: HandoffKind) -> Self {
        let checks = if kind == HandoffKind::Explorer { vec![] } else { vec![SUITE.to_owned()] };
        Self {
            kind,
            authority: Authority { checks, ..Authority::default() },
            history: vec![],
            others_last_edit: None,
        }
    }

    fn run(mut self, command: &str, exit_code: i32) -> Self {
        let at = self.history.len() as u64 + 1;
        self.history.push(Event::Request(Request {
            id: format!("r-{at}"),
            at,
            command: command.into(),
            parts: command.split(" | ").map(str::to_owned).collect(),
            verdict: Verdict::Ran,
            exit_code: Some(exit_code),
            own_exit: !command.contains('|'),
            ..Request::default()
        }));
        self
    }

    /// Alters the latest request.
    fn with(mut self, alter: impl FnOnce(&mut Request)) -> Self {
        let Some(Event::Request(request)) = self.history.last_mut() else { panic!("no request") };
        alter(request);
        self
    }

    fn edit(self, path: &str) -> Self {
        let change = Change { path: RelPath::new(path).unwrap(), kind: ChangeKind::Modified, folder: false };
        self.run("sed -i s/a/b/ file", 0).with(|request| request.changes.push(change))
    }

    fn hold(self, path: &str) -> Self {
        self.edit(path).with(|request| (request.verdict, request.needs_decision) = (Verdict::Held, true))
    }

    /// The check, behind a pipe that exits 0.
    fn suite(self, output: &str) -> Self {
        let run = CheckRun {
            check: SUITE.into(),
            command: SUITE.into(),
            exact: true,
            after_edits: true,
            exit_code: i32::from(output != PASS),
            output: output.into(),
            ..CheckRun::default()
        };
        self.run(&format!("{SUITE} 2>&1 | tail"), 0).with(|request| request.checks.push(run))
    }

    fn then(mut self, event: Event) -> Self {
        self.history.push(event);
        self
    }

    fn ask<T>(&self, ask: impl FnOnce(&Facts) -> T) -> T {
        let files = ["src/a.py", "src/b.py", "README.md", "my docs/a.md", "app/[id]/page.tsx", "Makefile"];
        ask(&Facts {
            grant: "g-1",
            kind: self.kind,
            authority: &self.authority,
            history: &self.history,
            specs: &["S1".into(), "S2".into()],
            others_last_edit: self.others_last_edit.clone(),
            changed_since: &|_| {
                Vec::from_iter(
                    self.others_last_edit.iter().map(|_| (RelPath::new("b.py").unwrap(), i64::MAX)),
                )
            },
            corrections: 2,
            is_test_file: &|path| path.starts_with("tests"),
            is_restored: &|path| path.ends_with("restored.py"),
            lines_of: &|path| {
                files.contains(&path.trim_start_matches("./").trim_start_matches("/ws/")).then_some(20)
            },
        })
    }

    fn found(&self, text: &str, severity: Severity) -> Vec<String> {
        let findings = self.ask(|facts| check(facts, &text.replace("SUITE", SUITE)));
        findings.iter().filter(|finding| finding.severity == severity).map(ToString::to_string).collect()
    }

    #[track_caller]
    fn accepts(&self, text: &str) {
        assert_eq!(self.found(text, Severity::Error), [""; 0], "\n{text}");
    }

    #[track_caller]
    fn rejects(&self, text: &str, why: &str) {
        let errors = self.found(text, Severity::Error);
        assert!(errors.iter().any(|error| error.contains(why)), "no {why:?} in {errors:#?}\n{text}");
    }

    #[track_caller]
    fn warns(&self, text: &str, why: &str) {
        self.accepts(text);
        let warnings = self.found(text, Severity::Warning);
        assert!(warnings.iter().any(|warning| warning.contains(why)), "no {why:?} in {warnings:#?}\n{text}");
    }
}

#[test]
fn every_draft_passes_its_own_check() {
    let steps: [fn(Story) -> Story; 19] = [
        |story| {
            [
                "a\u{200c}b",
                "back\\slash",
                "tab\t",
                " x ",
                "none",
                "|-|",
                "status: x",
                "\"q\"",
                "```",
                "a\u{a0}b",
            ]
            .into_iter()
            .fold(story, Story::edit)
        },
        |story| (0..250).fold(story, |story, n| story.edit(&format!("gen/{}/file {n}", n % 7))),
        |story| story.suite(PASS).with(|request| request.on_baseline = true),
        |story| story.suite(FAIL).with(|request| request.checks[0].obstacle = Some("it needs .env".into())),
        |story| story.run(&format!("make {}", "long ".repeat(200)), 0),
        |story| story.run("make lint", 0).run("cd . && make lint", 1),
        |story| story.edit("src/a.py"),
        |story| story.edit("my docs/a, b: `c`.md"),
        |story| story.suite(PASS),
        |story| story.suite(FAIL),
        |story| story.suite("sh: npm: not found"),
        |story| story.suite(PASS).with(|request| request.checks[0].exact = false),
        |story| {
            story.suite(FAIL).with(|request| request.edited_copy = vec![RelPath::new("src/a.py").unwrap()])
        },
        |story| story.suite("FAIL a.js\n● exits 2 at a.js:99\nTests: 1 failed"),
        |story| story.hold("README.md"),
        |story| story.run("python3 - <<'EOF'\nprint(`x`: 1 failed)\nEOF", 1),
        |story| story.run("make lint | tail", 0),
        |story| {
            story
                .run("rm x", 0)
                .with(|request| (request.verdict, request.needs_decision) = (Verdict::Denied, true))
        },
        |story| {
            story
                .run(SUITE, 0)
                .with(|request| (request.verdict, request.exit_code) = (Verdict::Timeout, None))
        },
    ];
    for kind in [HandoffKind::Worker, HandoffKind::Verifier, HandoffKind::Explorer] {
        let mut seed = 1_u32;
        for length in (0..8).cycle().take(120) {
            let story = (0..length).fold(Story::new(kind), |story, _| {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                steps[(seed >> 16) as usize % steps.len()](story)
            });
            story.warns(&story.ask(draft), "not filled in");
        }
    }
}

#[test]
fn bad_input_is_named() {
    let story = Story::new(HandoffKind::Worker);
    story.rejects(" \n", "empty");
    story.rejects("s\0t\0", "UTF-8");
    story.rejects(&"x".repeat(MAX_BYTES + 1), "256 KiB");
}
