//! The adapters that put the subagents of Claude Code, Codex, OpenCode and Pi behind the gate.

mod codex;
pub mod health;
pub mod hook;
mod hook_settings;
pub mod init;
mod settings;
pub mod shim;
mod stamp;

use std::env;
use std::path::{Path, PathBuf};

use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    Claude,
    Codex,
    Opencode,
    Pi,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Pi => "pi",
        }
    }

    fn project_folder(self, project: &Path) -> PathBuf {
        project.join(format!(".{}", self.name()))
    }

    fn user_folder(self) -> Option<PathBuf> {
        let at_home = |path| Some(env::home_dir()?.join(path));
        match self {
            Self::Claude => folder_in("CLAUDE_CONFIG_DIR").or_else(|| at_home(".claude")),
            Self::Codex => folder_in("CODEX_HOME").or_else(|| at_home(".codex")),
            Self::Opencode => {
                Some(folder_in("XDG_CONFIG_HOME").or_else(|| at_home(".config"))?.join("opencode"))
            }
            Self::Pi => folder_in("PI_CODING_AGENT_DIR").or_else(|| at_home(".pi/agent")),
        }
    }

    /// The file that attaches the gate, from the runtime's folder.
    fn attachment(self) -> &'static str {
        match self {
            Self::Claude => "settings.json",
            Self::Codex => "hooks.json",
            Self::Opencode => "plugins/portero.ts",
            Self::Pi => "extensions/portero.ts",
        }
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn project_around(folder: &Path) -> PathBuf {
    portero_protocol::project_around(folder, env::home_dir().as_deref())
}

/// This program, by a path that neither `PATH` nor the current folder can redirect.
fn program() -> Result<String, Failure> {
    let path =
        env::current_exe().map_err(|error| Failure::gate(format!("cannot find this program: {error}")))?;
    path.into_os_string().into_string().map_err(|_| Failure::gate("this program's path is not UTF-8"))
}

/// One shell word. Codex's rules understand a quote written `'"'"'`, but not the usual `'\''`.
fn quoted(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./-".contains(&byte)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}
