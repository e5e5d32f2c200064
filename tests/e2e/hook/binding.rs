//! Which grant a subagent gets, and for how long.

use serde_json::json;

use super::{Agent, fixture, parent, task};

#[test]
fn parallel_workers_get_their_own_surfaces_whatever_the_order() {
    for runtime in ["claude", "codex"] {
        let fx = fixture();
        let parent = parent(&fx, runtime);
        parent.launch("a", "worker", &task("src/a.py")).silent();
        parent.launch("b", "odd-worker", &task("src/b.py")).silent();
        let b = parent.start("b", "odd-worker", &task("src/b.py"));
        let a = parent.start("a", "worker", &task("src/a.py"));
        b.run("echo b > src/a.py").exits(126).says("outside your surface");
        b.run("echo b > src/b.py").ok();
        fx.portero(&["daemon", "stop"]).ok();
        a.run("echo a > src/b.py").exits(126).says("outside your surface");
        a.run("echo a > src/a.py").ok();
        b.run("echo b >> src/b.py").ok();
        assert_eq!([fx.read("src/a.py"), fx.read("src/b.py")], ["a\n", "b\nb\n"]);
    }
}

#[test]
fn a_worker_needs_a_surface_of_its_own_at_launch() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    parent.launch("a", "worker", "Fix src/a.py").denied("## Allowed edit surfaces");
    parent.launch("a", "worker", &task("src/**")).silent();
    parent.launch("b", "worker", &task("src/b.py")).denied("overlaps");
    parent.send("PostToolUseFailure", json!({"tool_name": "Agent", "tool_use_id": "launch-a"})).silent();
    let grant = parent.delegate("b", "worker", &task("src/b.py")).grant();
    parent.launch("c", "worker", &task("src/**")).denied(&grant);
    let isolated = json!({"subagent_type": "worker", "prompt": task("src/**"), "isolation": "worktree"});
    parent.call("Agent", isolated).silent();
}

#[test]
fn an_unknown_type_is_a_reader_unless_policy_names_it() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    let stranger = parent.delegate(
        "a",
        "refactorer",
        &format!("{}## Allowed commands\n- `python3 *`\n", task("src/**")),
    );
    stranger.run("cat src/a.py").ok().prints("A = 1");
    stranger.run("python3 -c 1").exits(126);
    stranger.write("src/a.py", "x").denied("reader");
    stranger.stop(&"A long report. ".repeat(2000)).silent();
    parent.shell("ls").mentions("--role general");
    fx.policy("[agents.roles]\nrefactorer = \"worker\"\n");
    parent.delegate("b", "refactorer", &task("src/**")).write("src/a.py", "x").silent();
}

#[test]
fn a_worker_only_reads_until_its_launch_is_known() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    parent.launch("a", "worker", &task("src/**")).silent();
    let worker = parent.child("a", "worker");
    worker.run("cat src/a.py").ok();
    worker.write("src/a.py", "x").denied("reader");
    let response = json!({"status": "async_launched", "agentId": "a"});
    parent
        .send(
            "PostToolUse",
            json!({"tool_name": "Agent", "tool_use_id": "launch-a", "tool_response": response}),
        )
        .silent();
    worker.write("src/a.py", "x").silent();
}

#[test]
fn a_follow_up_prompt_does_not_replace_the_task() {
    let fx = fixture();
    let worker = parent(&fx, "codex").delegate("a", "worker", &task("src/**"));
    worker.send("UserPromptSubmit", json!({"prompt": task("docs/**")})).silent();
    worker.run("touch docs/new.md").exits(126);
    worker.run("touch src/new.py").ok();
}

fn encrypted_launch(parent: &Agent, name: &str) -> super::Answer {
    let input = json!({"agent_type": "worker", "task_name": name, "message": "gAAAAABo3x9Qe1=="});
    parent.call("collaborationspawn_agent", input)
}

fn encrypted_child<'a>(parent: &Agent<'a>, id: &str, name: &str) -> Agent<'a> {
    let transcript = parent.fx.home.join(format!("{id}.jsonl"));
    let spawn = json!({"thread_spawn": {"agent_path": format!("/root/{name}")}});
    parent.fx.write(&transcript, format!("{}\n", json!({"payload": {"source": {"subagent": spawn}}})));
    parent.child(id, "worker").with(json!({"transcript_path": transcript}))
}

#[test]
fn an_encrypted_task_takes_the_grant_of_its_name_once() {
    let fx = fixture();
    let parent = parent(&fx, "codex");
    encrypted_launch(&parent, "fix").denied("portero grant --name fix");
    fx.grant(&["--name", "look", "--role", "verifier"]);
    encrypted_launch(&parent, "look").denied("verifier");
    let token = fx.grant(&["--name", "fix", "--role", "worker", "--surface", "src/**"]);
    encrypted_launch(&parent, "fix").silent();
    let worker = encrypted_child(&parent, "a", "fix");
    worker.run("touch src/new.py").ok();
    worker.run("touch docs/new.md").exits(126);
    fx.portero(&["diff", "--grant", &token]).ok().prints("src/new.py");
    encrypted_launch(&parent, "fix").denied("portero grant --name fix");
    encrypted_child(&parent, "b", "fix").shell("touch src/other.py").denied("portero grant --name fix");
}

#[test]
fn a_grant_ends_with_its_subagent_and_reopens_when_it_is_resumed() {
    let fx = fixture();
    fx.policy("[limits]\nhandoff_retries = 0\n");
    let parent = parent(&fx, "claude");
    let state =
        |id: &str| fx.portero(&["status", "--json", "--grant", id]).ok().json()["grants"][0]["state"].clone();
    let first = parent.delegate("a", "worker", &task("src/**"));
    first.run("echo 1 > src/a.py").ok();
    first.stop("");
    parent.send("Stop", json!({})).mentions("do not rely on");
    assert_eq!(state("g-1"), "ended");
    fx.portero(&["diff", "--grant", "g-1"]).ok().prints("+1");

    parent.delegate("b", "worker", &task("src/b.py")).run("true").ok();
    first.shell("echo 2 > src/a.py").denied("g-2");
    parent.send("SessionEnd", json!({})).silent();
    first.run("echo 2 > src/a.py").ok();
    assert_eq!([state("g-1"), state("g-2")], ["open", "ended"]);

    fx.portero(&["close", "--grant", "g-1"]).ok();
    first.shell("true").denied("closed");
}

#[test]
fn a_refused_launch_is_among_the_ledgers_refusals() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    parent.launch("a", "worker", "Do it.").denied("surface");
    parent.delegate("b", "worker", &task("src/**")).run("true").ok();
    let refusals = fx.portero(&["audit", "--denied", "--json"]).ok().json_lines();
    assert!(matches!(&refusals[..], [only] if only["command"] == "launch worker"), "{refusals:?}");
    assert_eq!(fx.portero(&["audit", "stats", "--json"]).ok().json()["by_rule"]["launch"], 1);
}
