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

/// The descendants of `pid` whose arguments start with `start`, in which NUL parts them.
pub fn processes_with(pid: u64, start: &str) -> Vec<u64> {
    descendants(pid).into_iter().filter(|&pid| is_running(pid, start)).collect()
}

pub fn is_running(pid: u64, start: &str) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|arguments| arguments.starts_with(start.as_bytes()))
}

/// How many descendants `pid` has.
pub fn processes_under(pid: u64) -> usize {
    descendants(pid).len()
}

fn descendants(pid: u64) -> Vec<u64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}
