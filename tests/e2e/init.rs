//! `portero init`: what it installs, keeps and takes out.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use portero_tests::{Fixture, snapshot};
use serde_json::{Value, json};

use crate::fixture;

const RUNTIMES: [&str; 4] = ["claude", "codex", "opencode", "pi"];

fn settings(fx: &Fixture, path: &str) -> Value {
    serde_json::from_str(&fx.read(path)).unwrap()
}

fn model_of(fx: &Fixture, role: &str) -> Option<String> {
    let text = fx.read(format!(".claude/agents/portero-{role}.md"));
    text.lines().find_map(|line| Some(line.strip_prefix("model: ")?.to_owned()))
}

#[test]
fn it_can_be_previewed_run_twice_and_removed_without_a_trace() {
    for (runtime, scope) in
        RUNTIMES.into_iter().flat_map(|runtime| [(runtime, &[][..]), (runtime, &["--user"])])
    {
        let fx = fixture();
        let (target, other) =
            if scope.is_empty() { (&fx.project, &fx.home) } else { (&fx.home, &fx.project) };
        let init = |flags: &[&str]| fx.portero(&[&["init", runtime], scope, flags].concat()).ok();
        let files =
            |root| Vec::from_iter(snapshot(root).into_iter().filter(|(path, _)| root.join(path).is_file()));
        let (before, untouched) = (files(target), snapshot(other));

        init(&["--dry-run"]).prints("would create").prints("## Allowed edit surfaces");
        assert_eq!(files(target), before);
        init(&[]).prints("portero-explorer").prints("portero-worker").prints("portero-verifier");
        let installed = snapshot(target);
        init(&[]).prints("nothing to change");
        assert_eq!((snapshot(target), snapshot(other)), (installed, untouched));
        init(&["--remove"]).prints("removed");
        assert_eq!(files(target), before);
    }
}

#[test]
fn existing_settings_hooks_and_agents_are_kept() {
    let fx = fixture();
    let theirs = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": "lint hook claude"}]});
    let original = json!({"model": "opus", "env": {"sdd-cheap": "haiku"}, "hooks": {"PreToolUse": [theirs]}});
    let agent = "---\nname: odd-worker\nmodel: haiku\n---\nTheirs.\n";
    fx.write("dotfiles/claude.json", original.to_string()).write(".claude/agents/odd-worker.md", agent);
    let file = fx.project.join("dotfiles/claude.json");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, fx.project.join(".claude/settings.json")).unwrap();

    fx.portero(&["init", "claude", "--preset", "performance"]).ok();
    let merged = settings(&fx, "dotfiles/claude.json");
    assert_eq!((&merged["env"], &merged["hooks"]["PreToolUse"][0]), (&original["env"], &theirs));
    assert_eq!(merged["hooks"]["PreToolUse"][1]["hooks"][0]["onFailure"], "block");
    assert_eq!(merged["hooks"]["SubagentStop"][0]["hooks"][0].get("onFailure"), None);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    fx.portero(&["init", "claude", "--remove"]).ok();
    assert_eq!(settings(&fx, ".claude/settings.json"), original);
    assert_eq!(fx.read(".claude/agents/odd-worker.md"), agent);
}

#[test]
fn settings_that_cannot_be_parsed_are_named_and_nothing_changes() {
    for (runtime, file, text) in [
        ("claude", ".claude/settings.json", "{\"hooks\": "),
        ("claude", ".claude/settings.json", "{\"hooks\": []}"),
        ("codex", ".codex/hooks.json", "[]"),
        ("opencode", "opencode.json", "{ nonsense"),
        ("pi", ".pi/settings.json", "{\"subagents\": 1}"),
    ] {
        let fx = fixture();
        let before = snapshot(&fx.write(file, text).project);
        fx.portero(&["init", runtime]).exits(2).says(file);
        assert_eq!(snapshot(&fx.project), before);
        fx.write(file, "{}").portero(&["init", runtime]).ok();
    }
}

#[test]
fn an_edited_role_is_neither_replaced_nor_removed() {
    let (fx, path) = (fixture(), ".claude/agents/portero-worker.md");
    fx.portero(&["init", "claude"]).ok();
    let edited = fx.read(path) + "Write in Spanish.\n";
    fx.write(path, &edited);
    fx.portero(&["init", "claude", "--preset", "economy"]).ok().says(path);
    fx.portero(&["init", "claude", "--remove"]).ok().says(path);
    assert_eq!(fx.read(path), edited);
    assert!(!fx.exists(".claude/agents/portero-verifier.md"));
}

#[test]
fn models_come_from_flags_then_policy_and_are_kept_until_either_changes() {
    let fx = fixture();
    let init = |flags: &[&str]| {
        fx.portero(&[&["init", "claude"], flags].concat()).ok();
        ["explorer", "worker", "verifier"].map(|role| model_of(&fx, role).unwrap_or_default())
    };
    assert_eq!(init(&[]), ["", "", ""]);
    assert_eq!(init(&["--preset", "economy", "--model", "verifier=opus"]), ["haiku", "sonnet", "opus"]);
    assert_eq!(init(&[]), ["haiku", "sonnet", "opus"]);
    fx.policy("[models.claude]\npreset = \"balanced\"\nroles.worker.model = \"opus\"\n");
    assert_eq!(init(&[]), ["sonnet", "opus", "sonnet"]);
    fx.bash("sed -i 's/^model: .*/model: mine/' .claude/agents/portero-worker.md").ok();
    assert_eq!(init(&[]), ["sonnet", "mine", "sonnet"]);

    fx.portero(&["init", "codex", "--preset", "powerful"]).ok();
    let verifier = fx.read(".codex/agents/portero-verifier.toml");
    assert!(
        verifier.contains("model = \"gpt-6.1-astra\"\nmodel_reasoning_effort = \"xhigh\"\n"),
        "{verifier}"
    );
    fx.portero(&["init", "codex", "--preset", "economy"]).exits(2).says("low-cost, powerful, recommended");
    fx.portero(&["init", "pi", "--model", "worker=x"]).exits(2).says("launcher");
}

#[test]
fn it_says_what_still_keeps_the_gate_out_of_the_path() {
    let fx = fixture();
    fx.portero(&["init", "claude"]).ok().lacks("still to do");
    fx.write(".claude/settings.local.json", r#"{"disableAllHooks": true, "sandbox": {"enabled": true}}"#);
    fx.portero(&["init", "claude"]).ok().says("disableAllHooks").says("sandbox.excludedCommands");
    fx.portero(&["init", "codex"]).ok().says("/hooks").says("trust the project");
    fx.portero(&["init", "pi"]).ok().says("not trusted");
    fx.write(fx.home.join(".pi/agent/trust.json"), json!({fx.root.to_str().unwrap(): true}).to_string());
    fx.portero(&["init", "pi"]).ok().lacks("still to do");
}

#[test]
fn doctor_sees_a_lost_binary_and_a_lost_hook() {
    let fx = fixture();
    let doctor = || fx.portero(&["doctor"]);
    fx.portero(&["init", "claude"]).ok();
    doctor().prints("attached in");
    let installed = fx.read(".claude/settings.json");
    fx.write(".claude/settings.json", installed.replace(fx.binary.to_str().unwrap(), "/moved/portero"));
    doctor().prints("/moved/portero").lacks("attached in");
    fx.portero(&["init", "claude"]).ok();
    assert_eq!(fx.read(".claude/settings.json"), installed);
    fx.write(".claude/settings.json", installed.replace("SubagentStop", "Notification"));
    doctor().prints("SubagentStop").lacks("attached in");
}
