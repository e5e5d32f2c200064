//! Claude Code's own permission rules, which the rewrite would hide a command from.

use portero_tests::Fixture;
use serde_json::{Value, json};

use super::{Agent, Process, fixture, parent};

fn stock_agent(fx: &Fixture) -> Agent<'_> {
    parent(fx, "claude").delegate("a", "general-purpose", "Do it.")
}

fn set_rules(fx: &Fixture, permissions: Value) {
    fx.write(fx.home.join(".claude/settings.json"), json!({"permissions": permissions}).to_string());
}

/// `asked` stands for no decision, which leaves the shim to Claude Code's prompt.
fn decision(agent: &Agent, command: &str) -> String {
    agent.shell(command).field("permissionDecision").as_str().unwrap_or("asked").into()
}

#[test]
fn a_deny_rule_holds_from_every_file_that_the_session_reads() {
    let fx = fixture();
    fx.bash("git worktree add -q ../linked").ok();
    let (rule, linked) =
        (json!({"permissions": {"deny": ["Bash(uname *)"]}}).to_string(), fx.root.join("linked"));
    let agent = stock_agent(&fx);
    for (file, start) in [
        (fx.home.join(".claude/settings.json"), &fx.project),
        (fx.home.join(".claude/remote-settings.json"), &fx.project),
        (fx.project.join(".claude/settings.json"), &fx.project),
        (fx.project.join("src/.claude/settings.json"), &fx.project.join("src")),
        (fx.project.join(".claude/settings.local.json"), &fx.project.join("src")),
        (fx.project.join(".claude/settings.local.json"), &linked.join("src")),
    ] {
        let agent = agent.with_variable("CLAUDE_PROJECT_DIR", start.display());
        assert_eq!(decision(&agent, "uname -a"), "allow");
        fx.write(&file, &rule);
        agent.shell("uname -a").denied("Bash(uname *)");
        fx.write(&file, "{ broken");
        agent.shell("uname -a").denied("cannot parse");
        fx.write(&file, "{}");
    }
}

#[test]
fn a_deny_rule_holds_from_the_command_line_and_from_a_policy_helper() {
    let fx = fixture();
    let (rule, helper) = (json!({"permissions": {"deny": ["Bash(uname *)"]}}), fx.root.join("helper"));
    fx.write("rules.json", rule.to_string())
        .write(&helper, format!("#!/bin/sh\necho '{}'\n", json!({"managedSettings": rule})));
    fx.bash(&format!("chmod +x {}", helper.display())).ok();
    let agent = stock_agent(&fx);
    for arguments in [
        &["--disallowedTools", "Edit,Bash(git log *)", "Bash(uname *) Write", "-p"][..],
        &["--disallowed-tools=Bash(uname *)"],
        &["--settings", "rules.json"],
        &["--managed-settings", &rule.to_string()],
    ] {
        let claude = Process::with(&fx, arguments);
        agent.in_process(&claude).shell("uname -a").denied("Bash(uname *)");
        assert_eq!(decision(&agent.in_process(&claude), "ls"), "allow");
    }
    agent
        .in_process(&Process::with(&fx, &["--settings", "/dev/fd/63"]))
        .shell("ls")
        .denied("cannot be read again");
    agent.with_variable("CLAUDE_PID", 0).shell("ls").denied("command line cannot be read");
    fx.write(
        fx.home.join(".claude/remote-settings.json"),
        json!({"policyHelper": {"path": helper}}).to_string(),
    );
    agent.shell("uname -a").denied("Bash(uname *)");
}

#[test]
fn a_deny_rule_holds_in_every_spelling() {
    let fx = fixture();
    fx.write("docs/private.md", "").write("src/docs/private.md", "").write(fx.home.join("notes"), "");
    let (agent, absolute) = (stock_agent(&fx), format!("Read(/{}/docs/*.md)", fx.project.display()));
    for (rule, denied, passed) in [
        (
            "Bash(uname:*)",
            &[
                "uname",
                "ls && timeout 5 /bin/uname -a",
                "echo $(uname)",
                "A=1 setsid 'uname'",
                "bash -ce -- uname",
                "bash <<< uname",
            ][..],
            &["unamex", "echo uname"][..],
        ),
        ("Bash(echo  i)", &["echo   i > /dev/null"], &["echo i x"]),
        ("Bash(* --force)", &["git push --force"], &["git push"]),
        (r"Bash(echo a\(b\))", &["echo 'a(b)'"], &["echo ab"]),
        (r"Bash(echo a\*b *)", &["echo 'a*b' c"], &["echo axb c"]),
        ("Bash(echo * > log)", &["true; echo a > log"], &["echo a"]),
        ("Bash", &["ls"], &[]),
        ("Ba*", &["ls"], &[]),
        (
            "Read(private.md)",
            &["cat docs/private.md", "cd src && wc < ../docs/private.md", "portero read docs/private.md"],
            &["echo docs/private.md", "cat docs/guide.md"],
        ),
        (
            "Read(./docs/private.md)",
            &[
                "cat docs/*.md",
                "cat docs/{guide,private}.md",
                "(cd src && ls); cat docs/private.md",
                "cd absent; cat docs/private.md",
                r#"cat "$PWD/docs/private.md""#,
                "D=docs; F=${D}/private.md; cat $F",
                "for f in README.md docs/*; do cat $f; done",
                "grep -fdocs/private.md README.md",
            ],
            &["cat src/docs/private.md", "cat docs/g*.md", "F=README.md; cat $F", "cat */.*"],
        ),
        (
            "Read(./docs/**)",
            &["head docs/guide.md", "grep -r x docs", "cat src/docs/private.md"],
            &["head README.md"],
        ),
        ("Read(~/notes)", &["cat ~/notes"], &["cat notes"]),
        (&absolute, &["cp docs/guide.md copy"], &["cp README.md copy"]),
        (
            "Edit(docs/**)",
            &[
                "echo >> docs/new.md",
                "sed -i s/a/b/ docs/guide.md",
                "cp README.md docs/new.md",
                "sed -Ei s/a/b/ docs/guide.md",
                "cp -t docs README.md",
                "mv docs old",
            ],
            &["cp docs/guide.md copy", "sed -i s/docs/b/ README.md"],
        ),
    ] {
        set_rules(&fx, json!({"deny": [rule]}));
        for (commands, is_denied) in [(denied, true), (passed, false)] {
            commands.iter().for_each(|command| {
                assert_eq!(decision(&agent, command) == "deny", is_denied, "{rule}: {command}")
            });
        }
    }
}

#[test]
fn a_search_that_the_gate_answers_leaves_out_what_a_read_rule_denies() {
    let fx = fixture();
    fx.write("f.md", "## Log\n")
        .write("docs/private.md", "NEEDLE-hidden\n")
        .write("src/open.md", "NEEDLE-shown\n");
    // With so many secrets to leave out, the gate searches by itself.
    for number in 0..101 {
        fx.write(format!("keys/.env.{number}"), "A=1");
    }
    let agent = stock_agent(&fx);
    for (rule, is_hidden) in [
        ("Read(other.md)", false),
        ("Read(private.md)", true),
        ("Read(./docs/**)", true),
        ("Read(docs)", true),
    ] {
        set_rules(&fx, json!({"deny": [rule]}));
        let answer = agent.call("Grep", json!({"pattern": "NEEDLE"})).mentions("NEEDLE-shown");
        assert_eq!(answer.0.to_string().contains("NEEDLE-hidden"), !is_hidden, "{rule}");
    }
}

#[test]
fn what_would_have_run_unasked_stays_unasked() {
    let fx = fixture();
    set_rules(&fx, json!({"ask": ["Bash(git log *)"], "allow": ["Bash(make *)"]}));
    let agent = stock_agent(&fx);
    for (mode, command, expected) in [
        ("default", "ls src | wc -l 2>/dev/null", "allow"),
        ("default", "cd src && git status && portero read a.py", "allow"),
        ("default", "timeout 9 make CC=cc 2>&1 | tail -n 3", "allow"),
        ("default", "ls; git log -1", "ask"),
        ("default", "touch src/x", "asked"),
        ("default", "ls > src/x", "asked"),
        ("default", "make; touch src/x", "asked"),
        ("default", "{ make; } > src/x", "asked"),
        ("default", "make $(python3 x.py)", "asked"),
        ("default", "find . -exec python3 {} +", "asked"),
        ("default", "sort -o README.md README.md", "asked"),
        ("default", "LD_PRELOAD=./x.so ls", "asked"),
        ("default", "./ls", "asked"),
        ("default", "cat .env", "allow"),
        ("default", "python3 x.py .env.local", "asked"),
        ("acceptEdits", "mkdir -p a && touch a/b && rm a/b", "allow"),
        ("acceptEdits", "python3 x.py", "asked"),
        ("plan", "ls", "allow"),
        ("plan", "make", "asked"),
    ] {
        assert_eq!(
            decision(&agent.with(json!({"permission_mode": mode})), command),
            expected,
            "{mode}: {command}"
        );
    }
    assert_eq!(agent.shell("ls").input()["description"], "d");
    fx.write(fx.home.join(".claude/remote-settings.json"), r#"{"allowManagedPermissionRulesOnly": true}"#);
    assert_eq!(decision(&agent, "make"), "asked");
}

#[test]
fn a_command_that_may_meet_a_file_rule_is_left_to_the_prompt() {
    let fx = fixture();
    let agent = stock_agent(&fx).with(json!({"permission_mode": "acceptEdits"}));
    for (rule, command) in [("Read(private.md)", "cat $(ls docs)"), ("Edit", "echo x > src/new.py")] {
        set_rules(&fx, json!({}));
        assert_eq!(decision(&agent, command), "allow");
        set_rules(&fx, json!({"deny": [rule]}));
        assert_eq!(
            [command, "grep 'a$' README.md"].map(|one| decision(&agent, one)),
            ["asked", "allow"],
            "{rule}"
        );
    }
}

#[test]
fn with_no_prompts_the_gate_is_the_only_check_but_for_the_rules_that_restrict() {
    let fx = fixture();
    set_rules(&fx, json!({"deny": ["Bash(uname *)"], "ask": ["Bash(make *)"]}));
    let agent = stock_agent(&fx);
    let decisions = || ["python3 x.py > y", "uname", "make"].map(|command| decision(&agent, command));
    assert_eq!(decisions(), ["asked", "deny", "ask"]);
    for (flags, expected) in [(&["--no-prompts"][..], "allow"), (&[], "allow"), (&["--remove"], "asked")] {
        fx.portero(&[&["init", "claude"], flags].concat()).ok();
        assert_eq!(decisions(), [expected, "deny", "ask"], "{flags:?}");
    }
}
