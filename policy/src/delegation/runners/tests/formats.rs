use proptest::prelude::*;

use super::*;

pub(super) const VITEST: &str = "⎯⎯⎯ Failed Tests 2 ⎯⎯⎯\n\n FAIL  v/a.test.ts > net > resolves names\n\
    AssertionError: expected 1 to be 2\n⎯⎯⎯[1/2]⎯\n FAIL  v/a.test.ts > adds\nError: x\n\n Test Files  1 failed (1)\n      \
    Tests  2 failed | 1 passed | 1 todo (4)\n   Start at  16:05:56\n";
pub(super) const MOCHA: &str = "  1) adds\n  net\n    ✔ ok\n    2) resolves names\n\n  1 passing (6ms)\n  1 pending\n  \
    2 failing\n\n  1) adds:\n     Error: x\n      at f (a.js:1:1)\n\n  2) net\n       resolves names:\n\n      \
    AssertionError [ERR_ASSERTION]: 1 == 2\n";
const TAPE: &str = "TAP version 13\n# adds\nnot ok 1 should be equal\n  ---\n    operator: equal\n  ...\n\
    not ok 2 should be equal\n  ---\n    operator: equal\n  ...\n# fine\nok 3 truthy\nnot ok 4 x # TODO\n\n\
    1..4\n# tests 4\n# pass  1\n# todo  1\n# fail  2\n";
const BATS: &str = "1..3\nnot ok 1 adds\n# (in test file a.bats, line 2)\nok 2 later # skip\nok 3 fine\n";
const NODE_TAP: &str = "TAP version 13\n# Subtest: net\n    # Subtest: resolves \\# names\n    \
    not ok 1 - resolves \\# names\n      ---\n      location: '/w/n/a.test.js:2:7'\n      \
    failureType: 'testCodeFailure'\n      error: |-\n        not ok 9 - quoted\n      operator: '=='\n      ...\n    \
    1..1\nnot ok 1 - net\n  ---\n  type: 'suite'\n  failureType: 'subtestsFailed'\n  ...\n\
    # Subtest: later\nnot ok 2 - later # TODO\nok 3 - fine\n1..3\n# tests 3\n# pass 1\n# fail 1\n# todo 1\n";
const NODE_SPEC: &str = "▶ net\n  ✖ resolves names (8.4ms)\n  ✔ ok (0.2ms)\n✖ net (10.5ms)\n✖ later (0.1ms) # TODO\n\
    ℹ tests 3\nℹ pass 1\nℹ fail 1\nℹ todo 1\nℹ duration_ms 35.2\n\n✖ failing tests:\n\n\
    test at n/a.test.js:2:7\n✖ resolves names (8.4ms)\n  Error: x\n\ntest at n/a.test.js:3:1\n✖ later (0.1ms) # TODO\n";
pub(super) const NEXTEST: &str = "    Starting 3 tests across 2 binaries (1 test skipped)\n        \
    PASS [   0.016s] (1/3) demo a\n        FAIL [   0.236s] (2/3) demo net::dns\ntest net::dns ... FAILED\n\
    test result: FAILED. 0 passed; 1 failed; 0 ignored\n     SIGABRT [   0.021s] (3/3) demo::it sum\n     \
    Summary [   0.237s] 3 tests run: 1 passed, 2 failed, 1 skipped\n  TRY 2 FAIL [   0.236s] (2/3) demo net::dns\n     \
    SIGABRT [   0.021s] demo::it sum\nerror: test run failed\n";

#[test]
fn each_runner_is_read_once() {
    let cases: [(&str, &[&str], usize); 7] = [
        (VITEST, &["v/a.test.ts › net › resolves names", "v/a.test.ts › adds"], 2),
        (MOCHA, &["adds", "net › resolves names"], 2),
        (TAPE, &["adds"], 2),
        (BATS, &["adds"], 1),
        (NODE_TAP, &["/w/n/a.test.js › net › resolves # names"], 1),
        (NODE_SPEC, &["n/a.test.js › net › resolves names"], 1),
        (NEXTEST, &["demo › net::dns", "demo::it › sum"], 2),
    ];
    for (output, failing, failed) in cases {
        let failing = failing.iter().map(|&name| name.to_owned()).collect();
        let tallies = vec![Tally { passed: 1, failed, errors: 0, skipped: 1 }];
        assert_eq!(read(&run(output)), Tests { failing, tallies, ..Tests::default() }, "{output}");
    }
}

#[test]
fn runs_that_follow_each_other_are_all_read() {
    let tests = read(&run(&[NEXTEST, CARGO, BATS, BATS, TAPE, JEST, VITEST, MOCHA, MOCHA].concat()));
    assert_eq!((tests.failing.len(), tests.tallies.len(), tests.incomplete), (15, 9, false));
}

#[test]
fn a_known_failure_is_a_title_a_full_title_or_a_file() {
    for known in [
        "resolves names",
        "net resolves names",
        "net › resolves names",
        "net > resolves names",
        "n/a.test.js",
    ] {
        assert_eq!(judged(NODE_SPEC, &[known]), Outcome::Excused, "{known}");
    }
    assert_ne!(judged(NODE_SPEC, &["n/b.test.js", "resolves"]), Outcome::Excused);
    assert_eq!(judged(NODE_TAP, &["n/a.test.js"]), Outcome::Excused);
    assert_eq!(judged(NEXTEST, &["net::dns", "sum"]), Outcome::Excused);
}

#[test]
fn a_failure_without_a_name_leaves_the_list_incomplete() {
    let cases = [
        (VITEST, "⎯⎯⎯[1/2]⎯", "⎯⎯⎯ Failed Suites 1 ⎯⎯⎯"),
        (VITEST, "   Start at", "     Errors  1 error\n"),
        (VITEST, "Files  1 failed", "Files  2 failed"),
        (VITEST, "Test Files", "Killed"),
        (VITEST, "   Start at", "ERROR: Coverage for lines (5%) does not meet global threshold (80%)\n"),
        (PYTEST, "==== 1", "FAIL Required test coverage of 90% not reached.\n==== 1"),
        (MOCHA, "1) adds:", "1) \"after all\" hook for \"adds\":"),
        (MOCHA, "1) adds:", "1) Uncaught error outside test suite:"),
        (MOCHA, "2 failing", "3 failing"),
        (MOCHA, "1 passing", "Killed"),
        (TAPE, "1..4", ""),
        (TAPE, "# adds\n", ""),
        (TAPE, "ok 3 truthy", "not ok 3 test exited without ending: fine"),
        (BATS, "1..3", "1..4"),
        (BATS, "ok 3 fine", "not ok 3 teardown_file failed"),
        (BATS, "ok 3 fine", "ok 3 fine\nBail out! no database"),
        (NODE_TAP, "subtestsFailed", "hookFailed"),
        (NODE_TAP, "ok 3 - fine", "not ok 3 - /w/b.test.js\n  ---\n  exitCode: 1\n  ..."),
        (
            NODE_TAP,
            "# tests",
            "# Error: Test \"a\" generated asynchronous activity after the test ended.\n# tests",
        ),
        (NODE_SPEC, "  Error: x\n", "test at n/a.test.js:1:1\n✖ net (10.5ms)\n"),
        (NODE_SPEC, "  Error: x\n", "      at TestHook.run (node:internal)\n"),
        (NODE_SPEC, "resolves names", "/w/n/a.test.js"),
        (NODE_SPEC, "ℹ duration_ms", "Killed"),
        (NEXTEST, "2 failed", "2 failed, 1 timed out"),
        (NEXTEST, "Summary", "Killed"),
    ];
    for (output, old, new) in cases {
        assert!(!read(&run(output)).incomplete, "{output}");
        assert!(read(&run(&output.replace(old, new))).incomplete, "{old} as {new}");
    }
    for output in [NODE_TAP, NODE_SPEC] {
        assert!(read(&CheckRun { truncated: true, ..run(output) }).incomplete);
    }
}

#[test]
fn other_tools_lines_are_no_tests() {
    let noise =
        "   INFO [   0.5s] started\n✖ 3 problems (3 errors, 0 warnings)\nok  \texample/db\t0.1s\nok 1\n";
    assert_eq!(read(&run(&format!("{noise}{CARGO}"))), read(&run(CARGO)));
}

#[test]
fn many_failures_are_read_in_linear_time() {
    let starts =
        ["--- FAIL: T", "● t", "not ok 1 - t", "✖ (1ms) t", "    t", "> a && t", "Test Suites: 1 failed "];
    let long = "x".repeat(100_000);
    let began = std::time::Instant::now();
    for start in starts {
        let lines: String = (0..30_000).map(|number| format!("{start}{number}\n")).collect();
        read(&run(&format!("FAIL {long}\n# Subtest: {long}\nFAIL a.js\nfailures:\n{lines}")));
    }
    assert!(began.elapsed().as_secs() < 30);
}

proptest! {
    #[test]
    fn shuffled_and_cut_lines_never_panic(picks in prop::collection::vec((0..1000_usize, 0..90_usize), 0..60)) {
        let all = [CARGO, PYTEST, UNITTEST, JEST, GO, VITEST, MOCHA, TAPE, NODE_TAP, NODE_SPEC, NEXTEST].concat();
        let lines: Vec<_> = all.lines().collect();
        let cut = |&(line, length): &(usize, usize)| lines[line % lines.len()].chars().take(length).chain(['\n']);
        let output: String = picks.iter().flat_map(cut).collect();
        read(&run(&output));
        declared(&output);
    }
}
