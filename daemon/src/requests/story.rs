//! Keeps what a grant was asked and what it answered, for whoever looks later.
//!
//! No subagent's work depends on this, so a failure to keep something is only logged.

use std::fmt::Display;
use std::sync::Arc;

use portero_ledger::{Entry, Kind, redact};
use portero_policy::delegation::history::Handoff;
use portero_protocol::{Done, Story};
use portero_store::GrantId;

use super::context::RequestContext;
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::bounded;
use crate::workspace::Secrets;

/// Of a task, and of a handoff.
const KEPT_BYTES: usize = 16 << 10;
const FINDINGS_BYTES: usize = 4 << 10;

fn log_failure(grant: &Grant, outcome: Result<(), impl Display>) {
    outcome.unwrap_or_else(|error| tracing::warn!("cannot keep the story of {}: {error}", grant.id));
}

/// None, if the workspace is gone.
pub fn secrets_of(gate: &Gate, grant: &Grant) -> Arc<Secrets> {
    let policy = gate.policy(Some(&grant.workspace.root), &mut Vec::new());
    let snapshot = policy.and_then(|policy| grant.workspace.refresh(&policy, &grant.compiled().git));
    snapshot.map(|snapshot| snapshot.secrets).unwrap_or_default()
}

/// A grant keeps its first task. This does not wait for a scan of the workspace, so [`conceal_task`] follows.
pub fn keep_task(gate: &Gate, grant: &Grant, task: Option<&str>) {
    let task = task.filter(|task| !task.trim().is_empty()).map(|task| bounded(&redact(task), KEPT_BYTES));
    let kept = gate.store.story(grant.id).and_then(|story| match story.task {
        Some(_) => Ok(()),
        None => gate.store.save_task(grant.id, task.as_deref()),
    });
    log_failure(grant, kept);
}

/// Takes the values of the workspace's secrets out of the kept task.
pub fn conceal_task(context: &RequestContext<'_>) {
    let (store, grant) = (&context.gate.store, &context.grant);
    let concealed = store.story(grant.id).and_then(|story| {
        let clean = story.task.as_deref().map(|task| context.conceal(task));
        if clean == story.task { Ok(()) } else { store.save_task(grant.id, clean.as_deref()) }
    });
    log_failure(grant, concealed);
}

/// Replaces any earlier handoff. `checked` says whether the record supports it, and why.
pub fn keep_handoff(gate: &Gate, grant: &Grant, text: &str, checked: Option<(bool, &str)>) {
    let secrets = secrets_of(gate, grant);
    let (supported, findings) = checked.unzip();
    let handoff = Handoff {
        text: bounded(&secrets.conceal(text), KEPT_BYTES),
        supported,
        findings: bounded(&secrets.conceal(findings.unwrap_or_default().trim_end()), FINDINGS_BYTES),
    };
    log_failure(grant, gate.store.save_handoff(grant.id, &handoff));
    if let Some(supported) = supported {
        let entry = Entry {
            reason: (!supported).then_some(handoff.findings),
            detail: [("supported".into(), supported.into())].into_iter().collect(),
            ..grant.entry(Kind::Handoff)
        };
        log_failure(grant, gate.record(entry));
    }
}

pub fn tell(gate: &Gate, id: &str) -> Result<Done> {
    let grant =
        gate.grants.stored(GrantId::parse(id).ok_or_else(|| Error::usage("that is no grant's id"))?)?;
    let (kept, secrets) = (gate.store.story(grant.id).cannot("read its story")?, secrets_of(gate, &grant));
    let record = grant.compiled().record.clone();
    Ok(Done::data(&Story {
        name: record.name,
        agent_type: record.agent_type,
        role: record.authority.role,
        state: record.state.to_string(),
        workspace: grant.workspace.root.to_string_lossy().into(),
        checks: record.authority.checks.iter().map(|check| secrets.conceal(check)).collect(),
        task: kept.task.map(|task| secrets.conceal(&task)),
        handoff: kept.handoff,
    }))
}
