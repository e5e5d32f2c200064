//! A subagent's events: the daemon decides, and the decision is put in the runtime's terms.

use portero_protocol::agent::{Act, Agent, CommandKind, Decision, Event, Purpose};
use serde_json::Value;

use super::context::{Hook, report};
use super::{purpose, warnings};
use crate::runtimes::adapter::commands::{self, Ruling};
use crate::runtimes::adapter::payload::{Permission, Reply, ToolReply, field, malformed, parsed};
use crate::runtimes::adapter::shim;
use crate::runtimes::adapter::table::Tool;

pub fn answer(hook: &Hook, id: &str) -> Result<Reply, String> {
    let payload = &hook.payload;
    if id.is_empty() {
        return Err(malformed("its agent_id is empty"));
    }
    let text = |raw| parsed(raw).map(|value| value.as_str().map(str::to_owned));
    let act = match hook.event() {
        "PreToolUse" => return before_tool(hook, id),
        "SubagentStart" | "UserPromptSubmit" => Act::Start { prompt: text(&payload.prompt)? },
        "PostToolUse" | "PostToolUseFailure" if hook.tool()?.1.edits() => {
            Act::Edited { call: payload.tool_use_id.clone(), failed: hook.event() == "PostToolUseFailure" }
        }
        "PostToolUse" | "PostToolUseFailure" => {
            let mut files = hook.runtime.saved_output(payload).into_iter();
            return files
                .try_for_each(|path| ask(hook, id, Act::Saved { path }).map(drop))
                .map(|()| Reply::Silence);
        }
        "SubagentStop" => report(text(&payload.last_assistant_message)?.unwrap_or_default(), true),
        "SessionEnd" => Act::End {},
        _ => return Ok(Reply::Silence),
    };
    let reply = match ask(hook, id, act)? {
        Decision::Refuse { reason } => Reply::Continue(format!("portero: {reason}")),
        Decision::Warn { text } => warnings::warn(hook, &text),
        _ => Reply::Silence,
    };
    Ok(warnings::add_to_report(hook, reply))
}

fn ask(hook: &Hook, id: &str, act: Act) -> Result<Decision, String> {
    let send = |act, origin| {
        let agent = Agent { id: id.into(), agent_type: hook.payload.agent_type().into(), origin };
        hook.ask(Event::Subagent { agent: agent.into(), act })
    };
    let needs_origin = matches!(act, Act::Start { .. } | Act::Report { .. });
    match if needs_origin { Decision::NeedOrigin {} } else { send(act.clone(), None)? } {
        Decision::NeedOrigin {} => send(act, Some(hook.runtime.origin(&hook.payload))),
        decision => Ok(decision),
    }
}

fn before_tool(hook: &Hook, id: &str) -> Result<Reply, String> {
    let ((name, tool), mut input) = (hook.tool()?, hook.payload.input()?);
    let (mut reply, mut unasked) = (ToolReply::default(), &[][..]);
    let act = if let Tool::Report = tool {
        report(field(&input, "message")?.into(), false)
    } else {
        let mut purpose = purpose::of(hook, &input)?;
        if let Purpose::Shell { .. } = purpose {
            unasked = apply_runtime_rules(hook, field(&input, "command")?, &mut purpose, &mut reply);
        }
        Act::Use { tool: name.into(), call: hook.payload.tool_use_id.clone(), purpose }
    };

    match ask(hook, id, act)? {
        Decision::Pass {} => return Ok(Reply::Silence),
        Decision::Refuse { reason } => return Ok(Reply::decide(Permission::Deny, &reason)),
        Decision::Warn { text } => {
            input["message"] = format!("{}\n\nportero: {text}", field(&input, "message")?).into();
        }
        Decision::Shim { grant, kind } => {
            let script = field(&input, "command")?;
            if kind.is_some_and(|kind| unasked.contains(&kind)) {
                reply.permission_decision = Some(Permission::Allow);
            }
            if hook.profile().is_plugin {
                reply.commands = commands::ruled(script).map(|command| command.text).collect();
            }
            input["command"] = shim::wrap(&grant, script).map_err(|failure| failure.message)?.into();
        }
        Decision::FirstLines { lines } => {
            if !matches!(tool, Tool::Read { by_lines: true, .. }) || !keep_to_lines(&mut input, lines as u64)
            {
                let reason = format!(
                    "your role reads this document up to `## Log`, which is its first {lines} lines."
                );
                return Ok(Reply::decide(Permission::Deny, &reason));
            }
        }
        Decision::Redirect { path } => {
            let (Tool::Read { path: keys, .. } | Tool::Write(keys) | Tool::Edit(keys, _)) = tool else {
                let reason = "portero: that file is private to your grant, which this tool cannot reach; use the shell.";
                return Ok(Reply::decide(Permission::Deny, reason));
            };
            // The runtime would match its own rules against the copy's path, and ask about that place.
            let named = purpose::file(hook, &input, keys)?;
            reply.permission_decision =
                Some(match hook.runtime.rule_on_file(&hook.payload, tool.edits(), &named)? {
                    Some(Permission::Deny) => {
                        return Ok(Reply::decide(
                            Permission::Deny,
                            "portero: the runtime's own rules forbid that file.",
                        ));
                    }
                    ruled => ruled.unwrap_or(Permission::Allow),
                });
            for key in keys.iter().filter(|key| !input[key].is_null()).collect::<Vec<_>>() {
                input[key] = path.clone().into();
            }
        }
        Decision::Exclude { names } => {
            let globs = names.iter().map(|name| excluding(name));
            let globs: Vec<_> = input["glob"].as_str().map(str::to_owned).into_iter().chain(globs).collect();
            input["glob"] = globs.join(" ").into();
            // That command does not know the runtime's own rules on reading.
            let hint = match hook.runtime.unreadable(&hook.payload)?[..] {
                [] => " `portero grep PATTERN` searches what you may read of them.",
                _ => "",
            };
            reply.additional_context =
                Some(format!("portero: files named {} were left out.{hint}", names.join(", ")));
        }
        Decision::Answer { text } => {
            // The plugin replaces the result, and the tool's own search is left nothing to find.
            input["pattern"] = r"\b\B".into();
            if input["literal"] == true {
                input["literal"] = false.into();
            }
            reply.answer = Some(text);
        }
        other @ (Decision::NeedOrigin {} | Decision::ChildOf { .. }) => {
            return Err(format!("the daemon's answer is out of place: {other:?}"));
        }
    }
    if hook.profile().rewrite_needs_allow {
        reply.permission_decision = Some(Permission::Allow);
    }
    Ok(Reply::Tool(ToolReply { updated_input: Some(input), ..reply }))
}

/// The rewrite hides the command from the runtime's own rules, so they are applied here. Gives the kinds of command
/// that the runtime would run unasked.
fn apply_runtime_rules(
    hook: &Hook,
    script: &str,
    purpose: &mut Purpose,
    reply: &mut ToolReply,
) -> &'static [CommandKind] {
    let reason = match hook.runtime.rule_on(&hook.payload, script) {
        Ok(Ruling::Unruled) => return &[],
        Ok(Ruling::UnaskedIf(text, kinds)) => {
            if let Purpose::Shell { classify, .. } = purpose {
                *classify = Some(text);
            }
            return kinds;
        }
        Ok(Ruling::Rule(Permission::Deny, rule)) => format!("the runtime's own rule {rule} forbids it"),
        Ok(Ruling::Rule(Permission::Ask, rule)) if !hook.profile().can_ask => {
            format!(
                "{}'s own rule {rule} wants the person asked, which its hooks cannot do",
                hook.profile().title
            )
        }
        Ok(Ruling::Rule(permission, rule)) => {
            reply.permission_decision = Some(permission);
            reply.permission_decision_reason =
                Some(format!("portero: as written, it meets your rule {rule}"));
            return &[];
        }
        Err(why) => format!("the runtime's own rules are unknown: {why}"),
    };
    *purpose = purpose::refused(script, "runtime-rule", &reason);
    &[]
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

/// The tool splits its globs at spaces and commas, so anything unusual in a name is left to a wildcard.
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
