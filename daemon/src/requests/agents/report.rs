//! A subagent's report goes back while the record contradicts it, a bounded number of times.

use portero_policy::visible;
use portero_protocol::agent::Decision;
use portero_store::Life;

use super::bind::Subagent;
use super::{PASS, Session, known_role};
use crate::error::Result;
use crate::requests::{edits, handoff};
use crate::workspace;

impl Subagent<'_> {
    /// Runtimes start agents for chores of their own. One that called no tool needs no grant to stop.
    fn is_stranger(&self) -> Result<bool> {
        let Session { gate, caller, .. } = self.session;
        let root = workspace::locate(caller, &gate.home).ok();
        let policy = gate.policy(root.as_deref(), &mut Vec::new())?;
        Ok(known_role(&policy, &self.origin()?.agent_type).is_none()
            && self.stored()?.is_none_or(|binding| binding.grant.is_none())
            && self.origin()?.task_name.is_none())
    }

    /// With `is_last` the subagent stops, unless its report goes back.
    pub(super) fn report(&self, text: &str, is_last: bool) -> Result<Decision> {
        let (session, gate) = (self.session, self.session.gate);
        if self.is_stranger()? {
            return if is_last { self.end().map(|()| PASS) } else { Ok(PASS) };
        }
        let bound = self.update(|binding| {
            let is_first_heard_of = binding.grant.is_none();
            let grant = self.bind(binding)?;
            if is_first_heard_of {
                self.wake(binding)?;
            }
            Ok((grant, binding.owes_handoff && binding.life != Life::Reported))
        });
        // This may scan the workspace, so other subagents are not kept waiting for it.
        let checked = bound.and_then(|(grant, owes_handoff)| {
            edits::settle_all(gate, &grant)?;
            if !owes_handoff {
                return Ok(None);
            }
            let retries =
                gate.policy(Some(&grant.workspace.root), &mut Vec::new())?.settings().limits.handoff_retries;
            let done = handoff::serve(gate, grant, Some(text))?;
            Ok((done.exit != 0).then_some((done.text, retries)))
        });
        self.update(|binding| {
            let who = visible(&format!(
                "{} ({})",
                binding.agent_type,
                binding.grant.map_or_else(|| binding.agent.clone(), |id| id.to_string())
            ));
            let used = if let Life::Working { retries } = binding.life { retries } else { u32::MAX };
            let warning = match checked {
                Ok(None) => None,
                Ok(Some((findings, retries))) if used < retries => {
                    binding.life = Life::Working { retries: used + 1 };
                    session.record_step("handoff sent back", binding, Some(&findings))?;
                    let reason = format!(
                        "your handoff is not accepted. Mend it, and give it again in full:\n{findings}"
                    );
                    return Ok(Decision::Refuse { reason });
                }
                Ok(Some((findings, _))) => Some(format!("do not rely on the handoff of {who}:\n{findings}")),
                Err(error) => {
                    Some(format!("do not rely on the handoff of {who}. It was not checked: {error}"))
                }
            };
            if is_last {
                session.finish(binding, warning.as_deref())?;
            } else {
                binding.life = Life::Reported;
            }
            Ok(warning.map_or(PASS, |text| Decision::Warn { text }))
        })
    }
}
