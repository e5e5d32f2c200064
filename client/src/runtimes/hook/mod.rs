//! `portero hook RUNTIME`: answers one event of a runtime.
//!
//! Runtimes let a call through when its hook crashes or stalls, so every failure here becomes an answer.

mod context;
mod parent;
mod purpose;
mod subagent;
mod warnings;

use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};

use portero_protocol::agent::{Decision, Event};

use super::adapter::payload::{Payload, Permission, Reply, malformed};
use super::adapter::{Runtime, Sender};
use super::{known, seen};
use crate::failure::Failure;
use crate::output::print;
use context::Hook;

/// The events that `init` subscribes to, and others of the same runtimes that carry no tool call.
const EVENTS: &str = "PreToolUse PostToolUse PostToolUseFailure SubagentStart SubagentStop UserPromptSubmit Stop \
                      SessionStart SessionEnd Notification PreCompact PostCompact TeammateIdle";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = known::parser())]
    runtime: &'static dyn Runtime,
}

/// Serves `hook RUNTIME` without building the whole command line's parser.
pub fn shortcut(args: &[std::ffi::OsString]) -> Option<Args> {
    let [name] = args else { return None };
    Some(Args { runtime: known::by_name(name.to_str()?)? })
}

pub fn run(Args { runtime }: Args) -> Result<u8, Failure> {
    let reply = match read_payload() {
        Ok(payload) => {
            let mut hook = Hook { runtime, payload };
            let answer = panic::catch_unwind(AssertUnwindSafe(|| answer(&mut hook)));
            answer
                .unwrap_or_else(|_| Err("the hook crashed".into()))
                .unwrap_or_else(|cause| failed(&hook, &cause))
        }
        // Nothing shows that it was the parent's.
        Err(cause) => unchecked(&cause),
    };
    // Exit code 2 refuses too.
    print(&reply.into_text()).map_err(|failure| Failure::usage(failure.message))?;
    Ok(0)
}

fn answer(hook: &mut Hook) -> Result<Reply, String> {
    let parent = match hook.runtime.sender(&hook.payload) {
        Sender::Subagent if hook.payload.agent_id.is_none() => {
            return Err(malformed("it has an agent_type but no agent_id"));
        }
        Sender::Parent | Sender::Subagent => None,
        Sender::Standalone { parent } => Some(parent),
        Sender::Unsure => match hook.ask(Event::Identify(hook.runtime.origin(&hook.payload).agent_type))? {
            Decision::ChildOf { session } => Some(session),
            _ => None,
        },
    };
    if let Some(parent) = parent {
        let payload = &mut hook.payload;
        payload.agent_id = Some(std::mem::replace(&mut payload.session_id, parent));
        if payload.hook_event_name == "Stop" {
            payload.hook_event_name = "SubagentStop".into();
        }
    }
    let reply = match &hook.payload.agent_id {
        Some(id) => subagent::answer(hook, id),
        None => parent::answer(hook),
    };
    reply.inspect(|_| seen::note(hook.profile().name))
}

fn read_payload() -> Result<Payload, String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(malformed)?;
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("it is no JSON object"));
    }
    let payload: Payload = serde_json::from_slice(&bytes).map_err(malformed)?;
    if !EVENTS.split(' ').any(|event| event == payload.hook_event_name) {
        return Err(malformed(format!("the gate does not know the event {:?}", payload.hook_event_name)));
    }
    Ok(payload)
}

fn unchecked(cause: &str) -> Reply {
    let reason = format!(
        "denied, because the gate could not check this call: {cause}\n\
         Nothing was changed. If it happens again, return status: blocked."
    );
    Reply::decide(Permission::Deny, &reason)
}

fn failed(hook: &Hook, cause: &str) -> Reply {
    match hook.event() {
        "PreToolUse" => unchecked(cause),
        // Sending it back could loop for ever, since the daemon keeps the count.
        "SubagentStop" => warnings::warn(hook, &format!("this subagent's handoff was not checked: {cause}")),
        _ => Reply::Message(format!("portero: {cause}")),
    }
}
