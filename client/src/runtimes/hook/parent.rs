//! The parent's events. Only those about a launch reach the daemon.

use portero_policy::visible;
use portero_protocol::agent::{Decision, Event};

use super::context::Hook;
use super::warnings;
use crate::connect;
use crate::runtimes::adapter::payload::{Permission, Reply, malformed, parsed};
use crate::runtimes::adapter::table::Tool;
use crate::runtimes::adapter::{Launching, commands};

pub fn answer(hook: &Hook) -> Result<Reply, String> {
    let reply = match hook.event() {
        "PreToolUse" => match hook.tool()?.1 {
            Tool::Launch => before_launch(hook)?,
            // A runtime that cannot ask from a hook gets rules from `init` that do.
            Tool::Shell { .. } if hook.profile().can_ask => before_shell(hook),
            _ => Reply::Silence,
        },
        "PostToolUse" | "PostToolUseFailure" if matches!(hook.tool()?.1, Tool::Launch) => after_launch(hook)?,
        "SessionEnd" => {
            if connect::home().is_ok_and(|home| connect::is_alive(&home)) {
                hook.ask(Event::SessionEnd {})?;
            }
            return Ok(Reply::Silence);
        }
        "SubagentStart" | "SubagentStop" => return Err(malformed("it has no agent_id")),
        _ => Reply::Silence,
    };
    Ok(if let Reply::Silence = reply { warnings::deliver(hook) } else { reply })
}

fn before_launch(hook: &Hook) -> Result<Reply, String> {
    let input = hook.payload.input()?;
    if !input.is_object() {
        return Err(malformed("its tool_input is no object"));
    }
    Ok(match hook.runtime.launch(&hook.payload, &input)? {
        Launching::Nothing => Reply::Silence,
        Launching::Starts(launch) => match hook.ask(Event::Launch(launch))? {
            Decision::Refuse { reason } => Reply::decide(Permission::Deny, &reason),
            _ => Reply::Silence,
        },
        Launching::Ungated { agent_type, reason } => {
            let text =
                format!("{} {reason}, where the gate cannot hold it to any role.", visible(&agent_type));
            hook.ask(Event::UngatedLaunch { agent_type, reason })?;
            Reply::decide(if hook.profile().can_ask { Permission::Ask } else { Permission::Deny }, &text)
        }
    })
}

fn before_shell(hook: &Hook) -> Reply {
    let names_the_gate =
        hook.payload.tool_input.as_ref().is_some_and(|input| input.get().contains("portero"));
    let input = names_the_gate.then(|| hook.payload.input().ok()).flatten().unwrap_or_default();
    match input["command"].as_str().and_then(commands::persons_decision) {
        Some(verb) => Reply::decide(Permission::Ask, &format!("`portero {verb}` is a person's decision.")),
        None => Reply::Silence,
    }
}

fn after_launch(hook: &Hook) -> Result<Reply, String> {
    let call = hook.payload.tool_use_id.clone();
    let response = parsed(&hook.payload.tool_response).unwrap_or_default();
    let event = match response["agentId"].as_str() {
        Some(agent) if response["status"] != "completed" => Event::Launched { call, agent: agent.into() },
        _ if hook.runtime.launches_detached() => return Ok(Reply::Silence),
        _ => Event::LaunchOver { call },
    };
    hook.ask(event).map(|_| Reply::Silence)
}
