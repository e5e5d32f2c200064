//! Which grants a command of the parent's is about.

use std::collections::BTreeSet;
use std::sync::Arc;

use portero_policy::Writes;
use portero_protocol::Caller;

use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::{git, words, workspace};

/// The grant with this token, id or name. Without one, the only grant of the caller's workspace, or else its
/// only worker.
pub fn one(gate: &Gate, wanted: Option<&str>, caller: &Caller) -> Result<Arc<Grant>> {
    let root = workspace::locate(caller, &gate.home);
    if let Some(wanted) = wanted {
        return gate.grants.find(wanted, root.as_deref().ok());
    }
    let root = root?;
    let mut here = gate.grants.all();
    here.retain(|grant| grant.workspace.root == root);
    let all =
        words::list(here.iter().map(|grant| format!("{} ({})", grant.id, grant.compiled().authority().role)));
    if here.len() > 1 {
        let policy = gate.policy(Some(&root), &mut Vec::new())?;
        here.retain(|grant| {
            policy.role(&grant.compiled().authority().role).is_ok_and(|role| role.writes == Writes::Surface)
        });
    }
    match here.as_slice() {
        [only] => Ok(only.clone()),
        _ if all.is_empty() => Err(Error::usage(format!(
            "there is no grant in {}; name a closed one with --grant",
            root.display()
        ))),
        _ => Err(Error::usage(format!("say which grant with --grant: {all}"))),
    }
}

/// The grant that is asked for; else those of the caller's workspace; outside any workspace, all. Unless it is
/// asked for, a closed grant counts only while it holds something.
pub fn shown(gate: &Gate, wanted: Option<&str>, caller: &Caller) -> Result<Vec<Arc<Grant>>> {
    if wanted.is_some() {
        return Ok(vec![one(gate, wanted, caller)?]);
    }
    let holders = gate.store.hold_ids().cannot("list the held changes")?.into_iter().map(|(_, grant)| grant);
    let ids: BTreeSet<_> = holders.chain(gate.grants.all().iter().map(|grant| grant.id)).collect();
    let root = workspace::locate(caller, &gate.home).ok();
    let grants = ids.into_iter().filter_map(|id| gate.grants.stored(id).ok());
    let (here, elsewhere): (Vec<_>, _) =
        grants.partition(|grant| Some(&grant.workspace.root) == root.as_ref());
    Ok(if root.is_some_and(|root| !here.is_empty() || git::Repository::at(&root).is_some()) {
        here
    } else {
        elsewhere
    })
}
