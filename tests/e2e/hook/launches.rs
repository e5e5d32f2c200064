//! Launches under another name, in another tree, or beyond the gate's reach.

use serde_json::json;

use super::{Process, fixture, parent, task};

#[test]
fn a_launch_that_would_leave_the_gate_asks_the_person_and_is_on_the_record() {
    let fx = fixture();
    let define = |file: &str, head: &str| {
        fx.write(file, format!("\u{feff}---\r\ndescription: a: b\r\n{head}\r\n---\r\n"))
    };
    define(".claude/agents/far.md", "name: far-away\r\nisolation: \"remote\"");
    define(".pi/agents/team/cli.md", "name: cli\r\naliases: [other]\r\nrunner:\r\n  type: external-cli");
    define(".pi/agents/claude-code.md", "name: claude-code");
    let (claude, pi) = (parent(&fx, "claude"), parent(&fx, "pi"));
    claude.call("Agent", json!({"prompt": "Do it.", "isolation": "remote"})).asks("another machine");
    claude.launch("a", "Far Away", "Do it.").asks("another machine");
    claude.call("RemoteTrigger", json!({"action": "run"})).asks("another machine");
    claude.call("Workflow", json!({"script": "agent('Go.', {isolation: 'remote'})"})).asks("another machine");
    pi.launch("a", "codex-exec-writer", "Do it.").asks("another program");
    pi.launch("a", "other", "Do it.").asks("another program");
    pi.call("subagent", json!({"agent": "scout", "task": "Do it.", "machine": "mac"}))
        .asks("another machine");
    assert_eq!(
        fx.ledger().iter().filter(|record| record["detail"]["step"] == "launch outside the gate").count(),
        7
    );

    claude.call("RemoteTrigger", json!({"action": "list"})).silent();
    claude.call("Workflow", json!({"script": "agent('Go.')"})).silent();
    pi.launch("b", "claude-code", "Do it.").silent();
}

#[test]
fn a_remote_agent_is_known_wherever_it_is_defined() {
    let fx = fixture();
    let cache = fx.home.join(".claude/plugins/cache/shop");
    for (folder, isolation) in [("a/1", "remote"), ("a/2", ""), ("b/1", ""), ("b/2", "remote"), ("c/1", "")] {
        fx.write(cache.join(folder).join("agents/x.md"), format!("---\nisolation: {isolation}\n---\n"));
    }
    fx.write("kit/agents/y.md", "---\nisolation: remote\n---\n");
    let agents = r#"{"far": {"isolation": "remote"}, "near": {}}"#;
    let process = Process::with(&fx, &["--agents", agents, "--plugin-dir", "kit"]);
    let claude = parent(&fx, "claude").in_process(&process);
    for name in ["a:x", "b:x", "kit:y", "far"] {
        claude.launch("a", name, "Do it.").asks("another machine");
    }
    claude.call("Agent", json!({"isolation": "remote", "resume": "x"})).asks("another machine");
    ["c:x", "near"].iter().for_each(|name| claude.launch(name, name, "Do it.").silent());
}

#[test]
fn a_call_that_is_only_half_a_subagents_or_half_a_launch_is_refused() {
    let fx = fixture();
    let codex = parent(&fx, "codex");
    codex.shell("rm -r src").silent();
    codex.with(json!({"agent_type": "worker"})).shell("rm -r src").denied("no agent_id");
    parent(&fx, "claude").call("Agent", json!("Do it.")).denied("no object");
}

#[test]
fn an_alias_or_a_qualified_name_gets_the_role_of_its_agent() {
    for (runtime, launched_as, starts_as) in [
        ("claude", "kit:odd-worker", "kit:odd-worker"),
        ("claude", "Portero_Worker", "portero-worker"),
        ("pi", "coder", "coder"),
        ("pi", "kit.worker", "kit.worker"),
        ("pi", "builder", "builder"),
    ] {
        let fx = fixture();
        fx.portero(&["init", "claude"]).ok();
        fx.write(".pi/agents/odd-worker.md", "---\nname: odd-worker\naliases:\n  - builder\n---\n");
        let parent = parent(&fx, runtime);
        parent.launch("a", launched_as, "Do anything.").denied("## Allowed edit surfaces");
        parent.launch("a", launched_as, &task("src/**")).silent();
        let worker = parent.start("a", starts_as, &task("src/**"));
        let (tool, key) = if runtime == "pi" { ("write", "path") } else { ("Write", "file_path") };
        worker.call(tool, json!({key: "src/a.py"})).silent();
        worker.call(tool, json!({key: "README.md"})).denied("outside your surface");
    }
}

#[test]
fn policy_and_an_agents_own_name_outrank_an_alias() {
    let fx = fixture();
    fx.policy("[agents.roles]\ncoder = 'verifier'")
        .write(".pi/agents/developer.md", "---\nname: developer\n---\n");
    for (name, role) in [("coder", "verifier"), ("developer", "reader")] {
        let agent = parent(&fx, "pi").delegate(name, name, "Look.");
        agent.call("read", json!({"path": "README.md"})).silent();
        let status = fx.portero(&["status", "--json"]).ok().json();
        assert_eq!(status["grants"].as_array().unwrap().last().unwrap()["role"], role);
    }
}

#[test]
fn a_worker_with_a_tree_of_its_own_never_works_in_the_parents() {
    let fx = fixture();
    fx.write(".claude/agents/odd-worker.md", "---\nname: odd-worker\nisolation: worktree\n---\n");
    let parent = parent(&fx, "claude");
    let launch = |id: &str, input| {
        parent
            .send(
                "PreToolUse",
                json!({"tool_name": "Agent", "tool_use_id": format!("launch-{id}"), "tool_input": input}),
            )
            .silent();
        fx.bash(&format!("git worktree add -q ../tree-{id}")).ok();
        json!({"cwd": fx.root.join(format!("tree-{id}"))})
    };
    let in_tree =
        launch("a", json!({"subagent_type": "worker", "prompt": task("src/**"), "isolation": "worktree"}));
    parent.with(in_tree).start("a", "worker", "");
    parent.child("a", "worker").run("touch src/by-a").ok();
    parent.child("a", "worker").write("src/by-a", "").denied("outside the workspace");

    let in_tree = launch("b", json!({"subagent_type": "odd-worker", "prompt": task("src/**")}));
    let worker = parent.start("b", "odd-worker", "");
    worker.shell("touch src/by-b").denied("a work tree of your own");
    worker.with(in_tree).run("touch src/by-b").ok();
    fx.bash("cd .. && echo */src/by-*").prints("tree-a/src/by-a tree-b/src/by-b\n");
    assert!(!fx.exists("src/by-a") && !fx.exists("src/by-b"));
}
