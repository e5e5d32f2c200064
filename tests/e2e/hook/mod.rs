//! `portero hook`, fed the payloads that Claude Code and Codex send.

mod binding;
mod failure;
mod first_day;
mod handoff;
mod native;
mod shell;
mod stock;

use portero_tests::{Fixture, Outcome};
use serde_json::{Value, json};

/// No load on the machine makes its hooks time out.
fn fixture() -> Fixture {
    let mut fx = crate::fixture();
    fx.set("PORTERO_HOOK_TIMEOUT", "300");
    fx
}

/// The parent of a session, or one of its subagents.
#[derive(Clone)]
struct Agent<'a> {
    fx: &'a Fixture,
    runtime: &'static str,
    /// The fields that each of its payloads has.
    common: Value,
}

/// A hook's reply; null if it kept silent.
#[derive(Debug)]
struct Answer(Value);

fn task(surface: &str) -> String {
    format!("Do it.\n## Allowed edit surfaces\n- {surface}\n")
}

fn parent<'a>(fx: &'a Fixture, runtime: &'static str) -> Agent<'a> {
    let transcript = fx.home.join("session.jsonl");
    let common = json!({"session_id": "s1", "transcript_path": transcript, "cwd": fx.project, "permission_mode": "default"});
    Agent { fx, runtime, common }
}

impl Agent<'_> {
    fn with(&self, fields: Value) -> Self {
        let mut agent = self.clone();
        agent.common.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        agent
    }

    fn send(&self, event: &str, fields: Value) -> Answer {
        let payload = self.with(fields).with(json!({"hook_event_name": event})).common;
        self.fx.feed(&["hook", self.runtime], payload.to_string()).into()
    }

    fn call(&self, tool: &str, input: Value) -> Answer {
        self.send("PreToolUse", json!({"tool_name": tool, "tool_input": input, "tool_use_id": "call"}))
    }

    /// The launching call gets the id of the subagent to be.
    fn launch(&self, id: &str, kind: &str, task: &str) -> Answer {
        let (tool, input) = match self.runtime {
            "claude" => ("Agent", json!({"description": "d", "subagent_type": kind, "prompt": task})),
            _ => ("spawn_agent", json!({"agent_type": kind, "message": task})),
        };
        self.send(
            "PreToolUse",
            json!({"tool_name": tool, "tool_input": input, "tool_use_id": format!("launch-{id}")}),
        )
    }

    fn child(&self, id: &str, kind: &str) -> Self {
        self.with(json!({"agent_id": id, "agent_type": kind}))
    }

    /// What the runtime does after a launch.
    fn start(&self, id: &str, kind: &str, task: &str) -> Self {
        let child = self.child(id, kind);
        child.send("SubagentStart", json!({})).silent();
        if self.runtime == "claude" {
            let sidecar = json!({"agentType": kind, "toolUseId": format!("launch-{id}")});
            self.fx.write(
                self.fx.home.join(format!("session/subagents/agent-{id}.meta.json")),
                sidecar.to_string(),
            );
        } else {
            child.send("UserPromptSubmit", json!({"prompt": task})).silent();
        }
        child
    }

    #[track_caller]
    fn delegate(&self, id: &str, kind: &str, task: &str) -> Self {
        self.launch(id, kind, task).silent();
        self.start(id, kind, task)
    }

    fn shell(&self, command: &str) -> Answer {
        self.call("Bash", json!({"command": command, "description": "d"}))
    }

    /// Runs what the hook makes of `command`, as the runtime would.
    #[track_caller]
    fn run(&self, command: &str) -> Outcome {
        self.fx.bash(self.shell(command).input()["command"].as_str().unwrap())
    }

    fn grant(&self) -> String {
        self.shell("true").input()["command"].as_str().unwrap().rsplit(' ').nth(1).unwrap().into()
    }

    /// Writes a file as Claude Code's own tool would, if the hook lets it.
    fn write(&self, path: &str, content: &str) -> Answer {
        let input = json!({"file_path": self.fx.project.join(path), "content": content});
        let answer = self.call("Write", input.clone());
        if answer.0.is_null() {
            self.fx.write(path, content);
            self.send(
                "PostToolUse",
                json!({"tool_name": "Write", "tool_input": input, "tool_use_id": "call"}),
            )
            .silent();
        }
        answer
    }

    fn stop(&self, report: &str) -> Answer {
        self.send("SubagentStop", json!({"stop_hook_active": false, "last_assistant_message": report}))
    }
}

impl From<Outcome> for Answer {
    #[track_caller]
    fn from(outcome: Outcome) -> Self {
        let outcome = outcome.ok();
        Self(if outcome.stdout.is_empty() { Value::Null } else { outcome.json() })
    }
}

impl Answer {
    fn field(&self, name: &str) -> &Value {
        &self.0["hookSpecificOutput"][name]
    }

    #[track_caller]
    fn silent(self) {
        assert!(self.0.is_null(), "{self:#?}");
    }

    #[track_caller]
    fn denied(self, reason: &str) {
        assert_eq!(self.field("permissionDecision"), "deny", "{self:#?}");
        self.mentions(reason);
    }

    #[track_caller]
    fn mentions(self, text: &str) -> Self {
        assert!(self.0.to_string().contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn input(&self) -> &Value {
        assert!(self.field("updatedInput").is_object(), "{self:#?}");
        self.field("updatedInput")
    }
}
