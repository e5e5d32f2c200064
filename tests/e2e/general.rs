//! The role `general` and the relaxed mode, which go by a command's effect.

use portero_tests::{CANARY, snapshot};

use crate::fixture;

#[test]
fn a_general_agent_works_freely_and_can_be_undone() {
    let fx = fixture();
    let (before, token) = (snapshot(&fx.project), fx.grant(&["--role", "general"]));
    fx.run(&token, "python3 -c 'print(1)' > new.txt && sed -i s/demo/ours/ README.md").ok();
    fx.run(&token, "python3 -m unittest discover -s tests && mv src/b.py docs/b.py && rm new.txt").ok();
    assert!(fx.read("README.md") == "# ours\n" && fx.exists("docs/b.py") && !fx.exists("new.txt"));
    fx.portero(&["undo", "--grant", &token]).ok();
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn a_general_agent_gets_no_secret_no_git_and_no_file_of_others() {
    let fx = fixture();
    let (before, token) = (snapshot(&fx.project), fx.grant(&["--role", "general"]));
    fx.run(&token, "cat .env").denied("secret");
    fx.run(&token, "grep -r TOKEN .").lacks(CANARY);
    fx.run(&token, "git checkout README.md").denied("git-destructive").says("portero revert");
    fx.run(&token, "git commit -am x").denied("git-delivery");
    fx.run(&token, "npm install left-pad").denied("install");
    fx.run(&token, "rm README.md").held("delete");
    fx.run(&token, "rm -rf src").held("delete");
    fx.run(&token, "mv README.md kept.log").held("delete");
    fx.run(&token, "echo x > AGENTS.md").held("steering");
    assert_eq!(snapshot(&fx.project), before);
    let scratch = "cd \"$(mktemp -d)\" && git init -q && touch a && git add a && git status --short";
    fx.run(&token, scratch).ok().prints("A  a");
}

#[test]
fn a_general_agent_leaves_open_workers_their_surfaces() {
    let fx = fixture();
    let general = fx.grant(&["--role", "general"]);
    let worker = fx.worker("src");
    fx.run(&general, "echo 2 >> src/a.py").held("surface").says("g-2");
    fx.run(&general, "echo 2 >> README.md").ok();
    fx.portero(&["close", "--grant", &worker]).ok();
    fx.run(&general, "echo 2 >> src/a.py").ok();

    let narrow = fx.grant(&["--role", "general", "--surface", "docs"]);
    fx.run(&narrow, "echo 3 >> README.md").held("surface");
    fx.run(&narrow, "echo 3 >> docs/guide.md").ok();
}

#[test]
fn only_a_reader_gets_another_role() {
    let fx = fixture();
    let reader = fx.grant(&["--role", "reader"]);
    fx.run(&reader, "touch a").denied("role").says("--role general");
    fx.portero(&["amend", "--grant", &reader, "--role", "general"]).ok();
    fx.run(&reader, "touch a").ok();
    fx.portero(&["amend", "--grant", &reader, "--role", "verifier"]).exits(2).says("keeps its role");
    let verifier = fx.grant(&["--role", "verifier"]);
    fx.portero(&["amend", "--grant", &verifier, "--role", "general"]).exits(2);
}

#[test]
fn the_relaxed_mode_keeps_the_surface_and_the_verifier_in_its_copy() {
    let fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", "src"]);
    let rename = "python3 -c 'import os; os.rename(\"src/b.py\", \"src/c.py\")'";
    fx.run(&worker, rename).denied("unauthorized");
    fx.policy("mode = 'relaxed'");
    fx.run(&worker, rename).ok();
    fx.run(&worker, "rm src/a.py").held("delete");
    fx.run(&worker, "mv src/a.py docs/").held("surface");
    fx.run_with(&["--role", "verifier"], "rm -r src && test ! -e src").ok();
    assert!(fx.exists("src/a.py") && fx.exists("src/c.py"));
}

#[test]
fn init_relaxes_a_project_and_trusts_nothing_else_in_it() {
    let fx = fixture();
    let run = || fx.run_with(&["--role", "worker", "--surface", "src"], "python3 -c 1");
    fx.write("portero.toml", "[paths]\nreadable = ['~/notes']\n");
    fx.portero(&["init", "claude", "--relaxed"]).exits(2).says("portero policy trust");
    fx.write("portero.toml", "# Ours.\n[limits]\ncorrections = 1\n");
    fx.portero(&["init", "claude", "--relaxed", "--dry-run"]).ok();
    run().denied("unauthorized");
    fx.portero(&["init", "claude", "--relaxed"]).ok();
    run().ok();
    assert!(fx.read("portero.toml").contains("# Ours.\n[limits]\ncorrections = 1\n"));

    fx.policy("lock = ['mode']");
    run().denied("unauthorized");
    fx.portero(&["init", "claude", "--relaxed"]).exits(2).says("lock");
}
