//! Processes that a test has started.

use std::fs;
use std::io::Write;
use std::process::{Child, Command};

use crate::Outcome;

/// Lets a command from [`crate::Fixture::start`] go on, and waits for it.
pub fn finish(mut command: Child) -> Outcome {
    let _ = command.stdin.take().map(|mut stdin| stdin.write_all(b"\n"));
    command.wait_with_output().unwrap().into()
}

#[track_caller]
pub fn signal(pid: u64, name: &str) {
    assert!(Command::new("bash").args(["-c", &format!("kill -{name} {pid}")]).status().unwrap().success());
}

/// How many processes have arguments that start with `start`, in which NUL parts them.
pub fn processes_with(start: &str) -> usize {
    let arguments =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    arguments.filter(|arguments| arguments.starts_with(start.as_bytes())).count()
}

/// How many descendants `pid` has.
pub fn processes_under(pid: u64) -> usize {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let count = |list: String| {
        list.split_whitespace().map(|child| 1 + processes_under(child.parse().unwrap())).sum::<usize>()
    };
    lists.map(count).sum()
}
