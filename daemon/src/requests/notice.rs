//! What a parent is told although it did not ask. The hook hands it over at the parent's next event.

use portero_policy::delegation::history::{Event, Request};
use portero_policy::{GENERAL, Policy, READER, visible};

use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::excerpt;

/// The request's own answer does not depend on this, so a failure is only logged.
pub fn tell_parent(gate: &Gate, session: &str, text: &str) {
    let left = gate.home.leave_warning(session, text);
    left.unwrap_or_else(|error| tracing::warn!("cannot leave a message for the parent: {error}"));
}

/// Tells the parent the first time that an agent of unknown type is refused for being a reader.
pub fn tell_of_reader(gate: &Gate, grant: &Grant, policy: &Policy, denied: &Request) {
    let wants_role = |request: &Request| {
        request.rule.as_deref() == Some("role")
            || request.offer.as_ref().is_some_and(|offer| !offer.role.is_empty())
    };
    let is_first = || {
        let history = grant.history().unwrap_or_default();
        !history.iter().any(|event| matches!(event, Event::Request(earlier) if wants_role(earlier)))
    };
    if grant.compiled().authority().role == READER
        && wants_role(denied)
        && let Ok(Some(agent)) = gate.store.binding_of(grant.id)
        && !policy.settings().agents.roles.contains_key(&agent.agent_type)
        && is_first()
    {
        let name = visible(&serde_json::Value::from(&agent.agent_type[..]).to_string());
        let text = format!(
            "the agent type {name} is unknown to the gate, so it is a reader, and `{}` was refused.\n\
             To let this agent edit and run: portero amend --grant {} --role {GENERAL}\n\
             For all of its type, the user adds to the policy, under [agents.roles]: {name} = \"{GENERAL}\"",
            excerpt(&denied.command),
            grant.id
        );
        tell_parent(gate, &agent.session, &text);
    }
}
