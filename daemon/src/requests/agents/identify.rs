//! A subagent that runs as a program of its own has a session of its own, as a parent has. Its launch tells them apart.

use portero_protocol::agent::{AgentType, Decision};
use portero_protocol::text_of;
use portero_store::Launched;

use super::{PASS, READ_RECORD, STORE_RECORD, Session, known_role};
use crate::error::{Context, Result};
use crate::workspace;

impl Session<'_> {
    pub(super) fn identify(&self, agent_type: &AgentType) -> Result<Decision> {
        let store = &self.gate.store;
        if let Some(binding) = store.binding(self.runtime, self.id).cannot(READ_RECORD)? {
            return Ok(Decision::ChildOf { session: binding.session });
        }
        let root = workspace::locate(self.caller, &self.gate.home).ok();
        let is_unclaimed = |launched: &Launched| {
            launched.agent.as_ref().is_none_or(|agent| matches!(store.binding(self.runtime, agent), Ok(None)))
        };
        let mut launches = store.standalone_launches(self.runtime).cannot(READ_RECORD)?;
        launches.retain(|launched| {
            launched.session != self.id
                && launched.launch.agent_type.name == agent_type.name
                && root.as_ref().is_some_and(|root| text_of(root) == launched.workspace)
                && is_unclaimed(launched)
        });
        // A person may start a session as any agent. One of the delegation roles is held to that role even then.
        let policy = self.gate.policy(root.as_deref(), &mut Vec::new())?;
        let has_role = known_role(&policy, agent_type)
            .is_some_and(|role| policy.role(role).is_ok_and(|role| !role.whole_workspace));
        let session = match &launches[..] {
            [] if !has_role => return Ok(PASS),
            [first, rest @ ..] if rest.iter().all(|other| other.session == first.session) => &first.session,
            _ => self.id,
        };
        let parent = Session { id: session, ..*self };
        let _records = parent.lock();
        if store.binding(self.runtime, self.id).cannot(READ_RECORD)?.is_none() {
            // Of several, the order must not pick one. The subagent then only reads, unless its own prompt tells.
            if let [only] = &launches[..] {
                store
                    .save_launch(&Launched { agent: Some(self.id.into()), ..only.clone() })
                    .cannot(STORE_RECORD)?;
            }
            store.save_binding(&parent.new_binding(self.id, &agent_type.name)).cannot(STORE_RECORD)?;
        }
        Ok(Decision::ChildOf { session: session.into() })
    }
}
