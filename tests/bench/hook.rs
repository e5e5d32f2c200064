//! What a runtime's hook adds to each tool call.

use std::fs::File;
use std::time::Duration;

use portero_tests::Outcome;
use serde_json::{Value, json};

use crate::Bench;
use crate::timing::{interleave, time};

pub fn decisions(bench: &mut Bench) {
    let mut fx = bench.fixture();
    // Claude Code's hook reads that program's command line and settings for each of a subagent's calls.
    fx.set("CLAUDE_PID", std::process::id().to_string());
    let allow = Vec::from_iter((0..50).map(|n| format!("Bash(tool{n} run *)")));
    let rules = json!({"permissions": {"allow": allow, "deny": ["Bash(curl *)", "Read(./private/**)"]}});
    fx.write(fx.home.join(".claude/settings.json"), rules.to_string());

    let payload = |event: &str, agent: Option<&str>, fields: Value| {
        let mut payload = json!({
            "hook_event_name": event, "session_id": "s", "cwd": fx.project, "tool_use_id": "call",
            "transcript_path": fx.home.join("session.jsonl"),
        });
        let child = agent.map_or(json!({}), |id| json!({"agent_id": id, "agent_type": "odd-worker"}));
        payload
            .as_object_mut()
            .unwrap()
            .extend([child, fields].into_iter().flat_map(|more| more.as_object().unwrap().clone()));
        payload.to_string()
    };
    let call = |agent, tool: &str, input: Value| {
        payload("PreToolUse", agent, json!({"tool_name": tool, "tool_input": input}))
    };
    let patch =
        |path| json!({"command": format!("*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")});
    let write = |path: &str| json!({"file_path": fx.project.join(path), "content": "x\n"});
    let ls = || json!({"command": "ls src"});

    let task = |surface| format!("## Allowed edit surfaces\n- {surface}\n");
    let (codex, claude) = (Some("a"), Some("b"));
    fx.feed(&["hook", "codex"], payload("UserPromptSubmit", codex, json!({"prompt": task("src/")}))).ok();
    fx.feed(&["hook", "codex"], call(codex, "apply_patch", patch("stray"))).prints("deny");
    let launch = json!({"subagent_type": "odd-worker", "prompt": task("lib/")});
    fx.feed(&["hook", "claude"], call(None, "Agent", launch)).ok();
    let sidecar = json!({"agentType": "odd-worker", "toolUseId": "call"});
    fx.write(fx.home.join("session/subagents/agent-b.meta.json"), sidecar.to_string());
    fx.feed(&["hook", "claude"], call(claude, "Write", write("stray"))).prints("deny");

    let small = &fx.binary.with_file_name("portero-hook");
    for (work, program, runtime, payload) in [
        ("a shell call", small, "codex", call(codex, "Bash", ls())),
        ("an edit", small, "codex", call(codex, "apply_patch", patch("src/new.py"))),
        ("a parent's call", small, "codex", call(None, "Bash", json!({"command": "git status"}))),
        ("a shell call, under 52 rules of Claude Code", small, "claude", call(claude, "Bash", ls())),
        ("an edit, under the same rules", small, "claude", call(claude, "Write", write("lib/new.py"))),
        (
            "an edit, under those rules, without `portero-hook`",
            &fx.binary,
            "claude",
            call(claude, "Write", write("lib/new.py")),
        ),
    ] {
        Outcome::fed(fx.program(program).args(["hook", runtime]), &payload).ok().lacks("deny");
        let file = fx.root.join("payload");
        fx.write(&file, &payload);
        let mut hook = || {
            let seconds = time(fx.program(program).args(["hook", runtime]).stdin(File::open(&file).unwrap()));
            if work.starts_with("an edit") {
                fx.feed(&["hook", runtime], payload.replace("PreToolUse", "PostToolUse")).ok();
            }
            seconds
        };
        let [ours, theirs] = interleave(
            bench.scaled(1_000),
            20,
            Duration::ZERO,
            [&mut hook, &mut || time(&mut fx.program("/bin/true"))],
        );
        let work = format!("A hook's decision on {work}");
        bench.table.ratio(&work, &ours, ("`/bin/true`", &theirs), Some(3.0));
    }
}
