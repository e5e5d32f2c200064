//! What a command sees: the workspace as it is now, plus its grant's own changes.

use portero_tests::{finish, snapshot};

use crate::fixture;

const LIST: &str = "find . -name .git -prune -o ! -name .env -printf '%p %m %y %l\\n' | sort; cat src/*.py";

#[test]
fn a_command_sees_the_workspace_as_it_is_now() {
    for watches in ["100000", "2"] {
        let mut fx = fixture();
        fx.set("PORTERO_MAX_WATCHES", watches);
        let worker = fx.worker("src/");
        for edit in [
            "true",
            "echo 'A = 2' > src/a.py",
            "echo 'A = 3' > new; mv new src/a.py",
            "mkdir -p deep/er/still; touch deep/er/still/file",
            "mv deep docs/moved; touch docs/moved/er/more",
            "chmod 750 docs src; chmod 600 README.md",
            "rm -r docs; ln -s src docs",
            "rm docs README.md; mkdir README.md",
            "ln src/b.py twin; echo 'B = 2' > twin",
            "git init -q inner",
            "touch inner/file; git -C inner add file",
            "git -C inner -c user.name=t -c user.email=t@example.org -c maintenance.auto=false commit -qm one",
        ] {
            fx.bash(edit).ok();
            let look = format!("{LIST}; git -C inner ls-files; git -C inner log --oneline; true");
            assert_eq!(fx.run(&worker, &look).ok().stdout, fx.bash(&look).stdout, "after {edit}");
        }
    }
}

#[test]
fn a_mount_that_serves_the_next_command_carries_nothing_over() {
    let fx = fixture();
    let worker = fx.worker("src/");
    for passing in ["true", "chmod 700 .", "touch new; mv new /tmp", "touch README.md", "touch stray"] {
        fx.run(&worker, "test ! -e absent").ok();
        fx.run(&worker, passing);
        assert_eq!(fx.run(&worker, LIST).ok().stdout, fx.bash(LIST).stdout, "after {passing}");
    }
    let fx = fx.on_tier("overlay");
    fx.run(&worker, "python3 -c 'import os; os.setxattr(\".\", \"user.left\", b\"1\")'").ok();
    fx.run(&worker, "python3 -c 'import os; print(os.listxattr(\".\"))'").ok().prints("[]");
    fx.run(&worker, "touch -d 2001-01-01 .").ok();
    fx.run(&worker, "stat -c %y .").ok().lacks("2001-01-01");
    fx.write("absent", "");
    fx.run(&worker, "test -e absent").ok();
}

#[test]
fn grants_that_last_for_one_command_share_nothing() {
    let fx = fixture();
    for name in ["first", "second"] {
        fx.write(fx.home.join(".gitconfig"), format!("[user]\nname = {name}\n"));
        fx.run_with(&["--role", "reader"], "git config user.name").ok().prints(name);
    }
    for _ in 0..3 {
        fx.run_with(
            &["--role", "verifier"],
            "set -C; for file in ~/left ${TMPDIR:-/tmp}/left left; do echo > $file || exit; done",
        )
        .ok();
    }
}

#[test]
fn a_workspace_that_was_made_anew_is_the_one_that_commands_see() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "true").ok();
    fx.bash("cd ..; mv project old; cp -a old project; echo new > project/src/a.py").ok();
    fx.run(&worker, "cat src/a.py; git status --short; echo x > src/c.py").ok().prints("new\n M src/a.py");
    assert!(fx.exists("src/c.py"));
}

#[test]
fn a_verifiers_copy_lasts_and_never_reaches_the_workspace() {
    let fx = fixture();
    let (verifier, before) = (fx.grant(&["--role", "verifier"]), snapshot(&fx.project));
    fx.run(&verifier, "echo probe > probe.txt; echo 'A = 9' > src/a.py; mv docs/guide.md moved").ok();
    fx.run(&verifier, "python3 -c 'import os, shutil; shutil.rmtree(\"tests\"); os.mkdir(\"tests\")'").ok();
    fx.run_with(&["--grant", &verifier, "--timeout", "0.1"], "sleep 600").exits(124);
    let look = "cat probe.txt src/a.py; ls docs tests";
    assert_eq!(fx.run(&verifier, look).ok().stdout, "probe\nA = 9\ndocs:\n\ntests:\n");
    assert_eq!(snapshot(&fx.project), before);

    fx.write("src/a.py", "A = 2\n").write("tests/test_a.py", "");
    let seen = fx.run(&verifier, look).ok().says("the workspace has changed src/a.py, tests/test_a.py");
    assert_eq!(seen.stdout, "probe\nA = 2\ndocs:\n\ntests:\ntest_a.py\n");
}

#[test]
fn an_overlays_private_changes_outlive_a_restart_and_their_loss_is_announced() {
    let fx = fixture().on_tier("overlay");
    let verifier = fx.grant(&["--role", "verifier"]);
    fx.run(&verifier, "echo ours | tee src/a.py src/b.py").ok();
    fx.portero(&["daemon", "stop"]).ok();
    fx.write("src/b.py", "theirs\n");
    assert_eq!(fx.run(&verifier, "cat src/*.py").ok().says("changed src/b.py").stdout, "ours\ntheirs\n");
    fx.kill_daemon();
    assert_eq!(fx.run(&verifier, "cat src/a.py").ok().says("private changes are gone").stdout, "A = 1\n");
}

#[test]
fn requests_of_one_grant_may_overlap() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "mkdir build; echo 1 > build/a").ok();
    // What the short one keeps is pushed into the long one's view, a moment after it has ended.
    let wait = "until grep 2 build/a || ((SECONDS > 120)); do sleep 0.01; done";
    let long = fx.start(&worker, &format!("echo started; read -r; {wait}; echo long > src/long.py"));
    fx.run(&worker, "cat build/a && echo 2 > build/a && echo short > src/short.py").ok().prints("1");
    finish(long).ok().prints("2");
    assert_eq!(fx.run(&worker, "cat build/a src/long.py src/short.py").ok().stdout, "2\nlong\nshort\n");
}

#[test]
fn a_lower_tier_is_announced_and_recorded_and_policy_can_refuse_it() {
    for tier in ["copy", "landlock"] {
        let fx = fixture().on_tier(tier);
        let worker = fx.worker("src/");
        let first = fx.run(&worker, "true").ok().says(&format!("the {tier} tier"));
        assert_eq!(first.report["tier"], tier);
        assert_eq!(first.stderr.contains("ports are shared"), tier == "landlock");
        assert_eq!(fx.ledger().last().unwrap()["tier"], tier);
        fx.policy("minimum_tier = \"overlay\"\n");
        fx.run(&worker, "touch src/c.py").exits(125).says("minimum tier");
        assert!(!fx.exists("src/c.py"));
        assert_eq!(fx.on_tier("overlay").run(&worker, "true").ok().lacks("tier").report["tier"], "overlay");
    }
}

#[test]
fn a_mount_inside_the_workspace_gets_the_copy_tier_and_hides_its_secrets() {
    let fx = fixture().on_tier("overlay");
    let script = format!(
        "set -e; P={}; export PORTERO_GRANT=$($P grant --role worker --surface docs/); trap '$P daemon stop' EXIT
         $P -c true; mount -t tmpfs none docs; echo mounted > docs/file; echo hidden > docs/.env
         $P -c 'ls -A docs; grep -r hidden docs; echo edited > docs/file'; cat docs/file",
        fx.binary.display()
    );
    let mut unshare = fx.program("unshare");
    unshare.arg("--mount").args((!portero_tests::is_root()).then_some("--map-root-user"));
    let outcome = portero_tests::Outcome::from(unshare.args(["bash", "-c", &script]).output().unwrap());
    assert_eq!(outcome.ok().says("the copy tier").says("is a mount").stdout, ".env\nfile\nedited\n");
}

#[test]
fn the_workspace_is_found_through_links_and_never_too_wide() {
    let fx = fixture();
    let run = |place: &str| {
        fx.bash(&format!("{place}; {} run --role worker --surface '**' -c 'touch new'", fx.binary.display()))
    };
    run("ln -s project ../link; cd ../link/src").ok();
    assert!(fx.exists("src/new"));
    run("cd ~").exits(2).says("home folder");
    run("cd /").exits(2).says("refused");
    run("cd ..").exits(2);
    run("git init -q ~; mkdir ~/plain; cd ~/plain").ok();
    fx.portero(&["run", "--workspace", "missing", "--role", "reader", "-c", "ls"]).exits(2).says("missing");
    fx.portero(&["run", "--workspace", "docs", "--role", "reader", "-c", "ls"]).ok().prints("guide.md");
}

#[test]
fn a_repository_inside_the_workspace_has_ignore_rules_of_its_own() {
    let fx = fixture();
    fx.write("vendor/.gitignore", "made\n")
        .write("vendor/kept.log", "1\n")
        .bash("cd vendor; git init -q; git add .")
        .ok();
    let worker = fx.worker("src/");
    fx.run(&worker, "touch vendor/made vendor/kept.log; git -C vendor diff").ok();
    fx.run(&worker, "echo 2 > vendor/kept.log").held("surface");
}

#[test]
fn a_held_command_costs_a_copy_only_the_by_products_that_it_rewrote() {
    let fx = fixture().on_tier("landlock");
    let worker = fx.worker("src/");
    fx.run(&worker, "mkdir build; echo 1 > build/lib").ok();
    fx.run(&worker, "mkdir -p build/cache/a; touch build/cache/a/b stray").held("surface");
    assert_eq!(fx.run(&worker, "find build").ok().lacks("private").stdout, "build\nbuild/lib\n");
    fx.run(&worker, "touch build/another stray; echo 2 > build/lib").held("surface");
    fx.run(&worker, "test -e build").exits(1).says("your private build went");
}
