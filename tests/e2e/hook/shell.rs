//! The rewrite of shell calls, and the runtimes' own rules.

use portero_tests::CANARY;
use serde_json::json;

use super::{fixture, parent, task};

#[test]
fn no_text_escapes_the_rewrite_or_picks_another_grant() {
    let fx = fixture();
    let wide = fx.worker("docs/**");
    let worker = parent(&fx, "codex").delegate("a", "worker", &task("src/**"));
    worker.run("printf '%s\\n' \"it's\" '$HOME' `echo a`\necho 'b\\'").ok().prints("it's\n$HOME\na\nb\\\n");
    let binary = fx.binary.display();
    for text in [
        "true'; touch docs/x; echo '".to_owned(),
        "true\ntouch docs/x".into(),
        "--grant=x; touch docs/x".into(),
        format!("{binary} run --grant {wide} -c 'touch docs/x'"),
        format!("PORTERO_GRANT={wide} {binary} -c 'touch docs/x'"),
        format!("{binary} __shim g-1 'touch docs/x'"),
        "portero read src/a.py > docs/x".into(),
    ] {
        assert_ne!(worker.run(&text).code, 0, "{text}");
        assert!(!fx.exists("docs/x"), "{text}");
    }
    fx.portero(&["__shim", "g-1", "touch docs/x"]).exits(125).says("no subagent holds");
}

#[test]
fn the_shim_passes_no_input_on() {
    let fx = fixture();
    let answer = parent(&fx, "codex").delegate("a", "worker", &task("src/**")).shell("cat; echo end");
    assert_eq!(answer.field("permissionDecision"), "allow");
    let rewritten = answer.input()["command"].as_str().unwrap();
    assert_eq!(fx.bash(&format!("echo typed | {rewritten}")).ok().stdout, "end\n");
}

#[test]
fn an_explorer_with_only_a_shell_can_read_and_do_nothing_else() {
    let fx = fixture();
    let explorer = parent(&fx, "codex").delegate("a", "explorer", "Map it.");
    explorer.run("portero read src/a.py").ok().prints("A = 1");
    explorer.run("portero grep -i 'b = ' src").ok().prints("b.py");
    explorer.run("portero glob 'src/*.py'").ok().prints("src/a.py");
    explorer.run("portero read .env").exits(126).lacks(CANARY);
    explorer.run("portero read src/a.py --role verifier").exits(2);
    explorer.run("cat src/a.py").exits(126).says("runs no commands");
}

#[test]
fn codexs_rules_apply_to_the_command_as_written() {
    let fx = fixture();
    let rules = "prefix_rule(pattern=['uname'], decision='forbidden')\nprefix_rule(pattern=['git', 'log'], decision='prompt')";
    fx.write(".codex/rules/team.rules", rules);
    let worker = parent(&fx, "codex").delegate("a", "worker", &task("src/**"));
    worker.shell("true && uname -a").denied("forbids");
    worker.shell("git log").denied("person");
    worker.with(json!({"cwd": fx.home})).shell("uname").denied("outside the workspace");
    worker.with(json!({"cwd": fx.project.join("src")})).shell("uname").denied("forbids");
    worker.run("git status").ok();
}

#[test]
fn opencodes_last_matching_rule_applies_to_each_command() {
    let fx = fixture();
    let rules = [("*", "ask"), ("git *", "allow"), ("git sho? *", "deny")]
        .map(|(pattern, action)| json!({"pattern": pattern, "action": action}));
    let worker =
        parent(&fx, "opencode").start("a", "worker", &task("src/**")).with(json!({"shell_rules": rules}));
    for (command, decision) in [
        ("cd src && git log", "allow"),
        ("git log; ls", "ask"),
        ("A=1 git log", "ask"),
        ("git log; > README.md", "ask"),
        ("cd . > README.md; git log", "ask"),
        ("ls; git show", "deny"),
        ("A=1 git 'show' HEAD", "deny"),
    ] {
        assert_eq!(
            worker.call("bash", json!({"command": command})).field("permissionDecision"),
            decision,
            "{command}"
        );
    }
}

#[test]
fn the_parent_is_left_alone_but_for_a_persons_decisions() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    for command in
        ["git commit -am 'portero approve'", "rm -r build", "portero status", "echo portero approve r-1"]
    {
        parent.shell(command).silent();
    }
    parent.call("Read", json!({"file_path": fx.project.join(".env")})).silent();
    parent.write("README.md", "mine").silent();
    for command in [
        "portero approve r-1",
        "cd x && /usr/bin/portero amend --allow '*'",
        "bash -c 'env A=1 portero policy trust'",
        "portero policy --workspace . trust",
    ] {
        assert_eq!(parent.shell(command).field("permissionDecision"), "ask", "{command}");
    }
    parent.send("SessionEnd", json!({})).silent();
    assert!(!fx.gate.join("state/daemon.lock").exists(), "the daemon was started");
}

#[test]
fn a_subagent_can_draft_its_handoff_and_a_verifier_can_try_the_baseline() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    let worker = parent.delegate("a", "worker", &task("src/**"));
    worker.run("echo 'A = 2' > src/a.py").ok();
    worker.run("portero handoff draft").ok().prints("src/a.py");
    assert_ne!(worker.run("portero handoff check .env").lacks(CANARY).code, 0);
    let verifier = parent.delegate("b", "verifier", "Verify.");
    verifier.run("portero run --on-baseline -c 'cat src/a.py'").ok().prints("A = 1");
    assert_ne!(verifier.run("portero run --compare -c true --report README.md").code, 0);
    assert_eq!(fx.read("README.md"), "# demo\n");
}

#[test]
fn a_patch_sent_to_codexs_shell_is_pointed_to_the_tool() {
    let fx = fixture();
    let worker = parent(&fx, "codex").delegate("a", "worker", &task("src/**"));
    let patch = "*** Begin Patch\n*** Add File: src/n.py\n+N = 1\n*** End Patch";
    worker.shell(&format!("cd . && apply_patch <<'EOF'\n{patch}\nEOF")).denied("use the tool");
    worker.run("echo apply_patch").ok();
}
