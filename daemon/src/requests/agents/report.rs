//! A subagent's report goes back while the record contradicts it, a bounded number of times.

use std::time::Duration;

use portero_policy::visible;
use portero_protocol::agent::Decision;
use portero_protocol::{Connection, Done};
use portero_store::Life;
use portero_tree::lock;

use super::bind::Subagent;
use super::{PASS, Session, known_role};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::requests::context::RequestContext;
use crate::requests::{edits, handoff, story};
use crate::workspace;

/// The part of a hook's time that a proof must leave for the rest.
const SECONDS_TO_CHECK: u64 = 5;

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

    /// With `is_last` the subagent stops, unless its report goes back. The hook waits for `seconds`.
    pub(super) fn report(
        &self,
        text: &str,
        is_last: bool,
        seconds: u64,
        (client, cancel): (&mut Connection, Cancel),
    ) -> Result<Decision> {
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
            let is_first = binding.life != Life::Reported;
            Ok((grant, is_first, binding.owes_handoff && is_first))
        });
        // This may scan the workspace, so other subagents are not kept waiting for it.
        let checked = bound.and_then(|(grant, is_first, owes_handoff)| {
            edits::settle_all(gate, &grant)?;
            if !owes_handoff {
                if is_first {
                    story::keep_handoff(gate, &grant, text, None);
                }
                return Ok(None);
            }
            let mut context = RequestContext::for_parent(gate, grant, Vec::new())?;
            context.cancel = cancel;
            let patience = Some(Duration::from_secs(seconds.saturating_sub(SECONDS_TO_CHECK)));
            // A runtime's hooks may lack variables of its shell, and a subagent has no say in either.
            let shell = lock(&context.grant.resources.check_caller).clone();
            let request = handoff::Request {
                text: Some(text),
                caller: shell.as_ref().unwrap_or(session.caller),
                patience,
            };
            let done = handoff::serve(&mut context, &request, client)?;
            Ok(Some((done, context.policy.settings().limits.handoff_retries)))
        });
        self.update(|binding| {
            let who = visible(&format!(
                "{} ({})",
                binding.agent_type,
                binding.grant.map_or_else(|| binding.agent.clone(), |id| id.to_string())
            ));
            let used = if let Life::Working { retries } = binding.life { retries } else { u32::MAX };
            let is_supported = matches!(checked, Ok(Some((Done { exit: 0, .. }, _))));
            let warning = match checked {
                Ok(None) => None,
                Ok(Some((Done { exit: 0, data, .. }, _))) => data["proof"]["text"]
                    .as_str()
                    .map(|proof| format!("the record supports the handoff of {who}.\n{proof}")),
                Ok(Some((Done { text: findings, .. }, retries))) if used < retries => {
                    binding.life = Life::Working { retries: used + 1 };
                    session.record_step("handoff sent back", binding, Some(&findings))?;
                    let reason = format!(
                        "your handoff is not accepted. Mend it, and give it again in full:\n{findings}"
                    );
                    return Ok(Decision::Refuse { reason });
                }
                Ok(Some((Done { text: findings, .. }, _))) => {
                    Some(format!("do not rely on the handoff of {who}:\n{findings}"))
                }
                Err(error) => {
                    Some(format!("do not rely on the handoff of {who}. It was not checked: {error}"))
                }
            };
            if is_last {
                session.finish(binding, warning.as_deref().filter(|_| !is_supported))?;
            } else {
                binding.life = Life::Reported;
            }
            Ok(warning.map_or(PASS, |text| Decision::Warn { text }))
        })
    }
}
