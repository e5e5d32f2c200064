//! A subagent's report goes back while the record contradicts it, a bounded number of times.

use portero_policy::visible;
use portero_protocol::agent::Decision;

use super::bind::Subagent;
use super::{PASS, Session, known_role, origin};
use crate::error::Result;
use crate::requests::{edits, handoff};
use crate::workspace;

impl Subagent<'_> {
    /// Runtimes start agents for chores of their own. One that called no tool needs no grant to stop.
    fn is_stranger(&self) -> Result<bool> {
        let Session { gate, caller, runtime, .. } = self.session;
        let root = workspace::locate(caller, &gate.home).ok();
        let policy = gate.policy(root.as_deref(), &mut Vec::new())?;
        Ok(known_role(&policy, &self.agent.agent_type).is_none()
            && self.stored()?.is_none_or(|binding| binding.grant.is_none())
            && origin::of(runtime, self.agent).name.is_none())
    }

    /// With `is_last` the subagent stops, unless its report goes back.
    pub(super) fn report(&self, text: &str, is_last: bool) -> Result<Decision> {
        let (session, gate) = (self.session, self.session.gate);
        if self.is_stranger()? {
            return if is_last { self.end().map(|()| PASS) } else { Ok(PASS) };
        }
        let bound =
            self.update(|binding| Ok((self.bind(binding)?, binding.owes_handoff && !binding.has_reported)));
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
            let warning = match checked {
                Ok(None) => None,
                Ok(Some((findings, retries))) if binding.retries < retries => {
                    binding.retries += 1;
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
            binding.has_reported |= !is_last;
            if is_last {
                session.finish(binding, warning.as_deref())?;
            }
            Ok(warning.map_or(PASS, |text| Decision::Warn { text }))
        })
    }
}
