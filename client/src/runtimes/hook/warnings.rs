//! What the parent should hear, kept until the runtime gives a chance to say it.

use std::fs;

use super::context::Hook;
use crate::connect;
use crate::runtimes::adapter::payload::Reply;

/// Tells the parent about a handoff.
pub fn warn(hook: &Hook, text: &str) -> Reply {
    if !hook.profile().is_plugin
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
        _ if !hook.profile().is_plugin || hook.event() != "SubagentStop" => reply,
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

/// With hooks, what waits goes to the parent at its next event.
pub fn deliver(hook: &Hook) -> Reply {
    let reply = match hook.event() {
        _ if hook.profile().is_plugin => None,
        "Stop" => take_warnings(hook).map(Reply::Continue),
        event @ ("PreToolUse" | "PostToolUse" | "UserPromptSubmit") => {
            take_warnings(hook).map(|text| Reply::Context { event: event.into(), text })
        }
        _ => None,
    };
    reply.unwrap_or(Reply::Silence)
}
