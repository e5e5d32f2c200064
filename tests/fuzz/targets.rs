//! Each parser, its samples, and what must hold for any input.

use std::hint::black_box;
use std::path::Path;
use std::sync::LazyLock;

use portero_policy::delegation::handoff::{self, Facts, Severity};
use portero_policy::delegation::history::{CheckRun, Event, Request};
use portero_policy::delegation::{doc, task};
use portero_policy::{Authority, HandoffKind, Place, Policy, Surface, Verdict, judge, shell};
use portero_protocol::Envelope;

pub struct Target {
    pub name: &'static str,
    pub samples: &'static [&'static str],
    pub run: fn(&str),
}

pub static TARGETS: [Target; 5] = [
    Target { name: "protocol", samples: MESSAGES, run: protocol },
    Target { name: "task", samples: TASKS, run: task_text },
    Target { name: "handoff", samples: HANDOFFS, run: |text| checked(text, "pytest -q", OUTPUTS[0]) },
    Target { name: "test output", samples: OUTPUTS, run: test_output },
    Target { name: "shell", samples: SCRIPTS, run: script },
];

const MESSAGES: &[&str] = &[
    r#"{"v":1,"caller":{"cwd":"/w","env":[["A","\u0000ÿ"]],"tier":"copy"},"request":{"run":{"grant":{"token":"t"},"command":{"argv":["ls"]},"timeout_ms":5}}}"#,
    r#"{"v":1,"request":{"grant":{"authority":{"role":"worker","surface":["src/**"],"doc":"a/../b.md"},"task":"x"}}}"#,
    r#"{"v":1,"request":{"tool":{"grant":{"once":{}},"tool":{"grep":{"pattern":"a","context":2}}}}}"#,
];

const TASKS: &[&str] = &[
    task::TEMPLATE,
    "Task: ```\nSpec: `odd/a.md`, T2, S3-S4\n### Allowed edit surfaces\n1) \"a b/{c,d}.py\" (new)\nDo not touch:\n  - x/\n\
     **Checks**\n```sh\ncd api\n$ make \\\n  test # all\n```\n    npm test\n- go test 'a: b' - note\n```",
    "## Specs\n- S1 a\n### S2.1b\n## Known failures\n- `pytest`: `test_a`\n- a::b fails\nNetwork\n---\n- a.org:1\n## Log\n<!--\n-->",
];

const HANDOFFS: &[&str] = &[
    "status: completed\nsummary: all tests pass\nfiles_changed:\n  - M `src/a.py`, [b](b.py): x\ntdd_evidence:\n  - RED: `pytest -q` \
     failed test_a\n  - GREEN: 3/3 passed\nvalidation:\n  - cd x && pytest -q 2>&1 | tail: exit 0, 1,024 passed\n  - command: make\n\
     risks: [a, b]\nskill_resolution: none\ninteraction_required:\n  options: portero approve r-1 | decline\n",
    "## Verdicts\n| S1 | met | src/a.py:3-4 |\n|--|--|\nS1-S2 UNMET, S3 met (a b.md#L2)\nMet: S2\nCommands: `pytest -q` ok; `ls`\n\
     ## Probes\n```\n$ python3 -c ...\n```\nI ran `make x`. It passed",
    r#"{"status":"blocked","validation":[{"command":"pytest -q","passed":true}],"tdd_evidence":{"RED":null},"files":["a/b"]}"#,
];

const OUTPUTS: &[&str] = &[
    "FAILED t.py::test_a[x - y] - no\nt.py::test_b FAILED\n== 1 failed, 2 passed, 1 error in 0.1s ==",
    "test a::b ... FAILED\nfailures:\n    a::b\ntest result: FAILED. 1 passed; 1 failed\nerror: 2 targets failed:",
    "=====\nFAIL: test_a (m.C)\nRan 2 tests in 1s\nFAILED (failures=1, errors=1, skipped=1)",
    "FAIL a.js\n  ● a › b\nTest Suites: 1 failed\nTests: 1 failed, 1 total\n--- FAIL: TestA/b (0s)\nFAIL\tp\t1s",
];

/// Only judged, never run.
const SCRIPTS: &[&str] = &[
    "cd src && A=1 pytest -q 2>&1 | tail -3; echo \"$(cat <<'E'\n) \"\nE\n)\" > out",
    "for f in a{1,2} $'\\x41'; do case $f in a|b) ( ( env -i xargs ls ) );; esac; done <(ls) || [[ -f ${x:-`pwd`} ]]",
    "f() { bash -lc 'git -C . status' ; }; find . -exec cat {} + ; x=(1 $((2 + 3))); cat <<-E\n\t$(ls)\n\tE",
];

fn protocol(text: &str) {
    if let Ok(envelope) = serde_json::from_str::<Envelope>(text) {
        black_box((envelope.caller.folder(), envelope.caller.variables()));
        let again = serde_json::to_string(&envelope).unwrap();
        serde_json::from_str::<Envelope>(&again).expect("what was read can be sent again");
    }
}

fn task_text(text: &str) {
    black_box((doc::specs(text), doc::before_log(text.as_bytes())));
    let Ok(task) = task::parse(text) else { return };
    assert!(
        task::describe(&task.authority)
            .iter()
            .chain(&task.warnings)
            .all(|line| !line.contains(['\n', '\u{1b}']))
    );
    black_box(Surface::new(&task.authority.surface).is_ok());
    if !text.contains('\r') {
        assert_eq!(task::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(task));
    }
}

fn with_facts(command: &str, output: &str, ask: impl Fn(&Facts)) {
    let run = CheckRun {
        check: command.into(),
        command: command.into(),
        exact: true,
        exit_code: 1,
        output: output.into(),
        ..CheckRun::default()
    };
    let request = Request {
        id: "r-1".into(),
        command: command.into(),
        verdict: Verdict::Ran,
        checks: vec![run],
        ..Request::default()
    };
    let authority = Authority {
        checks: vec![command.into()],
        known_failures: vec!["test_a".into()],
        ..Authority::default()
    };
    let history = [Event::Request(request)];
    for kind in [HandoffKind::Worker, HandoffKind::Verifier] {
        ask(&Facts {
            grant: "g-1",
            kind,
            authority: &authority,
            history: &history,
            specs: &["S1".into()],
            others_last_edit: None,
            changed_since: &|_| Vec::new(),
            corrections: 2,
            is_test_file: &|_| false,
            is_restored: &|_| false,
            lines_of: &|path| path.ends_with(".py").then_some(3),
        });
    }
}

fn checked(text: &str, command: &str, output: &str) {
    with_facts(command, output, |facts| {
        let findings = handoff::check(facts, text);
        assert!(findings.iter().all(|finding| !finding.claim.contains(['\n', '\u{1b}'])), "{findings:#?}");
    });
}

/// Whatever a check prints, the draft passes.
fn test_output(output: &str) {
    with_facts("make test", output, |facts| {
        let draft = handoff::draft(facts);
        let findings = handoff::check(facts, &draft);
        assert!(findings.iter().all(|finding| finding.severity == Severity::Warning), "{draft}{findings:#?}");
    });
}

fn script(text: &str) {
    static POLICY: LazyLock<Policy> = LazyLock::new(Policy::builtin);
    let authority =
        Authority { role: "worker".into(), checks: vec!["pytest -q".into()], ..Authority::default() };
    let workspace = Path::new("/w");
    let place = Place::top(workspace, Path::new("/h"));
    for site in judge(&POLICY, &authority, &place, text).checks {
        assert!(text.get(site.span).is_some(), "a check's span lies in the text");
    }
    black_box(shell::map_paths(text, "/w", "/copy"));
    if !text.contains('\0') {
        let quoted = format!("echo {}", shell::quote(text));
        assert_eq!(shell::words(&quoted), Some(vec!["echo".to_owned(), text.to_owned()]));
    }
}
