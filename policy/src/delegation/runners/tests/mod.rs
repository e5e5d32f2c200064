mod build_errors;
mod declarations;
mod early_stops;
mod formats;

use super::*;
use crate::delegation::evidence::{Outcome, outcome};

const CARGO: &str = "running 3 tests\ntest net::dns ... \x1b[31mFAILED\x1b(B\x1b[m\ntest a ... ok\ntest sum ... FAILED\n\n\
    failures:\n\n---- sum stdout ----\n    indented\n\nfailures:\n    net::dns\n    sum\n\n\
    test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s\n";
const PYTEST: &str = "\x1b[31mFAILED\x1b[0m tests/test_net.py::\x1b[1mtest_dns[a - b]\x1b[0m - OSError\n\
    ERROR tests/test_net.py::Db::test_sum\n==== 1 failed, 4 passed, 1 error in 0.12s ====\n";
const UNITTEST: &str = "======\nFAIL: test_dns (test_net.Net.test_dns)\n------\n======\n\
    ERROR: test_sum (test_net.Net)\n------\nRan 5 tests in 0.001s\n\nFAILED (failures=1, errors=1, skipped=1)\n";
const JEST: &str = " FAIL  src/net.test.js (5.1 s)\r\n  ● Console\r\n  ● net › resolves names\r\n  ● adds\r\n\
    Summary of all failing tests\r\nFAIL src/net.test.js\r\n  ● adds\r\n\
    Test Suites: 1 failed, 1 total\r\nTests:       2 failed, 3 passed, 5 total\r\n";
const GO: &str = "--- FAIL: TestNet (0.00s)\n    --- FAIL: TestNet/dns (0.00s)\n--- FAIL: TestSum (0.00s)\nFAIL\n\
    FAIL\texample/net\t0.002s\nFAIL\n";

fn run(output: &str) -> CheckRun {
    CheckRun { check: "make test".into(), exit_code: 1, output: output.into(), ..CheckRun::default() }
}

fn judged(output: &str, known: &[&str]) -> Outcome {
    outcome(&run(output), &known.iter().map(|&entry| entry.to_owned()).collect::<Vec<_>>())
}

#[test]
fn a_further_failing_test_is_not_excused() {
    let cases = [
        (CARGO, "dns", "sum"),
        (PYTEST, "tests/test_net.py::test_dns", "tests/test_net.py::Db::test_sum"),
        (UNITTEST, "test_dns (test_net.Net)", "test_net.Net.test_sum"),
        (JEST, "net resolves names", "src/net.test.js › adds"),
        (GO, "TestNet", "TestSum"),
    ];
    for (output, known, further) in cases {
        assert_eq!(judged(output, &[known]), Outcome::Failed(vec![further.into()]));
        assert_eq!(judged(output, &[known, "make test"]), Outcome::Failed(vec![further.into()]));
        assert_eq!(judged(output, &[known, further]), Outcome::Excused, "{output}");
        assert_eq!(judged(output, &["make  test"]), Outcome::Excused);
    }
}

#[test]
fn a_failing_subtest_goes_by_its_tests_name() {
    let output =
        "SUBFAILED(i=0, j=1) a.py::T::test_s - no\nSUBFAILED[b] a.py::T::test_s - no\n2 failed in 0.1s";
    assert_eq!(judged(output, &["test_s"]), Outcome::Excused);
}

#[test]
fn a_name_is_matched_whole() {
    assert!(!names("test_dns", "tests/a.py::test_dns_cache"));
    assert!(!names("test_net", "tests/test_net.py::test_sum"));
    assert!(!names("tests/a.py::test_dns", "tests/b.py::test_dns"));
    assert!(!names("test_dns[a]", "a.py::test_dns[b]"));
    assert!(!names("TestNet/dns", "TestNet/tcp"));
    assert!(names("test_net.py", "tests/test_net.py::test_sum"));
    assert!(names("pytest tests/a.py::test_dns", "tests/a.py::test_dns[b]"));
    assert!(names("tests/test_net.py::Net::test_dns", "test_net.Net.test_dns"));
}

#[test]
fn only_the_exact_command_excuses_what_cannot_be_read() {
    let known = ["dns", "sum", "test_dns", "test_sum", "net › resolves names", "adds", "TestNet", "TestSum"];
    let outputs = [
        "Segmentation fault".to_owned(),
        CARGO.replace("2 failed", "3 failed"),
        format!("{CARGO}error: could not compile `x`\n"),
        format!("{CARGO}error: 2 targets failed:\n"),
        PYTEST.replace("1 failed", "2 failed"),
        format!("!!! Interrupted: 1 error during collection !!!\n{PYTEST}"),
        UNITTEST.replace("Ran 5", "Killed"),
        JEST.replace("● Console", "● Test suite failed to run"),
        format!("{GO}FAIL\texample/db [build failed]\n"),
    ];
    for output in outputs {
        assert_eq!(judged(&output, &known), Outcome::Unreadable, "{output}");
        assert_eq!(judged(&output, &["make test"]), Outcome::Excused);
    }
    assert!(read(&CheckRun { truncated: true, ..run(GO) }).incomplete);
}

#[test]
fn summaries_are_counted() {
    let counts = |output| read(&run(output)).tallies.iter().map(|t| (t.passed, t.failed)).collect::<Vec<_>>();
    assert_eq!([CARGO, PYTEST, UNITTEST, JEST].map(counts), [[(1, 2)], [(4, 2)], [(2, 2)], [(3, 2)]]);
}
