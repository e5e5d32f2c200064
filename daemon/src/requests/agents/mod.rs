//! A grant for each subagent that a runtime starts.

mod bind;
mod identify;
mod launch;
mod own;
mod report;
mod tools;

use std::cell::OnceCell;

use portero_ledger::{Entry, Kind};
use portero_policy::Policy;
use portero_protocol::agent::{Act, AgentRequest, AgentType, Decision, Event};
use portero_protocol::{Caller, Connection, Done};

use crate::cancel::Cancel;
use crate::error::Result;
use crate::gate::Gate;
use crate::requests::grant::Opened;
use crate::workspace;
use bind::Subagent;

/// The parent's session, as one request sees it.
#[derive(Clone, Copy)]
struct Session<'a> {
    gate: &'a Gate,
    caller: &'a Caller,
    runtime: &'a str,
    id: &'a str,
    opened: &'a OnceCell<Opened>,
}

const PASS: Decision = Decision::Pass {};

/// `opened` gets the grant that a launch has made.
pub fn serve(
    gate: &Gate,
    request: AgentRequest,
    caller: &Caller,
    client: (&mut Connection, Cancel),
    opened: &mut Option<Opened>,
) -> Result<Done> {
    let made = OnceCell::new();
    let session = Session { gate, caller, runtime: &request.runtime, id: &request.session, opened: &made };
    let decision = match request.event {
        Event::Launch(launch) => session.launch(launch)?,
        Event::UngatedLaunch { agent_type, reason } => {
            let entry = Entry { reason: Some(reason), ..Entry::default() };
            session.record("launch outside the gate", &agent_type, entry).map(|()| PASS)?
        }
        Event::Identify(agent_type) => session.identify(&agent_type)?,
        Event::Launched { call, agent } => session.launched(&call, agent).map(|()| PASS)?,
        Event::LaunchOver { call } => session.launch_over(&call).map(|()| PASS)?,
        Event::SessionEnd {} => session.end().map(|()| PASS)?,
        Event::Subagent { agent, act } => {
            let subagent = Subagent { session, agent: &agent };
            match act {
                Act::Start { prompt } => subagent.start(prompt).map(|()| PASS)?,
                Act::Use { tool, call, purpose } => subagent.use_tool(&tool, &call, purpose)?,
                Act::Edited { call, failed } => subagent.edited(&call, failed).map(|()| PASS)?,
                Act::Saved { path } => subagent.saved(path).map(|()| PASS)?,
                Act::Report { text, last, seconds } => subagent.report(&text, last, seconds, client)?,
                Act::End {} => subagent.end().map(|()| PASS)?,
            }
        }
    };
    *opened = made.into_inner();
    Ok(Done::data(&decision))
}

const READ_RECORD: &str = "read a subagent's record";
const STORE_RECORD: &str = "store a subagent's record";

impl Session<'_> {
    /// Held from reading a launch or a subagent's record until it is written back.
    fn lock(&self) -> impl Drop {
        self.gate.sessions.lock((self.runtime.into(), self.id.into()))
    }

    /// The ledger's record of a step in a subagent's life. `base` names its grant, if it has one yet.
    fn record(&self, step: &str, agent_type: &str, mut base: Entry) -> Result<()> {
        let here =
            || workspace::locate(self.caller, &self.gate.home).ok().map(|root| root.to_string_lossy().into());
        let facts =
            [("step", step), ("runtime", self.runtime), ("session", self.id), ("agent_type", agent_type)];
        base.detail.extend(facts.map(|(name, value)| (name.into(), value.into())));
        self.gate.record(Entry { event: Kind::Agent, workspace: base.workspace.take().or_else(here), ..base })
    }
}

/// The role that policy gives an agent's name. `None` for a type that it does not know.
fn known_role<'p>(policy: &'p Policy, agent_type: &AgentType) -> Option<&'p str> {
    policy.settings().agents.known_role(&agent_type.name, agent_type.canonical.as_deref())
}

fn role_name<'p>(policy: &'p Policy, agent_type: &AgentType) -> &'p str {
    known_role(policy, agent_type).unwrap_or(&policy.settings().agents.default_role)
}
