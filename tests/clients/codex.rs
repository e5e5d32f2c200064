use std::process::Command;

use serde_json::json;

use crate::model::{Step, call, say};
use crate::scenario::{self, CHECK, DOCUMENT, Dialect};
use crate::stage::Stage;

/// The model picks the protocol: plain tasks and direct tools, or encrypted tasks and tools called from scripts.
enum Codex {
    Plain,
    Encrypted,
}

impl Codex {
    fn spawn(&self, kind: &str, script: &str, task: &str) -> Step {
        match self {
            Self::Plain => call("multi_agent_v1.spawn_agent", json!({"agent_type": kind, "message": task})),
            // Only the scripted model can make anything of this message.
            Self::Encrypted => call(
                "collaboration.spawn_agent",
                json!({"agent_type": kind, "task_name": script, "message": format!("gAAAAB0SCRIPT:{script}9Zq"), "fork_turns": "none"}),
            ),
        }
    }
}

impl Dialect for Codex {
    fn delegate(&self, kind: &str, script: &str, task: &str, ending: &str) -> Vec<Step> {
        let mut steps = Vec::new();
        let wait = match self {
            Self::Plain => {
                call("multi_agent_v1.wait_agent", json!({"targets": ["@AGENT@"], "timeout_ms": 60000}))
            }
            Self::Encrypted => {
                let role = kind.trim_start_matches("portero-");
                let authority = match role {
                    "worker" => format!("--surface 'src/**' --check '{CHECK}'"),
                    "verifier" => format!("--check '{CHECK}'"),
                    _ => String::new(),
                };
                steps.push(self.shell(&format!(
                    "portero grant --name {script} --role {role} --doc {DOCUMENT} {authority}"
                )));
                call("collaboration.wait_agent", json!({"timeout_ms": 10000}))
            }
        };
        steps.extend([self.spawn(kind, script, task), Step::Until(ending.into(), Box::new(wait))]);
        steps
    }

    fn launch_without_surface(&self) -> Step {
        self.spawn("portero-worker", "unregistered", "Do anything.")
    }

    fn shell(&self, command: &str) -> Step {
        // Without the long wait, a slow command would go on in the background.
        let input = json!({"cmd": command, "login": false, "yield_time_ms": 30000});
        match self {
            Self::Plain => call("exec_command", input),
            Self::Encrypted => script(&format!("exec_command({input})")),
        }
    }

    fn create(&self, path: &str, line: &str) -> Step {
        let patch = json!(format!("*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n"));
        match self {
            Self::Plain => call("apply_patch", patch),
            Self::Encrypted => script(&format!("apply_patch({patch})")),
        }
    }

    fn read(&self, path: &str) -> Step {
        self.shell(&format!("portero read {path}"))
    }

    fn search(&self, pattern: &str) -> Step {
        self.shell(&format!("portero grep {pattern}"))
    }

    fn read_saved(&self) -> Option<Step> {
        None
    }
}

fn script(tool_call: &str) -> Step {
    call(
        "functions.exec",
        json!(format!("// @exec: {{\"yield_time_ms\": 120000}}\ntext(await tools.{tool_call})")),
    )
}

fn client(stage: &Stage, model: &str, sandbox: &str, init: &[&str]) -> Command {
    let (fx, url) = (&stage.fx, stage.url());
    let config = format!(
        "model = \"{model}\"\nmodel_provider = \"mock\"\n\n[model_providers.mock]\nname = \"mock\"\nbase_url = \"{url}/v1\"\n\
         env_key = \"MOCK_KEY\"\nwire_api = \"responses\"\n\n[analytics]\nenabled = false\n\n\
         [projects.{:?}]\ntrust_level = \"trusted\"\n",
        fx.project
    );
    fx.write(fx.home.join(".codex/config.toml"), config);
    // Codex's sandbox keeps `.git` read-only, even for the parent.
    let rules = "prefix_rule(pattern=[\"git\", [\"add\", \"commit\"]], decision=\"allow\")\nprefix_rule(pattern=[\"uname\"], decision=\"forbidden\")\n";
    fx.write(fx.home.join(".codex/rules/default.rules"), rules);
    fx.portero(&[&["init", "codex"], init].concat()).ok().says("not trusted");
    fx.portero(&[&["init", "codex", "--trust"], init].concat()).ok().lacks("still to do");
    let mut command = fx.program("codex");
    command.env("MOCK_KEY", "made-up").args(["exec", "-s", sandbox, "SCRIPT:parent"]);
    command
}

#[test]
fn a_delegation_with_plain_tasks_is_gated() {
    let stage = Stage::new();
    scenario::run(&stage, &Codex::Plain, &mut client(&stage, "gpt-5.5", "workspace-write", &[]));
    stage.assert_heard("worker", "own rule `uname`");
}

#[test]
fn a_delegation_with_encrypted_tasks_is_gated() {
    let stage = Stage::new();
    scenario::run(
        &stage,
        &Codex::Encrypted,
        &mut client(&stage, "gpt-6.2-sol", "workspace-write", &["--user"]),
    );
}

#[test]
fn the_shim_does_not_lift_a_read_only_sandbox() {
    let (stage, codex) = (Stage::new(), Codex::Plain);
    let task = "SCRIPT:worker\n## Allowed edit surfaces\n- src/**\n";
    stage.model.script(
        "parent",
        codex.delegate("portero-worker", "worker", task, "gave-up").into_iter().chain([say("Done.")]),
    );
    stage.model.script("worker", [codex.shell("touch src/new.py"), say("gave-up")]);
    let mut client = client(&stage, "gpt-5.5", "read-only", &[]);
    stage.fx.policy("[limits]\nhandoff_retries = 0\n");
    stage.play(&mut client);
    stage.assert_heard("worker", "read-only");
    assert!(!stage.fx.exists("src/new.py"));
}

#[test]
fn a_stock_agent_is_gated_from_a_subfolder() {
    let stage = Stage::new();
    let mut client = client(&stage, "gpt-5.5", "workspace-write", &[]);
    scenario::stock_agent_in_a_subfolder(&stage, &Codex::Plain, "default", &mut client);
}
