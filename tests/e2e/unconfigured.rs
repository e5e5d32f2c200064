//! What tools need from around a project, and what a command is told when it misses something.

use portero_tests::{CANARY, Fixture};

use crate::fixture;

const SQL: &str = "import sqlite3, sys; db = sqlite3.connect('dev.db'); print(db.execute(sys.argv[1]).fetchall()); db.commit()";

#[test]
fn reading_a_database_drops_no_private_version_of_it() {
    let fx = fixture();
    fx.write(".gitignore", ".env\ndev.db\n").write("sql.py", SQL).commit();
    fx.bash("python3 sql.py 'pragma journal_mode=wal'; python3 sql.py 'create table t (a)'").ok();
    let token = fx.worker("src");
    fx.run(&token, "python3 sql.py 'insert into t values (7)'").ok();
    fx.bash("python3 sql.py 'select a from t'").ok().prints("[]");
    fx.run(&token, "python3 sql.py 'select a from t'").ok().prints("[(7,)]");
    fx.bash("python3 sql.py 'insert into t values (8)'").ok();
    fx.run(&token, "python3 sql.py 'select a from t'").ok().prints("[(8,)]");
}

#[test]
fn a_work_tree_reads_the_dependencies_that_it_links_to() {
    let mut fx = fixture();
    fx.write(".gitignore", ".env\nnode_modules\nnotes\n").commit();
    fx.write("node_modules/dep/index.js", "shared\n").write("notes/todo", CANARY);
    fx.bash("git worktree add -q ../side && ln -s \"$PWD\"/{node_modules,notes} ../side").ok();
    let main = std::mem::replace(&mut fx.project, fx.root.join("side"));
    let token = fx.worker("src");
    fx.run(&token, "cat node_modules/dep/index.js").ok().prints("shared");
    fx.run(&token, "cat notes/todo").exits(1).lacks(CANARY);
    fx.run(&token, "echo changed > node_modules/dep/index.js");
    assert_eq!(fx.read(main.join("node_modules/dep/index.js")), "shared\n");
}

#[test]
fn toolchains_get_their_settings_without_credentials() {
    let fx = fixture();
    let maven =
        format!("<settings><servers><password>{CANARY}</password></servers><url>kept</url></settings>");
    let files = [
        (".m2/settings.xml", maven),
        (".gradle/gradle.properties", format!("org.gradle.kept=1\nsigning={CANARY}\n")),
        (".bundle/config", format!("BUNDLE_JOBS: \"kept\"\nBUNDLE_GEMS__EXAMPLE__ORG: \"me:{CANARY}\"\n")),
        (".ruby-version", "kept\n".into()),
    ];
    for (file, text) in &files {
        fx.write(fx.home.join(file), text);
    }
    let token = fx.worker("src");
    for (file, _) in files {
        let script = format!("python3 -c 'import os; print(open(os.path.expanduser(\"~/{file}\")).read())'");
        fx.run(&token, &script).ok().prints("kept").lacks(CANARY);
    }
}

#[test]
fn a_failure_on_something_hidden_is_explained() {
    let fx = fixture();
    let data = fx.root.join("data/set.csv");
    fx.write(&data, "rows\n");
    let read = format!("python3 -c 'print(open(\"{}\").read())'", data.display());
    let run = |script: &str| fx.run_with(&["--role", "general"], script);
    run(&read).exits(1).says("paths.readable");
    run("python3 -c 'open(\"src/absent\")'").exits(1).lacks("paths.readable");
    run("python3 -c 'import socket; socket.gethostbyname(\"name.invalid\")'").exits(1).says("network");
    fx.policy(&format!("paths.readable = ['{}']", data.parent().unwrap().display()));
    run(&read).ok().prints("rows");
}

/// A tracked database with one table, and a script that commits to it and is then killed.
fn with_database() -> Fixture {
    let fx = fixture();
    fx.write("sql.py", SQL).write("crash.py", format!("{SQL}; import os; os._exit(0)"));
    fx.bash("python3 sql.py 'pragma journal_mode=wal'; python3 sql.py 'create table t (a)'").ok();
    fx.commit();
    fx
}

#[test]
fn a_private_journal_is_never_replayed_into_a_newer_database() {
    let fx = with_database();
    let token = fx.grant(&["--role", "general"]);
    fx.run(&token, "python3 crash.py 'insert into t values (7)'").ok().says("dev.db-wal");
    assert_eq!(fx.bash("git status --porcelain").stdout, "");
    fx.bash("python3 sql.py 'insert into t values (8)'").ok();
    fx.run(&token, "python3 sql.py 'select a from t'").ok().prints("[(8,)]").says("dev.db-wal");
    fx.bash("python3 sql.py 'select a from t'").ok().prints("[(8,)]");
}

#[test]
fn a_database_that_lands_takes_its_journal_along() {
    let fx = with_database();
    let token = fx.worker("dev.db");
    fx.bash("python3 crash.py 'insert into t values (7)'").ok();
    fx.run(&token, "python3 sql.py 'insert into t values (8)'").ok();
    fx.bash("python3 sql.py 'select a from t'; rm dev.db").ok().prints("[(7,), (8,)]");
    fx.run(&token, "python3 sql.py 'pragma journal_mode=wal'; python3 crash.py 'create table u (a)'").ok();
    fx.bash("python3 sql.py 'select a from u'").ok();
}

#[test]
fn a_virtualenv_that_git_does_not_ignore_stays_private() {
    let fx = fixture();
    let token = fx.grant(&["--role", "general"]);
    fx.run(&token, "pip install tiny").denied("install").says("no virtualenv");
    let own = "python3 -m venv env && env/bin/pip install tiny";
    fx.run(&token, own).denied("install").says("--output env/").lacks("no virtualenv");
    fx.run(&token, "python3 -m venv --without-pip venv").ok();
    fx.run(&token, "venv/bin/python -c 1").ok();
    assert!(!fx.exists("venv"));
}
