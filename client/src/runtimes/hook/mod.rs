//! `portero hook RUNTIME`: answers one event of a runtime.
//!
//! Runtimes let a call through when its hook crashes or stalls, so every failure here becomes an answer.

mod intent;
mod parent;
mod payload;
mod rules;
mod subagent;
mod tools;

use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use portero_protocol::agent::{AgentRequest, Decision, Event};
use portero_protocol::{Caller, Request};

use super::Runtime;
use crate::connect;
use crate::failure::Failure;
use crate::output::print;
use payload::{Payload, Permission, Reply, malformed};

/// Well within the timeout that `init` sets, after which the runtime would decide without us.
const DEADLINE_SECONDS: u64 = 8;

#[derive(clap::Args)]
pub struct Args {
    runtime: Runtime,
}

/// One event, and the runtime that it came from.
struct Hook {
    runtime: Runtime,
    payload: Payload,
}

/// Serves `hook RUNTIME` without building the whole command line's parser.
pub fn shortcut(args: &[std::ffi::OsString]) -> Option<Args> {
    let [name] = args else { return None };
    Some(Args { runtime: clap::ValueEnum::from_str(name.to_str()?, false).ok()? })
}

pub fn run(Args { runtime }: Args) -> Result<u8, Failure> {
    let reply = match read_payload() {
        Ok(payload) => {
            let hook = Hook { runtime, payload };
            let answer = panic::catch_unwind(AssertUnwindSafe(|| match &hook.payload.agent_id {
                Some(id) => subagent::answer(&hook, id),
                None => parent::answer(&hook),
            }));
            answer
                .unwrap_or_else(|_| Err("the hook crashed".into()))
                .unwrap_or_else(|cause| hook.failed(&cause))
        }
        // Nothing shows that it was the parent's.
        Err(cause) => unchecked(&cause),
    };
    // Exit code 2 refuses too.
    print(&reply.into_text()).map_err(|failure| Failure::usage(failure.message))?;
    Ok(0)
}

fn read_payload() -> Result<Payload, String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(malformed)?;
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("it is no JSON object"));
    }
    serde_json::from_slice(&bytes).map_err(malformed)
}

fn unchecked(cause: &str) -> Reply {
    let reason = format!(
        "denied, because the gate could not check this call: {cause}\n\
         Nothing was changed. If it happens again, return status: blocked."
    );
    Reply::decide(Permission::Deny, &reason)
}

impl Hook {
    fn event(&self) -> &str {
        &self.payload.hook_event_name
    }

    fn cwd(&self) -> Result<&str, String> {
        self.payload
            .cwd
            .as_deref()
            .filter(|cwd| cwd.starts_with('/'))
            .ok_or_else(|| malformed("it has no absolute cwd"))
    }

    /// The hook's one round trip.
    fn ask(&self, event: Event) -> Result<Decision, String> {
        let caller = Caller { cwd: self.cwd()?.into(), ..Caller::current()? };
        let request = AgentRequest {
            runtime: self.runtime.name().into(),
            session: self.payload.session_id.clone(),
            event,
        };
        let seconds = std::env::var("PORTERO_HOOK_TIMEOUT").ok().and_then(|text| text.parse().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(DEADLINE_SECONDS).max(1));
        let done = connect::ask_within(patience, caller, Request::Agent(Box::new(request)));
        let decision = done.map_err(|failure| failure.message)?.data;
        serde_json::from_value(decision).map_err(|error| format!("the daemon's answer is malformed: {error}"))
    }

    fn failed(&self, cause: &str) -> Reply {
        match self.event() {
            "PreToolUse" => unchecked(cause),
            // Sending it back could loop for ever, since the daemon keeps the count.
            "SubagentStop" => {
                parent::warn(self, &format!("this subagent's handoff was not checked: {cause}"))
            }
            _ => Reply::Message(format!("portero: {cause}")),
        }
    }
}
