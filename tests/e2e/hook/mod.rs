//! `portero hook`, fed the payloads that the runtimes send.

mod binding;
mod claude_rules;
mod failure;
mod first_day;
mod handoff;
mod launches;
mod native;
mod own_files;
mod search;
mod shell;
mod stock;
mod story;
mod teammates;
mod tools;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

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
    /// More of its hook's environment.
    env: Vec<(&'static str, String)>,
}

/// Stands in for a Claude Code process with this command line, until it is dropped.
struct Process(Child);

impl Process {
    fn with(fx: &Fixture, arguments: &[&str]) -> Self {
        let mut command = fx.program("bash");
        command.args(["-c", "echo; read -r", "claude"]).args(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        Self(child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes its stdin, at which it ends.
        let _ = self.0.wait();
    }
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
    Agent { fx, runtime, common, env: Vec::new() }
}

impl Agent<'_> {
    fn with(&self, fields: Value) -> Self {
        let mut agent = self.clone();
        agent.common.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        agent
    }

    fn with_variable(&self, name: &'static str, value: impl ToString) -> Self {
        let mut agent = self.clone();
        agent.env.push((name, value.to_string()));
        agent
    }

    fn in_process(&self, process: &Process) -> Self {
        self.with_variable("CLAUDE_PID", process.0.id())
    }

    fn send(&self, event: &str, fields: Value) -> Answer {
        let payload = self.with(fields).with(json!({"hook_event_name": event})).common;
        let mut hook = self.fx.command(&["hook", self.runtime]);
        Outcome::fed(hook.envs(self.env.iter().cloned()), payload.to_string()).into()
    }

    fn call(&self, tool: &str, input: Value) -> Answer {
        self.send("PreToolUse", json!({"tool_name": tool, "tool_input": input, "tool_use_id": "call"}))
    }

    /// The launching call gets the id of the subagent to be.
    fn launch(&self, id: &str, kind: &str, task: &str) -> Answer {
        let (tool, input) = match self.runtime {
            "claude" => ("Agent", json!({"description": "d", "subagent_type": kind, "prompt": task})),
            "pi" => ("subagent", json!({"agent": kind, "task": task})),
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
    fn asks(self, reason: &str) {
        assert_eq!(self.field("permissionDecision"), "ask", "{self:#?}");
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
