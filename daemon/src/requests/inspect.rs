//! The facts about a workspace that `doctor` shows.

use portero_protocol::{Caller, Done, Inspection};

use crate::error::Result;
use crate::gate::Gate;
use crate::{git, workspace};

pub fn inspect(gate: &Gate, caller: &Caller) -> Result<Done> {
    let workspace = gate.grants.workspace(workspace::locate(caller, &gate.home)?);
    let policy = gate.policy(Some(&workspace.root), &mut Vec::new())?;
    let git = git::Environment::new(&caller.variables());
    let snapshot = workspace.refresh(&policy, &git)?;
    let mut ignores = workspace.ignores(&policy, &git);
    Ok(Done::data(&Inspection {
        workspace: workspace.root.to_string_lossy().into(),
        secrets: snapshot.secrets.paths().len(),
        tracked_secrets: snapshot
            .secrets
            .paths()
            .iter()
            .filter(|path| ignores.is_tracked(path).unwrap_or(false))
            .cloned()
            .collect(),
        watched: snapshot.watched,
    }))
}
