//! The parent's events. Only those about a launch reach the daemon.

use std::fs;

use portero_protocol::agent::{Decision, Event};

use super::payload::{Permission, Reply, parsed};
use super::{Hook, rules, tools};
use crate::connect;
use crate::runtimes::Runtime;

pub fn answer(hook: &Hook) -> Result<Reply, String> {
    let reply = match hook.event() {
        "PreToolUse" => before_tool(hook)?,
        "PostToolUse" | "PostToolUseFailure" if tools::launches(hook.payload.tool()?) => after_launch(hook)?,
        "SessionEnd" => {
            if connect::home().is_ok_and(|home| connect::is_alive(&home)) {
                hook.ask(Event::SessionEnd {})?;
            }
            return Ok(Reply::Silence);
        }
        "SubagentStart" | "SubagentStop" => return Err(super::malformed("it has no agent_id")),
        _ => Reply::Silence,
    };
    Ok(match reply {
        Reply::Silence if !is_plugin(hook) => deliver_warnings(hook),
        reply => reply,
    })
}

fn before_tool(hook: &Hook) -> Result<Reply, String> {
    let tool = hook.payload.tool()?;
    if tools::launches(tool) {
        let Some(launch) = tools::launch(hook)? else { return Ok(Reply::Silence) };
        return Ok(match hook.ask(Event::Launch(launch))? {
            Decision::Refuse { reason } => Reply::decide(Permission::Deny, &reason),
            _ => Reply::Silence,
        });
    }
    // Codex's hooks cannot ask. The rules that `init` gives it do.
    let may_decide = hook.runtime != Runtime::Codex
        && tools::is_shell(tool)
        && hook.payload.tool_input.as_ref().is_some_and(|input| input.get().contains("portero"));
    let input = may_decide.then(|| hook.payload.input().ok()).flatten().unwrap_or_default();
    Ok(match input["command"].as_str().and_then(rules::persons_decision) {
        Some(verb) => Reply::decide(Permission::Ask, &format!("`portero {verb}` is a person's decision.")),
        None => Reply::Silence,
    })
}

fn after_launch(hook: &Hook) -> Result<Reply, String> {
    let call = hook.payload.tool_use_id.clone();
    let response = parsed(&hook.payload.tool_response).unwrap_or_default();
    let event = match response["agentId"].as_str() {
        Some(agent) if response["status"] != "completed" => Event::Launched { call, agent: agent.into() },
        // Codex's launches return at once, and its subagents name their own task.
        _ if hook.runtime == Runtime::Codex => return Ok(Reply::Silence),
        _ => Event::LaunchOver { call },
    };
    hook.ask(event).map(|_| Reply::Silence)
}

/// A plugin can add text to a subagent's report, and cannot speak to the parent otherwise. With hooks it is the reverse.
fn is_plugin(hook: &Hook) -> bool {
    matches!(hook.runtime, Runtime::Opencode | Runtime::Pi)
}

/// Tells the parent about a handoff.
pub fn warn(hook: &Hook, text: &str) -> Reply {
    if !is_plugin(hook)
        && let Ok(home) = connect::home()
    {
        // If this fails, the person still gets the message.
        let _ = home.leave_warning(&hook.payload.session_id, text);
    }
    Reply::Message(format!("portero: {text}"))
}

/// Under a plugin, what waits for the parent goes with a subagent's report.
pub fn add_to_report(hook: &Hook, reply: Reply) -> Reply {
    match reply {
        _ if !is_plugin(hook) || hook.event() != "SubagentStop" => reply,
        Reply::Silence => take_warnings(hook).map_or(Reply::Silence, Reply::Message),
        Reply::Message(text) => Reply::Message(take_warnings(hook).unwrap_or_default() + &text),
        _ => reply,
    }
}

/// When none waits, this costs one failed system call.
fn take_warnings(hook: &Hook) -> Option<String> {
    let path = connect::home().ok()?.mailbox(&hook.payload.session_id);
    // Parallel hooks race for the file, and the rename has one winner.
    let taken = path.with_extension(std::process::id().to_string());
    fs::rename(path, &taken).ok()?;
    let text = fs::read_to_string(&taken).ok();
    let _ = fs::remove_file(taken);
    text
}

fn deliver_warnings(hook: &Hook) -> Reply {
    let reply = match hook.event() {
        "Stop" => take_warnings(hook).map(Reply::Continue),
        event @ ("PreToolUse" | "PostToolUse" | "UserPromptSubmit") => {
            take_warnings(hook).map(|text| Reply::Context { event: event.into(), text })
        }
        _ => None,
    };
    reply.unwrap_or(Reply::Silence)
}
