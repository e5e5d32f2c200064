//! The gate's entries in the hook settings of Claude Code and Codex.

use portero_policy::shell;
use serde_json::{Value, json};

use crate::runtimes::settings::items;
use crate::runtimes::{Runtime, quoted};

/// Each event that the gate needs, with the tools that it needs it for.
pub fn events(runtime: Runtime) -> Vec<(&'static str, Option<&'static str>)> {
    let mut events = Vec::from(
        ["PreToolUse", "SubagentStart", "SubagentStop", "UserPromptSubmit", "Stop", "SessionEnd"]
            .map(|event| (event, None)),
    );
    if runtime == Runtime::Claude {
        let tools = Some("Agent|Task|Write|Edit|MultiEdit|NotebookEdit");
        events.extend([("PostToolUse", tools), ("PostToolUseFailure", tools)]);
    } else {
        events.push(("PostToolUse", Some("apply_patch|.*wait_agent")));
    }
    events
}

/// The program that `handler` runs, if it is the gate's hook.
pub fn program_of(runtime: Runtime, handler: &Value) -> Option<String> {
    let words = shell::words(handler["command"].as_str()?)?;
    let [program, hook, name] = &words[..] else { return None };
    (program.rsplit('/').next()?.contains("portero") && hook == "hook" && name == runtime.name())
        .then(|| program.clone())
}

pub fn is_gate_hook(runtime: Runtime, handler: &Value) -> bool {
    program_of(runtime, handler).is_some()
}

/// Leaves exactly one entry for each event, or none without a `program`. Other entries keep their order.
pub fn merge(runtime: Runtime, settings: &mut Value, program: Option<&str>) -> Result<(), String> {
    for (event, matcher) in events(runtime) {
        let (hooks, groups) = (&settings["hooks"], &settings["hooks"][event]);
        if !(hooks.is_null() || hooks.is_object()) || !(groups.is_null() || groups.is_array()) {
            return Err(format!("hooks.{event} is not a list"));
        }
        let is_ours = |handler: &Value| is_gate_hook(runtime, handler);
        let mut wanted = program.map(|program| group(runtime, program, event, matcher));
        let mut merged = Vec::new();
        for mut group in items(groups).iter().cloned() {
            match group.get_mut("hooks").and_then(Value::as_array_mut) {
                // Codex trusts a hook by its position, so ours is replaced where it stands.
                Some(handlers) if !handlers.is_empty() && handlers.iter().all(is_ours) => {
                    merged.extend(wanted.take())
                }
                handlers => {
                    handlers.into_iter().for_each(|handlers| handlers.retain(|handler| !is_ours(handler)));
                    merged.push(group);
                }
            }
        }
        merged.extend(wanted);
        if merged != items(groups) {
            set_list(settings, "hooks", event, merged);
        }
    }
    Ok(())
}

/// Sets `settings[section][key]`. An empty list takes the key away, and a section that this empties.
pub fn set_list(settings: &mut Value, section: &str, key: &str, list: Vec<Value>) {
    let remove =
        |object: &mut Value, key: &str| object.as_object_mut().map(|entries| entries.shift_remove(key));
    if !list.is_empty() {
        settings[section][key] = list.into();
    } else if remove(&mut settings[section], key).is_none() || settings[section] == json!({}) {
        remove(settings, section);
    }
}

fn group(runtime: Runtime, program: &str, event: &str, matcher: Option<&str>) -> Value {
    let mut handler =
        json!({"type": "command", "command": format!("{} hook {}", quoted(program), runtime.name())});
    // Runtimes give little time to a hook at exit, whatever it asks for.
    if event != "SessionEnd" {
        handler["timeout"] = 30.into();
    }
    // On a stop event, a hook that keeps failing would keep the agent going for ever.
    if event == "PreToolUse" {
        handler["onFailure"] = "block".into();
    }
    match matcher {
        Some(matcher) => json!({"matcher": matcher, "hooks": [handler]}),
        None => json!({"hooks": [handler]}),
    }
}
