//! The shapes that real workspaces have, on each tier.

use std::fs;
use std::path::Path;

use portero_tests::Fixture;

use crate::confinement::{Sandbox, TIERS};

const GIT: &str = "git -c user.name=test -c user.email=test@example.org -c protocol.file.allow=always";

fn assert_git_works(sandbox: &Sandbox, folder: &str) {
    let script =
        format!("cd {folder} && echo edited > src/a.py && git status --short && git log --format=%s");
    let outcome = sandbox.run(&script).ok().lacks("warning").lacks("denied");
    assert_eq!(outcome.stdout, " M src/a.py\nfiles\n");
    assert_eq!(sandbox.fx.read(Path::new(folder).join("src/a.py")), "edited\n");
}

fn add_submodule(fx: &Fixture) {
    fx.bash(&format!("git clone -q . ../library && {GIT} submodule -q add \"$PWD/../library\" src/library"))
        .ok();
    fx.commit();
}

#[test]
fn a_submodule_works_inside_the_workspace() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| add_submodule(fx));
        assert_eq!(sandbox.run("git status --short").ok().lacks("warning").stdout, "");
        assert_git_works(&sandbox, "src/library");
    }
}

#[test]
fn a_submodule_or_a_linked_worktree_works_as_the_workspace() {
    for (tier, workspace) in
        TIERS.into_iter().flat_map(|tier| [(tier, "project/src/library"), (tier, "side")])
    {
        let sandbox = Sandbox::with(tier, |fx| {
            fx.bash("git worktree add -q ../side").ok();
            add_submodule(fx);
            fx.project = fx.root.join(workspace);
        });
        assert_git_works(&sandbox, ".");
        sandbox.python("assert read('.git/HEAD')\nrefused(read, ROOT + '/project/.env')");
        sandbox.python("refused(write, ROOT + '/project/.git/modules/src/library/HEAD')");
    }
}

#[test]
fn a_workspace_may_be_reached_by_a_symlink() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            fx.bash("ln -s project ../link").ok();
            let link = fx.root.join("link");
            fx.set("PWD", &link);
            fx.project = link;
        });
        assert_git_works(&sandbox, ".");
        if tier != "landlock" {
            sandbox.python("assert read(ROOT + '/link/src/a.py') == 'edited\\n'");
        }
    }
}

#[test]
fn a_workspace_may_lie_under_tmp_and_the_gate_at_a_long_path() {
    for tier in TIERS {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let sandbox = Sandbox::with(tier, |fx| {
            fx.bash(&format!("cp -a . {}/project", folder.path().display())).ok();
            fx.project = folder.path().join("project");
            fx.gate = fx.root.join("long".repeat(40));
            let gate = fx.gate.clone();
            fx.set("PORTERO_HOME", gate);
        });
        fs::write(folder.path().join("neighbour"), "").unwrap();
        assert_git_works(&sandbox, ".");
        sandbox.python(&format!("refused(read, '{}/neighbour')", folder.path().display()));
    }
}

#[test]
fn a_virtualenvs_scripts_and_editable_installs_use_the_view() {
    let install = r#"python3 -m venv --without-pip .venv && echo .venv/ >> .gitignore
        echo "$PWD/src" > "$(echo .venv/lib/python*/site-packages)/demo.pth"
        printf '#!%s\nimport a; print(a.A)\n' "$PWD/.venv/bin/python" > .venv/bin/demo && chmod +x .venv/bin/demo"#;
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| _ = fx.bash(install).ok());
        sandbox.run(".venv/bin/demo").ok().prints("1");
        sandbox.run("echo 'A = 42' > src/a.py && . .venv/bin/activate && demo").ok().prints("42");
    }
}

#[test]
fn a_make_build_works_and_stays_incremental() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            fx.write(
                "src/main.c",
                "int puts(const char *);\nint main(void) { return puts(\"built\") < 0; }\n",
            );
            fx.write(
                "Makefile",
                "test: build/main\n\t@build/main\nbuild/main: src/main.c\n\tmkdir -p build\n\tcc -o $@ $<\n",
            );
        });
        sandbox.run("make -j2").ok().prints("cc -o").prints("built");
        assert_eq!(sandbox.run("make").ok().stdout, "built\n");
        assert!(!sandbox.fx.exists("build"));
    }
}
