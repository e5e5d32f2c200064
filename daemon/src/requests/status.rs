//! What the parent can look at: `status`, `diff`, and the facts for `doctor`.

use std::fmt::Write;
use std::sync::Arc;

use portero_policy::{RelPath, SecretName, Writes, visible};
use portero_protocol::{Caller, Done, GrantStatus, HeldStatus, Inspection, Status};

use crate::change::{self, Source, diff};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::{Grant, Held};
use crate::words::{excerpt, list};
use crate::workspace;

/// The grant that is asked for; else those of the caller's workspace; outside any workspace, all.
fn grants(gate: &Gate, wanted: Option<&str>, caller: &Caller) -> Result<Vec<Arc<Grant>>> {
    if wanted.is_some() {
        return Ok(vec![gate.target(wanted, caller)?]);
    }
    let root = workspace::locate(caller, &gate.home).ok();
    let (here, elsewhere): (Vec<_>, _) =
        gate.grants.all().into_iter().partition(|grant| Some(&grant.workspace.root) == root.as_ref());
    Ok(if root.is_some_and(|root| !here.is_empty() || workspace::git::folder_of(&root).is_some()) {
        here
    } else {
        elsewhere
    })
}

pub fn status(gate: &Gate, wanted: Option<&str>, caller: &Caller) -> Result<Done> {
    gate.expire_grants();
    let mut status = Status::default();
    for grant in grants(gate, wanted, caller)? {
        gate.settle_edits(&grant, false)?;
        let record = grant.terms().record.clone();
        status.grants.push(GrantStatus {
            state: format!("{:?}", record.state).to_lowercase(),
            workspace: grant.workspace.root.to_string_lossy().into(),
            landed: change::changes(&grant.landed()?.steps),
            id: record.id,
            name: record.name,
            authority: record.authority,
        });
    }
    for Held { id, grant, command, steps, objections } in gate.holds.all()? {
        if status.grants.iter().any(|shown| shown.id == grant) {
            let rule = objections.into_iter().next().map(|first| first.rule).unwrap_or_default();
            status.held.push(HeldStatus { id, grant, command, rule, changes: change::changes(&steps) });
        }
    }
    Ok(Done { text: describe(&status), ..Done::data(&status) })
}

fn describe(status: &Status) -> String {
    let mut text = String::from(if status.grants.is_empty() { "no grants here\n" } else { "" });
    for grant in &status.grants {
        let name = grant.name.as_deref().map(|name| format!(" ({})", visible(name))).unwrap_or_default();
        let _ = writeln!(
            text,
            "{}{name}  {}  {}  {}",
            grant.id,
            grant.authority.role,
            grant.state,
            visible(&grant.workspace)
        );
        let landed = grant.landed.iter().map(|change| change.path.to_string()).collect();
        let authority = &grant.authority;
        for (label, items) in [
            ("surface", &authority.surface),
            ("checks", &authority.checks),
            ("allowed", &authority.allow),
            ("outputs", &authority.outputs),
            ("network", &authority.net),
            ("landed", &landed),
        ] {
            if !items.is_empty() {
                let _ = writeln!(text, "  {label}: {}", list(items.iter().map(|item| excerpt(item))));
            }
        }
        for held in status.held.iter().filter(|held| held.grant == grant.id) {
            let paths = list(held.changes.iter().map(|change| &change.path));
            let _ = writeln!(
                text,
                "  held {} (rule {}): {paths}\n    by: {}",
                held.id,
                held.rule,
                excerpt(&held.command)
            );
        }
    }
    if !status.held.is_empty() {
        text += "look with `portero diff ID`; decide with `portero approve ID` or `portero decline ID`\n";
    }
    text
}

pub fn diff(gate: &Gate, wanted: Option<&str>, request: Option<&str>, caller: &Caller) -> Result<Done> {
    let is_request = |id: &&str| id.starts_with("r-") && crate::ids::number(id).is_some();
    let held =
        request.filter(is_request).or(wanted.filter(is_request)).map(|id| gate.holds.get(id)).transpose()?;
    let wanted = held.as_ref().map(|held| held.grant.as_str()).or(request).or(wanted);
    let mut text = String::new();
    for grant in grants(gate, wanted, caller)? {
        gate.settle_edits(&grant, false)?;
        let call = gate.look(grant, Vec::new())?;
        let (mut steps, mut blobs, mut private) = (call.grant.landed()?.steps, call.grant.blobs(), None);
        if let Some(held) = &held {
            (steps, blobs) = (held.steps.clone(), gate.holds.blobs(&held.id));
        } else if let Some(view) = call.grant.used_view().filter(|_| call.role.writes == Writes::Copy) {
            private = view.private(call.now.time).cannot("read the copy")?;
            steps = view.edits();
        }
        let mut sources = vec![Source::Blobs(&blobs), Source::Tree(call.root())];
        sources.extend(private.as_ref().map(|private| Source::Tree(&private.dir)));
        let is_secret =
            |path: &RelPath| call.now.secrets.hides(path) || call.policy.secret_name(path) == SecretName::Yes;
        text += &diff::render(&steps, &sources, is_secret);
    }
    Ok(Done::text(text))
}

pub fn inspect(gate: &Gate, caller: &Caller) -> Result<Done> {
    let workspace = gate.grants.workspace(workspace::locate(caller, &gate.home)?);
    let policy = gate.policy(Some(&workspace.root), &mut Vec::new())?;
    let home = std::path::PathBuf::from(caller.variable("HOME").unwrap_or_default());
    let now = workspace.refresh(&policy, &home)?;
    let mut ignores = workspace.ignores(&policy, &home);
    Ok(Done::data(&Inspection {
        workspace: workspace.root.to_string_lossy().into(),
        secrets: now.secrets.paths().len(),
        tracked_secrets: now
            .secrets
            .paths()
            .iter()
            .filter(|path| ignores.is_tracked(path).unwrap_or(false))
            .cloned()
            .collect(),
        watched: now.watched,
    }))
}
