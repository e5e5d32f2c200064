//! Agents that were never told the roles' contract.

use super::{fixture, parent};

#[test]
fn a_stock_agent_takes_a_task_in_prose_and_owes_no_handoff() {
    for (runtime, kind) in [("claude", "general-purpose"), ("codex", "default")] {
        let fx = fixture();
        let agent = parent(&fx, runtime).delegate("a", kind, "Please tidy the docs, and test it.");
        agent.run("python3 -c 'print(2)' >> docs/guide.md").ok();
        agent.run("git reset --hard").exits(126);
        agent.stop("Done.").silent();
        assert_eq!(fx.read("docs/guide.md"), "guide\n2\n");
    }
}

#[test]
fn policy_can_keep_a_stock_agent_a_reader() {
    let fx = fixture();
    fx.policy("[agents.roles]\ngeneral-purpose = 'reader'");
    let main = parent(&fx, "claude");
    let agent = main.delegate("a", "general-purpose", "Tidy up.");
    agent.run("ls").ok();
    agent.run("touch a").exits(126);
    main.shell("ls").silent();
}

#[test]
fn the_parent_hears_once_of_an_unknown_agent_that_wants_to_edit() {
    let fx = fixture();
    let main = parent(&fx, "claude");
    let agent = main.delegate("a", "refactorer", "Tidy up.");
    agent.write("src/a.py", "A = 2\n").denied("--role general");
    main.shell("ls").mentions("portero amend --grant g-1 --role general").mentions("[agents.roles]");
    agent.run("touch a").exits(126);
    main.shell("ls").silent();

    fx.portero(&["amend", "--grant", "g-1", "--role", "general"]).ok();
    agent.write("src/a.py", "A = 2\n").silent();
}

#[test]
fn the_parent_hears_of_a_heading_that_nearly_matches() {
    let fx = fixture();
    let main = parent(&fx, "claude");
    let task = "## Allowed edit surfaces\n- `src/a.py`, `src/b.py`\n## How to test\n- `make test`\n";
    main.launch("a", "worker", task).mentions("## Verification");
}

#[test]
fn a_line_that_no_grant_may_have_does_not_stop_a_stock_agent() {
    let fx = fixture();
    let task = "## Verification\n- `git stash`\n- `false`\n## Outputs\n- `/tmp/report.md`\n";
    let agent = parent(&fx, "claude").delegate("a", "general-purpose", task);
    agent.run("git stash").exits(126);
    for _ in 0..5 {
        agent.run("false").exits(1);
        agent.run("echo 2 >> src/a.py").ok();
    }
}
