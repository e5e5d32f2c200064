//! The parent's commands, and `explain`.

pub mod decide;
pub mod explain;
pub mod show;

use std::sync::Arc;

use portero_policy::Writes;
use portero_protocol::Caller;

use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::{words, workspace};

impl Gate {
    /// The grant with this token, id or name. Without one, the only grant of the caller's workspace, or
    /// else its only worker.
    pub fn target(&self, wanted: Option<&str>, caller: &Caller) -> Result<Arc<Grant>> {
        let root = workspace::locate(caller, &self.home);
        if let Some(wanted) = wanted {
            return self.grants.find(wanted, root.as_deref().ok());
        }
        let root = root?;
        let mut here = self.grants.all();
        here.retain(|grant| grant.workspace.root == root && grant.is_lasting());
        let all = words::list(
            here.iter().map(|grant| format!("{} ({})", grant.id, grant.terms().authority().role)),
        );
        if here.len() > 1 {
            let policy = self.policy(Some(&root), &mut Vec::new())?;
            here.retain(|grant| {
                policy.role(&grant.terms().authority().role).is_ok_and(|role| role.writes == Writes::Surface)
            });
        }
        match here.as_slice() {
            [only] => Ok(only.clone()),
            _ if all.is_empty() => Err(Error::usage(format!("there is no grant in {}", root.display()))),
            _ => Err(Error::usage(format!("say which grant with --grant: {all}"))),
        }
    }
}
