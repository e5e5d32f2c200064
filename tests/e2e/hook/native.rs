//! The runtimes' own read, search, write and patch tools.

use std::os::unix::fs::symlink;

use portero_tests::CANARY;
use serde_json::json;

use super::{fixture, parent, task};

const DOCUMENT: &str = "# F\n## Specs\n- S1 a TOKEN\n## Log\n- old TOKEN\n";

#[test]
fn edits_meet_the_surface_and_can_be_undone() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    symlink("../README.md", fx.project.join("src/link.py")).unwrap();
    let worker = parent.delegate("a", "worker", &task("src/**"));
    worker.write("README.md", "x").denied("outside your surface");
    worker.write("src/../README.md", "x").denied("outside your surface");
    worker.write("src/link.py", "x").denied("README.md");
    worker.write("src/.env", "x").denied("protected");
    worker.write("../home/.bashrc", "x").denied("outside");
    worker.call("Read", json!({"file_path": "/usr/bin/env"})).denied("shell commands can also read");
    worker.call("NotebookEdit", json!({"notebook_path": "docs/n.ipynb"})).denied("outside your surface");
    parent.delegate("b", "verifier", "Verify.").write("src/a.py", "x").denied("shell");

    worker.write("src/a.py", "A = 2\n").silent();
    worker.write("src/new/c.py", "C = 1\n").silent();
    assert!(
        fx.ledger()
            .iter()
            .any(|record| record["tool"] == "Write" && record["changes"][0]["path"] == "src/a.py")
    );
    assert!(fx.ledger().iter().any(|record| record["tool"] == "Write" && record["verdict"] == "denied"));
    fx.portero(&["undo", "--grant", "g-1"]).ok();
    assert_eq!((fx.read("src/a.py").as_str(), fx.exists("src/new/c.py")), ("A = 1\n", false));
}

#[test]
fn an_edit_is_recorded_even_if_its_end_is_never_reported() {
    let fx = fixture();
    let worker = parent(&fx, "claude").delegate("a", "worker", &task("src/**"));
    worker.call("Edit", json!({"file_path": "src/a.py", "old_string": "1", "new_string": "2"})).silent();
    fx.write("src/a.py", "A = 2\n");
    worker.stop("");
    fx.portero(&["diff", "--grant", "g-1"]).ok().prints("+A = 2");
}

#[test]
fn a_patch_is_judged_whole_and_never_deletes() {
    let fx = fixture();
    let worker = parent(&fx, "codex").delegate("a", "worker", &task("src/**"));
    let patch = |body: &str| {
        let command = format!("*** Begin Patch\n*** Update File: src/a.py\n{body}*** End Patch\n");
        worker.call("apply_patch", json!({"command": command}))
    };
    patch("@@\n-A = 1\n+A = 2\n*** Add File: docs/x.md\n+x\n").denied("docs/x.md");
    patch("@@\n-A = 1\n+A = 2\n  *** Add File: docs/x.md\r\n+x\n").denied("docs/x.md");
    patch("*** Move to: src/c.py\n").denied("delete or move");
    patch("*** Delete File: src/b.py\n").denied("delete or move");
    patch("@@\n-A = 1\n+*** Delete File: only text\n").silent();
}

#[test]
fn reads_stop_at_secrets_the_log_and_the_workspaces_edge() {
    let fx = fixture();
    fx.write("odd/tasks/f.md", DOCUMENT).write(fx.home.join("notes.txt"), "private");
    symlink(".env", fx.project.join("alias")).unwrap();
    let parent = parent(&fx, "claude");
    let explorer = parent.delegate("a", "explorer", "Spec: odd/tasks/f.md");
    let read = |path: &str| explorer.call("Read", json!({"file_path": fx.project.join(path)}));
    read("src/a.py").silent();
    read(".env").denied("secret");
    read("alias").denied("secret");
    read("../home/notes.txt").denied("outside");
    explorer.call("Glob", json!({"pattern": "../home/*"})).denied("outside");
    explorer.call("Glob", json!({"pattern": "missing/**/*.py"})).silent();

    assert_eq!(read("odd/tasks/f.md").input()["limit"], 3);
    let from = |offset: u32| {
        explorer.call("Read", json!({"file_path": "odd/tasks/f.md", "offset": offset, "limit": 9}))
    };
    assert_eq!(from(3).input()["limit"], 1);
    from(4).denied("## Log");
    parent
        .delegate("b", "verifier", "Spec: odd/tasks/f.md")
        .call("Read", json!({"file_path": "odd/tasks/f.md"}))
        .silent();
}

#[test]
fn a_search_leaves_out_secrets_and_the_log() {
    let fx = fixture();
    fx.write("odd/tasks/f.md", DOCUMENT);
    let explorer = parent(&fx, "claude").delegate("a", "explorer", "Spec: odd/tasks/f.md");
    explorer.call("Grep", json!({"pattern": "TOKEN", "path": "src"})).silent();
    explorer.call("Grep", json!({"pattern": "TOKEN", "path": ".env"})).denied("secret");
    explorer.call("Grep", json!({"pattern": "TOKEN", "path": "odd/tasks/f.md"})).denied("S1 a TOKEN");
    explorer.call("Grep", json!({"pattern": "TOKEN", "path": ".."})).denied("outside");
    assert_eq!(
        explorer.call("Grep", json!({"pattern": "TOKEN", "glob": "*"})).input()["glob"],
        "* !.env !f.md"
    );

    let explorer = parent(&fx, "opencode").start("b", "explorer", "Spec: odd/tasks/f.md");
    let answer = explorer.call("grep", json!({"pattern": "TOKEN"})).mentions("S1 a TOKEN").0.to_string();
    assert!(!answer.contains(CANARY) && !answer.contains("old TOKEN"), "{answer}");
}
