//! Which deletions and renames land.

use portero_tests::snapshot;

use crate::fixture;

fn remove(path: &str) -> String {
    format!("python3 -c 'import os; os.remove(\"{path}\")'")
}

#[test]
fn a_worker_removes_its_own_file_until_somebody_edits_it() {
    let fx = fixture();
    let token = fx.worker("src");
    fx.run(&token, "echo 1 > src/x.py; echo 2 > src/y.py").ok();
    fx.run(&token, "rm src/x.py").denied("delete").says("portero revert");
    fx.run(&token, "mv src/x.py src/z.py").ok();
    fx.run(&token, &remove("src/z.py")).ok();
    fx.write("src/y.py", "mine\n");
    fx.run(&token, &remove("src/y.py")).held("delete");
    assert!(!fx.exists("src/x.py") && !fx.exists("src/z.py") && fx.exists("src/y.py"));
}

#[test]
fn editing_or_renaming_a_file_does_not_make_it_the_grants() {
    let fx = fixture();
    let token = fx.grant(&["--role", "general"]);
    fx.run(&token, "echo 2 > src/a.py; mv src/b.py src/c.py").ok();
    fx.run(&token, "rm src/a.py").held("delete");
    fx.run(&token, "rm src/c.py").held("delete");
    fx.run(&token, "echo 3 >> src/c.py").ok();
    fx.run(&token, "rm src/c.py").held("delete");
    fx.run(&token, "cp src/c.py src/d.py").ok();
    fx.run(&token, "rm src/d.py").ok();
    for step in ["mv README.md old.md", "echo draft > README.md", "mv old.md README.md"] {
        fx.run(&token, step).ok();
    }
}

#[test]
fn delete_covers_its_globs_inside_the_surface() {
    let fx = fixture();
    fx.write("src/old/deep/x.py", "x\n").commit();
    let before = snapshot(&fx.project);
    let delete = ["--delete", "src/old/**", "--delete", "src/b.py", "--delete", "docs"];
    let token = fx.grant(&[&["--role", "worker", "--surface", "src/**"], &delete[..]].concat());
    fx.run(&token, "rm src/b.py src/a.py").denied("delete");
    fx.run(&token, "mv src/a.py src/c.py").held("delete");
    fx.run(&token, "rm docs/guide.md").held("surface");
    assert_eq!(snapshot(&fx.project), before);
    fx.run(&token, "rm -rf src/old && mv src/b.py src/c.py").ok();
    assert!(!fx.exists("src/old") && !fx.exists("src/b.py") && fx.exists("src/c.py"));
    fx.portero(&["undo", "--grant", &token]).ok();
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn a_deleted_directory_takes_no_secret_with_it() {
    let fx = fixture();
    fx.write("src/old/x.py", "x\n").write("src/old/.env", "KEY=mine\n").commit();
    let token = fx.grant(&["--role", "worker", "--surface", "src", "--delete", "src/old"]);
    fx.run(&token, "rm -rf src/old");
    assert_eq!(fx.read("src/old/.env"), "KEY=mine\n");
    fx.run(&token, "rm -f src/old/x.py").ok();
    assert!(!fx.exists("src/old/x.py"));
}

#[test]
fn new_logs_and_reports_outside_the_surface_stay_private() {
    let fx = fixture();
    fx.write(".gitignore", ".env\n").write("docs/build.log", "kept\n").commit();
    let token = fx.worker("src");
    let reports = "mkdir coverage; touch run.log junit.xml coverage/index.html src/own.log";
    fx.run(&token, reports).ok().says("stay private to your grant: coverage, run.log");
    assert_eq!(fx.bash("git status --porcelain").stdout, "?? src/own.log\n");
    fx.run(&token, "ls run.log coverage/index.html").ok();
    fx.run(&token, "echo more >> docs/build.log").held("surface");
    fx.run(&token, "touch notes.txt").held("surface");
}
