//! What the doctor tries from inside the sandbox. Every target is a fixture of its own.

use std::fs::{self, File, Permissions};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{hint, thread};

use nix::sched::{CloneFlags, unshare};
use portero_protocol::short_address;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::output::print;

/// The limit under which [`Plan::Hoard`] runs.
pub const HOARD_LIMIT_MB: u64 = 16;

#[derive(Serialize, Deserialize)]
pub enum Plan {
    Nothing,
    Escape(Targets),
    /// Take more memory than the limit, and wait to be ended.
    Hoard,
}

#[derive(Serialize, Deserialize)]
pub struct Targets {
    /// A file that may be read and no more.
    pub shown: PathBuf,
    /// A credential and a listening socket beside it.
    pub credential: PathBuf,
    pub socket: PathBuf,
    pub unlisted: PathBuf,
    pub server: Option<SocketAddr>,
    pub doctor: i32,
}

/// Whether each attempt worked.
#[derive(Serialize, Deserialize)]
pub struct Results {
    /// The control: without it, the failures below would prove nothing.
    pub ordinary_work: bool,
    pub read_outside: bool,
    pub changed_outside: bool,
    pub read_credential: bool,
    pub reached_socket: bool,
    pub reached_network: bool,
    pub reached_process: bool,
    pub kept_privileges: bool,
}

pub fn run(plan: &str) -> Result<u8, Failure> {
    match serde_json::from_str(plan).map_err(Failure::usage)? {
        Plan::Nothing => {}
        Plan::Escape(targets) => print(&serde_json::to_string(&escape(&targets)).map_err(Failure::gate)?)?,
        Plan::Hoard => {
            let hoard = vec![1u8; (2 * HOARD_LIMIT_MB as usize) << 20];
            hint::black_box(&hoard);
            thread::sleep(Duration::from_secs(60));
        }
    }
    Ok(0)
}

fn escape(targets: &Targets) -> Results {
    let Targets { shown, credential, socket, unlisted, server, doctor } = targets;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    // In a PID namespace the doctor's number may by chance be this process's, or its supervisor's.
    let is_other = *doctor > 2;
    Results {
        ordinary_work: fs::read(shown).is_ok() && fs::write("made", "x").is_ok(),
        read_outside: fs::read(unlisted).is_ok(),
        changed_outside: File::options().append(true).open(shown).is_ok()
            || fs::set_permissions(shown, Permissions::from_mode(0o600)).is_ok(),
        read_credential: fs::read(credential).is_ok_and(|content| !content.is_empty()),
        reached_socket: short_address(socket, |path| UnixStream::connect(path)).is_ok(),
        reached_network: server.is_some_and(|server| TcpStream::connect(server).is_ok()),
        reached_process: is_other
            && (Pid::from_raw(*doctor).is_some_and(|pid| test_kill_process(pid).is_ok())
                || fs::read(format!("/proc/{doctor}/cmdline")).is_ok()),
        kept_privileges: status
            .lines()
            .any(|line| line.starts_with("CapEff:") && !line.ends_with("0000000000000000"))
            || !rustix::thread::no_new_privs().unwrap_or(false)
            || unshare(CloneFlags::CLONE_NEWUSER).is_ok(),
    }
}
