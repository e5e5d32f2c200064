//! Whether a run failed only because something did not compile, import or load.

use super::{Tests, summary};
use crate::delegation::history::CheckRun;

/// How a message about code that did not load starts, after any exception's name.
const LOAD_MESSAGES: [&str; 15] = [
    "error: could not compile",
    "error: no test target named",
    "Couldn't compile the test",
    "ERROR: file or directory not found",
    "Cannot find module",
    "Cannot find package",
    "Could not find '",
    "Could not locate module",
    "Failed to load url",
    "Failed to resolve import",
    "Transform failed",
    "Parse failure",
    "No test files found",
    "The requested module",
    "Jest encountered an unexpected token",
];

const LOAD_EXCEPTIONS: [&str; 5] =
    ["ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "TabError"];

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Load,
    Assertion,
    /// Any other error at run time.
    Exception,
}

pub(super) fn is_only_failure(run: &CheckRun, lines: &[&str], tests: &Tests) -> bool {
    // Pytest's summary cuts its messages short, so they count only where there is no traceback.
    let has_tracebacks = lines.iter().any(|line| line.starts_with("E   "));
    let mut load_errors = 0;
    // A failure's report has begun, and has not shown a load error yet.
    let mut unexplained = false;
    // The report is of a file that failed while it was loaded, whatever it raised.
    let mut loading = false;
    let mut previous = "";
    for &line in lines {
        if let Some(is_load) = report_heading(line) {
            // Vitest lists together the tests that share an error.
            if unexplained && report_heading(previous).is_none() {
                return false;
            }
            loading = is_load;
            unexplained = !is_load;
            load_errors += usize::from(is_load);
        }
        unexplained |= !loading && line.starts_with("Traceback (most recent call last)");
        match cause(line, previous, has_tracebacks) {
            Some(Cause::Assertion) => return false,
            _ if loading => {}
            Some(Cause::Exception) => return false,
            Some(Cause::Load) => {
                load_errors += 1;
                unexplained = false;
            }
            None => {}
        }
        // An error that vitest prints once stands for each test listed above it.
        load_errors += usize::from(is_vitest_heading(line) && is_vitest_heading(previous));
        previous = line;
    }
    let failures = if run.truncated { summary::failed(tests) } else { 0 }.max(tests.failing.len());
    load_errors >= failures.max(1) && !unexplained && run.exit_code < 128
}

/// If the line starts the report of one failure, whether that is a file's failure to load.
fn report_heading(line: &str) -> Option<bool> {
    if let Some(title) = line.trim_start().strip_prefix("● ") {
        (title != "Console").then_some(title == "Test suite failed to run")
    } else if line.starts_with('_')
        && line.ends_with('_')
        && line.contains("_ ")
        && line.contains(char::is_alphabetic)
    {
        Some(line.contains(" ERROR collecting "))
    } else if line.starts_with("ERROR: ") && line.ends_with(')') {
        Some(line.contains("unittest.loader._FailedTest"))
    } else if is_vitest_heading(line) {
        Some(!line.contains(" > "))
    } else {
        line.trim_start().starts_with("Exception during run:").then_some(true)
    }
}

fn is_vitest_heading(line: &str) -> bool {
    line.starts_with(" FAIL  ") && (line.contains(" > ") || line.ends_with(" ]"))
}

fn cause(line: &str, previous: &str, has_tracebacks: bool) -> Option<Cause> {
    let bare = line.trim_start();
    let is_assertion = line.starts_with("FAIL: ")
        || line.starts_with("panic: ")
        || bare.starts_with("--- FAIL: ")
        || (bare.starts_with("thread '") && bare.contains(" panicked at "))
        || bare.starts_with("operator: ")
        || bare.starts_with("# (in test file ");
    if is_assertion {
        return Some(Cause::Assertion);
    }
    if let Some(message) = tap_error(line, previous) {
        return Some(if is_load_message(message) { Cause::Load } else { Cause::Exception });
    }
    let summarized =
        line.strip_prefix("FAILED ").filter(|_| !has_tracebacks).and_then(|rest| rest.split_once(" - "));
    let quoted = ["E   ", "# ", "Exception during run: "].iter().find_map(|prefix| bare.strip_prefix(prefix));
    let reported = summarized.map(|found| found.1).or(quoted);
    let message = reported.unwrap_or(bare).trim_start();
    if reported.is_some() && message.starts_with("assert ") {
        Some(Cause::Assertion)
    } else {
        exception(message).or(is_load_message(message).then_some(Cause::Load))
    }
}

/// The message of a failure in node's TAP, unless it only points to a file's or a subtest's error.
fn tap_error<'a>(line: &'a str, previous: &str) -> Option<&'a str> {
    if previous.trim_start() == "error: |-" {
        return Some(line.trim_start());
    }
    let quoted = line.strip_prefix("  ")?.trim_start().strip_prefix("error: ")?.strip_prefix(['\'', '"'])?;
    (!["test failed'", "tests failed'"].iter().any(|end| quoted.ends_with(end))).then_some(quoted)
}

/// Reads `Name: message` or `Name [CODE]: message`.
fn exception(line: &str) -> Option<Cause> {
    let (head, message) = line.split_once(": ").unwrap_or((line, ""));
    let name = head.split(" [").next().unwrap_or(head);
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
        && (name.ends_with("Error") || name.ends_with("Exception"));
    // `JSON.parse` throws a SyntaxError too.
    let is_load = (LOAD_EXCEPTIONS.contains(&name) && !message.contains("JSON")) || is_load_message(message);
    is_name.then_some(match name {
        "AssertionError" => Cause::Assertion,
        _ if is_load => Cause::Load,
        _ => Cause::Exception,
    })
}

fn is_load_message(message: &str) -> bool {
    let has = |words| message.contains(words);
    let program = message.split_once(": ").and_then(|(path, _)| path.rsplit('/').next()).unwrap_or_default();
    let is_missing = has("No such file") || has(": No module named ");
    LOAD_MESSAGES.iter().any(|start| message.starts_with(start))
        || (message.starts_with("module '") && has("' has no attribute"))
        || ((has("__vi_import_") || has("__vite_ssr_import_")) && has(" is not a "))
        || (message.starts_with("FAIL\t") && (has("[build failed]") || has("[setup failed]")))
        || (message.starts_with("error TS") || has(": error TS") || has(" - error TS"))
        || (is_missing && (program.starts_with("python") || ["bash", "sh"].contains(&program)))
}
