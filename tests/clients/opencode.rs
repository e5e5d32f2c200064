use serde_json::json;

use crate::model::{Step, call};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

struct Opencode;

impl Dialect for Opencode {
    fn delegate(&self, role: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        vec![call(
            "task",
            json!({"description": "a task", "subagent_type": format!("portero-{role}"), "prompt": task}),
        )]
    }

    fn launch_without_surface(&self) -> Step {
        self.delegate("worker", "", "Do anything.", "").remove(0)
    }

    fn shell(&self, command: &str) -> Step {
        call("bash", json!({"command": command, "description": "a command"}))
    }

    fn create(&self, path: &str, line: &str) -> Step {
        call("write", json!({"filePath": path, "content": format!("{line}\n")}))
    }

    fn read(&self, path: &str) -> Step {
        call("read", json!({"filePath": path}))
    }

    fn search(&self, pattern: &str) -> Step {
        call("grep", json!({"pattern": pattern}))
    }
}

#[test]
fn a_delegation_is_gated() {
    let stage = Stage::new();
    let options = json!({"baseURL": format!("{}/v1", stage.url()), "apiKey": "made-up"});
    let config = json!({
        "model": "mock/m-parent", "autoupdate": false, "share": "disabled", "enabled_providers": ["mock"],
        "provider": {"mock": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m-parent": {}, "m-worker": {}}}},
        "permission": {"bash": {"*": "allow", "uname *": "deny"}},
        // Headless, a question for the person would otherwise end the run.
        "experimental": {"continue_loop_on_deny": true},
    });
    stage.fx.write("opencode.json", config.to_string());
    stage.fx.portero(&["init", "opencode", "--model", "worker=mock/m-worker"]).ok().lacks("still to do");
    // With two copies of the plugin, each call must still be gated once.
    stage.fx.portero(&["init", "opencode", "--user"]).ok();

    let mut client = stage.fx.program(stage.packages.join("opencode-linux-x64/bin/opencode"));
    for feature in ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"] {
        client.env(format!("OPENCODE_DISABLE_{feature}"), "1");
    }
    client
        .env("npm_config_offline", "true")
        .env("npm_config_registry", stage.url())
        .args(["run", "SCRIPT:parent"]);
    scenario::run(&stage, &Opencode, &mut client);
    stage.assert_heard("worker", "own rule `uname *`");
    assert_eq!(stage.model.last_request("worker")["model"], "m-worker");
}
