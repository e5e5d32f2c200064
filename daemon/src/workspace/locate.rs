//! Which folder is the workspace.

use std::path::{Path, PathBuf};

use portero_policy::decode;
use portero_protocol::{Caller, Home, project_around};

use crate::error::{Error, Result};

/// `--workspace`, else the git work tree around the caller's folder, else that folder.
pub fn locate(caller: &Caller, gate: &Home) -> Result<PathBuf> {
    let named = caller.workspace.as_deref().map(decode);
    let start = caller.folder().join(named.as_deref().unwrap_or_default());
    if !start.is_absolute() {
        return Err(Error::usage("the request names no absolute folder of the caller's"));
    }
    let start = match start.canonicalize() {
        Ok(found) if found.is_dir() => found,
        Ok(_) => return Err(Error::usage(format!("the workspace {} is not a folder", start.display()))),
        Err(error) => return Err(Error::usage(format!("the workspace {}: {error}", start.display()))),
    };
    let home = caller.variable("HOME").and_then(|home| Path::new(&home).canonicalize().ok());
    let root = if named.is_some() { start } else { project_around(&start, home.as_deref()) };
    if root.parent().is_none() || home.is_some_and(|home| home.starts_with(&root)) {
        return Err(Error::usage(format!(
            "{} cannot be a workspace: / and the home folder are refused. Change to a project's folder, or \
             give --workspace.",
            root.display()
        )));
    }
    for own in [&gate.state, &gate.audit, &gate.sockets].into_iter().filter_map(|dir| dir.canonicalize().ok())
    {
        if own.starts_with(&root) {
            return Err(Error::usage(format!(
                "the gate's own files ({}) lie inside the workspace {}. Set PORTERO_HOME to a folder outside it.",
                own.display(),
                root.display()
            )));
        }
    }
    Ok(root)
}
