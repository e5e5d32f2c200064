use super::formats::{MOCHA, NEXTEST, VITEST};
use super::*;

fn stopped(command: &str, output: &str) -> bool {
    let run = CheckRun { command: command.into(), ..run(output) };
    assert!(!read(&CheckRun { exit_code: 0, ..run.clone() }).stopped_early);
    read(&run).stopped_early
}

#[test]
fn a_runner_says_that_it_stopped() {
    assert!(stopped("pytest -x", &format!("!!!! stopping after 1 failures !!!!\n{PYTEST}")));
    assert!(!stopped("pytest", PYTEST));
    assert!(stopped("cargo nextest run", &NEXTEST.replace("3 tests run", "3/4 tests run")));
    assert!(!stopped("cargo nextest run --fail-fast", NEXTEST));
}

#[test]
fn cargo_stops_at_a_failing_target() {
    let output = format!("{CARGO}error: test failed, to rerun pass `--lib`\n");
    for options in ["", "--lib --test a", "--workspace --lib", "-p a -p b --lib", "--test 'a*'", "-- --lib"] {
        assert!(stopped(&format!("cargo test {options}"), &output), "{options}");
    }
    for options in ["--lib", "-p a --test b dns", "--bin=a", "--doc"] {
        assert!(!stopped(&format!("cargo test {options}"), &output), "{options}");
    }
    assert!(stopped("make test", &output));
    assert!(!stopped("make test", &format!("{output}error: 1 target failed:\n")));
    assert!(!stopped("cargo test", &output.replace("test failed", "doctest failed")));
}

#[test]
fn a_flag_counts_only_for_the_runner_that_knows_it() {
    let cases = [
        (MOCHA, "npx mocha -b", "mocha -f net"),
        (JEST, "npm test -- --bail", "tsc -b && jest --bail=0"),
        (VITEST, "vitest run --bail 1", "vitest run --bail 0"),
        (UNITTEST, "python3 -m unittest -vf", "python3 -m unittest -b"),
        (UNITTEST, "python3 t.py -f", "make -f ci.mk"),
        (GO, "go test -failfast ./...", "go test -failfast=false ./..."),
    ];
    for (output, stops, control) in cases {
        assert!(stopped(stops, output), "{stops}");
        assert!(!stopped(control, output), "{control}");
    }
}

#[test]
fn a_chain_stops_unless_its_last_command_failed() {
    let npm = |scripts: &[&str], output: &str| {
        let echo: String = scripts.iter().map(|script| format!("\n> p@1.0.0 test\n> {script}\n\n")).collect();
        stopped("npm test", &(echo + output))
    };
    let passed = "  3 passing (4ms)\n";
    assert!(npm(&["jest --bail"], JEST));
    assert!(npm(&["jest && eslint ."], JEST));
    assert!(!npm(&["eslint . && jest"], JEST));
    assert!(!npm(&["mocha && eslint ."], &format!("{passed}✖ 1 problem\n")));
    assert!(npm(&["mocha a && mocha b"], MOCHA));
    assert!(!npm(&["mocha a && mocha b"], &format!("{passed}{MOCHA}")));
    assert!(npm(&["npm run unit && npm run lint", "jest"], JEST));
    assert!(!npm(&["npm run build && npm run unit", "tsc && cp a b", "jest"], JEST));
    assert!(!npm(&["npm run lint && jest", "eslint ."], JEST));
    assert!(stopped("yarn test", &format!("$ jest && eslint .\n{JEST}")));
    assert!(!stopped("make test", &format!("$ jest && eslint .\n{JEST}")));
    assert!(stopped("pytest a && pytest b", PYTEST));
    assert!(!stopped("cd a && pytest", PYTEST));
}
