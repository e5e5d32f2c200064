//! Ties a subagent to its grant: by an id or by its own task, and never by the order of launches.

use std::path::PathBuf;
use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::task;
use portero_policy::{READER, Writes};
use portero_protocol::agent::{Agent, Origin, Task};
use portero_protocol::{Caller, text_of};
use portero_store::{Binding, GrantState, Launched, Life};

use super::launch::spec;
use super::{READ_RECORD, STORE_RECORD, Session, known_role, role_name};
use crate::error::{Context, Error, Result};
use crate::grant::Grant;
use crate::requests::{close, grant, story};
use crate::words::excerpt;
use crate::workspace;

/// How many files of saved output stay readable to a subagent.
const MAX_SAVED: usize = 100;

pub struct Subagent<'a> {
    pub(super) session: Session<'a>,
    pub agent: &'a Agent,
}

impl Subagent<'_> {
    pub(super) fn stored(&self) -> Result<Option<Binding>> {
        self.session.gate.store.binding(self.session.runtime, &self.agent.id).cannot(READ_RECORD)
    }

    /// Runs `change` on its record, and stores what that leaves, whether or not it succeeds.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Binding) -> Result<T>) -> Result<T> {
        let _records = self.session.lock();
        let old = self.stored()?;
        let mut binding =
            old.clone().unwrap_or_else(|| self.session.new_binding(&self.agent.id, &self.agent.agent_type));
        binding.session = self.session.id.into();
        let outcome = change(&mut binding);
        if old.as_ref() != Some(&binding) {
            self.session.gate.store.save_binding(&binding).cannot(STORE_RECORD)?;
        }
        outcome
    }

    pub(super) fn start(&self, prompt: Option<String>) -> Result<()> {
        self.update(|binding| {
            if (binding.grant.is_none() || binding.is_provisional) && prompt.is_some() {
                binding.prompt = prompt;
            }
            // What fails here is told to the subagent at its first call.
            if binding.grant.is_some() || binding.prompt.is_some() {
                let _ = self.bind(binding).and_then(|grant| grant::reopen(self.session.gate, &grant));
            }
            self.wake(binding)
        })
    }

    pub(super) fn saved(&self, path: String) -> Result<()> {
        self.update(|binding| {
            binding.saved_output.push(path);
            binding.saved_output.drain(..binding.saved_output.len().saturating_sub(MAX_SAVED));
            Ok(())
        })
    }

    pub(super) fn origin(&self) -> Result<&Origin> {
        self.agent
            .origin
            .as_ref()
            .ok_or_else(|| Error::failed("the hook did not say how this subagent was launched"))
    }

    /// Its open grant. Once it has one, that costs one small read. `None` if that is not enough, and its origin is unknown.
    pub(super) fn admit(&self) -> Result<Option<(Binding, Arc<Grant>)>> {
        if let Some(binding) = self
            .stored()?
            .filter(|binding| matches!(binding.life, Life::Working { .. }) && !binding.is_provisional)
            && let Some(grant) =
                self.session.grant_of(&binding).filter(|grant| grant.state() == GrantState::Open)
        {
            return Ok(Some((binding, grant)));
        }
        if self.agent.origin.is_none() {
            return Ok(None);
        }
        self.update(|binding| {
            let grant = self.bind(binding)?;
            grant::reopen(self.session.gate, &grant)?;
            self.wake(binding)?;
            Ok(Some((binding.clone(), grant)))
        })
    }

    pub(super) fn wake(&self, binding: &mut Binding) -> Result<()> {
        binding.is_read_only = self.origin()?.is_read_only;
        match binding.life {
            Life::Working { .. } => return Ok(()),
            Life::Stopped => self.session.record_step("start", binding, None)?,
            Life::Reported => {}
        }
        binding.life = Life::Working { retries: 0 };
        Ok(())
    }

    /// Its grant, in whatever state; made now if it has none.
    pub(super) fn bind(&self, binding: &mut Binding) -> Result<Arc<Grant>> {
        if (binding.grant.is_none() || binding.is_provisional)
            && let Some(grant) = self.make_grant(binding)?
        {
            if let Some(provisional) = self.session.grant_of(binding) {
                close::suspend(self.session.gate, &provisional)?;
            }
            binding.grant = Some(grant.id);
            binding.prompt = None;
        }
        self.session.grant_of(binding).filter(|grant| grant.is_lasting()).ok_or_else(|| {
            Error::refused(format!(
                "your grant {} was closed or has expired",
                binding.grant.map(|id| id.to_string()).unwrap_or_default()
            ))
        })
    }

    /// The folder that it works in, and the workspace around that. `None` if it was promised a work tree of its own
    /// and has been seen only in the parent's.
    fn place(&self, binding: &Binding, launched: Option<&Launched>) -> Result<Option<(Caller, PathBuf)>> {
        let Session { gate, caller, .. } = self.session;
        let parents =
            launched.filter(|launched| launched.launch.has_own_tree).map(|launched| &launched.workspace);
        // A model may pick the folder of each call, so the one where it started counts first.
        for cwd in self.origin()?.tree.iter().chain([&binding.cwd, &caller.cwd]) {
            let caller = Caller { cwd: cwd.clone(), ..caller.clone() };
            let root = workspace::locate(&caller, &gate.home)?;
            if parents != Some(&text_of(&root)) {
                return Ok(Some((caller, root)));
            }
        }
        Ok(None)
    }

    /// `None` if it should keep its provisional grant.
    fn make_grant(&self, binding: &mut Binding) -> Result<Option<Arc<Grant>>> {
        let (gate, origin) = (self.session.gate, self.origin()?);
        let prompt = binding.prompt.as_ref().or(origin.prompt.as_ref());
        let launched = self.find_launch(origin, prompt)?;
        let Some((caller, root)) = self.place(binding, launched.as_ref())? else {
            return Err(Error::refused(
                "you were to get a work tree of your own, and this call is in the parent's",
            ));
        };
        let policy = gate.policy(Some(&root), &mut Vec::new())?;
        let agent_type = match &launched {
            Some(launched) if known_role(&policy, &origin.agent_type).is_none() => {
                &launched.launch.agent_type
            }
            _ => &origin.agent_type,
        };
        binding.agent_type.clone_from(&agent_type.name);
        let role = role_name(&policy, agent_type);
        let is_known = known_role(&policy, agent_type).is_some();

        let task = launched.as_ref().map(|launched| launched.launch.task.clone());
        let task = task.or(origin.task_name.clone().map(Task::Named)).or(prompt.cloned().map(Task::Text));
        let reserved = launched.as_ref().and_then(|launched| launched.reserved);

        let (grant, owes_handoff) = match (&task, reserved.map(|id| gate.grants.by_id(id))) {
            (_, Some(None)) => return Err(Error::refused("your grant was closed before you started")),
            (_, Some(Some(grant))) if grant.workspace.root == root => (grant, is_known),
            (Some(Task::Text(text)), _) => {
                let grant = self.session.open(spec(&policy, role, text), &caller)?;
                self.session.drop_reservation(reserved)?;
                (grant, is_known)
            }
            (Some(Task::Named(name)), _) => {
                match self.session.registered(&policy, &root, name, agent_type)? {
                    Some(grant) => self
                        .session
                        .keep_token(&grant, &grant::second_token(&grant)?)
                        .map(|()| (grant, true))?,
                    None => (self.session.open(spec(&policy, role, ""), &caller)?, is_known),
                }
            }
            (None, _) if binding.grant.is_some() => return Ok(None),
            (None, _) => {
                let writes = policy.role(role).is_ok_and(|role| role.writes == Writes::Surface);
                (
                    self.session.open(spec(&policy, if writes { READER } else { role }, ""), &caller)?,
                    is_known && !writes,
                )
            }
        };
        binding.is_provisional = task.is_none();
        binding.owes_handoff = owes_handoff;
        grant.update(|record| record.agent_type = Some(excerpt(&binding.agent_type)))?;
        if let Some(Task::Text(text)) = &task {
            story::keep_task(gate, &grant, story::concealed_task(gate, &grant, text));
        }
        if let Some(launched) = launched {
            binding.call = Some(launched.launch.call.clone());
            gate.store
                .save_launch(&Launched { reserved: None, agent: Some(self.agent.id.clone()), ..launched })
                .cannot(STORE_RECORD)?;
        }
        Ok(Some(grant))
    }

    fn find_launch(&self, origin: &Origin, prompt: Option<&String>) -> Result<Option<Launched>> {
        let is_mine = |launched: &Launched| {
            launched
                .agent
                .as_ref()
                .is_some_and(|agent| *agent == self.agent.id || origin.launched_as.as_ref() == Some(agent))
        };
        if let Some(call) = &origin.call {
            return Ok(self
                .session
                .launch_of(call)?
                .filter(|launched| launched.agent.is_none() || is_mine(launched)));
        }
        // Any reservation will do that has the authority which its own prompt gives.
        let given =
            |text: &String| task::parse(text).ok().map(|task| (task.authority, task.has_surface_section));
        let own = prompt.and_then(given);
        let is_for_me = |launched: &Launched| match &launched.launch.task {
            _ if launched.agent.is_some() || launched.launch.agent_type.name != self.agent.agent_type => {
                false
            }
            Task::Text(text) => {
                launched.reserved.is_some_and(|id| self.session.gate.grants.by_id(id).is_some())
                    && own.is_some()
                    && given(text) == own
            }
            Task::Named(name) => origin.task_name.as_ref() == Some(name),
        };
        Ok(self
            .session
            .own_launches()?
            .into_iter()
            .filter(|launched| is_mine(launched) || is_for_me(launched))
            .max_by_key(|launched| launched.at))
    }

    pub(super) fn end(&self) -> Result<()> {
        self.update(|binding| self.session.finish(binding, None))
    }
}

impl Session<'_> {
    pub(super) fn new_binding(&self, agent: &str, agent_type: &str) -> Binding {
        Binding {
            runtime: self.runtime.into(),
            session: self.id.into(),
            agent: agent.into(),
            agent_type: agent_type.into(),
            cwd: self.caller.cwd.clone(),
            ..Binding::default()
        }
    }

    pub(super) fn grant_of(&self, binding: &Binding) -> Option<Arc<Grant>> {
        self.gate.grants.by_id(binding.grant?)
    }

    pub(super) fn record_step(&self, step: &str, binding: &Binding, reason: Option<&str>) -> Result<()> {
        let mut entry = self.grant_of(binding).map(|grant| grant.entry(Kind::Agent)).unwrap_or_default();
        entry.detail.insert("agent".into(), binding.agent.clone().into());
        self.record(step, &binding.agent_type, Entry { reason: reason.map(Into::into), ..entry })
    }

    /// The subagent has stopped. `complaint` is what was wrong with its last report.
    pub(super) fn finish(&self, binding: &mut Binding, complaint: Option<&str>) -> Result<()> {
        if let Some(grant) = self.grant_of(binding) {
            close::suspend(self.gate, &grant)?;
        }
        if let Some(launched) = binding.call.take().map(|call| self.launch_of(&call)).transpose()?.flatten() {
            self.gate.store.remove_launch(&launched).cannot(STORE_RECORD)?;
        }
        if std::mem::take(&mut binding.life) != Life::Stopped {
            self.record_step("stop", binding, complaint)?;
            self.gate.store.save_binding(binding).cannot(STORE_RECORD)?;
        }
        Ok(())
    }
}
