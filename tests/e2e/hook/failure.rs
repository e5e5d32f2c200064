//! A runtime lets a call through when its hook fails, so the hook must refuse instead.

use std::fs;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{Answer, fixture, parent, task};

#[test]
fn a_malformed_payload_is_denied() {
    let fx = fixture();
    for payload in
        [&b""[..], b"{\"agent_id\": \"a\"", b"[]", b"{}", b"\xff", b"{\"hook_event_name\": \"PreToolUse\"}"]
    {
        Answer::from(fx.feed(&["hook", "claude"], payload)).denied("malformed");
    }
    parent(&fx, "claude").send("BeforeTool", json!({"tool_name": "Bash"})).denied("BeforeTool");
    let worker = parent(&fx, "claude").delegate("a", "worker", &task("src/**"));
    for (tool, input) in [
        ("Bash", json!({})),
        ("Bash", json!({"command": ["ls"]})),
        ("Write", json!(null)),
        ("Read", json!({"file_path": 1})),
    ] {
        worker.call(tool, input).denied("malformed");
    }
    for broken in [json!({"agent_id": 7}), json!({"agent_id": ""}), json!({"cwd": null})] {
        worker.with(broken).shell("ls").denied("malformed");
    }
    worker.run("ls").ok();
}

#[test]
fn without_a_daemon_a_subagent_is_denied_but_may_stop() {
    let fx = fixture();
    fx.write(&fx.gate, "a file where the daemon's folder should be");
    let parent = parent(&fx, "codex");
    let worker = parent.child("a", "worker");
    worker.shell("ls").denied("daemon");
    assert!(worker.stop("status: completed").mentions("not checked").0["decision"].is_null());
    parent.shell("ls").silent();
}

#[test]
fn a_daemon_that_never_answers_is_a_denial() {
    let mut fx = fixture();
    fx.set("PORTERO_HOOK_TIMEOUT", "1");
    fs::create_dir(&fx.gate).unwrap();
    let _mute = UnixListener::bind(fx.gate.join("control.sock")).unwrap();
    parent(&fx, "claude").child("a", "worker").shell("ls").denied("timed out");
}
