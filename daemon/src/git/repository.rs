//! Finds a workspace's git folders, without running git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use portero_tree::resolve;

/// The repository's own configuration and that of its submodules, whose names may hold slashes.
const CONFIGS: [&str; 5] =
    ["config", "config.worktree", "modules/*/config", "modules/*/*/config", "modules/*/*/*/config"];

#[derive(Default)]
pub struct Repository {
    /// For a linked worktree, a submodule or a clone that borrows objects, some lie outside the workspace.
    pub folders: Vec<PathBuf>,
    pub configs: Vec<PathBuf>,
}

impl Repository {
    pub fn of(workspace: &Path) -> Self {
        let dot_git = workspace.join(".git");
        let own = pointers(&dot_git, workspace, "gitdir: ").pop().unwrap_or(dot_git);
        let common = pointers(&own.join("commondir"), &own, "").pop().unwrap_or_else(|| own.clone());
        let mut folders = vec![own, common.clone()];
        folders.retain(|folder| folder.join("HEAD").is_file());
        let configs =
            folders.iter().flat_map(|folder| CONFIGS.map(|name| resolve(folder).path.join(name))).collect();

        let objects = common.join("objects");
        let borrowed = pointers(&objects.join("info/alternates"), &objects, "");
        folders.extend(borrowed.into_iter().filter(|folder| folder.ends_with("objects")));
        Self { folders, configs }
    }
}

/// The paths that a file's lines give after `prefix`, taken from `base`.
fn pointers(file: &Path, base: &Path, prefix: &str) -> Vec<PathBuf> {
    let text = file.is_file().then(|| fs::read(file).ok()).flatten().unwrap_or_default();
    let lines = text
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.trim_ascii().strip_prefix(prefix.as_bytes()));
    lines.filter(|path| !path.is_empty()).map(|path| base.join(OsStr::from_bytes(path))).collect()
}
