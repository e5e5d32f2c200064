//! The output of `go test`.

use super::Tests;

pub(super) fn go(lines: &[&str], truncated: bool) -> Tests {
    let mut tests = Tests::default();
    let mut named = false;
    for &line in lines {
        if let Some(rest) = line.trim_start().strip_prefix("--- FAIL: ") {
            let name = rest.split(' ').next().unwrap_or(rest);
            // A test fails whenever one of its subtests does, and is printed just before the first of them.
            tests
                .failing
                .pop_if(|parent| name.strip_prefix(parent.as_str()).is_some_and(|sub| sub.starts_with('/')));
            tests.failing.push(name.to_owned());
            named = true;
        } else if line.starts_with("FAIL\t") {
            tests.incomplete |= !std::mem::take(&mut named) || line.ends_with(" failed]");
        }
        tests.incomplete |= named && line.starts_with("panic: ");
    }
    // Go prints no count by which to notice what is missing.
    tests.incomplete |= named || (truncated && !tests.failing.is_empty());
    tests
}
