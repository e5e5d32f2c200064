//! `portero revert`.

use portero_tests::{Fixture, Outcome, snapshot};

use crate::fixture;

/// As a subagent types it.
fn revert(fx: &Fixture, token: &str, paths: &str) -> Outcome {
    fx.portero(&["run", "--grant", token, "-c", &format!("portero revert {paths}")])
}

#[test]
fn it_takes_back_only_the_named_paths_and_keeps_uncommitted_work() {
    let fx = fixture();
    fx.write("src/a.py", "A = 1\nMINE = 1\n");
    let token = fx.worker("src");
    fx.run(&token, "mkdir src/tmp; echo x > src/tmp/x.py; echo 2 | tee -a src/a.py src/b.py").ok();
    revert(&fx, &token, "src/a.py src/tmp/x.py").ok();
    assert_eq!((fx.read("src/a.py"), fx.read("src/b.py")), ("A = 1\nMINE = 1\n".into(), "B = 1\n2\n".into()));
    assert!(!fx.exists("src/tmp"));
    fx.portero(&["diff", "--grant", &token]).ok().prints("src/b.py").lacks("src/a.py");
    fx.portero(&["handoff", "draft", "--grant", &token]).ok().prints("src/b.py").lacks("x.py");
}

#[test]
fn it_touches_nobody_elses_change() {
    let fx = fixture();
    let (token, other) = (fx.worker("src"), fx.worker("docs"));
    fx.run(&other, "echo 2 >> docs/guide.md").ok();
    fx.run(&token, "echo x > src/x.py; echo y > src/y.py").ok();
    fx.write("src/x.py", "mine\n").write("src/a.py", "mine\n");
    let before = snapshot(&fx.project);
    for path in ["docs/guide.md", "src/a.py", "src/x.py", ".env", "../home"] {
        revert(&fx, &token, &format!("src/y.py {path}")).exits(126).says("Nothing was changed");
    }
    assert_eq!(snapshot(&fx.project), before);
    revert(&fx, &token, "src/y.py").ok();
    assert!(!fx.exists("src/y.py"));
}

#[test]
fn a_renamed_file_gets_its_name_back() {
    let fx = fixture();
    let (before, token) = (snapshot(&fx.project), fx.grant(&["--role", "general"]));
    fx.run(&token, "mv src/b.py src/c.py").ok();
    fx.run(&token, "mv src/c.py docs/d.py").ok();
    fx.run(&token, "echo 2 >> docs/d.py").ok();
    revert(&fx, &token, "docs/d.py").ok();
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn it_drops_private_files_and_can_itself_be_undone() {
    let fx = fixture();
    let token = fx.worker("src");
    fx.run(&token, "mkdir build; touch build/out; echo x > src/x.py").ok();
    let said = revert(&fx, &token, "build src/x.py").ok().stdout;
    fx.run(&token, "test ! -e build/out").ok();
    let id = said.split_whitespace().find(|word| word.starts_with("r-")).unwrap();
    fx.portero(&["undo", "--request", id]).ok();
    assert_eq!(fx.read("src/x.py"), "x\n");
}

#[test]
fn a_file_that_was_renamed_and_edited_at_once_is_still_somebody_elses() {
    let fx = fixture();
    let before = snapshot(&fx.project);
    let token = fx.grant(&["--role", "general"]);
    let id = fx.run(&token, "mv src/b.py src/c.py && echo 2 >> src/c.py").held("delete").id();
    fx.portero(&["approve", &id]).ok();
    fx.run(&token, "rm src/c.py").held("delete");
    fx.portero(&["run", "--grant", &token, "-c", "cd src && portero revert c.py 2>&1"]).ok();
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn equal_files_go_back_to_their_own_directories() {
    let fx = fixture();
    fx.write("p/__init__.py", "").write("p/m.py", "p").write("q/__init__.py", "").write("q/m.py", "q");
    let token = fx.grant(&["--role", "general"]);
    fx.run(&token, "mv p z; mv q y").ok();
    revert(&fx, &token, "z").ok();
    assert_eq!(fx.bash("echo ?/*").stdout, "p/__init__.py p/m.py y/__init__.py y/m.py\n");
}
