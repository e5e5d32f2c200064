//! The parent's events. Only those about a launch reach the daemon.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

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
        Reply::Silence if matches!(hook.runtime, Runtime::Claude | Runtime::Codex) => deliver_warnings(hook),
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

/// Where warnings wait for the parent's next event. Looking there costs it one failed system call.
fn mailbox(hook: &Hook) -> Option<PathBuf> {
    Some(connect::home().ok()?.mailbox(&hook.payload.session_id))
}

/// Tells the parent about a handoff. A plugin adds the text to the report; a stop hook has no such way.
pub fn warn(hook: &Hook, text: &str) -> Reply {
    let text = format!("portero: {text}");
    if let (Runtime::Claude | Runtime::Codex, Some(path)) = (hook.runtime, mailbox(hook)) {
        // If this fails, the person still gets the message.
        let _ = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.with_file_name(""))
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .and_then(|mut file| file.write_all(format!("{text}\n").as_bytes()));
    }
    Reply::Message(text)
}

/// The plugins cannot speak to a parent by themselves, so what waits for it goes with a subagent's report.
pub fn add_to_report(hook: &Hook, reply: Reply) -> Reply {
    match reply {
        _ if matches!(hook.runtime, Runtime::Claude | Runtime::Codex) || hook.event() != "SubagentStop" => {
            reply
        }
        Reply::Silence => take_warnings(hook).map_or(Reply::Silence, Reply::Message),
        Reply::Message(text) => Reply::Message(take_warnings(hook).unwrap_or_default() + &text),
        _ => reply,
    }
}

fn take_warnings(hook: &Hook) -> Option<String> {
    let path = mailbox(hook)?;
    // Parallel hooks race for the file, and the rename has one winner.
    let taken = path.with_extension(std::process::id().to_string());
    fs::rename(path, &taken).ok()?;
    let text = fs::read_to_string(&taken).ok();
    let _ = fs::remove_file(taken);
    text
}

fn deliver_warnings(hook: &Hook) -> Reply {
    let take = || take_warnings(hook);
    let reply = match hook.event() {
        "Stop" => take().map(Reply::Continue),
        event @ ("PreToolUse" | "PostToolUse" | "UserPromptSubmit") => {
            take().map(|text| Reply::Context { event: event.into(), text })
        }
        _ => None,
    };
    reply.unwrap_or(Reply::Silence)
}
