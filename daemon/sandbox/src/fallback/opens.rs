//! Opens, for a command, two kinds of file that Landlock keeps from it.
//!
//! A rule cannot say "each process's own folder in `/proc`", which Node, the JVM and others need,
//! nor "this file, but without its tokens".

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, Mode, OFlags};

use super::paths::open_path;
use crate::files;
use crate::processes::{self, Family, Kin};
use crate::seccomp::Call;

/// Plain files in a process's folder. The links there, such as `exe` and `fd/1`, lead to files that
/// Landlock must judge.
const PROCESS_FILES: &[&str] = &[
    "auxv",
    "cgroup",
    "children",
    "cmdline",
    "comm",
    "cpuset",
    "environ",
    "gid_map",
    "io",
    "limits",
    "maps",
    "mountinfo",
    "mounts",
    "oom_score_adj",
    "schedstat",
    "smaps",
    "smaps_rollup",
    "stat",
    "statm",
    "status",
    "uid_map",
];

/// What `ps` and `pkill` need of the grant's other commands, whose environments may hold lent secrets.
const LISTING_FILES: &[&str] = &["cgroup", "cmdline", "comm", "stat", "statm", "status"];

/// What to serve in place of a configuration file that a command may not read as it is.
pub(super) struct StandIn {
    pub name: PathBuf,
    pub real: PathBuf,
    pub content: Vec<u8>,
}

/// `None` if `path` is neither.
pub(super) fn read(call: &Call, path: &[u8], stand_ins: &[StandIn], family: Family) -> Option<OwnedFd> {
    process_file(call, path, family).or_else(|| stand_in(call, path, stand_ins))
}

fn process_file(call: &Call, path: &[u8], family: Family) -> Option<OwnedFd> {
    let path = match path {
        b"/proc/mounts" | b"/etc/mtab" => "self/mounts",
        _ => str::from_utf8(path.strip_prefix(b"/proc/")?).ok()?,
    };
    let (process, file) = path.split_once('/')?;
    let in_thread = file.strip_prefix("task/").and_then(|rest| rest.split_once('/'));
    let name = in_thread.filter(|(thread, _)| thread.parse::<u32>().is_ok()).map_or(file, |(_, name)| name);
    if !PROCESS_FILES.contains(&name) {
        return None;
    }
    let pid = match process {
        "self" => processes::field(&format!("{}/status", call.thread), "Tgid:")?.parse().ok()?,
        "thread-self" => call.thread,
        _ => process.parse().ok()?,
    };
    // The folder is opened first: if the id is then reused, nothing in it can be opened.
    let folder = files::handle(format!("/proc/{pid}")).ok()?;
    let is_shown = family
        .kin(pid)
        .is_some_and(|kin| kin == Kin::Own || kin == Kin::Sibling && LISTING_FILES.contains(&name));
    is_shown
        .then(|| rustix::fs::openat(folder, file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok())?
}

fn stand_in(call: &Call, path: &[u8], stand_ins: &[StandIn]) -> Option<OwnedFd> {
    let is_named =
        |stand_in: &StandIn| stand_in.name.file_name().is_some_and(|name| path.ends_with(name.as_bytes()));
    stand_ins.iter().any(is_named).then_some(())?;
    let handle = open_path(call, libc::AT_FDCWD, path, true).ok()?;
    let real = fs::read_link(files::path_of(&handle)).ok()?;
    let stand_in = stand_ins.iter().find(|stand_in| stand_in.real == real)?;
    let mut file = File::from(rustix::fs::memfd_create("config", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&stand_in.content).and_then(|()| file.rewind()).ok()?;
    Some(file.into())
}
