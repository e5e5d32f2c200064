//! A subagent's native tools, and the parent's `cp`, reach its `/tmp` and its private files.

use std::fs;
use std::path::PathBuf;

use portero_tests::CANARY;
use serde_json::json;

use super::{Agent, fixture, parent, task};

impl Agent<'_> {
    /// The file that the runtime would open for this call.
    #[track_caller]
    fn opens(&self, tool: &str, path: &str) -> PathBuf {
        let named = self.fx.project.join(path);
        let answer = self.call(tool, json!({"file_path": named, "content": ""}));
        if answer.0.is_null() { named } else { answer.input()["file_path"].as_str().unwrap().into() }
    }

    #[track_caller]
    fn reads(&self, path: &str) -> String {
        fs::read_to_string(self.opens("Read", path)).unwrap()
    }
}

#[test]
fn native_tools_read_and_write_the_subagents_own_tmp() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    let worker = parent.delegate("w", "portero-worker", &task("src"));
    let verifier = parent.delegate("v", "portero-verifier", "Look.");
    for (agent, text) in [(&worker, "worker\n"), (&verifier, "verifier\n")] {
        fs::write(agent.opens("Write", "/tmp/notes/first.txt"), text).unwrap();
        agent.run("cat /tmp/notes/first.txt > /tmp/shot.png").ok();
        assert_eq!(agent.reads("/tmp/shot.png"), text);

        // An edit goes to the file that was read, and the next call may name that copy.
        let copy = agent.opens("Read", "/tmp/shot.png");
        assert_eq!(agent.opens("Edit", copy.to_str().unwrap()), copy);
        fs::write(&copy, "edited\n").unwrap();
        agent.run("cat /tmp/shot.png; echo again > /tmp/shot.png").ok().prints("edited");
        assert_eq!(agent.reads("/tmp/shot.png"), "again\n");
        agent
            .call("Grep", json!({"pattern": "aga", "path": "/tmp/shot.png", "output_mode": "content"}))
            .mentions("again");
        agent.run("portero read /tmp/shot.png").ok().prints("again");
    }
    let hosts = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    worker.call("Read", json!({"file_path": hosts.path()})).denied("outside the workspace");
    let explorer = parent.delegate("e", "portero-explorer", "Look.");
    explorer.call("Read", json!({"file_path": "/tmp/shot.png"})).denied("outside the workspace");
    explorer.call("Write", json!({"file_path": "/tmp/new", "content": ""})).denied("outside the workspace");
}

#[test]
fn native_tools_never_show_the_parents_version_of_a_private_file() {
    let fx = fixture();
    fx.write("build/report.txt", "old\n").write("build/gone.txt", "old\n").write("build/same.txt", "same\n");
    let parent = parent(&fx, "claude");
    let worker =
        parent.delegate("w", "portero-worker", &(task("src") + "## Allowed commands\n- `python3 *`\n"));
    assert_eq!(worker.opens("Read", "build/report.txt"), fx.project.join("build/report.txt"));
    worker.run("echo new > build/report.txt; python3 -c 'import os; os.remove(\"build/gone.txt\")'").ok();
    assert_eq!([worker.reads("build/report.txt"), worker.reads("build/same.txt")], ["new\n", "same\n"]);
    worker
        .call("Read", json!({"file_path": fx.project.join("build/gone.txt")}))
        .denied("not there in your view");
    worker
        .call("Grep", json!({"pattern": "new|old", "path": "build", "output_mode": "content"}))
        .mentions("report.txt:1:new");
    worker.call("Glob", json!({"pattern": "*", "path": "build"})).denied("use the shell");

    fs::write(worker.opens("Write", "build/deep/note.txt"), "native\n").unwrap();
    worker.run("cat build/deep/note.txt build/report.txt").ok().prints("native\nnew\n");
    assert!(fx.read("build/report.txt") == "old\n" && !fx.exists("build/deep"));

    let verifier = parent.delegate("v", "portero-verifier", "Look.");
    verifier.run("echo probe > src/a.py").ok();
    assert_eq!(verifier.reads("src/a.py"), "probe\n");
    verifier.call("Grep", json!({"pattern": "probe"})).mentions("src/a.py");
    verifier
        .call("Write", json!({"file_path": fx.project.join("src/a.py"), "content": ""}))
        .denied("use the shell");

    fx.write(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["Read(./build/report.txt)"]}}).to_string(),
    );
    worker.call("Read", json!({"file_path": fx.project.join("build/report.txt")})).denied("own rules");
}

#[test]
fn neither_a_native_tool_nor_cp_follows_a_link_out() {
    let fx = fixture();
    fx.write("../home/diary", CANARY);
    let worker = parent(&fx, "claude").delegate(
        "w",
        "portero-worker",
        &(task("src") + "## Allowed commands\n- `python3 *`\n"),
    );
    let links = format!(
        "import os; os.chdir(os.environ.get('TMPDIR', '/tmp')); open('shot', 'w').write('picture'); os.mkfifo('pipe'); \
         os.symlink('shot', 'near'); os.symlink({home:?}, 'dir'); os.symlink('dir/diary', 'far'); \
         os.symlink({project:?} + '/.' + 'env', 'secret'); os.symlink('../' * 20 + {home:?} + '/diary', 'up')",
        home = fx.home,
        project = fx.project,
    );
    fx.write("links.py", links);
    worker.run("python3 links.py; mkdir build; echo report > build/report").ok();

    let grant = worker.grant();
    let cp = |path: &str| fx.portero(&["cp", "--grant", &grant, path, "../out"]);
    for (path, content) in [("/tmp/shot", "picture"), ("/tmp/near", "picture"), ("build/report", "report\n")]
    {
        cp(path).ok();
        assert_eq!([fx.read("../out"), worker.reads(path)], [content; 2]);
    }
    for path in ["/tmp/far", "/tmp/dir/diary", "/tmp/secret", "/tmp/up", "/tmp/pipe", "/tmp/absent", ".env"] {
        assert_ne!(cp(path).code, 0, "{path}");
        worker.call("Read", json!({"file_path": fx.project.join(path)})).denied("");
    }
    cp("README.md").exits(126).says("not among");
    assert_eq!(fx.read("../out"), "report\n");

    for path in ["/tmp/far", "/tmp/dir/diary"] {
        fs::write(worker.opens("Write", path), "overwritten").unwrap();
    }
    worker.run("cat /tmp/far").ok().prints("overwritten").says("is not there");
    assert_eq!(fx.read("../home/diary"), CANARY);

    fx.portero(&["cp", "--grant", &grant, "/tmp/shot", "docs"]).ok();
    assert!(fx.read("docs/shot") == "picture" && fx.ledger().iter().any(|row| row["tool"] == "cp"));
    fx.portero(&["close", "--grant", &grant]).ok();
    cp("/tmp/shot").exits(2).says("was closed");
}
