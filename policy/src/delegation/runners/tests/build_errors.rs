use super::formats::{MOCHA, NEXTEST, VITEST};
use super::*;

const BUILD_ERRORS: [&str; 15] = [
    "error[E0425]: cannot find function `f`\nerror: could not compile `demo` (lib test)\n",
    "./a_test.go:3:26: undefined: f\nFAIL\tx [build failed]\n",
    "a.ts(1,5): error TS2322: Type 'string' is not assignable\n",
    "Traceback (most recent call last):\n  File \"t.py\", line 1\nModuleNotFoundError: No module named 'x'\n",
    "  File \"t.py\", line 1\nSyntaxError: invalid syntax\n",
    "___ test_a ___\nE   AttributeError: module 'x' has no attribute 'f'\nFAILED t.py::test_a - Attr...\n1 failed in 0.1s\n",
    "___ ERROR collecting t.py ___\nE   NameError: name 'f' is not defined\nERROR t.py\n1 error in 0.1s\n",
    "=====\nERROR: t (unittest.loader._FailedTest.t)\nImportError: Failed\nRan 1 test in 0s\nFAILED (errors=1)\n",
    "/usr/bin/python3: can't open file 't.py': [Errno 2] No such file or directory\n",
    "bash: t.sh: No such file or directory\n",
    "Error: Cannot find module './x'\n",
    "SyntaxError: The requested module './x.js' does not provide an export named 'f'\n",
    "FAIL a.test.js\n  ● Test suite failed to run\n    Cannot find module './x' from 'a.test.js'\n",
    " FAIL  a.test.ts [ a.test.ts ]\nError: Failed to load url ./x\n",
    "not ok 1 - a\n  ---\n  error: |-\n    Cannot find module './x'\n  ...\n1..1\n",
];

#[test]
fn a_build_error_counts_only_alone() {
    for error in BUILD_ERRORS {
        assert!(read(&run(error)).only_build_error, "{error}");
        assert!(!read(&CheckRun { exit_code: 0, ..run(error) }).only_build_error);
        for failure in [UNITTEST, JEST, GO, VITEST, MOCHA] {
            assert!(!read(&run(&format!("{error}{failure}"))).only_build_error, "{error}{failure}");
        }
    }
}

#[test]
fn an_error_at_run_time_is_no_build_error() {
    let outputs = [
        CARGO,
        PYTEST,
        NEXTEST,
        "Segmentation fault\n",
        "AttributeError: 'NoneType' object has no attribute 'f'\n",
        "SyntaxError: Unexpected end of JSON input\n",
        "FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'\n",
        "ImportError: x\nDuring handling of the above exception:\nAssertionError\n",
        "ImportError: x\nTraceback (most recent call last):\nStopIteration\n",
        "___ test_a ___\nE   Failed: DID NOT RAISE\n___ test_b ___\nE   ImportError: x\n",
        "___ ERROR collecting t.py ___\nE   assert 1 == 2\n",
    ];
    for output in outputs {
        assert!(!read(&run(output)).only_build_error, "{output}");
    }
}
