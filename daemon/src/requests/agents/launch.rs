//! The parent's side: a launch is refused while the parent can still mend its task.

use std::path::Path;
use std::sync::Arc;

use portero_ledger::Entry;
use portero_policy::delegation::task;
use portero_policy::{Authority, Policy, Role, Runs, Verdict, Writes, shell, visible};
use portero_protocol::agent::{AgentType, Decision, Launch, Task};
use portero_protocol::{Caller, ErrorKind, GrantSpec, text_of};
use portero_store::{GrantId, GrantState, Launched};
use portero_tree::clock;

use super::{PASS, READ_RECORD, STORE_RECORD, Session, known_role, role_name};
use crate::error::{Context, Error, Result};
use crate::grant::Grant;
use crate::net::Published;
use crate::requests::{close, grant, notice};
use crate::workspace;

/// A launch that the person declines reports nothing, so it keeps its surface only this long.
const RESERVATION_MS: u64 = 60_000;

impl Session<'_> {
    pub(super) fn launch(&self, launch: Launch) -> Result<Decision> {
        let _records = self.lock();
        if let Some(earlier) = self.launch_of(&launch.call)?.filter(|_| !launch.call.is_empty()) {
            // A user's hook and a project's may both report one call.
            if earlier.launch.task == launch.task && earlier.agent.is_none() {
                return Ok(PASS);
            }
            self.release(earlier)?;
        }
        self.suspend_stale_reservations()?;
        match self.vet(&launch) {
            Ok((workspace, reserved)) => {
                let (runtime, session) = (self.runtime.into(), self.id.into());
                self.gate
                    .store
                    .save_launch(&Launched {
                        runtime,
                        session,
                        launch,
                        workspace,
                        at: clock::now_ms(),
                        reserved,
                        agent: None,
                    })
                    .cannot(STORE_RECORD)?;
                Ok(PASS)
            }
            Err(error) if error.kind == ErrorKind::Failed => Err(error),
            Err(Error { message, .. }) => {
                let (verdict, rule, reason) =
                    (Some(Verdict::Denied), Some("launch".into()), Some(message.clone()));
                self.record(
                    "launch",
                    &launch.agent_type.name,
                    Entry {
                        verdict,
                        rule,
                        reason,
                        command: Some(format!("launch {}", launch.agent_type.name)),
                        ..Entry::default()
                    },
                )?;
                Ok(Decision::Refuse {
                    reason: format!("{} was not started:\n{message}", visible(&launch.agent_type.name)),
                })
            }
        }
    }

    /// Gives the parent's workspace, and the id of the grant that it reserved, if any.
    fn vet(&self, launch: &Launch) -> Result<(String, Option<GrantId>)> {
        let root = workspace::locate(self.caller, &self.gate.home)?;
        let policy = self.gate.policy(Some(&root), &mut Vec::new())?;
        let name = role_name(&policy, &launch.agent_type);
        let role = policy.role(name).map_err(Error::usage)?;
        let reserved = match &launch.task {
            Task::Named(task) => self.registered(&policy, &root, task, &launch.agent_type).map(|_| None),
            Task::Text(text) if role.writes == Writes::Surface && launch.concurrent => {
                Ok(Some(self.open(spec(&policy, name, text), self.caller)?.id))
            }
            Task::Text(text) => match spec(&policy, name, text) {
                GrantSpec { task: None, .. } => Ok(None),
                spec => grant::vet_spec(
                    self.gate,
                    spec,
                    self.caller,
                    (&root, &policy),
                    GrantState::Open,
                    &mut Vec::new(),
                )
                // The parent hears of a taken port now, while it can still choose another.
                .and_then(|authority| {
                    Published::default()
                        .reserve(&authority.published_ports().map_err(Error::usage)?, |_| false)
                })
                .map(|_| None),
            },
        }?;
        if let Task::Text(text) = &launch.task
            && role.runs >= Runs::Authorized
            && let Ok(task) = task::parse(text)
            // Plain prose is all that a stock agent's task need be.
            && (task.has_surface_section || !role.whole_workspace)
            && !task.warnings.is_empty()
        {
            let text =
                format!("in the task of {}:\n{}", visible(&launch.agent_type.name), task.warnings.join("\n"));
            notice::tell_parent(self.gate, self.id, &text);
        }
        Ok((text_of(root), reserved))
    }

    /// The grant that the parent made for the encrypted task `name`. A worker cannot do without.
    pub(super) fn registered(
        &self,
        policy: &Policy,
        root: &Path,
        name: &str,
        agent_type: &AgentType,
    ) -> Result<Option<Arc<Grant>>> {
        let is_free = |grant: &Arc<Grant>| {
            grant.workspace.root == root
                && grant.state() == GrantState::Open
                && grant.compiled().record.name.as_deref() == Some(name)
                && !self.gate.home.agent_token(&grant.id.to_string()).exists()
        };
        let role = role_name(policy, agent_type);
        let &Role { writes, whole_workspace, .. } = policy.role(role).map_err(Error::usage)?;
        let Some(grant) = self.gate.grants.all().into_iter().rfind(is_free) else {
            if writes != Writes::Surface || whole_workspace {
                return Ok(None);
            }
            return Err(Error::usage(format!(
                "its task is encrypted, so the gate cannot read its `## Allowed edit surfaces` or its `## Verification`. \
                 The parent must register them under the task's name before the launch:\n  \
                 {} grant --name {} --role {role} --surface 'GLOB' --check 'COMMAND' [--allow 'PATTERN'] [--doc FILE]",
                shell::quote(&self.gate.executor.exe.to_string_lossy()),
                visible(&shell::quote(name))
            )));
        };
        let granted = grant.compiled().authority().role.clone();
        if known_role(policy, agent_type).is_some_and(|role| role != granted) && !whole_workspace {
            return Err(Error::usage(format!(
                "its role is {role}, but the grant {} of its name is for the role {granted}",
                grant.id
            )));
        }
        Ok(Some(grant))
    }

    /// Opens a grant that the shim can use.
    pub(super) fn open(&self, spec: GrantSpec, caller: &Caller) -> Result<Arc<Grant>> {
        let opened = grant::open(self.gate, spec, caller)?;
        self.keep_token(&opened.grant, &opened.token)?;
        let grant = opened.grant.clone();
        self.opened.get_or_init(|| opened);
        Ok(grant)
    }

    pub(super) fn keep_token(&self, grant: &Grant, token: &str) -> Result<()> {
        let file = self.gate.home.agent_token(&grant.id.to_string());
        self.gate.store.save_agent_token(&file, token).cannot("store the subagent's token")
    }

    pub(super) fn launch_of(&self, call: &str) -> Result<Option<Launched>> {
        self.gate.store.launch(self.runtime, self.id, call).cannot(READ_RECORD)
    }

    pub(super) fn own_launches(&self) -> Result<Vec<Launched>> {
        self.gate.store.launches(self.runtime, self.id).cannot(READ_RECORD)
    }

    pub(super) fn launched(&self, call: &str, agent: String) -> Result<()> {
        let _records = self.lock();
        match self.launch_of(call)? {
            Some(launched) if launched.agent.is_none() => {
                self.gate.store.save_launch(&Launched { agent: Some(agent), ..launched }).cannot(STORE_RECORD)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn launch_over(&self, call: &str) -> Result<()> {
        let _records = self.lock();
        let Some(launched) = self.launch_of(call)? else { return Ok(()) };
        let binding = launched
            .agent
            .as_ref()
            .map(|agent| self.gate.store.binding(self.runtime, agent))
            .transpose()
            .cannot(READ_RECORD)?;
        self.release(launched)?;
        binding.flatten().map_or(Ok(()), |mut binding| self.finish(&mut binding, None))
    }

    pub(super) fn end(&self) -> Result<()> {
        let _records = self.lock();
        self.own_launches()?.into_iter().try_for_each(|launched| self.release(launched))?;
        let bindings = self.gate.store.bindings(self.runtime, self.id).cannot(READ_RECORD)?;
        bindings.into_iter().try_for_each(|mut binding| self.finish(&mut binding, None))
    }

    /// Forgets a launch, and closes the grant that no subagent came for.
    fn release(&self, launched: Launched) -> Result<()> {
        self.drop_reservation(launched.reserved)?;
        self.gate.store.remove_launch(&launched).cannot(STORE_RECORD)
    }

    pub(super) fn drop_reservation(&self, reserved: Option<GrantId>) -> Result<()> {
        let Some(grant) = reserved.and_then(|id| self.gate.grants.by_id(id)) else { return Ok(()) };
        close::end(self.gate, &grant, Some("no subagent took it".into())).map(drop)
    }

    /// Frees the surfaces of the launches, in any session, whose subagent has not come in time.
    fn suspend_stale_reservations(&self) -> Result<()> {
        let mut stale = self.gate.store.reservations().cannot(READ_RECORD)?;
        stale.retain(|launched| launched.agent.is_none() && launched.at + RESERVATION_MS < clock::now_ms());
        let mut grants = stale.iter().filter_map(|launched| self.gate.grants.by_id(launched.reserved?));
        grants.try_for_each(|grant| close::suspend(self.gate, &grant))
    }
}

/// A role that runs nothing of the task's takes only its reading list, so no flaw in the rest stops it.
pub fn spec(policy: &Policy, role: &str, text: &str) -> GrantSpec {
    let mut authority = Authority { role: role.into(), ..Authority::default() };
    if policy.role(role).is_ok_and(|role| role.runs < Runs::Authorized && role.writes == Writes::Never) {
        if let Ok(task) = task::parse(text) {
            (authority.doc, authority.specs, authority.skills) =
                (task.authority.doc, task.authority.specs, task.authority.skills);
        }
        return GrantSpec { authority, ..GrantSpec::default() };
    }
    GrantSpec { authority, task: Some(text.into()), ..GrantSpec::default() }
}
