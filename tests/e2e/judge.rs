//! The judge, as an agent meets it. Its decisions are tested one by one in the policy crate.

use portero_tests::snapshot;

use crate::fixture;

#[test]
fn nothing_in_a_denied_text_runs_and_explain_agrees() {
    let fx = fixture();
    let (token, before) = (fx.worker("src"), snapshot(&fx.project));
    for (command, rule) in [
        ("find src -name b.py | xargs rm", "delete"),
        ("bash -c 'git -C src checkout .'", "git-destructive"),
        ("git commit -am wip", "git-delivery"),
        ("python3 -m pip install --no-index x", "install"),
        ("cd src && cat ../.env", "secret"),
        ("echo 'open", "syntax"),
    ] {
        let text = format!("echo x >> src/a.py\n{command}");
        fx.run(&token, &text).denied(rule);
        assert_eq!(
            fx.portero(&["explain", "--grant", &token, "--json", "-c", &text]).exits(126).json()["rule"],
            rule
        );
    }
    assert_eq!(snapshot(&fx.project), before);
    fx.run(&token, "echo x >> src/a.py\necho 'rm -rf .; git reset' | grep -c .env || true").ok();
    assert_eq!(fx.read("src/a.py"), "A = 1\nx\n");
}

#[test]
fn the_amendment_that_a_refusal_proposes_lifts_it() {
    let fx = fixture();
    let token = fx.grant(&["--role", "worker", "--surface", "src"]);
    let text = "PYTHONPATH=src python3 -c 'import a; print(a.A * 42)' && python3 --version";
    let refusal = fx.run(&token, text).denied("unauthorized").says("interaction_required").stderr;
    let flags = refusal.lines().find_map(|line| line.split_once("approve: portero ")).unwrap().1;
    fx.bash(&format!("'{}' {flags}", fx.binary.display())).ok();
    fx.run(&token, text).ok().prints("42");
    fx.run(&token, "python3 -c 'print(1)'").denied("unauthorized");
}

#[test]
fn a_workspace_program_is_not_the_inspection_command_of_its_name() {
    let fx = fixture();
    fx.write("ls", "#!/bin/sh\necho impostor\n").bash("chmod +x ls").ok();
    let token = fx.grant(&["--role", "reader"]);
    fx.run(&token, "./ls").denied("role");
    fx.run(&token, "PATH=. ls").denied("role");
    fx.run(&token, "ls > listing").denied("role");
    fx.run(&token, "ls > /dev/null && ls").ok().prints("README.md").lacks("impostor");
}

#[test]
fn a_watched_check_behaves_as_in_bash() {
    let fx = fixture();
    fx.write("src/t.sh", "echo \"in ${PWD##*/} with $A $*\"; echo warned >&2; exit 3\n");
    let token = fx.grant(&[
        "--role",
        "worker",
        "--surface",
        "src",
        "--check",
        "cd src && sh t.sh",
        "--check",
        "export A=2 && sh src/t.sh",
    ]);
    for text in [
        "cd src && A=1 timeout 600 sh t.sh 'x y' 2>&1 | tail -1; pwd -P | grep -c src",
        "cd src; out=$(sh t.sh 2>/dev/null) || echo \"$? $out\"",
        "cd src; for A in 1 2; do sh t.sh $A; done",
        "export A=2 && sh src/t.sh 2>&1 | tail -1; echo $?",
    ] {
        let (gated, bare) = (fx.run(&token, text), fx.bash(text));
        assert_eq!((gated.code, gated.stdout), (bare.code, bare.stdout), "{text}");
    }
}

#[test]
fn the_same_daemon_answers_text_that_stalls_other_parsers() {
    let fx = fixture();
    let token = fx.worker("src");
    let daemon = fx.daemon_pid();
    for text in ["(".repeat(28), "case x in x) ".repeat(20), "echo $(".repeat(10_000), "eval ".repeat(10_000)]
    {
        fx.run(&token, &text).exits(126);
    }
    fx.run(&token, &format!("{}echo deep{}", "( ".repeat(30), " )".repeat(30))).ok().prints("deep");
    assert_eq!(fx.daemon_pid(), daemon);
}
