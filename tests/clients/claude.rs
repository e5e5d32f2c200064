use std::ffi::OsStr;
use std::process::Command;

use serde_json::json;

use crate::model::{Step, call, say};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

const PROGRAM: &str = "@anthropic-ai/claude-code-linux-x64/claude";

struct Claude;

fn agent(kind: &str, task: &str, background: bool) -> Step {
    call(
        "Agent",
        json!({"description": "a task", "subagent_type": kind, "prompt": task, "run_in_background": background}),
    )
}

impl Dialect for Claude {
    fn delegate(&self, kind: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        vec![agent(kind, task, false)]
    }

    fn launch_without_surface(&self) -> Step {
        agent("portero-worker", "Do anything.", false)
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

    fn read_saved(&self) -> Option<Step> {
        Some(call("Read", json!({"file_path": "@SAVED@", "offset": 4999, "limit": 3})))
    }
}

fn client(stage: &Stage) -> Command {
    let mut command = asking_client(stage);
    command.args(["--allowedTools", "Bash Read Edit Write Grep"]);
    command
}

/// Nobody answers its questions, so what it would ask about does not run.
fn asking_client(stage: &Stage) -> Command {
    let mut command = with_model(stage, stage.packages.join(PROGRAM));
    command.args(["-p", "SCRIPT:parent", "--permission-mode", "default"]);
    command
}

fn with_model(stage: &Stage, program: impl AsRef<OsStr>) -> Command {
    let mut command = stage.fx.program(program);
    command.env("ANTHROPIC_BASE_URL", stage.url()).env("ANTHROPIC_API_KEY", "made-up");
    command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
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
        agent("portero-worker", &format!("SCRIPT:{name}\n## Allowed edit surfaces\n- {name}/**\n"), true)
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
        agent("portero-worker", "SCRIPT:worker\n## Allowed edit surfaces\n- src/**\n", false)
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
    let launch = agent("portero-worker", "SCRIPT:worker\n## Allowed edit surfaces\n- src/**\n", false);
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

#[test]
fn a_stock_agent_is_gated_from_a_subfolder() {
    let stage = Stage::new();
    stage.fx.portero(&["init", "claude"]).ok();
    scenario::stock_agent_in_a_subfolder(&stage, &Claude, "general-purpose", &mut client(&stage));
}

#[test]
fn the_gate_adds_no_prompt_and_takes_them_away_only_when_told() {
    for no_prompts in [false, true] {
        let stage = Stage::new();
        stage
            .fx
            .portero(&[&["init", "claude"][..], if no_prompts { &["--no-prompts"] } else { &[] }].concat())
            .ok();
        stage.model.script("parent", [agent("general-purpose", "SCRIPT:stock", false), say("Done.")]);
        let commands = [
            "wc -l src/a.py | tr a-z A-Z",
            "ls && touch allowed",
            "touch asked",
            "echo $((6 * 7000)); uname -s",
            "head docs/private.md",
        ];
        stage.fx.write("docs/private.md", "for people only");
        stage
            .model
            .script("stock", commands.map(|command| Claude.shell(command)).into_iter().chain([say("Over.")]));
        let settings = json!({"permissions": {"deny": ["Read(docs/private.md)"]}}).to_string();
        let rules = [
            "--settings",
            &settings,
            "--allowedTools",
            "Bash(touch allowed)",
            "--disallowedTools",
            "Bash(uname:*)",
        ];
        stage.play(asking_client(&stage).args(rules));

        assert_eq!([stage.fx.exists("allowed"), stage.fx.exists("asked")], [true, no_prompts]);
        for text in ["1 SRC/A.PY", "own rule Bash(uname:*)", "own rule Read(docs/private.md)"] {
            stage.assert_heard("stock", text);
        }
        assert!(!stage.model.ever_heard("42000") && !stage.model.ever_heard("for people only"));
    }
}

#[test]
fn a_remote_launch_waits_for_the_person() {
    let stage = Stage::new();
    stage.fx.portero(&["init", "claude"]).ok();
    let launch = json!({"description": "a task", "prompt": "SCRIPT:remote", "isolation": "remote", "run_in_background": false});
    stage.model.script("parent", [call("Agent", launch), say("Done.")]);
    stage.play(&mut client(&stage));
    stage.assert_heard("parent", "another machine");
    assert!(stage.model.last_request("remote").is_null());
}

#[test]
fn teammates_are_gated_in_panes_and_in_the_leads_process() {
    for mode in ["tmux", "in-process"] {
        let stage = Stage::new();
        let fx = &stage.fx;
        let onboarded = json!({
            "hasCompletedOnboarding": true, "theme": "dark", "customApiKeyResponses": {"approved": ["made-up"], "rejected": []},
            "projects": {fx.project.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        fx.write(fx.home.join(".claude.json"), onboarded.to_string());
        fx.write(
            fx.home.join(".claude/settings.json"),
            json!({"permissions": {"allow": ["Bash"]}}).to_string(),
        );
        fx.policy("[limits]\nhandoff_retries = 1\n").portero(&["init", "claude", "--user"]).ok();
        let task = "SCRIPT:alice\n## Allowed edit surfaces\n- src/**\n";
        let alice = json!({"description": "a task", "name": "alice", "subagent_type": "portero-worker", "prompt": task});
        let bob = json!({"description": "a task", "name": "bob", "prompt": "SCRIPT:bob"});
        let wait = |text: &str| Step::Until(text.into(), Box::new(say("Waiting.")));
        let parent = [
            call("Agent", alice),
            wait("alice-is-over"),
            call("Agent", bob),
            wait("bob-is-over"),
            Claude.shell("touch ../over"),
        ];
        stage.model.script("parent", parent);
        let ask = call(
            "SendMessage",
            json!({"to": "team-lead", "summary": "a question", "message": "Which file?"}),
        );
        let edits = ["touch src/by-alice", "touch docs/by-alice"].map(|command| Claude.shell(command));
        stage.model.script("alice", edits.into_iter().chain([ask, say("too-early"), say("alice-is-over")]));
        stage.model.script(
            "bob",
            [Claude.shell("touch docs/by-bob"), Claude.shell("rm README.md"), say("bob-is-over")],
        );

        // Teams need a terminal.
        let script = r#"trap 'tmux -S ../tmux kill-server' EXIT
            tmux -S ../tmux new -d -x 200 -y 60 "$0" --teammate-mode "$1" --permission-mode default SCRIPT:parent
            until [ -e ../over ]; do sleep 0.1; done"#;
        let mut client = with_model(&stage, "bash");
        client.env("CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS", "1").env("TERM", "xterm");
        stage.play(client.args(["-ec", script]).arg(stage.packages.join(PROGRAM)).arg(mode));

        assert_eq!(fx.bash("echo */by-* README.*").stdout, "docs/by-bob src/by-alice README.md\n", "{mode}");
        stage.assert_heard("alice", "not accepted");
        stage.assert_heard("parent", "Which file?");
        stage.assert_heard("parent", "do not rely on");
    }
}
