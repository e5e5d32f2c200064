//! Finds a supervisor's descendants through `/proc`.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, Signal, WaitOptions};

use crate::error::{Context, Result};

/// Also those that were cloned to end with another signal than `SIGCHLD`.
pub(crate) const ANY_CHILD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub resident_pages: u64,
    /// It is stopped, or has ended.
    pub is_still: bool,
}

impl Process {
    /// Takes a thread's id too.
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        // The name comes first, in parentheses, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let is_still = matches!(fields.next()?, "T" | "t" | "Z");
        let parent = fields.next()?.parse().ok()?;
        let group = fields.next()?.parse().ok()?;
        Some(Self { pid, parent, group, is_still, resident_pages: fields.nth(18)?.parse().ok()? })
    }
}

pub(crate) fn adopt_orphans() -> Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).cannot("adopt orphaned processes")
}

/// All processes, by their parents.
struct Table(HashMap<i32, Vec<Process>>);

impl Table {
    fn read() -> io::Result<Self> {
        let mut by_parent = HashMap::<i32, Vec<Process>>::new();
        for entry in fs::read_dir("/proc")? {
            if let Some(process) =
                entry?.file_name().to_str().and_then(|name| Process::read(name.parse().ok()?))
            {
                by_parent.entry(process.parent).or_default().push(process);
            }
        }
        Ok(Self(by_parent))
    }

    fn take_beneath(&mut self, pid: i32) -> Vec<Process> {
        let mut found = self.0.remove(&pid).unwrap_or_default();
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(self.0.remove(&process.pid).unwrap_or_default());
            next += 1;
        }
        found
    }
}

pub(crate) fn descendants() -> io::Result<Vec<Process>> {
    Ok(Table::read()?.take_beneath(own_pid()))
}

/// This supervisor's descendants, and those of each other one in the sandbox.
pub(crate) fn trees() -> io::Result<(Vec<Process>, Vec<Vec<Process>>)> {
    let mut table = Table::read()?;
    let own = table.take_beneath(own_pid());
    let supervisors = table.0.remove(&Pid::as_raw(rustix::process::getppid())).unwrap_or_default();
    Ok((own, supervisors.iter().map(|other| table.take_beneath(other.pid)).collect()))
}

/// How many processes the sandbox has, if it has a PID namespace.
pub(crate) fn count_in_namespace() -> Option<usize> {
    let is_inside = rustix::process::getppid().is_some_and(Pid::is_init);
    let entries = is_inside.then(|| fs::read_dir("/proc").ok())??.flatten();
    Some(
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok()))
            .count(),
    )
}

/// How many threads the whole machine has.
pub(crate) fn all_threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

/// A supervisor's place among the machine's processes.
#[derive(Clone, Copy)]
pub(crate) struct Family {
    pub keeper: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kin {
    /// It belongs to this supervisor's command.
    Own,
    /// It belongs to another command or job of the sandbox.
    Sibling,
    /// Any other, the keeper and the supervisors included.
    Stranger,
}

impl Family {
    /// `None` if there is no such process or thread.
    pub fn kin(self, pid: i32) -> Option<Kin> {
        let mut process = Process::read(pid)?;
        // A command has a session of its own, so what is in a supervisor's group works for that supervisor.
        let is_helper = |supervisor: i32| Process::read(pid).is_none_or(|now| now.group == supervisor);
        while process.parent > 1 && process.parent != own_pid() && process.parent != self.keeper {
            process = match Process::read(process.parent) {
                Some(parent) => parent,
                // A parent that has just ended has handed its children on. One that /proc hides is a stranger.
                None if Process::read(process.pid).is_some_and(|now| now.parent == process.parent) => break,
                None => Process::read(pid)?,
            };
        }
        // Once the keeper is gone, its id may be anybody's.
        let is_kept = Pid::as_raw(rustix::process::getppid()) == self.keeper;
        Some(match process.parent {
            parent if parent == own_pid() && !is_helper(parent) => Kin::Own,
            parent if parent == self.keeper && is_kept && process.pid != pid && !is_helper(process.pid) => {
                Kin::Sibling
            }
            _ => Kin::Stranger,
        })
    }
}

/// The value on the line that starts with `name`, in a file under `/proc`.
pub(crate) fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{file}")).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

pub(crate) fn socket_inodes(process: &Process) -> impl Iterator<Item = u64> + use<> {
    let entries = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten();
    entries.filter_map(|entry| socket_inode(&fs::read_link(entry.ok()?.path()).ok()?))
}

/// From the target of a link in `/proc/PID/fd`.
pub(crate) fn socket_inode(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

pub(crate) fn kill_descendants() {
    if own_pid() == 1 {
        // Process 1 is only ever the keeper in its sandbox's PID namespace, where "all" is exact.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), nix::sys::signal::SIGKILL);
        return;
    }
    let own_group = rustix::process::getpgrp();
    for process in descendants().unwrap_or_default() {
        // Signalling the group also catches children forked since the list was read.
        if let Some(group) = Pid::from_raw(process.group.max(0)).filter(|&group| group != own_group) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        if let Some(pid) = Pid::from_raw(process.pid) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

pub(crate) fn own_pid() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat = b"7 (x) S 1 1 \xff) S 5 6 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 4096 321 0\n";
        assert_eq!(
            Process::parse(7, stat),
            Some(Process { pid: 7, parent: 5, group: 6, resident_pages: 321, is_still: false })
        );
    }
}
