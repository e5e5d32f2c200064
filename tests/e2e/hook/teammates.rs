//! Claude Code's teammates, in the lead's process and in panes of their own.

use serde_json::{Value, json};

use super::{Agent, Process, fixture, parent, task};

/// `known_as` is the id in the launch's result, if that has come.
fn launch(lead: &Agent, name: &str, kind: Value, task: &str, known_as: Option<&str>) {
    let call = json!({"tool_name": "Agent", "tool_use_id": format!("launch-{name}")});
    lead.with(call.clone())
        .send("PreToolUse", json!({"tool_input": {"name": name, "subagent_type": kind, "prompt": task}}))
        .silent();
    if let Some(id) = known_as {
        lead.with(call)
            .send("PostToolUse", json!({"tool_response": {"status": "teammate_spawned", "agentId": id}}))
            .silent();
    }
}

#[test]
fn a_teammate_in_a_pane_gets_its_own_launchs_grant_and_its_lead_hears_of_its_handoff() {
    let fx = fixture();
    fx.policy("[limits]\nhandoff_retries = 1\n");
    let lead = parent(&fx, "claude");
    launch(&lead, "alice", "worker".into(), &task("src/**"), Some("alice@team"));
    launch(&lead, "bob", Value::Null, "Tidy up.", Some("bob@team"));
    let panes = ["alice@team", "bob@team"]
        .map(|id| Process::with(&fx, &["--agent-id", id, "--parent-session-id", "s1"]));
    let alice = lead.in_process(&panes[0]).with(json!({"session_id": "s2", "agent_type": "worker"}));
    let bob = lead.in_process(&panes[1]).with(json!({"session_id": "s3"}));
    bob.run("echo bob > src/a.py").exits(126);
    bob.run("echo bob > README.md").ok();
    alice.run("echo alice > README.md").exits(126);
    alice.run("echo alice > src/a.py").ok();

    let stop = || alice.send("Stop", json!({"last_assistant_message": "Done."}));
    stop().mentions("not accepted");
    stop().mentions("do not rely on");
    lead.shell("ls").mentions("do not rely on");
    bob.send("SessionEnd", json!({})).silent();
    let status = fx.portero(&["status", "--json"]).ok().json();
    assert!(status["grants"].as_array().unwrap().iter().all(|grant| grant["state"] == "ended"), "{status}");
}

#[test]
fn a_teammate_whose_command_line_is_hidden_is_known_by_its_launch_and_never_by_order() {
    let fx = fixture();
    let lead = parent(&fx, "claude");
    let session = |id: &str, kind: &str| lead.with(json!({"session_id": id, "agent_type": kind}));
    launch(&lead, "alice", "worker".into(), &task("src/**"), None);
    session("s2", "worker").run("touch src/new.py").ok();
    session("s2", "worker").run("touch docs/new.md").exits(126);

    launch(&lead, "bob", "worker".into(), &task("docs/**"), Some("bob@team"));
    launch(&lead, "carol", "worker".into(), &task("lib/**"), Some("carol@team"));
    session("s3", "worker").run("touch docs/new.md").exits(126).says("reader");
    session("s4", "orchestrator").shell("rm -r docs").silent();
}

#[test]
fn a_session_that_a_person_started_as_an_agent_is_a_parent() {
    let fx = fixture();
    let lead = parent(&fx, "claude");
    launch(&lead, "alice", "worker".into(), &task("src/**"), None);
    let claude = Process::with(&fx, &["--agent", "worker", "--", "--agent-id", "in the prompt"]);
    lead.in_process(&claude)
        .with(json!({"session_id": "s2", "agent_type": "worker"}))
        .shell("git commit")
        .silent();
}

#[test]
fn a_teammates_name_is_not_its_role() {
    let fx = fixture();
    let lead = parent(&fx, "claude");
    launch(&lead, "general", "explorer".into(), "Map it.", Some("ageneral-1"));
    let sidecar =
        json!({"agentType": "general", "taskKind": "in_process_teammate", "customAgentType": "explorer"});
    fx.write(fx.home.join("session/subagents/agent-ageneral-1.meta.json"), sidecar.to_string());
    let teammate = lead.child("ageneral-1", "general");
    teammate.write("src/a.py", "").denied("explorer");
    teammate.call("Read", json!({"file_path": "src/a.py"})).silent();
}
