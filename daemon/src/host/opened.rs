//! The directories that a policy file opens to commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use portero_policy::Policy;
use portero_policy::layers::Layer;
use portero_sandbox::expand;

use super::places::Places;

/// Those of `readable` that `paths.readable` names in a file. They may be projects, with secrets of their own,
/// which the built-in toolchains are not.
pub fn opened_dirs(
    policy: &Policy,
    env: &[(OsString, OsString)],
    readable: &[PathBuf],
    workspace: &Path,
) -> Vec<PathBuf> {
    let own = policy
        .entries()
        .iter()
        .filter(|entry| entry.origin.layer != Layer::BuiltIn && entry.key == ["paths", "readable"]);
    let paths = Places::new(env).expand(own.filter_map(|entry| entry.value.as_str()));
    let real = paths.iter().flat_map(|pattern| expand(pattern)).filter_map(|path| path.canonicalize().ok());
    real.filter(|dir| dir.is_dir() && readable.contains(dir) && !dir.starts_with(workspace)).collect()
}
