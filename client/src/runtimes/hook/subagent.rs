//! A subagent's events: the daemon decides, and the decision is put in the runtime's terms.

use portero_protocol::agent::{Act, Agent, Decision, Event, Purpose};
use serde_json::Value;

use super::payload::{Permission, Reply, ToolReply, field, malformed, parsed};
use super::{Hook, parent, rules, tools};
use crate::runtimes::{Runtime, shim};

pub fn answer(hook: &Hook, id: &str) -> Result<Reply, String> {
    let payload = &hook.payload;
    if id.is_empty() {
        return Err(malformed("its agent_id is empty"));
    }
    let agent = Agent {
        id: id.into(),
        agent_type: payload.agent_type.clone().unwrap_or_default(),
        launch: payload.launch_id.clone(),
        transcript: match hook.runtime {
            Runtime::Codex => {
                payload.agent_transcript_path.as_ref().or(payload.transcript_path.as_ref()).cloned()
            }
            _ => payload.transcript_path.clone(),
        },
    };
    let ask = |act| hook.ask(Event::Subagent { agent: agent.clone(), act });
    let text = |raw| parsed(raw).map(|value| value.as_str().map(str::to_owned));

    let act = match hook.event() {
        "PreToolUse" => return before_tool(hook, ask),
        "SubagentStart" | "UserPromptSubmit" => Act::Start { prompt: text(&payload.prompt)? },
        "PostToolUse" | "PostToolUseFailure" if tools::edits(payload.tool()?) => {
            Act::Edited { call: payload.tool_use_id.clone(), failed: hook.event() == "PostToolUseFailure" }
        }
        "SubagentStop" => {
            Act::Report { text: text(&payload.last_assistant_message)?.unwrap_or_default(), last: true }
        }
        "SessionEnd" => Act::End {},
        _ => return Ok(Reply::Silence),
    };
    let reply = match ask(act)? {
        Decision::Refuse { reason } => Reply::Continue(format!("portero: {reason}")),
        Decision::Warn { text } => parent::warn(hook, &text),
        _ => Reply::Silence,
    };
    Ok(parent::add_to_report(hook, reply))
}

fn before_tool(hook: &Hook, ask: impl Fn(Act) -> Result<Decision, String>) -> Result<Reply, String> {
    let (tool, mut input) = (hook.payload.tool()?, hook.payload.input()?);
    let mut reply = ToolReply::default();
    let act = if tool == "SubagentHandback" {
        Act::Report { text: field(&input, "message")?.into(), last: false }
    } else {
        let mut purpose = tools::purpose(hook, tool, &input)?;
        if let Purpose::Shell {} = purpose {
            purpose = apply_runtime_rules(hook, field(&input, "command")?, &mut reply);
        }
        Act::Use { tool: tool.into(), call: hook.payload.tool_use_id.clone(), purpose }
    };

    match ask(act)? {
        Decision::Pass {} => return Ok(Reply::Silence),
        Decision::Refuse { reason } => return Ok(Reply::decide(Permission::Deny, &reason)),
        Decision::Warn { text } => {
            input["message"] = format!("{}\n\nportero: {text}", field(&input, "message")?).into();
        }
        Decision::Shim { grant } => {
            input["command"] =
                shim::wrap(&grant, field(&input, "command")?).map_err(|failure| failure.message)?.into();
        }
        Decision::FirstLines { lines } => {
            if hook.runtime == Runtime::Codex || !keep_to_lines(&mut input, lines as u64) {
                let reason = format!(
                    "your role reads this document up to `## Log`, which is its first {lines} lines."
                );
                return Ok(Reply::decide(Permission::Deny, &reason));
            }
        }
        Decision::Exclude { names } => {
            let globs = names.iter().map(|name| excluding(name));
            let globs: Vec<_> = input["glob"].as_str().map(str::to_owned).into_iter().chain(globs).collect();
            input["glob"] = globs.join(" ").into();
            reply.additional_context = Some(format!(
                "portero: files named {} were left out. `portero grep PATTERN` searches what you may read of them.",
                names.join(", ")
            ));
        }
        Decision::Answer { text } => {
            // The plugin replaces the result, and the tool's own search is left nothing to find.
            input["pattern"] = r"\b\B".into();
            reply.answer = Some(text);
        }
    }
    if hook.runtime == Runtime::Codex {
        // Codex takes no rewrite without it, and it lifts neither the sandbox nor an approval.
        reply.permission_decision = Some(Permission::Allow);
    }
    Ok(Reply::Tool(ToolReply { updated_input: Some(input), ..reply }))
}

/// The rewrite hides the command from the runtime's own rules, so they are applied here.
fn apply_runtime_rules(hook: &Hook, script: &str, reply: &mut ToolReply) -> Purpose {
    let refused = |reason| Purpose::Refused { subject: script.into(), rule: "runtime-rule".into(), reason };
    match rules::judge(hook, script) {
        Ok(None) => {}
        Ok(Some((Permission::Deny, rule))) => {
            return refused(format!("the runtime's own rule {rule} forbids it"));
        }
        Ok(Some((Permission::Ask, rule))) if hook.runtime == Runtime::Codex => {
            return refused(format!(
                "Codex's own rule {rule} wants the person asked, which its hooks cannot do"
            ));
        }
        Ok(Some((permission, rule))) => {
            reply.permission_decision = Some(permission);
            reply.permission_decision_reason =
                Some(format!("portero: as written, it meets your rule {rule}"));
        }
        Err(why) => return refused(format!("the runtime's own rules are unknown: {why}")),
    }
    Purpose::Shell {}
}

/// Makes a read end within the first `lines` lines. False if it starts after them.
fn keep_to_lines(input: &mut Value, lines: u64) -> bool {
    let first = match &input["offset"] {
        Value::Null => Some(1),
        offset => offset.as_u64(),
    };
    let Some(left) = first.and_then(|first| lines.checked_sub(first.max(1))) else { return false };
    input["limit"] =
        input["limit"].as_u64().filter(|limit| (1..=left).contains(limit)).unwrap_or(left + 1).into();
    true
}

/// Claude Code splits its globs at spaces and commas, so anything unusual in a name is left to a wildcard.
fn excluding(name: &str) -> String {
    let mut glob = String::from("!");
    for c in name.chars() {
        if c.is_ascii_alphanumeric() || "._-".contains(c) {
            glob.push(c);
        } else if !glob.ends_with('*') {
            glob.push('*');
        }
    }
    glob
}
