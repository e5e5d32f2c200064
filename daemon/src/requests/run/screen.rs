//! What one command is kept from on the host, beyond the credential stores.

use std::path::PathBuf;

use portero_protocol::Connection;

use crate::error::Result;
use crate::exec::{Confined, Screened};
use crate::requests::context::RequestContext;

/// The secrets in the directories that policy opens, and real git directories that a readable one happens to hold.
pub fn on_host(context: &RequestContext<'_>, confined: &Confined, client: &Connection) -> Result<Screened> {
    let mut screened = Screened::default();
    let mut all = vec![context.snapshot.secrets.clone()];
    for dir in &confined.opened {
        let opened = context.gate.grants.workspace(dir.clone());
        let Ok(snapshot) = opened.refresh(&context.policy, &context.compiled.git) else {
            screened.hidden.push(dir.clone());
            continue;
        };
        let secrets = context.with_git(&opened, &snapshot.secrets, Some(client))?;
        for path in secrets.paths() {
            let list =
                if secrets.sanitized(path).is_some() { &mut screened.configs } else { &mut screened.hidden };
            list.push(dir.join(path));
        }
        all.push(secrets);
    }
    for facts in all.iter().filter_map(|secrets| Some(&secrets.git.as_ref()?.facts)) {
        screened.hidden.extend(facts.tainted.iter().cloned());
        screened.configs.extend(facts.configs.iter().cloned());
    }
    // The view sees to the workspace.
    let exposure = &confined.sandbox.spec().exposure;
    let shows = |path: &PathBuf| {
        let mut trees = exposure.readable.iter().chain(&exposure.caches);
        !path.starts_with(context.root()) && trees.any(|tree| path.starts_with(tree))
    };
    screened.hidden.retain(shows);
    screened.configs.retain(shows);
    screened.hidden.extend(all.iter().flat_map(|secrets| secrets.outside()).cloned());
    Ok(screened)
}
