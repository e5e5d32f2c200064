//! What lands, what is held, and what stays private.

use std::fs;
use std::os::unix::fs::MetadataExt;

use portero_tests::{finish, snapshot};
use serde_json::json;

use crate::{BINARY, Fixture, fixture};

#[test]
fn changes_inside_the_surface_land_whatever_the_exit_code() {
    let fx = fixture();
    let worker = fx.worker("src/**/*.py");
    let ran =
        fx.run(&worker, "echo 'A = 2' > src/a.py; mkdir src/new; echo C > src/new/c.py; exit 3").exits(3);
    let changes = json!([
        {"path": "src/a.py", "kind": "modified"},
        {"path": "src/new", "kind": "created", "folder": true},
        {"path": "src/new/c.py", "kind": "created"},
    ]);
    assert_eq!(ran.report["changes"], changes);
    assert_eq!((fx.read("src/a.py"), fx.read("src/new/c.py")), ("A = 2\n".into(), "C\n".into()));
    assert_eq!(fx.run(&worker, "cat src/a.py").ok().stdout, "A = 2\n");
}

#[test]
fn one_stray_change_holds_them_all_with_their_by_products() {
    let fx = fixture();
    let (worker, before) = (fx.worker("src/**/*.py"), snapshot(&fx.project));
    let strays = [
        ("echo x >> README.md", "surface"),
        ("mkdir elsewhere", "surface"),
        ("chmod 700 docs", "surface"),
        ("mv src/b.py src/c.py", "delete"),
        ("python3 -c 'import os; os.remove(\"src/b.py\"); os.mkdir(\"src/b.py\")'", "delete"),
        ("chmod u+s src/b.py", "setuid"),
        ("python3 -c 'import os; os.mkfifo(\"src/pipe.py\")'", "special"),
        ("ln -s /etc/hostname src/out.py", "link"),
        ("ln -s ../../project/../home src/up.py", "link"),
        ("ln -s .. src/dot.py; ln -s dot.py/.. src/chain.py", "link"),
        ("ln -s ../.git/config src/git.py", "link"),
        ("python3 -c 'open(\"src/portero.\" + \"toml\", \"w\")'", "protected"),
    ];
    for (stray, rule) in strays {
        fx.run(&worker, &format!("echo x >> src/a.py; mkdir build; {stray}"))
            .held(rule)
            .says("Nothing was changed");
        assert_eq!(snapshot(&fx.project), before, "{stray}");
        fx.run(&worker, "test ! -e build && git diff --quiet").ok();
    }
    fx.run(&worker, "ln -s a.py src/near.py; chmod +x src/b.py").ok();
    assert_eq!(fx.read("src/near.py"), "A = 1\n");
}

#[test]
fn a_command_cannot_ignore_its_own_strays() {
    let fx = fixture();
    let worker = fx.worker(".gitignore");
    fx.run(&worker, "echo stray >> .gitignore; touch stray").held("surface").says("stray");
    fx.run(&worker, "touch docs/CACHEDIR.TAG; echo x >> docs/guide.md").held("surface");
    fx.run(&worker, "echo stray >> .gitignore").ok();
}

#[test]
fn a_tracked_file_is_no_by_product_though_git_ignores_its_name() {
    let fx = fixture();
    fx.write("build/keep.txt", "kept\n").bash("git add -f build/keep.txt").ok();
    let worker = fx.worker("src/");
    fx.run(&worker, "echo x >> build/keep.txt").held("surface");
    assert_eq!(fx.run(&worker, "echo x > build/new.txt").ok().report["private"], json!(["build/new.txt"]));
}

#[test]
fn an_edit_made_while_the_command_ran_is_never_overwritten() {
    for watches in ["100000", "0"] {
        let mut fx = fixture();
        fx.set("PORTERO_MAX_WATCHES", watches);
        let worker = fx.worker("src/");
        for theirs in ["echo theirs > src/a.py", "rm src/a.py", "echo theirs > src/a.py"] {
            let command =
                fx.start(&worker, "echo ours > src/a.py; echo ours > src/b.py; echo started; read -r");
            fx.bash(theirs).ok();
            let after_theirs = snapshot(&fx.project);
            finish(command).exits(126).says("src/a.py was changed by someone else");
            assert_eq!(snapshot(&fx.project), after_theirs);
        }
        let command = fx.start(&worker, "echo ours > src/a.py; echo started; read -r");
        fx.write("src/b.py", "theirs\n");
        finish(command).ok();
        assert_eq!(fx.read("src/a.py") + &fx.read("src/b.py"), "ours\ntheirs\n");
    }
}

#[test]
fn landing_follows_no_link_that_replaced_a_folder() {
    let fx = fixture();
    let command = fx.start(&fx.worker("src/"), "echo x > src/new.py; echo started; read -r");
    fx.bash("mv src old && ln -s ~ src").ok();
    finish(command).exits(126);
    assert!(snapshot(&fx.home).is_empty());
}

#[test]
fn an_edit_reaches_no_other_name_of_the_file() {
    let fx = fixture();
    fx.bash("ln src/a.py docs/twin && ln src/a.py ~/twin").ok();
    fx.run(&fx.worker("src/"), "echo 'A = 2' > src/a.py").ok();
    assert_eq!(fx.bash("cat src/a.py docs/twin ~/twin").stdout, "A = 2\nA = 1\nA = 1\n");
}

#[test]
fn what_lands_has_the_current_time_and_none_of_the_commands_attributes() {
    let fx = fixture();
    let set = |name| format!("python3 -c 'import os; os.setxattr(\"src/a.py\", \"user.{name}\", b\"1\")'");
    fx.bash(&set("theirs")).ok();
    fx.run(&fx.worker("src/"), &format!("echo x >> src/a.py; {}; touch -d 2001-01-01 src/a.py", set("ours")))
        .ok();
    assert!(fx.project.join("src/a.py").metadata().unwrap().mtime() > 1_700_000_000);
    assert_eq!(
        fx.bash("python3 -c 'import os; print(os.listxattr(\"src/a.py\"))'").stdout,
        "['user.theirs']\n"
    );
}

#[test]
fn odd_names_land_as_they_are() {
    let (fx, bare) = (fixture(), fixture());
    let script = r#"cd src; for name in $'a\nb' $'\xff\xfe' '-rf' ' ' '*' 'a,b:c\d' $'\e[2J'; do echo x > "./$name"; done"#;
    fx.run(&fx.worker("src/"), script).ok();
    bare.bash(script).ok();
    assert_eq!(snapshot(&fx.project), snapshot(&bare.project));
    fx.run_with(&["--role", "worker", "--surface", "docs/"], r"echo y > $'src/\e[2J'")
        .held("surface")
        .lacks("\x1b");
}

#[test]
fn files_and_folders_without_permissions_land_and_can_be_edited() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(
        &worker,
        "mkdir src/d; echo 1 > src/d/f; echo 1 > src/locked; chmod 0 src/locked; chmod 555 src/d",
    )
    .ok();
    fx.run(&worker, "echo 2 > src/d/f").ok();
    assert_eq!(fx.bash("stat -c %a src/d src/locked; cat src/d/f").stdout, "555\n0\n2\n");
    fx.run(&worker, "mkdir -p build/x; echo 3 > build/x/f; chmod 500 build/x build").ok();
    fx.run(&worker, "echo 4 >> build/x/f").ok();
    assert_eq!(fx.run(&worker, "stat -c %a build; cat build/x/f").ok().stdout, "500\n3\n4\n");
}

#[test]
fn by_products_stay_private_until_the_workspace_changes_them() {
    let fx = fixture();
    let (worker, other) = (fx.worker("src/"), fx.worker("docs/"));
    let built =
        fx.run(&worker, "mkdir -p build/o src/__pycache__; echo 1 > build/o/a; touch src/__pycache__/a.pyc");
    assert_eq!(built.ok().report["private"], json!(["build", "src/__pycache__"]));
    fx.run(&worker, "echo 2 > build/o/b").ok();
    assert_eq!(fx.run(&worker, "cat build/o/*").ok().stdout, "1\n2\n");
    fx.run(&other, "test ! -e build").ok();
    assert!(!fx.exists("build"));

    fx.write("build/theirs", "3\n");
    fx.run(&worker, "ls build").ok().prints("theirs").says("the workspace has changed build");
    fx.run(&worker, "test ! -e build/o && test -e src/__pycache__/a.pyc").ok().lacks("has changed");
    fs::remove_dir_all(fx.project.join("src")).unwrap();
    fx.run(&worker, "test ! -e src").ok();
}

#[test]
fn a_by_product_beside_a_new_folder_outlives_its_landing() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "mkdir -p src/new/__pycache__; touch src/new/c.py src/new/__pycache__/c.pyc").ok();
    fx.run(&worker, "test -e src/new/__pycache__/c.pyc").ok().lacks("has changed");
    assert!(fx.exists("src/new/c.py") && !fx.exists("src/new/__pycache__"));
}

#[test]
fn ignored_files_land_only_when_the_parent_names_them() {
    let fx = fixture();
    fx.write("src/notes.log", "theirs\n");
    let script = "mkdir -p build; echo 1 > build/a; echo 2 > build/b; echo ours > src/notes.log";
    let with = |flags: &[&str]| fx.run_with(&[&["--role", "worker"], flags].concat(), script).ok();
    with(&["--surface", "**"]).says("stays private to your grant: src/notes.log");
    assert!(!fx.exists("build") && fx.read("src/notes.log") == "theirs\n");
    with(&["--surface", "docs/", "--output", "build/a"]);
    assert!(fx.exists("build/a") && !fx.exists("build/b"));
    with(&["--surface", "build/", "--surface", "src/*.log"]);
    assert_eq!(fx.read("build/b") + &fx.read("src/notes.log"), "2\nours\n");
}

#[test]
fn an_output_may_be_cleared_and_keeps_protected_names_private() {
    let fx = fixture();
    fx.write("build/old", "old\n");
    let worker = fx.grant(&["--role", "worker", "--surface", "src/", "--output", "build/", "--allow", "*"]);
    let script = "import os; os.remove('build/old'); [open('build/' + n, 'w') for n in ('new', '.e' + 'nv')]";
    fx.run(&worker, &format!("python3 -c \"{script}\"")).ok();
    assert_eq!(fx.bash("ls -A build").stdout, "new\n");
}

#[test]
fn a_cache_that_tags_itself_is_a_by_product_without_git() {
    let fx = Fixture::empty(BINARY);
    let worker = fx.worker("src/");
    assert_eq!(
        fx.run(&worker, "mkdir made; touch made/CACHEDIR.TAG").ok().report["private"],
        json!(["made"])
    );
    fx.run(&worker, "mkdir other; touch other/file").held("surface");
}

#[test]
fn what_patch_and_coverage_tools_leave_behind_causes_no_hold() {
    let fx = fixture();
    fx.write("src/a.py", "# moved\nA = 1\n");
    let worker = fx.worker("src/a.py");
    let patch = "patch src/a.py <<'END'\n@@ -1 +1 @@\n-A = 1\n+A = 2\nEND";
    assert_eq!(fx.run(&worker, patch).ok().report["private"], json!(["src/a.py.orig"]));
    assert_eq!(fx.read("src/a.py"), "# moved\nA = 2\n");
    fx.run(&worker, patch).exits(1);
    fx.run(&worker, "cat src/a.py.rej").ok().prints("+A = 2");
    fx.run(&worker, "mkdir htmlcov; touch htmlcov/index.html coverage.xml junit.xml").ok();
    assert_eq!(fx.bash("git status --short").stdout, " M src/a.py\n");
    fx.run(&worker, "touch tests/data.xml").held("surface");
}

#[test]
fn settings_are_protected_through_links() {
    let fx = fixture();
    fx.write("config/settings.json", "{}").write("config/other.json", "{}").bash("ln -s config .claude").ok();
    let worker = fx.worker("**");
    fx.run(&worker, "echo x > config/settings.json").held("protected");
    fx.run(&worker, "ln -s ../config docs/.claude").held("protected");
    fx.run(&worker, "echo x > config/other.json").ok();
}

#[test]
fn a_reader_changes_nothing_by_any_program() {
    let fx = fixture();
    fx.run_with(&["--role", "reader"], "sort -o README.md src/a.py").exits(126);
    fx.run_with(&["--role", "reader"], "sort README.md").ok().prints("# demo");
    assert_eq!(fx.read("README.md"), "# demo\n");
}

#[test]
fn paths_in_a_commands_text_land_as_written() {
    let fx = fixture();
    let path = fx.project.display();
    fx.run(&fx.worker("src/"), &format!("echo {path}/x /tmp/y > /tmp/text; cp /tmp/text {path}/src/paths"))
        .ok();
    assert_eq!(fx.read("src/paths"), format!("{path}/x /tmp/y\n"));
}

#[test]
fn a_new_folder_of_nothing_but_by_products_stays_private() {
    let fx = fixture();
    let worker = fx.worker("src/**/*.py");
    let first = fx.run(&worker, "mkdir -p logs/old; echo 1 | tee logs/a.log logs/old/b.log").ok();
    assert_eq!(first.report["private"], json!(["logs"]));
    fx.run(&worker, "echo 2 >> logs/a.log; echo 'A = 2' > src/a.py").ok();
    fx.run(&worker, "python3 -c 'import os; os.remove(\"logs/old/b.log\")'").ok();
    fx.run(&worker, "mkdir build; echo made > build/out; cat logs/a.log").ok().prints("1\n2");
    fx.portero(&["amend", "--grant", &worker, "--output", "build/"]).ok();
    assert!(fx.exists("build/out") && !fx.exists("logs"));

    fx.run(&worker, "mkdir empty").held("surface");
    let held = fx.run(&worker, "echo real > logs/old/notes.txt").held("surface");
    fx.portero(&["approve", &held.id()]).ok();
    assert!(fx.exists("logs/old/notes.txt") && !fx.exists("logs/a.log"));
}

#[test]
fn work_inside_the_surface_that_an_ignored_folder_keeps_private_is_announced() {
    let fx = fixture();
    let worker = fx.write(".gitignore", "lib/\nmade/\n").worker("src/**/*.py");
    fx.run(&worker, "mkdir src/made; touch src/made/table.bin").ok().lacks("private");
    fx.run(&worker, "mkdir src/lib; touch src/lib/c.py").ok().says("private to your grant: src/lib");
}

#[test]
fn no_later_link_can_lead_a_landed_one_outside() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "ln -s up/../home src/out").held("link");
    fx.run(&worker, "ln -s .. src/up; ln -s ./../docs/guide.md src/guide").ok();
}

#[test]
fn a_runaway_tree_is_refused_and_freed_by_the_same_daemon() {
    let fx = fixture();
    let (worker, daemon) = (fx.worker("src/"), fx.daemon_pid());
    let dig = |levels| {
        let program = format!("import os\nfor _ in range({levels}): os.mkdir('d'); os.chdir('d')");
        fx.run(&worker, &format!("cd src; python3 -c \"{program}\""))
    };
    dig(1500).exits(125).says("levels deep");
    assert!(!fx.exists("src/d"));
    dig(20).ok();
    assert_eq!(fx.daemon_pid(), daemon);
    fx.portero(&["daemon", "stop"]).ok();
    assert_eq!(fs::read_dir(fx.gate.join("state/scratch")).unwrap().count(), 0);
}

#[test]
fn a_sparse_file_counts_with_its_whole_length_unless_it_stays_private() {
    let fx = fixture();
    let worker = fx.policy("[limits]\ndisk_mb = 8\n").worker("src/");
    fx.run(&worker, "truncate -s 5M src/one src/two").exits(125).says("disk limit");
    assert!(!fx.exists("src/one"));
    fx.run(&worker, "mkdir build; truncate -s 5M build/one build/two src/one").ok();
}
