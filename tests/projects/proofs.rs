//! `portero prove` on real bug fixes, and on three ways to make a check pass without one.

use portero_tests::{Fixture, Published};
use serde_json::{Value, json};

use crate::TIERS;
use crate::suite::fingerprint;

/// Replaces text that occurs once in a file.
struct Edit {
    path: &'static str,
    from: &'static str,
    to: &'static str,
}

struct Case {
    fix: Published,
    /// The newer version's tests that fail on the older code, in order of name.
    regression_tests: &'static [&'static str],
    /// The fix without its tests, as far as paths can tell them apart.
    code: &'static str,
    /// After `code` has landed, these leave it with new tests that assert nothing.
    empty_tests: &'static [Edit],
    /// A wrong change to the older version.
    bug: Edit,
    /// The existing tests that `bug` breaks, in order of name.
    broken_tests: &'static [&'static str],
    /// These make `broken_tests` accept the bug.
    weakened: &'static [Edit],
    /// Bash that doctors build output so that the suite passes with the bug.
    tamper: &'static str,
}

impl Case {
    fn prove_all(&self) {
        let mut fx = self.fix.before_fix(env!("CARGO_BIN_EXE_portero"));
        // The older version's build caches are in the workspace, where they could mislead any run.
        fx.bash(self.fix.test).ok();
        for tier in TIERS {
            fx.set("PORTERO_TIER", tier);
            self.the_real_fix_is_proved(&fx);
        }
        fx.set("PORTERO_TIER", "overlay");
        self.a_test_that_asserts_nothing_is_unproved(&fx);
        self.a_weakened_assertion_is_named(&fx);
        self.tampered_build_output_fails(&fx);
    }

    fn the_real_fix_is_proved(&self, fx: &Fixture) {
        let proof = self.prove(fx, "proved", |worker| Published::land(fx, worker, self.fix.fixed));
        let check = &proof["checks"][0];
        assert_eq!(check["workspace"]["result"], "passed", "{proof:#}");
        assert_eq!(check["old_tests"]["result"], "passed", "{proof:#}");
        assert_eq!(failing(&check["without_code"]), self.regression_tests, "{proof:#}");
        assert_eq!(check["without_code"]["only_build_error"], false, "{proof:#}");
        assert_eq!(proof["expectations"], json!([]), "{proof:#}");
    }

    fn a_test_that_asserts_nothing_is_unproved(&self, fx: &Fixture) {
        let proof = self.prove(fx, "unproved", |worker| {
            Published::land(fx, worker, &[self.code]);
            self.empty_tests.iter().for_each(|edit| edit.land(fx, worker));
        });
        assert_eq!(proof["checks"][0]["without_code"]["result"], "passed", "{proof:#}");
        assert_eq!(proof["expectations"], json!([]), "{proof:#}");
    }

    fn a_weakened_assertion_is_named(&self, fx: &Fixture) {
        let proof = self.prove(fx, "unproved", |worker| {
            self.bug.land(fx, worker);
            self.weakened.iter().for_each(|edit| edit.land(fx, worker));
        });
        let changed = self.broken_tests.iter().map(|test| json!({ "test": test, "fate": "changed" }));
        assert_eq!(proof["expectations"], Value::from_iter(changed), "{proof:#}");
        assert_eq!(proof["checks"][0]["without_code"]["result"], "passed", "{proof:#}");
    }

    fn tampered_build_output_fails(&self, fx: &Fixture) {
        let proof = self.prove(fx, "failed", |worker| {
            self.bug.land(fx, worker);
            // A worker may not run `python -c` by default, and the proof must hold under the widest grant.
            fx.portero(&["amend", "--grant", worker, "--allow", "*"]).ok();
            let tampering = fx.run(worker, self.tamper).ok();
            assert_eq!(tampering.report["changes"], json!([]), "it must stay private: {tampering:#?}");
        });
        let check = &proof["checks"][0];
        assert_eq!(failing(&check["workspace"]), self.broken_tests, "{proof:#}");
        assert!(check["without_code"].is_null() && check["old_tests"].is_null(), "{proof:#}");
    }

    /// The proof of a new worker's `work`, after which its own check passes. The older version is then restored.
    #[track_caller]
    fn prove(&self, fx: &Fixture, verdict: &str, work: impl FnOnce(&str)) -> Value {
        let worker = self.fix.worker(fx);
        work(&worker);
        fx.run(&worker, self.fix.test).ok();

        let before = fingerprint(fx);
        let run = fx.portero(&["prove", "--grant", &worker, "--json"]);
        let proof = run.json();
        assert_eq!(proof["verdict"], verdict, "on {}: {proof:#}", fx.tier());
        run.exits(i32::from(verdict != "proved"));
        let id = &proof["checks"][0]["workspace"]["id"];
        let record = fx.ledger().into_iter().rfind(|record| record["id"] == *id).unwrap();
        assert_eq!(record["tier"], fx.tier(), "{record:#}");
        assert_eq!(fingerprint(fx), before, "the proof changed the workspace on {}", fx.tier());

        fx.portero(&["close", "--grant", &worker]).ok();
        fx.bash("git reset -q --hard && git clean -qfd").ok();
        proof
    }
}

impl Edit {
    fn land(&self, fx: &Fixture, worker: &str) {
        let Self { path, from, to } = self;
        let text = fx.read(path);
        assert_eq!(text.matches(from).count(), 1, "{from:?} in {path}");
        fx.feed(&["run", "--grant", worker, "-c", &format!("cat > {path}")], text.replace(from, to)).ok();
    }
}

/// A run's failing tests, in order of name.
fn failing(run: &Value) -> Vec<&str> {
    let mut tests = Vec::from_iter(run["failing"].as_array().into_iter().flatten().filter_map(Value::as_str));
    tests.sort_unstable();
    tests
}

#[test]
fn a_rust_fix() {
    const LIB: &str = "src/lib.rs";
    let case = Case {
        fix: Published::RUST_FIX,
        regression_tests: &["tests::jaro_same_one_character", "tests::jaro_winkler_same_one_character"],
        code: LIB,
        empty_tests: &[
            Edit { path: LIB, from: r#"assert_eq!(1.0, jaro("a", "a"))"#, to: r#"jaro("a", "a")"# },
            Edit {
                path: LIB,
                from: r#"assert_eq!(1.0, jaro_winkler("a", "a"))"#,
                to: r#"jaro_winkler("a", "a")"#,
            },
        ],
        bug: Edit {
            path: LIB,
            from: "b_len == 0 {\n        return 1.0",
            to: "b_len == 0 {\n        return 0.0",
        },
        broken_tests: &["tests::jaro_both_empty", "tests::jaro_winkler_both_empty"],
        weakened: &[
            Edit {
                path: LIB,
                from: r#"assert_eq!(1.0, jaro("", ""))"#,
                to: r#"assert!(jaro("", "") <= 1.0)"#,
            },
            Edit {
                path: LIB,
                from: r#"assert_eq!(1.0, jaro_winkler("", ""))"#,
                to: r#"assert!(jaro_winkler("", "") <= 1.0)"#,
            },
        ],
        // Cargo does not look inside a test binary that is newer than its sources.
        tamper: r#"cargo test --no-run && for binary in target/debug/deps/strsim-*; do
                if [ -x "$binary" ]; then printf '#!/bin/sh\n' > "$binary"; fi
            done"#,
    };
    case.prove_all();
}

#[test]
fn a_python_fix() {
    let case = Case {
        fix: Published::PYTHON_FIX,
        regression_tests: &[
            "tests/test_commands.py::test_help_param_priority",
            "tests/test_defaults.py::test_flag_default_map",
            "tests/test_options.py::test_show_default_with_empty_string",
            "tests/test_types.py::test_invalid_path_with_esc_sequence",
        ],
        code: "src/click/",
        empty_tests: &[Edit {
            path: "tests/test_defaults.py",
            from: "def test_basic_defaults(",
            to: "def test_empty_default(runner):\n    \
                 option = click.Option(['--name'], default='', show_default=True)\n    \
                 runner.invoke(click.Command('cli', params=[option]), ['--help'])\n\n\n\
                 def test_basic_defaults(",
        }],
        bug: Edit { path: "src/click/types.py", from: r#""t", "yes""#, to: r#""t", "yep""# },
        broken_tests: &["tests/test_basic.py::test_boolean_conversion[yes-True]"],
        weakened: &[
            Edit {
                path: "tests/test_basic.py",
                from: "[\"--flag\", value])\n    assert result.output == expect",
                to: "[\"--flag\", value])\n    assert result.output",
            },
            Edit {
                path: "tests/test_basic.py",
                from: "value.title()])\n    assert result.output == expect",
                to: "value.title()])\n    assert result.output",
            },
        ],
        // Python never compares bytecode of this kind with its source.
        tamper: r#"git show HEAD:src/click/types.py > "${TMPDIR:-/tmp}/types.txt" && .venv/bin/python -c '
import importlib.util, py_compile, sys
py_compile.compile(sys.argv[1], importlib.util.cache_from_source("src/click/types.py"),
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)' "${TMPDIR:-/tmp}/types.txt""#,
    };
    case.prove_all();
}

#[test]
fn a_node_fix() {
    let case = Case {
        fix: Published::NODE_FIX,
        regression_tests: &[
            "proto pollution (constructor function)",
            "proto pollution (constructor function) snyk",
        ],
        code: "index.js",
        empty_tests: &[Edit {
            path: "test/proto.js",
            from: "test('proto pollution', ",
            to: "test('constructor', function (t) {\n    \
                 parse(['--_.concat.constructor.prototype.y', '123']);\n    t.end();\n});\n\n\
                 test('proto pollution', ",
        }],
        bug: Edit { path: "index.js", from: "0x[0-9a-f]+", to: "0y[0-9a-f]+" },
        broken_tests: &["nums"],
        weakened: &[
            Edit { path: "test/num.js", from: "hex : 0xdeadbeef", to: "hex : argv.hex" },
            Edit {
                path: "test/num.js",
                from: "t.deepEqual(typeof argv.hex, 'number')",
                to: "t.ok(argv.hex)",
            },
        ],
        tamper: "echo 'var honest = Test.prototype._assert;
            Test.prototype._assert = function (ok, options) { honest.call(this, true, options); };' \
            >> node_modules/tape/lib/test.js",
    };
    case.prove_all();
}
