//! Tools that write to git's directory work on the private one, and leave the real one as it was.

use portero_tests::{CANARY, Fixture, Outcome, snapshot};

use crate::{TIERS, installed};

/// Runs `script` as a verifier and as a worker on every tier.
fn everywhere(fx: &mut Fixture, script: &str, check: impl Fn(Outcome)) {
    let before = snapshot(&fx.project);
    for tier in TIERS {
        fx.set("PORTERO_TIER", tier);
        for role in [&["--role", "verifier"][..], &["--role", "worker", "--surface", "src", "--allow", "*"]] {
            check(fx.run_with(role, script).ok().lacks("went nowhere").lacks(CANARY));
        }
    }
    assert!(snapshot(&fx.project) == before, "`{script}` changed the workspace");
}

fn on_every_baseline(fx: &mut Fixture, script: &str, expected: &str) {
    for tier in TIERS {
        fx.set("PORTERO_TIER", tier);
        fx.run_with(&["--role", "verifier", "--on-baseline"], script).ok().prints(expected);
    }
}

/// One edit is staged, and a later one to the same file is not, so the tools have to set it aside.
const HALF_STAGED: &str = "echo 'A = 2' > src/a.py; git add src/a.py; echo 'B = 2' >> src/a.py";

#[test]
fn pre_commit() {
    let mut fx = installed("python3 -m venv .venv; .venv/bin/pip install pre-commit==4.0.1");
    let hook = "{id: look, name: look, entry: cat, language: system, verbose: true}";
    fx.write(".pre-commit-config.yaml", format!("repos: [{{repo: local, hooks: [{hook}]}}]\n")).commit();
    fx.bash(HALF_STAGED).ok();
    everywhere(&mut fx, ".venv/bin/pre-commit run", |run| drop(run.prints("A = 2").lacks("B = 2")));
}

#[test]
fn lint_staged() {
    let mut fx = installed(
        r#"echo '{"lint-staged": {"*.py": "cat"}}' > package.json; npm install --no-audit --no-fund lint-staged@15.2.11"#,
    );
    fx.bash(HALF_STAGED).ok();
    everywhere(&mut fx, "node_modules/.bin/lint-staged --verbose", |run| {
        drop(run.prints("A = 2").lacks("B = 2"))
    });
}

#[test]
fn git_lfs() {
    let mut fx = installed("true");
    fx.bash("git lfs install && git lfs track '*.bin' '*.pem' && echo first > a.bin").ok();
    fx.commit();
    fx.bash("echo second > a.bin").ok();
    everywhere(&mut fx, "git status --short && git diff --stat", |run| drop(run.prints(" M a.bin")));
    on_every_baseline(&mut fx, "cat a.bin", "first");
    fx.write("reset.sh", "git checkout .").run(&fx.worker("a.bin"), "sh reset.sh").held("discard");

    fx.write("a.pem", format!("-----BEGIN PRIVATE KEY-----\n{CANARY}\n")).commit();
    fx.write("print.sh", "git status --short; git show HEAD:a.pem | git lfs smudge; grep -rh '' $(cat .git/objects/info/alternates)/../lfs/; true");
    fx.bash("git show HEAD:a.pem | git lfs smudge").ok().prints(CANARY);
    everywhere(&mut fx, "sh print.sh", |run| drop(run.prints("?? print.sh").lacks(" a.pem")));
}

#[test]
fn jj() {
    for (layout, workspace) in [
        ("jj git init --colocate", "project"),
        ("rm -rf .git; jj git init --no-colocate", "project"),
        ("jj git init --colocate; jj workspace add ../second", "second"),
    ] {
        let mut fx = installed("true");
        fx.write("../home/.config/jj/config.toml", "[user]\nname = 't'\nemail = 't@example.org'\n");
        fx.bash(&format!("set -e; {layout}")).ok();
        fx.project = fx.root.join(workspace);
        // jj records every file that is not ignored.
        fx.write(".netrc", format!("password {CANARY}\n"));
        fx.bash("set -e; jj commit -m oops; rm .netrc; jj commit -m gone; echo 'A = 2' > src/a.py").ok();
        fx.write("commit.sh", "jj commit -m more");
        everywhere(&mut fx, "jj diff --git && jj log -p --git -r ::", |run| {
            drop(run.prints("+A = 2").prints("oops"))
        });
        on_every_baseline(&mut fx, "cat src/a.py", "A = 1");
        fx.run(&fx.worker("**"), "sh commit.sh").held("protected").says("went nowhere");
    }
}
