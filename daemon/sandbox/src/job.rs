//! What a supervisor does with the processes that its command left in the background.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::processes;
use crate::spec::JobStatus;

/// A process that waits for its child to exec cannot be stopped, and writes nothing.
const PAUSE_PATIENCE: Duration = Duration::from_millis(200);

/// Servers that build tools start unasked, by how their title starts or how one of their arguments ends.
const BUILD_SERVERS: &[&str] = &[
    "/nodemode:1",
    "/nodeReuse:true",
    "bazel(",
    "bloop.Server",
    "buck2d[",
    "dmypy",
    "eslint_d",
    "fsmonitor--daemon",
    "GradleDaemon",
    "GradleWorkerMain",
    "KotlinCompileDaemon",
    "MavenDaemon",
    "daemon/server/start.js",
    "pantsd",
    "prettierd",
    "rubocop --server",
    "sccache",
    "spring app",
    "spring server",
    "VBCSCompiler",
    "VBCSCompiler.dll",
    "watchman",
];

/// Whether nothing but such servers is left. One that lived on would do a later command's work in this view, which
/// lacks that command's edits.
pub(crate) fn is_only_build_servers() -> bool {
    let all = processes::descendants().unwrap_or_default();
    let mut orphans = all.iter().filter(|process| process.parent == processes::own_pid()).peekable();
    orphans.peek().is_some()
        && orphans.all(|process| {
            fs::read(format!("/proc/{}/cmdline", process.pid)).is_ok_and(|line| is_build_server(&line))
        })
}

fn is_build_server(command_line: &[u8]) -> bool {
    BUILD_SERVERS.iter().map(|name| name.as_bytes()).any(|name| {
        let mut words = command_line.split(|&byte| byte == 0);
        command_line.starts_with(name) || words.any(|word| word.ends_with(name) && !word.contains(&b' '))
    })
}

/// Stops every process, parents first, and gives those that were not stopped before.
pub(crate) fn pause() -> Vec<Pid> {
    let (start, mut paused) = (Instant::now(), Vec::new());
    while start.elapsed() < PAUSE_PATIENCE {
        let all = processes::descendants().unwrap_or_default();
        let active =
            Vec::from_iter(all.iter().filter(|one| !one.is_still).filter_map(|one| Pid::from_raw(one.pid)));
        if active.is_empty() {
            break;
        }
        for pid in active {
            let _ = kill_process(pid, Signal::STOP);
            paused.extend((!paused.contains(&pid)).then_some(pid));
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    paused
}

/// Children go first, so that no shell finds one of its own stopped.
pub(crate) fn resume(paused: &[Pid]) {
    paused.iter().rev().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
}

pub(crate) fn status() -> JobStatus {
    let all = processes::descendants().unwrap_or_default();
    let sockets: HashSet<_> = all.iter().flat_map(processes::socket_inodes).collect();
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let listeners = tables.iter().flat_map(|table| table.lines()).filter_map(listener);
    let ports: BTreeSet<_> =
        listeners.filter(|(_, inode)| sockets.contains(inode)).map(|(port, _)| port).collect();
    JobStatus { pids: all.iter().map(|process| process.pid).collect(), ports: ports.into_iter().collect() }
}

/// The port and the inode in a line of `/proc/net/tcp`, if that socket listens.
fn listener(line: &str) -> Option<(u16, u64)> {
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = Vec::from_iter(line.split_ascii_whitespace())[..]
    else {
        return None;
    };
    Some((u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?, inode.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_server_is_told_from_a_script_that_mentions_one() {
        assert!(is_build_server(
            b"java\0-cp\0x.jar\0org.gradle.launcher.daemon.bootstrap.GradleDaemon\08.5\0"
        ));
        assert!(is_build_server(b"bazel(app)\0--add-opens\0"));
        assert!(!is_build_server(b"bash\0-c\0--\0(npm start) & which sccache\0"));
        assert!(!is_build_server(b"node\0watchman-demo/server.js\0"));
    }
}
