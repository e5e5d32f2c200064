//! Keeps what a grant was asked and what it answered, for whoever looks later.
//!
//! No subagent's work depends on this, so a failure to keep something is only logged.

use std::fmt::Display;
use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Handoff;
use portero_protocol::{Done, Story};
use portero_store::GrantId;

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

/// Looks for the workspace's secrets, and tells the ledger their values. A workspace that is gone has none.
pub fn learn_secrets(gate: &Gate, grant: &Grant) -> Arc<Secrets> {
    let policy = gate.policy(Some(&grant.workspace.root), &mut Vec::new());
    let snapshot = policy.and_then(|policy| grant.workspace.refresh(&policy, &grant.compiled().git));
    let Ok(snapshot) = snapshot else { return Arc::default() };
    gate.ledger.redact_with(&grant.workspace.root, &snapshot.secrets.redactor);
    snapshot.secrets
}

/// For a record that may be its workspace's first since the daemon started.
pub fn learn_secrets_once(gate: &Gate, grant: &Grant) {
    if !gate.ledger.has_redactor(&grant.workspace.root) {
        learn_secrets(gate, grant);
    }
}

/// `task` as it is kept.
pub fn concealed_task(gate: &Gate, grant: &Grant, task: &str) -> Option<String> {
    (!task.trim().is_empty()).then(|| bounded(&learn_secrets(gate, grant).conceal(task), KEPT_BYTES))
}

/// A grant keeps its first task.
pub fn keep_task(gate: &Gate, grant: &Grant, task: Option<String>) {
    let kept = gate.store.story(grant.id).and_then(|story| match story.task {
        Some(_) => Ok(()),
        None => gate.store.save_task(grant.id, task.as_deref()),
    });
    log_failure(grant, kept);
}

/// Replaces any earlier handoff. `checked` says whether the record supports it, and why.
pub fn keep_handoff(gate: &Gate, grant: &Grant, text: &str, checked: Option<(bool, &str)>) {
    let secrets = learn_secrets(gate, grant);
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
    let (kept, secrets) = (gate.store.story(grant.id).cannot("read its story")?, learn_secrets(gate, &grant));
    let record = grant.compiled().record.clone();
    Ok(Done::data(&Story {
        name: record.name.map(|name| secrets.conceal(&name)),
        agent_type: record.agent_type,
        role: record.authority.role,
        state: record.state.to_string(),
        workspace: grant.workspace.root.to_string_lossy().into(),
        task: kept.task.map(|task| secrets.conceal(&task)),
        handoff: kept.handoff,
    }))
}
