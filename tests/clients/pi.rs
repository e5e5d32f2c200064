use serde_json::json;

use crate::model::{Step, call};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

/// Pi has no subagents of its own.
enum Launcher {
    /// Ships with Pi, and starts a process for each child.
    Example,
    /// `pi-subagents`, with its children inside the parent's process.
    InProcess,
}

impl Dialect for Launcher {
    fn delegate(&self, role: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        let mut input = json!({"agent": format!("portero-{role}"), "task": task});
        if let Self::InProcess = self {
            input["async"] = false.into();
        }
        vec![call("subagent", input)]
    }

    fn launch_without_surface(&self) -> Step {
        self.delegate("worker", "", "Do anything.", "").remove(0)
    }

    fn shell(&self, command: &str) -> Step {
        call("bash", json!({"command": command}))
    }

    fn create(&self, path: &str, line: &str) -> Step {
        call("write", json!({"path": path, "content": format!("{line}\n")}))
    }

    fn read(&self, path: &str) -> Step {
        call("read", json!({"path": format!("@{path}")}))
    }

    fn search(&self, pattern: &str) -> Step {
        call("grep", json!({"pattern": pattern}))
    }
}

fn delegate_through(launcher: Launcher) {
    let stage = Stage::new();
    let (fx, package) = (&stage.fx, stage.packages.join("@earendil-works/pi-coding-agent"));
    let provider = json!({
        "baseUrl": format!("{}/v1", stage.url()), "api": "openai-completions", "apiKey": "made-up", "models": [{"id": "m-parent"}],
    });
    fx.write(fx.home.join(".pi/agent/models.json"), json!({"providers": {"mock": provider}}).to_string());
    let extension = match launcher {
        Launcher::Example => package.join("examples/extensions/subagent/index.ts"),
        Launcher::InProcess => stage.packages.join("pi-subagents/bundle/index.js"),
    };
    let settings = json!({
        "extensions": [extension],
        "defaultTools": ["read", "bash", "edit", "write", "grep"],
    });
    fx.write(fx.home.join(".pi/agent/settings.json"), settings.to_string());
    fx.portero(&["init", "pi", "--user"]).ok().lacks("still to do");

    let mut client = fx.program("node");
    client.arg(package.join("dist/bundle/cli.js")).env("PI_OFFLINE", "1");
    scenario::run(&stage, &launcher, client.args(["--model", "mock/m-parent", "-p", "SCRIPT:parent"]));
    assert!(stage.model.last_request("parent").to_string().contains("These agents exist"));
}

#[test]
fn a_delegation_to_child_processes_is_gated() {
    delegate_through(Launcher::Example);
}

#[test]
fn a_delegation_within_one_process_is_gated() {
    delegate_through(Launcher::InProcess);
}
