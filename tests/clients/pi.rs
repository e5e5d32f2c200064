use serde_json::json;

use crate::model::{Step, call};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

struct Pi;

impl Dialect for Pi {
    fn delegate(&self, role: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        vec![call("subagent", json!({"agent": format!("portero-{role}"), "task": task}))]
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

#[test]
fn a_delegation_is_gated() {
    let stage = Stage::new();
    let (fx, package) = (&stage.fx, stage.packages.join("@earendil-works/pi-coding-agent"));
    let provider = json!({
        "baseUrl": format!("{}/v1", stage.url()), "api": "openai-completions", "apiKey": "made-up", "models": [{"id": "m-parent"}],
    });
    fx.write(fx.home.join(".pi/agent/models.json"), json!({"providers": {"mock": provider}}).to_string());
    // The launcher is the example that ships with Pi.
    let settings = json!({
        "extensions": [package.join("examples/extensions/subagent/index.ts")],
        "defaultTools": ["read", "bash", "edit", "write", "grep"],
    });
    fx.write(fx.home.join(".pi/agent/settings.json"), settings.to_string());
    fx.portero(&["init", "pi", "--user"]).ok().lacks("still to do");

    let mut client = fx.program("node");
    client.arg(package.join("dist/bundle/cli.js")).env("PI_OFFLINE", "1");
    scenario::run(&stage, &Pi, client.args(["--model", "mock/m-parent", "-p", "SCRIPT:parent"]));
    assert!(stage.model.last_request("parent").to_string().contains("These agents exist"));
}
