//! Work that does not land is kept, or else named.

use portero_tests::finish;
use serde_json::json;

use crate::fixture;

#[test]
fn a_held_requests_by_products_come_back_with_its_approval() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "mkdir build; echo 1 > build/old").ok();
    for install in ["echo 2 > build/new", "echo 3 > build/new; echo 3 > run.log"] {
        let id = fx
            .run(&worker, &format!("{install}; mkdir -p made; touch made/$RANDOM$RANDOM"))
            .held("surface")
            .id();
        let content = &install[5..6];
        fx.run(&worker, "cat build/new; true").ok().lacks(content);
        assert_eq!(fx.portero(&["approve", &id]).ok().stderr, "");
        fx.run(&worker, "cat build/old build/new").ok().prints(&format!("1\n{content}\n"));
    }
    assert!(!fx.exists("build"));
}

#[test]
fn by_products_that_a_later_command_has_outdated_are_named_at_the_approval() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let id = fx.run(&worker, "mkdir build; echo held > build/out; echo 2 > README.md").held("surface").id();
    fx.run(&worker, "mkdir build; echo later > build/out").ok();
    fx.portero(&["approve", &id]).ok().says("outdated or gone: build").says("again");
    fx.run(&worker, "cat build/out").ok().prints("later");
}

#[test]
fn an_overlapping_command_gets_no_unfinished_by_products() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "mkdir build; echo whole > build/out; echo kept > run.log").ok();
    let running = fx.start(&worker, "echo half > build/out; echo 2 > README.md; echo ready; read");
    fx.run(&worker, "cat build/out run.log; true").lacks("half").prints("kept");
    finish(running).exits(126);
    fx.run(&worker, "cat build/out run.log; true").lacks("half").prints("kept");
}

#[test]
fn a_private_file_lands_once_git_no_longer_ignores_it() {
    for (by_worker, by_person) in [
        ("echo '!src/build/' >> .gitignore", "true"),
        ("true", "echo '!build/' > src/.gitignore"),
        ("true", ": > .git/info/exclude"),
    ] {
        let fx = fixture();
        if by_person.contains("exclude") {
            fx.write(".gitignore", ".env\n*.log\n").write(".git/info/exclude", "build/\n");
        }
        let worker = fx.grant(&["--role", "worker", "--surface", "src/", "--surface", ".gitignore"]);
        fx.run(&worker, "mkdir src/build; echo code > src/build/mod.py; touch src/run.log")
            .ok()
            .says("stays private");
        fx.bash(by_person).ok();
        fx.run(&worker, by_worker).ok().says("no longer ignored").says("src/build/mod.py");
        assert_eq!((fx.read("src/build/mod.py"), fx.exists("src/run.log")), ("code\n".into(), false));
        fx.portero(&["diff"]).ok().prints("+code");
    }
}

#[test]
fn close_does_not_drop_a_private_file_that_git_no_longer_ignores() {
    let fx = fixture();
    fx.run(&fx.worker("src/"), "touch src/wanted.log src/other.log").ok();
    fx.write("src/.gitignore", "!wanted.log\n");
    fx.portero(&["close"]).ok().says("src/wanted.log");
    assert!(fx.exists("src/wanted.log") && !fx.exists("src/other.log"));
}

#[test]
fn a_write_into_the_private_home_is_named_once_and_a_cache_is_not() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let quiet = fx.run(&worker, "mkdir -p ~/.cache/tool; touch ~/.cache/tool/x /tmp/scratch").ok();
    assert!(!quiet.stderr.contains("outside") && quiet.report["outside"].is_null(), "{quiet:#?}");
    for _ in 0..2 {
        let outcome =
            fx.run(&worker, "mkdir -p ~/notes; echo work >> ~/notes/cache.md").ok().says("notes/cache.md");
        assert_eq!(outcome.report["outside"], json!([fx.home.join("notes/cache.md")]));
        assert!(fx.run(&worker, "cat ~/notes/cache.md").ok().report["outside"].is_null());
    }
}

#[test]
fn a_write_beside_the_workspace_fails_or_is_named() {
    let fx = fixture();
    let outcome = fx.run(&fx.worker("src/"), "mkdir ../sibling && echo work > ../sibling/new.py");
    assert!(outcome.code != 0 || outcome.stderr.contains("sibling/new.py"), "{outcome:#?}");
    assert!(!fx.exists("../sibling"));
}

#[test]
fn a_held_request_names_what_its_approval_will_not_land() {
    let fx = fixture();
    fx.write("src/own.log", "old");
    let held =
        fx.run_with(&["--role", "worker", "--surface", "src/"], "echo 2 > README.md; echo new > src/own.log");
    let id = held.held("surface").says("stays private to your grant: src/own.log").id();
    fx.portero(&["approve", &id]).ok().says("src/own.log");
}
