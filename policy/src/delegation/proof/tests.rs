use super::*;
use crate::delegation::history::{CheckRun, Request};
use crate::{Authority, RelPath};

const PASS: &str = "=== 3 passed in 0.1s ===";
const FAIL: &str = "FAILED tests/test_a.py::test_sum - assert\n=== 1 failed, 2 passed in 0.1s ===";
const TESTS: &str =
    "#[cfg(test)]\nmod tests {\n    #[test]\n    fn one() { assert_eq!(\"}\", super::f()); }\n}\n";

fn edited(path: &str, old: &str, new: &str) -> Edited {
    Edited {
        path: RelPath::new(path).unwrap(),
        old: Some(old.into()),
        new: Some(new.into()),
        is_created: old.is_empty(),
    }
}

fn plan(files: &[Edited], check: &str) -> Plan {
    Plan::new(files, &[check.into()], &|path| path.starts_with("tests"))
}

fn request(steps: &[(&str, &str)]) -> Request {
    let run = |&(step, output): &(&str, &str)| CheckRun {
        check: step.into(),
        command: step.into(),
        exit_code: i32::from(![PASS, ""].contains(&output)),
        output: output.into(),
        ..CheckRun::default()
    };
    let checks = Vec::from_iter(steps.iter().map(run));
    Request {
        verdict: crate::Verdict::Ran,
        exit_code: checks.last().map(|run| run.exit_code),
        checks,
        ..Request::default()
    }
}

/// Each step, with its output.
type Steps<'a> = &'a [(&'a str, &'a str)];

/// The verdict on checks that pass in the workspace, by their steps there and without the code.
fn verdict(files: &[Edited], checks: &[(&str, Steps, Steps)]) -> Verdict {
    let authority =
        Authority { checks: checks.iter().map(|check| check.0.into()).collect(), ..Authority::default() };
    let runs = Runs {
        workspace: checks.iter().map(|check| request(check.1)).collect(),
        without_code: checks.iter().map(|check| request(check.2)).collect(),
        old_tests: Vec::new(),
    };
    Proof::new(0, &authority, &Ok(plan(files, checks[0].0)), &runs).verdict
}

#[test]
fn a_rust_files_unit_tests_are_separated_from_its_code() {
    let (old, new) = (
        format!("//! Doc.\n{TESTS}fn f() {{ 1 }}\n"),
        format!("//! Doc.\n{}fn f() {{ 2 }}\n", TESTS.replace("one", "two")),
    );
    let plan = plan(&[edited("src/lib.rs", &old, &new)], "cargo test");
    let ([(_, Take::Mixed(without))], [(_, Take::Mixed(old_tests))]) =
        (&plan.without_code[..], &plan.old_tests[..])
    else {
        panic!("not separated")
    };
    assert!(
        without.starts_with("//! Doc.")
            && without.contains("{ 1 }")
            && without.contains("fn two")
            && !without.contains("fn one")
    );
    assert!(old_tests.contains("{ 2 }") && old_tests.contains("fn one") && !old_tests.contains("fn two"));
    assert_eq!(plan.hidden_tests, None);
}

#[test]
fn tests_that_cannot_be_separated_are_never_taken_for_absent() {
    let passing: &[_] = &[("t", PASS)];
    let cases = [
        edited("src/a.rs", "mod a { fn f() {} }", &format!("mod a {{ fn g() {{}} {TESTS} }}")),
        edited("src/a.rs", "fn f() {}", "/// ```\n/// assert!(g());\n/// ```\nfn g() {}"),
        edited("src/a.rs", "", &format!("fn f() {{}}\n{TESTS}")),
        edited("src/a.rs", "fn f() {}", "fn f() {"),
        edited("a.py", "def f(): pass", "def f():\n    '''\n    >>> f()\n    1\n    '''"),
        edited("a.py", "A = 1", "A = 2\ndef test_a():\n    assert A == 2"),
    ];
    for file in cases {
        assert_eq!(
            verdict(std::slice::from_ref(&file), &[("t", passing, passing)]),
            Verdict::Inconclusive,
            "{:?}",
            file.new
        );
    }
    assert_eq!(
        verdict(&[edited("src/a.rs", "fn f() {}", "fn g() {}")], &[("t", passing, passing)]),
        Verdict::Unproved
    );
}

#[test]
fn a_change_to_how_the_tests_run_proves_nothing() {
    let check = [("sh run.sh", &[("sh run.sh", PASS)][..], &[("sh run.sh", FAIL)][..])];
    for path in ["run.sh", "package.json"] {
        assert_eq!(verdict(&[edited(path, "a", "b")], &check), Verdict::Inconclusive);
        let with_code = [edited(path, "a", "b"), edited("a.py", "a", "b")];
        assert_eq!(plan(&with_code, "sh run.sh").without_code, [(1, Take::Old)]);
        assert_eq!(verdict(&with_code, &check), Verdict::Proved);
    }
}

#[test]
fn a_linter_does_not_prove_the_new_tests() {
    let files = [edited("a.py", "a", "b"), edited("tests/test_a.py", "", "def test_sum(): pass")];
    let lint = ("lint", &[("lint", "")][..], &[("lint", "E501")][..]);
    assert_eq!(verdict(&files, &[("t", &[("t", PASS)], &[("t", PASS)]), lint]), Verdict::Unproved);
    assert_eq!(verdict(&files, &[("t", &[("t", PASS)], &[("t", FAIL)]), lint]), Verdict::Proved);
    assert_eq!(
        verdict(&files, &[("lint && t", &[("lint", ""), ("t", PASS)], lint.2)]),
        Verdict::Inconclusive
    );
    assert_eq!(verdict(&files[..1], &[("t", &[("t", PASS)], &[("t", PASS)]), lint]), Verdict::Unproved);
    assert_eq!(verdict(&files[..1], &[lint]), Verdict::Proved);
    let script = ("sh smoke.sh", &[("sh smoke.sh", "")][..], &[("sh smoke.sh", "no")][..]);
    assert_eq!(verdict(&files, &[("t", &[("t", PASS)], &[("t", PASS)]), script]), Verdict::Proved);
}

#[test]
fn new_data_that_only_tests_name_is_theirs() {
    let files = |code| {
        [
            edited("data/x.json", "", "{}"),
            edited("tests/a.py", "", "open('data/x.json')"),
            edited("a.py", "a", code),
        ]
    };
    assert_eq!(plan(&files("b"), "t").without_code, [(2, Take::Old)]);
    assert_eq!(plan(&files("load('x.json')"), "t").without_code, [(0, Take::Old), (2, Take::Old)]);
}

#[test]
fn white_space_in_a_rust_string_is_code() {
    let file = edited("src/a.rs", "const A: &str = \"a  b\";", &format!("const A: &str = \"a b\";\n{TESTS}"));
    assert_eq!(plan(&[file], "t").without_code.len(), 1);
}

#[test]
fn old_expectations_are_named_with_their_fate() {
    let old = "def test_sum(): 1\ndef test_slow(): 1\ndef test_gone(): 1\ndef test_kept(): 1\n";
    let new =
        "def test_sum(): 2\n@pytest.mark.skip\ndef test_slow(): 1\ndef test_kept(): 1\ndef test_new(): 1\n";
    let failing = ["a.py::test_sum[1.5]", "a.py::test_slow", "b.py::test_new"].map(String::from);
    let found = expectations::find(&[(old.into(), new.into())], failing.iter().collect());
    assert_eq!(
        Vec::from_iter(found.iter().map(|one| (&one.test[..], one.fate))),
        [("a.py::test_sum[1.5]", Fate::Changed), ("test_gone", Fate::Removed), ("test_slow", Fate::Skipped)]
    );
}
