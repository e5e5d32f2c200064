//! `write` and `edit`.

use std::fs::File;

use portero_tests::{CANARY, snapshot};
use serde_json::json;

use super::client::Client;
use crate::fixture;

#[test]
fn a_write_is_an_operation_like_a_commands() {
    let fx = fixture();
    fx.bash("chmod 750 src/a.py; ln src/a.py ../other-name").ok();
    let mut client = Client::worker(&fx, "src");
    client.write("src/new dir/it's.py", "/tmp/x $HOME \0 é").ok().says("landed");
    assert_eq!(fx.read("src/new dir/it's.py"), "/tmp/x $HOME \0 é");
    let edit = client.edit(fx.project.join("src/a.py").to_str().unwrap(), "1", "2").ok();
    assert_eq!(fx.bash("stat -c %a src/a.py; cat src/a.py ../other-name").stdout, "750\nA = 2\nA = 1\n");
    client.write("src/a.py", "A = 2\n").ok().says("unchanged");

    let record = fx.ledger().into_iter().rfind(|record| record["id"] == edit.id()).unwrap();
    assert_eq!((&record["tool"], &record["changes"][0]["path"]), (&json!("edit"), &json!("src/a.py")));
    fx.portero(&["diff", edit.id()]).ok().prints("+A = 2");
    fx.portero(&["undo", "--request", edit.id()]).ok();
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn an_edit_needs_one_match_and_keeps_line_endings() {
    let fx = fixture();
    fx.write("src/dos.txt", b"x\r\ny\r\nx\r\n\xe9\r\n").write("src/mixed.txt", "a\nb\nc\r\n");
    let (before, mut client) = (snapshot(&fx.project), Client::worker(&fx, "src"));
    client.edit("src/dos.txt", "x", "z").fails("2 times");
    client.edit("src/dos.txt", "q", "z").fails("is not there");
    client.edit("src/dos.txt", "", "z").fails("empty");
    client.edit("src/absent/file", "x", "z").fails("No such file");
    client.write("src", "x").fails("not a regular file");
    client.write("src/dir/", "x").fails("not the path of a file");
    client.write("src/a.py/x", "x").fails("Nothing was changed");
    assert_eq!(snapshot(&fx.project), before);

    client.edit("src/dos.txt", "x\ny", "x\n1\ny").ok();
    client.edit("src/dos.txt", "\ny", "\n2\ny").ok();
    client.call("edit", json!({"path": "src/dos.txt", "old": "x", "new": "z", "replace_all": true})).ok();
    assert_eq!(std::fs::read(fx.project.join("src/dos.txt")).unwrap(), b"z\r\n1\r\n2\r\ny\r\nz\r\n\xe9\r\n");
    client.edit("src/mixed.txt", "a", "a\n1").ok();
    assert_eq!(fx.read("src/mixed.txt"), "a\n1\nb\nc\r\n");
}

#[test]
fn edits_that_are_sent_at_once_all_land_in_order() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let edit = |n: u32| json!({"path": "src/a.py", "old": format!("= {n}"), "new": format!("= {}", n + 1)});
    let edits: Vec<_> = (1..9).map(|n| client.begin("edit", edit(n))).collect();
    client.run("cat src/a.py").ok().says("A = 9");
    for id in edits {
        client.answer(id).ok();
    }
    assert_eq!(fx.read("src/a.py"), "A = 9\n");
}

#[test]
fn the_surface_and_protected_paths_hold_also_through_symlinks() {
    let fx = fixture();
    fx.write(fx.home.join("notes"), "notes\n").write("portero.toml", "");
    fx.bash("cd src; ln -s ../README.md up; ln -s ../../home/notes out; ln -s ../portero.toml policy; ln -s b.py in")
        .ok();
    let (before, mut client) = (snapshot(&fx.project), Client::worker(&fx, "src"));
    for path in ["README.md", "src/../README.md", "src/up", "elsewhere/new"] {
        client.write(path, "x").held("surface");
    }
    for path in ["src/out", "../home/notes", "../home/new"] {
        client.write(path, "x").denied("workspace");
    }
    for path in ["portero.toml", "src/policy", ".git/config", ".git/hooks/pre-commit", "src/.env"] {
        client.write(path, "x").denied("protected");
    }
    client.write("src/AGENTS.md", "x").held("steering");
    assert_eq!((snapshot(&fx.project), fx.read(fx.home.join("notes"))), (before, "notes\n".into()));
    client.write("src/in", "B = 2\n").ok();
    assert_eq!(fx.bash("readlink src/in; cat src/b.py").stdout, "b.py\nB = 2\n");
}

#[test]
fn an_edit_tells_nothing_of_what_may_not_be_read() {
    let fx = fixture();
    fx.write("docs/feature.md", format!("# Feature\n\n## Log\n{CANARY}\n"));
    fx.write(".npmrc", format!("//registry.example/:_authToken={CANARY}\n"));
    fx.bash(&format!("git remote add origin https://me:{CANARY}@example.org/x")).ok();
    fx.bash("ln -s ../.env src/link; ln .env src/twin; ln docs/feature.md docs/twin.md").ok();
    let before = snapshot(&fx.project);
    let mut client = Client::start(&fx, &["--role", "worker", "--surface", ".", "--doc", "docs/feature.md"]);
    for path in [".env", "src/link", "src/twin", ".npmrc", ".git/config", "docs/feature.md", "docs/twin.md"] {
        let [right, wrong] = [CANARY, "no such text"].map(|guess| {
            let answer = client.edit(path, guess, "x").fails("denied");
            answer.text.replace(answer.id(), "")
        });
        assert_eq!(right, wrong);
    }
    assert_eq!(snapshot(&fx.project), before);
    client.edit("docs/guide.md", "guide", "x").ok();
}

#[test]
fn ignored_files_and_an_own_dotenv_stay_private() {
    let fx = fixture();
    fx.write(".env.example", "TOKEN=example\n");
    let mut client = Client::worker(&fx, "src");
    client.write("build/out.txt", "one\n").ok().says("private");
    client.edit("build/out.txt", "one", "two").ok().says("private");
    client.run("cat build/out.txt").ok().says("two");
    client.run("cp .env.example .env").ok();
    client.edit(".env", "example", "mine").ok().says("private");
    client.call("read", json!({"path": ".env"})).ok().says("TOKEN=mine");
    assert!(!fx.exists("build") && fx.read(".env").contains(CANARY));

    Client::start(&fx, &["--role", "worker", "--output", "build"]).write("build/out.txt", "three\n").ok();
    assert_eq!(fx.read("build/out.txt"), "three\n");
}

#[test]
fn a_verifier_writes_to_its_copy_and_a_reader_to_nothing() {
    let fx = fixture();
    let before = snapshot(&fx.project);
    let mut verifier = Client::start(&fx, &["--role", "verifier", "--check", "grep -q 3 src/a.py"]);
    verifier.edit("src/a.py", "1", "2").ok().says("in your copy");
    verifier.edit("src/a.py", "1", "3").fails("is not there");
    verifier.edit("src/a.py", "2", "3").ok();
    verifier.write("probes/new.py", "probe\n").ok();
    verifier.call("read", json!({"path": "probes/new.py"})).ok().says("probe");
    verifier.run("grep -q 3 src/a.py").ok().says("edited copy").says("exit code 0");
    for role in ["explorer", "reader"] {
        let mut client = Client::start(&fx, &["--role", role]);
        client.write("build/x", "x").denied("role");
        client.edit("src/a.py", "1", "2").denied("role");
    }
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn a_file_in_use_is_held() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let open = File::options().append(true).open(fx.project.join("src/a.py")).unwrap();
    client.edit("src/a.py", "1", "2").held("in-use");
    drop(open);
    client.edit("src/a.py", "1", "2").ok();
}

#[test]
fn a_held_edit_does_not_overwrite_a_persons_later_one() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let held = client.edit("README.md", "demo", "ours").held("surface");
    fx.write("README.md", "# mine\n");
    fx.portero(&["approve", held.id()]).exits(126);
    assert_eq!(fx.read("README.md"), "# mine\n");
}

#[test]
fn edits_count_toward_the_correction_limit() {
    let fx = fixture();
    let check = "grep -q never src/a.py";
    let mut client = Client::start(&fx, &["--role", "worker", "--surface", "src", "--check", check]);
    for attempt in 1..=3 {
        client.write("src/a.py", &format!("attempt {attempt}\n")).ok();
        client.run(check).ok().says("exit code 1");
    }
    client.write("src/a.py", "one more\n").held("corrections");
    assert_eq!(fx.read("src/a.py"), "attempt 3\n");
}

#[test]
fn a_write_that_is_cut_short_lands_nothing() {
    let fx = fixture();
    fx.policy("[limits]\ndisk_mb = 1\n");
    let mut client = Client::worker(&fx, "src");
    client.write("src/a.py", &"x".repeat(2 << 20)).fails("Nothing landed");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
    client.write("src/a.py", "A = 2\n").ok();
}
