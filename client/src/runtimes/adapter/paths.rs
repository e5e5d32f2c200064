//! The folders that a runtime starts in and reads from, and this program's own path.

use std::env;
use std::path::{Path, PathBuf};

use crate::failure::Failure;
use crate::program;

/// Where a runtime is started.
pub struct Site {
    pub start: PathBuf,
    /// The work tree around `start`, else `start` itself.
    pub project: PathBuf,
}

impl Site {
    pub fn at(start: impl Into<PathBuf>) -> Self {
        let start = start.into();
        Self { project: portero_protocol::project_around(&start, env::home_dir().as_deref()), start }
    }

    /// From `start` up to `project`.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.start.ancestors().take_while(|folder| folder.starts_with(&self.project))
    }
}

pub fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The folder that `variable` names, else `usual` in the home folder.
pub fn moved_or_at_home(variable: &str, usual: &str) -> Option<PathBuf> {
    folder_in(variable).or_else(|| Some(env::home_dir()?.join(usual)))
}

/// With a leading `~` as the home folder. `None` if there is none.
pub fn with_home(written: &str) -> Option<PathBuf> {
    match Path::new(written).strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(written.into()),
    }
}

/// The file that starting `program` would run.
pub fn executable(program: &str) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    if program.contains('/') {
        return Some(program.into()).filter(runs);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(runs)
}

/// The path of `portero`, for settings and commands.
pub fn program() -> Result<String, Failure> {
    let path =
        program::main().map_err(|error| Failure::gate(format!("cannot find this program: {error}")))?;
    path.into_os_string().into_string().map_err(|_| Failure::gate("this program's path is not UTF-8"))
}

/// One shell word. Codex's rules understand a quote written `'"'"'`, but not the usual `'\''`.
pub fn quoted(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./-".contains(&byte)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}
