//! What a runtime's hook adds to each tool call.

use std::fs::File;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Bench;
use crate::timing::{interleave, time};

pub fn decisions(bench: &mut Bench) {
    let fx = bench.fixture();
    let payload = |event: &str, is_child: bool, fields: Value| {
        let mut payload =
            json!({"hook_event_name": event, "session_id": "s", "cwd": fx.project, "tool_use_id": "call"});
        let child = if is_child { json!({"agent_id": "a", "agent_type": "odd-worker"}) } else { json!({}) };
        payload
            .as_object_mut()
            .unwrap()
            .extend([child, fields].into_iter().flat_map(|more| more.as_object().unwrap().clone()));
        payload.to_string()
    };
    let call = |is_child, tool: &str, input: Value| {
        payload("PreToolUse", is_child, json!({"tool_name": tool, "tool_input": input}))
    };
    let task = json!({"prompt": "## Allowed edit surfaces\n- src/\n"});
    fx.feed(&["hook", "codex"], payload("UserPromptSubmit", true, task)).ok();
    let patch =
        |path| json!({"command": format!("*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")});
    fx.feed(&["hook", "codex"], call(true, "apply_patch", patch("stray"))).prints("deny");
    for (work, payload) in [
        ("A hook's decision on a shell call", call(true, "Bash", json!({"command": "ls src"}))),
        ("A hook's decision on an edit", call(true, "apply_patch", patch("src/new.py"))),
        ("A hook's decision on a parent's call", call(false, "Bash", json!({"command": "git status"}))),
    ] {
        fx.feed(&["hook", "codex"], &payload).ok().lacks("deny");
        let file = fx.root.join("payload");
        fx.write(&file, &payload);
        let mut hook = || {
            let seconds = time(fx.command(&["hook", "codex"]).stdin(File::open(&file).unwrap()));
            if payload.contains("apply_patch") {
                fx.feed(&["hook", "codex"], payload.replace("PreToolUse", "PostToolUse")).ok();
            }
            seconds
        };
        let [ours, theirs] = interleave(
            bench.scaled(1_000),
            20,
            Duration::ZERO,
            [&mut hook, &mut || time(&mut fx.program("/bin/true"))],
        );
        bench.table.ratio(work, &ours, ("`/bin/true`", &theirs), Some(3.0));
    }
}
