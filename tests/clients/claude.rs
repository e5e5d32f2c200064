use std::process::Command;

use serde_json::json;

use crate::model::{Step, call, say};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

struct Claude;

fn agent(role: &str, task: &str, background: bool) -> Step {
    let kind = format!("portero-{role}");
    call(
        "Agent",
        json!({"description": "a task", "subagent_type": kind, "prompt": task, "run_in_background": background}),
    )
}

impl Dialect for Claude {
    fn delegate(&self, role: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        vec![agent(role, task, false)]
    }

    fn launch_without_surface(&self) -> Step {
        agent("worker", "Do anything.", false)
    }

    fn shell(&self, command: &str) -> Step {
        call("Bash", json!({"command": command, "description": "a command"}))
    }

    fn create(&self, path: &str, line: &str) -> Step {
        call("Write", json!({"file_path": path, "content": format!("{line}\n")}))
    }

    fn read(&self, path: &str) -> Step {
        call("Read", json!({"file_path": path}))
    }

    fn search(&self, pattern: &str) -> Step {
        call("Grep", json!({"pattern": pattern, "output_mode": "content"}))
    }
}

fn client(stage: &Stage) -> Command {
    let mut command = stage.fx.program(stage.packages.join("@anthropic-ai/claude-code-linux-x64/claude"));
    command.env("ANTHROPIC_BASE_URL", stage.url()).env("ANTHROPIC_API_KEY", "made-up");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    command.args([
        "-p",
        "SCRIPT:parent",
        "--permission-mode",
        "default",
        "--allowedTools",
        "Bash Read Edit Write Grep",
    ]);
    command
}

#[test]
fn a_delegation_is_gated() {
    let stage = Stage::new();
    stage.fx.write(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(uname:*)"]}}"#);
    stage.fx.portero(&["init", "claude", "--model", "worker=mock-worker"]).ok().lacks("still to do");
    scenario::run(&stage, &Claude, &mut client(&stage));
    stage.assert_heard("worker", "Bash(uname:*)");
    assert_eq!(stage.model.last_request("worker")["model"], "mock-worker");
}

#[test]
fn background_workers_keep_their_own_surfaces_and_the_parent_hears_of_a_bad_handoff() {
    let stage = Stage::new();
    stage.fx.portero(&["init", "claude", "--user"]).ok();
    let launch = |name: &str| {
        agent("worker", &format!("SCRIPT:{name}\n## Allowed edit surfaces\n- {name}/**\n"), true)
    };
    let wait = |name: &str| Step::Until(format!("{name}-is-over"), Box::new(say("Waiting.")));
    stage
        .model
        .script("parent", [launch("left"), launch("right"), wait("left"), wait("right"), say("Done.")]);
    for name in ["left", "right"] {
        let writes = ["left", "right"]
            .map(|folder| Claude.shell(&format!("mkdir -p {folder} && touch {folder}/by-{name}")));
        stage.model.script(name, writes.into_iter().chain(vec![say(&format!("{name}-is-over")); 3]));
    }
    stage.play(&mut client(&stage));
    assert_eq!(stage.fx.bash("echo */by-*").stdout, "left/by-left right/by-right\n");
    stage.assert_heard("parent", "do not rely on");
}

#[test]
fn a_worker_in_a_work_tree_of_its_own_is_held_to_that_tree() {
    let stage = Stage::new();
    stage.fx.portero(&["init", "claude", "--user"]).ok();
    stage.fx.policy("[limits]\nhandoff_retries = 0\n");
    let Step::Call(tool, mut input) =
        agent("worker", "SCRIPT:worker\n## Allowed edit surfaces\n- src/**\n", false)
    else {
        unreachable!()
    };
    input["isolation"] = "worktree".into();
    stage.model.script("parent", [Step::Call(tool, input), say("Done.")]);
    stage.model.script(
        "worker",
        [Claude.shell("touch src/new.py"), Claude.shell("touch docs/new.md"), say("Over.")],
    );
    stage.play(&mut client(&stage));
    let made = stage.fx.bash("find . -name 'new.*'").stdout;
    assert!(
        made.starts_with("./.claude/worktrees/")
            && made.ends_with("/src/new.py\n")
            && made.lines().count() == 1,
        "{made}"
    );
}

#[test]
fn a_command_that_the_person_is_asked_about_still_runs_through_the_gate() {
    let stage = Stage::new();
    let (fx, asked) = (&stage.fx, stage.fx.root.join("asked"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients/person.ts");
    let servers = json!({"mcpServers": {"person": {"command": "node", "args": [script, asked]}}}).to_string();
    let settings = json!({"permissions": {"ask": ["Bash(touch *)"]}});
    fx.write(fx.home.join(".claude/settings.json"), settings.to_string());
    fx.policy("[limits]\nhandoff_retries = 0\n").portero(&["init", "claude", "--user"]).ok();
    let launch = agent("worker", "SCRIPT:worker\n## Allowed edit surfaces\n- src/**\n", false);
    stage.model.script(
        "parent",
        [launch, Claude.shell("portero amend --grant g-1 --surface by-consent"), say("Done.")],
    );
    let commands =
        ["touch docs/new.md", "touch src/new.py", "echo unasked"].map(|command| Claude.shell(command));
    stage.model.script("worker", commands.into_iter().chain([say("Over.")]));
    stage.play(client(&stage).env("MCP_TIMEOUT", "300000").args([
        "--mcp-config",
        &servers,
        "--permission-prompt-tool",
        "mcp__person__agree",
    ]));

    assert_eq!([fx.exists("docs/new.md"), fx.exists("src/new.py")], [false, true]);
    let questions = fx.read(asked);
    assert_eq!(
        ["docs/new.md", "by-consent", "unasked"].map(|text| questions.contains(text)),
        [true, true, false]
    );
    fx.portero(&["status"]).ok().prints("by-consent");
}
