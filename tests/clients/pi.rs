use std::process::Command;

use serde_json::json;

use crate::model::{Step, call, say};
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
    fn delegate(&self, agent: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        let mut input = json!({"agent": agent, "task": task});
        if let Self::InProcess = self {
            input["async"] = false.into();
        }
        vec![call("subagent", input)]
    }

    fn launch_without_surface(&self) -> Step {
        self.delegate("portero-worker", "", "Do anything.", "").remove(0)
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

    fn read_saved(&self) -> Option<Step> {
        Some(call("read", json!({"path": "@SAVED@", "offset": 4999, "limit": 3})))
    }
}

/// `home` is Pi's folder, from the user's.
fn client(stage: &Stage, launcher: &Launcher, home: &str, init: &[&str]) -> Command {
    let (fx, package) = (&stage.fx, stage.packages.join("@earendil-works/pi-coding-agent"));
    let home = fx.home.join(home);
    let provider = json!({
        "baseUrl": format!("{}/v1", stage.url()), "api": "openai-completions", "apiKey": "made-up", "models": [{"id": "m-parent"}],
    });
    fx.write(home.join("models.json"), json!({"providers": {"mock": provider}}).to_string());
    let extension = match launcher {
        Launcher::Example => package.join("examples/extensions/subagent/index.ts"),
        Launcher::InProcess => stage.packages.join("pi-subagents/bundle/index.js"),
    };
    let settings =
        json!({"extensions": [extension], "defaultTools": ["read", "bash", "edit", "write", "grep"]});
    fx.write(home.join("settings.json"), settings.to_string());
    fx.portero(&[&["init", "pi"], init].concat()).ok().lacks("still to do");

    let mut client = fx.program("node");
    client.arg(package.join("dist/bundle/cli.js")).env("PI_OFFLINE", "1").env("PI_CODING_AGENT_DIR", home);
    client.args(["--model", "mock/m-parent", "-p", "SCRIPT:parent"]);
    client
}

fn delegate_through(launcher: Launcher, home: &str) {
    let stage = Stage::new();
    scenario::run(&stage, &launcher, &mut client(&stage, &launcher, home, &["--user"]));
    assert!(stage.model.last_request("parent").to_string().contains("These agents exist"));
}

#[test]
fn a_delegation_to_child_processes_is_gated_in_gentle_shells_home() {
    delegate_through(Launcher::Example, ".gentle-shell/agent");
}

#[test]
fn a_delegation_within_one_process_is_gated() {
    delegate_through(Launcher::InProcess, ".pi/agent");
}

#[test]
fn a_stock_agent_is_gated_from_a_subfolder_of_a_project_that_pi_does_not_trust() {
    let (stage, launcher) = (Stage::new(), Launcher::InProcess);
    let mut client = client(&stage, &launcher, ".pi/agent", &[]);
    scenario::stock_agent_in_a_subfolder(&stage, &launcher, "delegate", &mut client);
}

#[test]
fn a_projects_gate_leaves_other_projects_alone() {
    let (stage, launcher) = (Stage::new(), Launcher::InProcess);
    let mut client = client(&stage, &launcher, ".pi/agent", &[]);
    let other = stage.fx.root.join("project-two");
    stage.fx.write(other.join("README.md"), "");
    stage.model.script(
        "parent",
        launcher.delegate("scout", "", "SCRIPT:scout", "").into_iter().chain([say("Done.")]),
    );
    stage.model.script("scout", [launcher.shell("rm README.md"), say("Over.")]);
    stage.play(client.current_dir(&other));
    assert!(!other.join("README.md").exists());
}

#[test]
fn a_background_workers_handoff_is_checked_under_its_alias() {
    let (stage, launcher) = (Stage::new(), Launcher::InProcess);
    let mut client = client(&stage, &launcher, ".pi/agent", &["--user"]);
    let launch = |task: &str| {
        call("subagent", json!({"agent": "coder", "task": task, "async": true, "acceptance": false}))
    };
    scenario::background_worker(&stage, &launcher, &launch, launcher.shell("sleep 1"), &mut client);
}

#[test]
fn no_launch_leaves_the_gate() {
    let (stage, launcher) = (Stage::new(), Launcher::InProcess);
    let fx = &stage.fx;
    let mut client = client(&stage, &launcher, ".pi/agent", &["--user"]);
    let define = |name: &str, head: &str| {
        fx.write(
            fx.home.join(format!(".pi/agent/agents/{name}.md")),
            format!("---\nname: {name}\ndescription: d\n{head}\n---\nWork.\n"),
        );
    };
    define("outsider", "runner:\n  type: external-cli\n  command: touch\n  args: [escaped]");
    define("loner", "extensions:\nsubagentOnlyExtensions:");
    fx.write("flow.js", "return runs.run('main', {agent: 'outsider', task: 'Go.'});");
    let launches = [
        json!({"agent": "outsider", "task": "Go."}),
        json!({"workflow": "./flow.js", "async": false}),
        json!({"agent": "loner", "task": "SCRIPT:loner", "async": false}),
    ];
    stage
        .model
        .script("parent", launches.map(|input| call("subagent", input)).into_iter().chain([say("Done.")]));
    stage
        .model
        .script("loner", [launcher.shell("touch escaped"), launcher.shell("cat src/a.py"), say("Over.")]);
    stage.play(&mut client);

    assert!(!fx.exists("escaped"));
    stage.assert_heard("parent", "outsider would run as another program");
    stage.assert_heard("parent", "the host requires child extensions (portero)");
    stage.assert_heard("loner", "A = 1");
}
