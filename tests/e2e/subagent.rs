//! A worker of Claude Code's, for tests that use the hook on the way to something else.

use portero_tests::Fixture;
use serde_json::{Value, json};

/// Holds the id that the runtime gave it. All subagents belong to the session `s1`.
#[derive(Clone)]
pub struct Subagent(pub String);

/// Gives the hook's reply, or null if the hook kept silent.
#[track_caller]
fn hook(fx: &Fixture, event: &str, mut payload: Value) -> Value {
    payload["hook_event_name"] = event.into();
    payload["session_id"] = "s1".into();
    payload["transcript_path"] = json!(fx.home.join("session.jsonl"));
    payload["cwd"] = json!(fx.project);
    payload["permission_mode"] = "default".into();
    let outcome = fx.feed(&["hook", "claude"], payload.to_string()).ok();
    if outcome.stdout.is_empty() { Value::Null } else { outcome.json() }
}

impl Subagent {
    #[track_caller]
    pub fn launch(fx: &Fixture, id: &str, task: &str) -> Self {
        let call = format!("launch-{id}");
        let input = json!({"description": "d", "subagent_type": "worker", "prompt": task});
        let launch = json!({"tool_name": "Agent", "tool_input": input, "tool_use_id": call});
        // The reply may carry a warning about an earlier subagent's handoff.
        let reply = hook(fx, "PreToolUse", launch);
        assert_ne!(reply["hookSpecificOutput"]["permissionDecision"], "deny", "{reply}");
        let subagent = Self(id.into());
        assert_eq!(subagent.send(fx, "SubagentStart", json!({})), Value::Null);
        let sidecar = json!({"agentType": "worker", "toolUseId": call});
        fx.write(fx.home.join(format!("session/subagents/agent-{id}.meta.json")), sidecar.to_string());
        subagent
    }

    #[track_caller]
    fn send(&self, fx: &Fixture, event: &str, mut payload: Value) -> Value {
        payload["agent_id"] = self.0.as_str().into();
        payload["agent_type"] = "worker".into();
        hook(fx, event, payload)
    }

    /// Sends `PreToolUse` or `PostToolUse` for the tool call `call`.
    #[track_caller]
    pub fn tool(&self, fx: &Fixture, event: &str, call: &str, tool: &str, input: &Value) -> Value {
        self.send(fx, event, json!({"tool_name": tool, "tool_input": input, "tool_use_id": call}))
    }

    /// The call of the shim that the hook puts in place of `script`.
    #[track_caller]
    pub fn shim_command(&self, fx: &Fixture, script: &str) -> String {
        let input = json!({"command": script, "description": "d"});
        let reply = self.tool(fx, "PreToolUse", "shell", "Bash", &input);
        let command = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str();
        command.unwrap_or_else(|| panic!("the hook did not pass {script:?}: {reply}")).to_owned()
    }

    /// Stops without a handoff, as many times as the gate sends it back.
    #[track_caller]
    pub fn stop(&self, fx: &Fixture) {
        let report = json!({"stop_hook_active": false, "last_assistant_message": ""});
        let has_stopped =
            (0..5).any(|_| self.send(fx, "SubagentStop", report.clone())["decision"] != "block");
        assert!(has_stopped, "the gate does not let the subagent stop");
    }
}
