//! Commands get a private, throw-away git directory, in every layout of repository.

use portero_tests::{Fixture, snapshot};

use crate::confinement::TIERS;
use crate::fixture;

const VERIFIER: [&str; 2] = ["--role", "verifier"];

fn with_identity() -> Fixture {
    let fx = fixture();
    fx.write("../home/.gitconfig", "[user]\nname = t\nemail = t@example.org\n[maintenance]\nauto = false\n");
    fx
}

#[test]
fn git_may_write_and_the_real_directory_never_changes() {
    let fx = with_identity();
    fx.bash("echo 'A = 2' > src/a.py; git stash -q; git pack-refs --all; echo 'A = 3' > src/a.py").ok();
    fx.write(
        "check.sh",
        "set -e; git add -A; git write-tree; git stash store $(git stash create); git stash drop -q",
    );
    let (worker, before) = (fx.worker("src"), snapshot(&fx.project));
    fx.run(&worker, "sh check.sh").ok().lacks("went nowhere");
    fx.run(&worker, "git status --short").ok().prints(" M src/a.py");
    fx.run(&worker, "echo x >> .git/config").exits(1);
    fx.run(&worker, "python3 -c 'import os; os.system(\"git config a.b c\")'")
        .ok()
        .says(".git/config went nowhere");
    assert_eq!(snapshot(&fx.project), before);
}

#[test]
fn a_script_that_moves_refs_or_discards_work_is_held() {
    let fx = with_identity();
    fx.write("src/a.py", "uncommitted\n");
    let (worker, verifier) = (fx.worker("**"), fx.grant(&VERIFIER));
    let run = |token: &str, script: &str| fx.write("script.sh", script).run(token, "sh script.sh");
    for script in ["git commit -qam x", "git stash -q", "git tag v1", "git checkout -qb side", "rm -rf .git"]
    {
        let id = run(&worker, script).held("protected").says("went nowhere").id();
        fx.portero(&["approve", &id]).exits(126);
        run(&verifier, script).says("went nowhere");
        fx.run(&verifier, "cat src/a.py; git log --oneline | wc -l").ok().prints("uncommitted\n1");
    }
    for script in [
        "git reset -q --hard",
        "git checkout -q .",
        "git restore src",
        "git stash -q; git stash drop -q",
        "git checkout-index -fa",
        "git diff | git apply -R",
    ] {
        run(&worker, script).held("discard").says("src/a.py");
    }
    assert_eq!(fx.read("src/a.py"), "uncommitted\n");
    run(&worker, "echo more >> src/a.py; git add -A").ok();
    run(&worker, "echo 'B = 2' > src/b.py").ok();
    run(&worker, "echo 'B = 1' > src/b.py").ok();
    fx.run(&worker, "echo 'A = 1' > src/a.py; git diff").ok();
}

#[test]
fn every_layout_has_its_status_its_log_and_its_baseline() {
    for (tier, (layout, workspace, repository)) in TIERS.into_iter().flat_map(|tier| {
        [
            ("git worktree add -q ../side", "side", "."),
            ("git clone -q --shared . ../b; git clone -q --shared ../b ../c", "c", "."),
            ("git clone -q --separate-git-dir ../apart.git . ../apart", "apart", "."),
            ("git clone -q . ../all/one; git clone -q . ../all/two", "all", "two"),
            ("git init -q ../big; mkdir ../big/app; cp -r src ../big/app; cd ../big; echo '*.o' > .gitignore
              git add .; git commit -qm files", "big/app", "."),
            ("git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse file://$PWD ../thin
              git -C ../thin sparse-checkout set --sparse-index src", "thin", "."),
        ]
        .map(|layout| (tier, layout))
    }) {
        let fx = with_identity().on_tier(tier);
        fx.bash(&format!("set -e; {layout}")).ok();
        let dir = fx.root.join(workspace);
        fx.write(dir.join(repository).join("src/a.py"), "edited\n").write(dir.join(repository).join("new"), "");
        let flags = [&VERIFIER[..], &["--workspace", dir.to_str().unwrap()]].concat();
        let look = format!("cd {repository}; git status --porcelain; git log --format=%s; git diff; git check-ignore a.o; true");
        let bare = fx.bash(&format!("cd {}; {look}", dir.display())).ok().prints("+edited");
        let gated = fx.run_with(&flags, &look).ok().lacks("warning").lacks("error");
        assert_eq!(gated.stdout, bare.stdout, "{layout} on {tier}");
        let baseline = [&flags[..], &["--on-baseline"]].concat();
        fx.run_with(&baseline, &format!("cd {repository}; cat src/a.py; ls")).ok().prints("A = 1").lacks("new");
    }
}

#[test]
fn included_configuration_applies_without_its_tokens() {
    let mut fx = with_identity();
    fx.write("../home/work.cfg", "[user]\nname = at work\n[github]\ntoken = canary\n");
    fx.bash("git config --global includeIf.gitdir:project/.path ~/work.cfg; git worktree add -q ../side")
        .ok();
    fx.project = fx.root.join("side");
    fx.run_with(&VERIFIER, "git config --get user.name; git config -l")
        .ok()
        .prints("at work\n")
        .lacks("canary");
}

#[test]
fn a_damaged_repository_is_named_and_other_work_goes_on() {
    let fx = fixture();
    let worker = fx.worker("src");
    fx.bash("cp .git/index ../index; echo junk > .git/index").ok();
    fx.run(&worker, "test ! -e .git && echo 'A = 2' > src/a.py").ok().says("is not a git index");
    fx.bash("cp ../index .git/index").ok();
    fx.run(&worker, "git status --short").ok().prints("M src/a.py").lacks("index");
}

#[test]
fn refs_and_an_unfinished_rebase_look_as_they_do_outside() {
    for rebase in ["--apply", "--merge"] {
        let fx = with_identity();
        fx.bash(&format!(
            "git tag -a old -m old; git branch deep/side; git pack-refs --all; echo 1 > src/a.py; git commit -qam one
             git symbolic-ref refs/remotes/origin/HEAD refs/heads/main; git tag -a new -m new
             git checkout -q deep/side; echo 2 > src/a.py; git commit -qam two; git rebase {rebase} main"
        ))
        .exits(1);
        let look = "git status; git show-ref -d; git describe; git reflog main";
        assert_eq!(fx.run_with(&VERIFIER, look).ok().prints("rebas").stdout, fx.bash(look).stdout);
    }
}

#[test]
fn git_works_while_a_person_commits_to_a_history_with_a_secret() {
    let fx = with_identity();
    fx.bash("git add -f .env; git commit -qm oops").ok();
    let verifier = fx.grant(&VERIFIER);
    let script = "for n in $(seq 150); do echo $n > src/a.py; git commit -qam $n; done";
    let mut person = fx.program("bash").args(["-c", script]).spawn().unwrap();
    while person.try_wait().unwrap().is_none() {
        fx.run(&verifier, "git log -1 -p && git diff --cached").ok();
    }
    fx.run(&verifier, "git log -1 --format=%s").ok().prints("150");
}
