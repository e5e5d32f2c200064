//! The folders, files and sockets of one user's gate.

use std::env;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use portero_policy::{decode, encode, visible};
use serde::{Deserialize, Serialize};

/// The two sockets. The gate serves only requests that carry a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    Gate,
    Control,
}

impl Socket {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Gate => "gate.sock",
            Self::Control => "control.sock",
        }
    }
}

/// Where everything is kept: under `PORTERO_HOME`, or as XDG has it.
#[derive(Clone, Debug)]
pub struct Home {
    /// The folder of the two sockets.
    pub sockets: PathBuf,
    /// Grants, views, held changes and trust records.
    pub state: PathBuf,
    /// The folder of the ledger's files.
    pub audit: PathBuf,
    /// The user's policy file.
    pub policy: PathBuf,
}

/// The places in a [`Home`] that a client and its daemon must agree on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    pub policy: String,
    pub state: String,
}

impl Home {
    pub fn from_env() -> Result<Self, String> {
        if let Some(dir) = env::var_os("PORTERO_HOME").filter(|dir| !dir.is_empty()) {
            let dir = std::path::absolute(dir).map_err(|error| format!("PORTERO_HOME: {error}"))?;
            return Ok(Self::at(&dir));
        }
        let folder = |variable, default| {
            absolute_variable(variable)
                .or_else(|| Some(env::home_dir()?.join(default)))
                .map(|base| base.join("portero"))
                .ok_or("there is no home folder: set HOME or PORTERO_HOME")
        };
        let data = folder("XDG_STATE_HOME", ".local/state")?;
        let runtime = absolute_variable("XDG_RUNTIME_DIR").filter(|dir| is_own(dir));
        Ok(Self {
            sockets: runtime.map_or_else(|| data.clone(), |dir| dir.join("portero")),
            policy: folder("XDG_CONFIG_HOME", ".config")?.join("policy.toml"),
            ..Self::at(&data)
        })
    }

    /// Everything in one folder.
    pub fn at(dir: &Path) -> Self {
        Self {
            sockets: dir.to_owned(),
            state: dir.join("state"),
            audit: dir.join("audit"),
            policy: dir.join("policy.toml"),
        }
    }

    pub fn places(&self) -> Places {
        Places { policy: encode(self.policy.as_os_str()), state: encode(self.state.as_os_str()) }
    }

    /// Fails if a client's variables lead to another policy file or another state than this daemon's. Both find the
    /// same socket by `XDG_RUNTIME_DIR`, whatever the others say.
    pub fn agrees_with(&self, client: &Places) -> Result<(), String> {
        let pairs = [
            ("policy", "XDG_CONFIG_HOME", &self.policy, &client.policy),
            ("state", "XDG_STATE_HOME", &self.state, &client.state),
        ];
        for (what, variable, ours, text) in pairs {
            // Two policy files that do not exist say the same.
            let theirs = PathBuf::from(decode(text));
            if theirs != *ours && theirs.canonicalize().ok() != ours.canonicalize().ok() {
                return Err(format!(
                    "your {what} is at {}, and the daemon's is at {}: it was started with another {variable}, HOME or \
                     PORTERO_HOME. Nothing was run. Run `portero daemon stop`, and the next request starts one with \
                     your variables. Under systemd, first run `systemctl --user import-environment {variable}`.",
                    visible(text),
                    ours.display()
                ));
            }
        }
        Ok(())
    }

    pub fn socket(&self, which: Socket) -> PathBuf {
        self.sockets.join(which.file_name())
    }

    /// A link to the running daemon's socket folder, for callers whose `XDG_RUNTIME_DIR` differs.
    pub fn sockets_link(&self) -> PathBuf {
        self.state.join("sockets")
    }

    /// The folder of trust records and of the last good policy files.
    pub fn policy_state(&self) -> PathBuf {
        self.state.join("policy")
    }

    /// Locked by the daemon for as long as it lives. It holds that process's id.
    pub fn lock(&self) -> PathBuf {
        self.state.join("daemon.lock")
    }

    /// The stderr of a daemon that a request started.
    pub fn log(&self) -> PathBuf {
        self.state.join("daemon.log")
    }
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// `su` leaves another user's runtime folder in the environment.
fn is_own(dir: &Path) -> bool {
    fs::metadata(dir).is_ok_and(|meta| meta.uid() == rustix::process::geteuid().as_raw())
}

/// The work tree of git or jj around `folder`, else that folder. A home folder kept in git does not make every
/// folder in it one project.
pub fn project_around(folder: &Path, home: Option<&Path>) -> PathBuf {
    let home = home.and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
    let is_work_tree = |dir: &&Path| {
        dir.join(".git").is_file() || [".git/HEAD", ".jj/repo"].iter().any(|name| dir.join(name).exists())
    };
    folder.ancestors().take_while(|dir| !home.starts_with(dir)).find(is_work_tree).unwrap_or(folder).into()
}

/// Calls `with` on a name for the socket `path` that fits the 108 bytes of a socket address.
pub fn short_address<T>(path: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > 100 => {
            let folder = File::open(folder)?;
            with(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => with(path),
    }
}
