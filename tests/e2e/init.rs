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
        let (before, untouched) = (files(target), files(other));

        init(&["--dry-run"]).prints("would create").prints("## Allowed edit surfaces");
        assert_eq!(files(target), before);
        init(&[]).prints("portero-explorer").prints("portero-worker").prints("portero-verifier");
        let installed = snapshot(target);
        init(&[]).prints("nothing to change");
        assert_eq!(snapshot(target), installed);
        // Pi reads a project's extensions only at its top, so the user's folder gets one too.
        assert_eq!(files(other) == untouched, (runtime, scope) != ("pi", &[]));
        init(&["--remove"]).prints("removed");
        assert_eq!((files(target), files(other)), (before, untouched));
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
}

#[test]
fn it_ends_with_what_each_agent_will_be_allowed_and_offers_a_role_to_those_that_edit() {
    let markdown = |head: &str| format!("---\ndescription: Does this: and that\n{head}\n---\nBody.\n");
    for (runtime, editor, reader) in [
        ("claude", markdown("name: fixer"), markdown("name: critic\ntools: Read, Grep")),
        ("codex", "name = 'fixer'".into(), "name = 'critic'\nsandbox_mode = 'read-only'".into()),
        ("opencode", markdown("mode: subagent"), markdown("permission:\n  edit: deny")),
        (
            "pi",
            markdown("name: fixer\ntools:\n  - edit"),
            markdown("name: critic\nexcludeTools: edit, write"),
        ),
    ] {
        let (fx, extension) = (fixture(), if runtime == "codex" { "toml" } else { "md" });
        fx.write(format!(".{runtime}/agents/fixer.{extension}"), editor)
            .write(format!(".{runtime}/agents/critic.{extension}"), reader);
        let role_of = |text: &str, name: &str| {
            text.lines()
                .find_map(|line| line.strip_prefix(&format!("  {name} "))?.split_whitespace().next())
                .unwrap()
                .to_owned()
        };
        let offer = format!("portero init {runtime} --agent fixer=general\n");
        let said = fx.portero(&["init", runtime]).ok().prints(&offer).stdout;
        assert_eq!(
            ["critic", "fixer", "portero-worker"].map(|name| role_of(&said, name)),
            ["reader", "reader", "worker"]
        );
        fx.portero(&["init", runtime, "--agent", "fixer=genral"]).exits(2).says("did you mean");
        let said = fx.portero(&Vec::from_iter(offer.split_whitespace().skip(1))).ok().lacks("--agent").stdout;
        assert_eq!(["critic", "fixer"].map(|name| role_of(&said, name)), ["reader", "general"]);
    }
}

#[test]
fn pis_user_extension_keeps_the_projects_that_remain() {
    let fx = fixture();
    let (file, project) = (fx.home.join(".pi/agent/extensions/portero.ts"), json!(fx.project).to_string());
    for (flags, expected) in [
        (&[][..], format!("[{project}]")),
        (&["--user"], format!("[\"/\",{project}]")),
        (&["--user", "--remove"], format!("[{project}]")),
    ] {
        fx.portero(&[&["init", "pi"], flags].concat()).ok();
        assert!(fx.read(&file).contains(&format!("const PROJECTS: string[] = {expected};")), "{flags:?}");
    }
    fx.portero(&["init", "pi", "--remove"]).ok();
    assert!(!file.exists());
}
