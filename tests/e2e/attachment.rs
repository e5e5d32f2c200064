//! What `doctor` says about each runtime.

use portero_tests::{Fixture, Outcome};
use serde_json::{Value, json};

use crate::fixture;

/// Its `PATH` has no clients but those that `install` puts there.
fn machine() -> Fixture {
    let mut fx = fixture();
    fx.bash("mkdir ../bin && ln -s $(type -P bash git chmod rm) ../bin").ok();
    fx.set("PATH", fx.root.join("bin"));
    fx
}

/// A client that can only print its version.
fn install(fx: &Fixture, runtime: &str, version: &str) {
    fx.write(fx.root.join("bin").join(runtime), format!("#!/bin/sh\necho '{version}'\n"));
    fx.bash(&format!("chmod +x ../bin/{runtime}")).ok();
}

fn finding(fx: &Fixture, runtime: &str, folder: &str) -> Value {
    let report =
        Outcome::fed(fx.command(&["doctor", "--json"]).current_dir(fx.project.join(folder)), "").json();
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == runtime)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn assert_is(finding: Value, status: &str, is_fatal: bool, text: &str) {
    assert_eq!((&finding["status"], &finding["fatal"]), (&json!(status), &json!(is_fatal)), "{finding}");
    assert!(finding["detail"].as_str().unwrap().contains(text), "{finding}");
}

#[test]
fn a_runtime_is_active_only_at_a_tested_version_or_once_it_was_seen() {
    let fx = machine();
    fx.portero(&["init", "claude"]).ok();
    let claude = || finding(&fx, "claude", ".");
    assert_is(claude(), "degraded", false, "not on PATH");
    for (version, status, is_fatal, text) in [
        ("2.1.358 (Claude Code)", "active", false, "version: 2.1.358; last seen: never"),
        ("2.1.200 (Claude Code)", "degraded", true, "use 2.1.295 or a later 2.x"),
        ("3.0.0 (Claude Code)", "degraded", true, "does not know Claude Code 3.0.0"),
        ("nightly", "degraded", false, "gave no version"),
        ("2.2.0 (Claude Code)", "degraded", false, "newer than the tested"),
    ] {
        install(&fx, "claude", version);
        assert_is(claude(), status, is_fatal, text);
    }
    fx.feed(&["hook", "claude"], "{}").ok();
    assert_is(claude(), "degraded", false, "last seen: never");
    fx.feed(&["hook", "claude"], json!({"hook_event_name": "Stop"}).to_string()).ok();
    assert_is(claude(), "active", false, "last seen: 2");

    // A version manager's wrapper does not change when the client does.
    fx.write(fx.root.join("bin/claude"), "#!/bin/sh\nread -r version < ~/version; echo $version\n");
    for (version, status) in [("2.2.0", "active"), ("2.3.0", "degraded"), ("nightly", "degraded")] {
        fx.write(fx.home.join("version"), version);
        assert_eq!(claude()["status"], status, "{version}");
    }
    fx.bash("rm ../bin/claude").ok();
    fx.feed(&["hook", "claude"], json!({"hook_event_name": "Stop"}).to_string()).ok();
    assert_is(claude(), "degraded", false, "not on PATH");
}

#[test]
fn the_gate_is_attached_wherever_in_the_project_a_runtime_starts() {
    for (runtime, version, elsewhere) in [
        ("claude", "2.1.358", Some(".claude/settings.local.json")),
        ("opencode", "opencode v2.2.5", None),
        ("pi", "1.10.0", Some("../home/.pi/agent/extensions/portero.ts")),
    ] {
        let fx = machine();
        install(&fx, runtime, version);
        assert_eq!(finding(&fx, runtime, "src"), Value::Null);
        fx.portero(&["init", runtime]).ok();
        assert_is(finding(&fx, runtime, "src"), "active", false, "attached in");
        if let Some(file) = elsewhere {
            fx.bash(&format!("rm {file}")).ok();
            assert_is(finding(&fx, runtime, "src"), "degraded", true, "project/src");
        }
    }
}

#[test]
fn gentle_shells_home_is_attached_once_it_exists() {
    let fx = machine();
    install(&fx, "pi", "1.10.0");
    fx.portero(&["init", "pi", "--user"]).ok();
    assert!(!fx.home.join(".gentle-shell").exists());
    fx.write(fx.home.join(".gentle-shell/agent/settings.json"), "{}");
    assert_is(finding(&fx, "pi", "."), "degraded", true, ".gentle-shell/agent, Pi loads no gate");
    fx.portero(&["init", "pi", "--user"]).ok().prints(".gentle-shell/agent/agents/portero-worker.md");
    assert_is(finding(&fx, "pi", "."), "active", false, ".gentle-shell/agent/extensions");
}

#[test]
fn hooks_run_the_small_program_only_beside_a_portero_of_its_build() {
    let mut fx = machine();
    install(&fx, "claude", "2.1.358");
    let (main, small) = (fx.root.join("bin/portero"), fx.root.join("bin/portero-hook"));
    let copy = format!("/bin/cp {0} {0}-hook ../bin", fx.binary.display());
    fx.bash(&copy).ok();
    let built = std::mem::replace(&mut fx.binary, main.clone());
    let attached = |fx: &Fixture| {
        fx.portero(&["init", "claude"]).ok();
        let settings: Value = serde_json::from_str(&fx.read(".claude/settings.json")).unwrap();
        settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap().to_owned()
    };
    let hook = attached(&fx);
    assert_eq!(hook, format!("{} hook claude", small.display()));

    // It starts the daemon, and names the shim, through the other program.
    fx.portero(&["daemon", "stop"]).ok();
    let call = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "agent_id": "a", "agent_type": "Explore",
        "cwd": fx.project, "tool_name": "Bash", "tool_input": {"command": "ls"},
    });
    Outcome::fed(fx.program("bash").args(["-c", &hook]), call.to_string())
        .ok()
        .prints(&format!("{} __shim", main.display()));
    assert_eq!(fx.program(&small).arg("status").output().unwrap().status.code(), Some(2));
    assert_is(finding(&fx, "claude", "."), "active", false, "attached in");

    let other_build = format!("portero-hook {} (0) for {}", env!("CARGO_PKG_VERSION"), main.display());
    install(&fx, "portero-hook", &other_build);
    assert_is(finding(&fx, "claude", "."), "degraded", true, "no portero of its build");
    assert_eq!(attached(&fx), format!("{} hook claude", main.display()));
    assert_is(finding(&fx, "claude", "."), "active", false, "attached in");

    // One that is linked from elsewhere would use the portero there.
    fx.bash(&format!("/bin/ln -sf {}-hook ../bin/", built.display())).ok();
    assert_eq!(attached(&fx), format!("{} hook claude", main.display()));

    fx.portero(&["init", "claude", "--user"]).ok();
    fx.portero(&["daemon", "stop"]).ok();
    fx.bash(&format!("rm ../bin/portero*; {copy}")).ok();
    assert_eq!(attached(&fx), hook);
    assert_is(finding(&fx, "claude", "."), "degraded", true, "answered twice");
    fx.portero(&["init", "claude", "--user"]).ok();
    assert_is(finding(&fx, "claude", "."), "active", false, "attached in");

    fx.portero(&["daemon", "stop"]).ok();
    fx.bash("chmod -x ../bin/portero").ok();
    Outcome::fed(fx.program("bash").args(["-c", &hook]), call.to_string())
        .prints(&format!("cannot start the daemon {}", main.display()));
    fx.binary = built;
    assert_is(finding(&fx, "claude", "."), "degraded", true, "no portero of its build");
}

#[test]
fn a_lost_binary_a_lost_hook_and_a_disabled_plugin_are_seen() {
    let mut fx = machine();
    install(&fx, "claude", "2.1.358");
    fx.portero(&["init", "claude"]).ok();
    let installed = fx.read(".claude/settings.json");
    for (old, new, problem) in [
        (fx.binary.to_str().unwrap(), "/moved/portero", "/moved/portero"),
        ("SubagentStop", "Notification", "SubagentStop"),
        (r#""block""#, r#""block", "async": true"#, "PreToolUse"),
        (r#""block""#, r#""continue""#, "PreToolUse"),
    ] {
        fx.write(".claude/settings.json", installed.replace(old, new));
        assert_is(finding(&fx, "claude", "."), "degraded", true, problem);
        fx.portero(&["init", "claude"]).ok();
        assert_is(finding(&fx, "claude", "."), "active", false, "attached in");
    }
    install(&fx, "pi", "1.10.0");
    fx.portero(&["init", "pi"]).ok();
    for (entry, status) in [("!other.ts", "active"), ("!**", "degraded")] {
        fx.write(fx.home.join(".pi/agent/settings.json"), json!({"extensions": [entry]}).to_string());
        assert_eq!(finding(&fx, "pi", ".")["status"], status);
    }

    install(&fx, "opencode", "1.19.5");
    install(&fx, "opencode2", "2.2.5");
    fx.portero(&["init", "opencode"]).ok();
    assert_is(finding(&fx, "opencode", "."), "active", false, "1.19.5 and 2.2.5");
    install(&fx, "opencode2", "3.0.0");
    assert_is(finding(&fx, "opencode", "."), "degraded", true, "does not know OpenCode 3.0.0");
    fx.set("OPENCODE_CONFIG_CONTENT", r#"{"plugins": ["-portero"]}"#);
    assert_is(finding(&fx, "opencode", "."), "degraded", true, "in OPENCODE_CONFIG_CONTENT");
    fx.write("opencode.json", r#"{"plugins": ["-*"]}"#);
    assert_is(finding(&fx, "opencode", "."), "degraded", true, "opencode.json");
}

#[test]
fn claude_codes_local_settings_stay_out_of_git() {
    const LOCAL: &str = ".claude/settings.local.json";
    for ignored in [None, Some("logs")] {
        let fx = machine();
        ignored.map(|text| fx.write(".claude/.gitignore", text));
        fx.portero(&["init", "claude"]).ok();
        fx.write(LOCAL, fx.read(LOCAL).replacen('{', r#"{"env": {"A": "mine"},"#, 1));
        fx.portero(&["init", "claude", "--remove"]).ok();
        assert!(fx.read(LOCAL).contains("mine") && !fx.read(LOCAL).contains("portero"));
        fx.bash(&format!("git check-ignore {LOCAL}")).ok();
        fx.bash("git check-ignore .claude/logs").exits(i32::from(ignored.is_none()));
    }
}

#[test]
fn taking_the_gate_out_of_a_linked_tree_leaves_the_main_one_gated() {
    let fx = machine();
    install(&fx, "claude", "2.1.358");
    fx.bash("git worktree add -q ../linked").ok();
    fx.portero(&["init", "claude"]).ok();
    let mut remove = fx.command(&["init", "claude", "--remove"]);
    Outcome::fed(remove.current_dir(fx.root.join("linked")), "").ok().says("left alone");
    assert_is(finding(&fx, "claude", "src"), "active", false, "settings.local.json");
}
