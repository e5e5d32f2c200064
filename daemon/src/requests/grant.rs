//! `grant`: from the parent's flags and task text to a grant, and who may hold which surface.

use std::path::Path;
use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::task::{self, Task};
use portero_policy::{Authority, Policy, RelPath, Writes, decode, validate};
use portero_protocol::{Access, Caller, GrantSpec, text_of};
use portero_store::{GrantRecord, GrantState};
use portero_tree::lock;

use super::context::RequestContext;
use super::{close, story};
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::{CompiledGrant, Grant, hash_of, new_token};
use crate::workspace;

pub struct Opened {
    pub grant: Arc<Grant>,
    pub token: String,
    pub policy: Arc<Policy>,
    /// For the parent's stderr: what was understood of the task, and what was not.
    pub notes: Vec<String>,
}

/// Admits a request that carries a token or grant flags.
pub fn admit<'g>(gate: &'g Gate, access: Access, caller: &Caller) -> Result<RequestContext<'g>> {
    match access {
        Access::Token(token) => {
            RequestContext::for_subagent(gate, gate.grants.by_token(&token)?, caller, Vec::new())
        }
        Access::Once(spec) => {
            let opened = draft(gate, *spec, caller, GrantState::Once)?;
            opened.grant.publish()?;
            RequestContext::for_subagent(gate, opened.grant, caller, opened.notes)
        }
    }
}

/// Makes a grant that lasts until it is closed.
pub fn open(gate: &Gate, spec: GrantSpec, caller: &Caller) -> Result<Opened> {
    let task = spec.task.clone();
    let opened = draft(gate, spec, caller, GrantState::Open)?;
    close::expire_idle(gate);
    let (grant, compiled) = (&opened.grant.clone(), opened.grant.compiled());
    let task = task.and_then(|task| story::concealed_task(gate, grant, &task));
    story::learn_secrets_once(gate, grant);
    let _admission = lock(&grant.workspace.admission);
    refuse_overlap(gate, grant, &compiled)?;
    let ports = grant.reserve_ports(compiled.authority())?;
    let mut entry = Entry { authority: Some(compiled.authority().clone()), ..grant.entry(Kind::Grant) };
    entry.detail.insert("token_id".into(), portero_ledger::token_id(&opened.token).into());
    gate.record(entry)?;
    grant.update(|_| ())?;
    story::keep_task(gate, grant, task);
    gate.grants.insert(grant.clone());
    grant.serve_ports(ports).map(|()| opened)
}

/// Checks `spec` as `open` would, and stores nothing. `state` is `Once` for a grant that one
/// request uses, which needs no surface of its own.
fn draft(gate: &Gate, spec: GrantSpec, caller: &Caller, state: GrantState) -> Result<Opened> {
    let root = workspace::locate(caller, &gate.home)?;
    let mut notes = Vec::new();
    let policy = gate.policy(Some(&root), &mut notes)?;
    let name = spec.name.clone();
    let authority = vet_spec(gate, spec, caller, (&root, &policy), state, &mut notes)?;
    let token = new_token()?;
    let record = GrantRecord {
        id: gate.store.next_grant().cannot("number the grant")?,
        token_hash: hash_of(&token),
        agent_token_hash: None,
        agent_type: None,
        name,
        state,
        workspace: text_of(&root),
        authority,
        tier: caller.tier,
        env: caller
            .env
            .iter()
            .map(|(name, value)| (name.clone(), crate::net::without_password(name, value)))
            .filter(|(name, value)| is_storable(&policy, name, value))
            .collect(),
    };
    let mut grant = gate.grants.make(record)?;
    grant.parent_env = caller.variables();
    Ok(Opened { grant: grant.into(), token, policy, notes })
}

/// The authority that `spec` gives in a workspace, if a grant may have it.
pub fn vet_spec(
    gate: &Gate,
    spec: GrantSpec,
    caller: &Caller,
    (root, policy): (&Path, &Policy),
    state: GrantState,
    notes: &mut Vec<String>,
) -> Result<Authority> {
    if spec.authority.role.is_empty() {
        let roles = crate::words::list(policy.roles().keys());
        return Err(Error::usage(format!("no role: give --role, one of {roles}")));
    }
    let role = policy.role(&spec.authority.role).map_err(Error::usage)?;
    let needs_surface = role.writes == Writes::Surface && (state != GrantState::Once || spec.task.is_some());
    let Task { mut authority, warnings, has_surface_section, hints_at_surface } =
        read_spec(spec, caller, root, policy, notes)?;
    let has_surface = !authority.surface.is_empty();
    authority.whole_workspace =
        role.whole_workspace && role.writes == Writes::Surface && !has_surface && !has_surface_section;
    // A task may leave the surface out on purpose, but not by a slip of the pen.
    let is_slip = (has_surface_section || hints_at_surface) && !warnings.is_empty();
    let has_work = role.whole_workspace || !authority.checks.is_empty();
    if needs_surface
        && !has_surface
        && authority.outputs.is_empty()
        && !authority.whole_workspace
        && (is_slip || !has_work)
    {
        notes.push(format!(
            "the role {} needs a surface here, unless it only runs checks: give --surface, or a task like this one:\n  {}",
            authority.role,
            task::TEMPLATE.trim_end().replace('\n', "\n  ")
        ));
        return Err(Error::usage(notes.join("\n")));
    }
    vet(gate, policy, &authority).map(|()| authority)
}

pub fn vet(gate: &Gate, policy: &Policy, authority: &Authority) -> Result<()> {
    validate(policy, authority).map_err(Error::usage)?;
    crate::net::vet(policy, authority, &gate.home)
}

/// Is refused if another worker has taken part of its surface meanwhile.
pub fn reopen(gate: &Gate, grant: &Grant) -> Result<()> {
    let _admission = lock(&grant.workspace.admission);
    if grant.state() == GrantState::Ended {
        refuse_overlap(gate, grant, &grant.compiled())?;
        grant.update(|record| record.state = GrantState::Open)?;
        grant.touch();
    }
    Ok(())
}

/// Refuses `compiled` for `grant` if another open grant of its workspace could edit the same path.
pub fn refuse_overlap(gate: &Gate, grant: &Grant, compiled: &CompiledGrant) -> Result<()> {
    for other in gate.grants.open_beside(grant) {
        let theirs = other.compiled();
        if let Some((ours, entry)) = compiled.surface.overlap(&theirs.surface) {
            let name =
                theirs.record.name.as_ref().map(|name| format!(" ({})", portero_policy::visible(name)));
            return Err(Error::refused(format!(
                "the surface `{ours}` overlaps `{entry}` of the open worker grant {id}{}. Narrow it, wait for that \
                     worker, or end it with `portero close --grant {id}`.",
                name.unwrap_or_default(),
                id = other.id,
            )));
        }
    }
    Ok(())
}

/// A token for the subagent that takes `grant` by its name. The parent's is stored nowhere.
pub fn second_token(grant: &Grant) -> Result<String> {
    let token = new_token()?;
    grant.update(|record| record.agent_token_hash = Some(hash_of(&token))).map(|()| token)
}

fn is_storable(policy: &Policy, name: &str, value: &str) -> bool {
    name != "PORTERO_GRANT"
        && !policy.is_secret_variable(name, value)
        && portero_ledger::redact(value) == value
}

/// A stock agent's task was not written for the gate, so an entry that no grant may have does not stop it. Gives a
/// warning for each.
fn drop_invalid(policy: &Policy, role: &str, authority: &mut Authority) -> Vec<String> {
    let lists: [fn(&mut Authority) -> &mut Vec<String>; 6] = [
        |all| &mut all.deletions,
        |all| &mut all.outputs,
        |all| &mut all.allow,
        |all| &mut all.checks,
        |all| &mut all.net,
        |all| &mut all.publish,
    ];
    let mut warnings = Vec::new();
    for list in lists {
        list(authority).retain(|entry| {
            let mut alone = Authority { role: role.into(), ..Authority::default() };
            list(&mut alone).push(entry.clone());
            validate(policy, &alone).map_err(|why| warnings.push(format!("skipped: {why}"))).is_ok()
        });
    }
    warnings
}

/// The task, with the flags' authority added to its own.
pub fn read_spec(
    spec: GrantSpec,
    caller: &Caller,
    root: &Path,
    policy: &Policy,
    notes: &mut Vec<String>,
) -> Result<Task> {
    let mut task = task::parse(spec.task.as_deref().unwrap_or_default()).map_err(Error::usage)?;
    let authority = &mut task.authority;
    notes.extend(task.warnings.iter().cloned());
    // Parents give a verifier the worker's task.
    if policy.role(&spec.authority.role).is_ok_and(|role| role.writes != Writes::Surface) {
        authority.surface.clear();
        authority.deletions.clear();
        authority.outputs.clear();
    }
    if policy.role(&spec.authority.role).is_ok_and(|role| role.whole_workspace) {
        let skipped = drop_invalid(policy, &spec.authority.role, authority);
        notes.extend(skipped.iter().cloned());
        task.warnings.extend(skipped);
    }
    if let Some(doc) = authority.doc.as_ref().filter(|doc| !root.join(doc).is_file()) {
        notes.push(format!("the feature document {doc} does not exist"));
    }
    notes.extend(task::describe(authority));
    authority.widen(spec.authority);
    if let Some(doc) = &spec.doc {
        let found =
            [caller.folder(), root.into()].iter().find_map(|base| base.join(decode(doc)).canonicalize().ok());
        let inside = found.filter(|found| found.is_file()).and_then(|found| RelPath::within(root, &found));
        authority.doc =
            Some(inside.ok_or_else(|| Error::usage(format!("--doc {doc}: the workspace has no such file")))?);
    } else if let Some(real) = authority.doc.as_ref().and_then(|doc| root.join(doc).canonicalize().ok()) {
        authority.doc = RelPath::within(root, &real).or(authority.doc.take());
    }
    Ok(task)
}
