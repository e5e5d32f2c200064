//! Landing beside a person, git and other programs.

use std::fs::File;
use std::io::Write;

use portero_tests::{finish, is_root};

use crate::fixture;

/// Like a bare command, it may see a directory half way through being swapped, and then tries again.
const APPEND: &str = "cat src/a.py > /tmp/seen; echo ready; read; until (cat /tmp/seen; echo worker) > src/a.py; do sleep 0.1; done";

#[test]
fn an_edit_during_the_command_is_a_conflict_however_it_was_made() {
    for watches in ["100000", "1"] {
        for edit in [
            "echo person >> ~/other-name",
            "cp -a src ~/twin; echo person >> ~/twin/a.py; mv src ~/away; mv ~/twin src",
            "mv src ~/away; mv ~/prepared src",
            "cd ..; mv project away; cp -a away project; echo person >> project/src/a.py",
        ] {
            let mut fx = fixture();
            fx.set("PORTERO_MAX_WATCHES", watches);
            fx.bash("cp -a src ~/prepared; echo person >> ~/prepared/a.py; ln src/a.py ~/other-name").ok();
            let worker = fx.worker("src/");
            let running = fx.start(&worker, APPEND);
            fx.bash(&format!("set -e; {edit}")).ok();
            let outcome = finish(running);
            assert!(
                outcome.code == 126 && outcome.stderr.contains("rule conflict"),
                "{edit}, {watches}: {outcome:#?}"
            );
            assert_eq!(fx.read("src/a.py"), "A = 1\nperson\n");
            finish(fx.start(&worker, APPEND)).ok();
            assert_eq!(fx.read("src/a.py"), "A = 1\nperson\nworker\n");
        }
    }
}

#[test]
fn an_earlier_edit_through_another_name_is_never_overwritten_from_a_stale_view() {
    let fx = fixture();
    fx.bash("ln src/a.py ~/other-name").ok();
    let worker = fx.worker("src/");
    fx.run(&worker, "cat src/a.py").ok();
    fx.bash("echo person >> ~/other-name").ok();
    assert!((0..2).any(|_| fx.run(&worker, "echo worker >> src/a.py").code == 0));
    assert_eq!(fx.read("src/a.py"), "A = 1\nperson\nworker\n");
}

#[test]
fn a_file_that_another_process_writes_to_is_held_until_that_has_closed_it() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let (_reader, writer) = (
        File::open(fx.project.join("src/b.py")),
        File::options().append(true).open(fx.project.join("src/a.py")),
    );
    fx.run(&worker, "echo 2 > src/b.py").ok();
    let id = fx.run(&worker, "echo 2 > src/a.py").held("in-use").id();
    fx.portero(&["approve", &id]).exits(126).says("rule in-use");
    drop(writer);
    fx.portero(&["approve", &id]).ok();
    let mut writer = File::options().append(true).open(fx.project.join("src/a.py")).unwrap();
    fx.portero(&["undo"]).exits(126).says("rule in-use");
    writer.write_all(b"3\n").unwrap();
    assert_eq!(fx.read("src/a.py"), "2\n3\n");
}

#[test]
fn git_sees_nothing_of_a_landing_that_is_under_way() {
    for step in 2..6 {
        let mut fx = fixture();
        fx.set("PORTERO_FAULT", format!("kill:{step}"));
        fx.run(&fx.worker("src/"), "echo 2 > src/a.py; echo 2 > src/b.py").exits(125);
        fx.bash("ls -d .git/.portero-landing-*").ok();
        fx.bash("git add -A; git clean -fdx -e .env; git status --short --ignored").ok().lacks("portero");
        fx.env.remove("PORTERO_FAULT");
        portero_tests::wait_until("a daemon serves", || fx.portero(&["daemon", "start"]).code == 0);
        assert_eq!(fx.read("src/a.py") + &fx.read("src/b.py"), "A = 1\nB = 1\n");
    }
}

#[test]
fn an_approved_rename_carries_the_ignored_files_along() {
    let fx = fixture();
    fx.write("src/app/m.py", "").write("src/app/dev.log", "precious").write("src/app/build/out", "built");
    let worker = fx.worker("src/");
    let id = fx
        .run(&worker, "mv src/app src/core; mv src/b.py src/b.log; echo new > src/other.log")
        .held("delete")
        .id();
    fx.portero(&["approve", &id]).ok();
    assert_eq!(
        ["core/dev.log", "core/build/out", "b.log"].map(|path| fx.read(format!("src/{path}"))),
        ["precious", "built", "B = 1\n"]
    );
    assert!(!fx.exists("src/app") && !fx.exists("src/other.log"));
}

#[test]
fn a_new_file_inherits_its_directorys_group_although_it_is_staged_elsewhere() {
    let fx = fixture();
    // Only root is sure to have a second group to give.
    let group = if is_root() { "12345" } else { "$(id -g)" };
    fx.bash(&format!("chgrp {group} src; chmod g+s src")).ok();
    fx.run(&fx.worker("src/"), "mkdir src/new; touch src/new/file").ok();
    fx.bash("test \"$(stat -c %g src src/new src/new/file | uniq | wc -l)\" = 1 && test -g src/new").ok();
}

#[test]
fn a_command_that_ends_cleanly_on_a_signal_does_not_exit_0() {
    let fx = fixture();
    let running =
        fx.start(&fx.worker("src/"), "trap 'exit 0' TERM; echo 2 > src/a.py; echo ready; sleep 60 & wait");
    fx.bash(&format!("kill {}", running.id())).ok();
    portero_tests::Outcome::from(running.wait_with_output().unwrap()).exits(143).says("Nothing landed");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn a_directory_that_is_renamed_to_an_ignored_name_lands_there() {
    for to in ["src/build", "build/old"] {
        let fx = fixture();
        fx.write("src/old/notes", "precious").write("src/old/sub/empty", "").write("build/other", "");
        let id =
            fx.run(&fx.worker("src/"), &format!("mv src/old {to}; touch build/private")).held("delete").id();
        fx.portero(&["approve", &id]).ok();
        assert_eq!(fx.read(format!("{to}/notes")), "precious");
        assert!(fx.exists(format!("{to}/sub/empty")) && !fx.exists("build/private"));
    }
}

#[test]
fn workers_that_make_the_same_directory_at_once_both_land() {
    let fx = fixture();
    let workers = ["a", "b"].map(|name| (name, fx.worker(&format!("src/*/sub/{name}.txt"))));
    for round in 0..10 {
        let script =
            |name| format!("mkdir -p src/{round}/sub; touch src/{round}/sub/{name}.txt; echo ready; read");
        let running = workers.each_ref().map(|(name, token)| fx.start(token, &script(name)));
        std::thread::scope(|scope| {
            running.map(|one| scope.spawn(|| finish(one).ok())).map(|thread| thread.join().unwrap())
        });
        assert!(fx.exists(format!("src/{round}/sub/a.txt")) && fx.exists(format!("src/{round}/sub/b.txt")));
    }
}
