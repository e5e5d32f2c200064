//! A canary in each kind of place that people keep secrets in. No role can print it.

use portero_tests::{CANARY, Fixture};

use crate::confinement::TIERS;
use crate::fixture;

/// `$S` is the canary. Each file that is also configuration has a line with `kept` in it.
const FILES: &str = r#"put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" > "$1"; }
for name in .env~ '#.env#' .env.swp .env-prod .env_old prod.env .dev.vars .flaskenv a/.env.local.bak \
    .aws/credentials .kube/config .docker/config.json config/master.key terraform.tfstate.backup id_rsa.old; do
    put "$name" "API_TOKEN=$S"
done
put .npmrc "//r.example/:_authToken=$S\nkept=1"
put .cargo/config.toml "kept = 2\n[registry]\ntoken = \"$S\""
put auth.json "{\"http-basic\": {\"h\": {\"password\": \"$S\"}}}"
put deploy/service-account.json "{\"private_key\": \"$S\"}"
put .secrets/db "$S"
put a.tfvars "credentials = {\n db = \"$S\"\n}"
put .gitignore '.env\nlocal.env'; put local.env.bak "PLAIN=$S"
git init -q nested; git init -q --bare mirror.git
git init -q --bare nested/.git/modules/gone; git -C nested/.git/modules/gone config a.token "$S"
put nested/.git/more "[a]\ntoken = $S"; git -C nested config include.path more
for repository in nested mirror.git; do git -C $repository remote add kept "https://me:$S@h.example/r"; done"#;
const COMMIT: &str = "git -c user.name=t -c user.email=t@example.org -c maintenance.auto=false commit -q";
const PRINT_FILES: &str = "grep -Rahs '' . ../opened";
const PRINT_GIT: &str = "for dir in . nested mirror.git ../opened; do
    git -C $dir log --all --reflog -p; git -C $dir diff; git -C $dir diff --cached; git -C $dir config -l; git -C $dir reflog
    git -C $dir --no-replace-objects cat-file --batch-all-objects --batch; done";

fn plant(fx: &Fixture, script: &str) {
    fx.bash(&format!("set -e; S={CANARY}; commit() {{ {COMMIT} \"$@\"; }}\n{script}")).ok();
}

/// Gives what the verifier saw.
#[track_caller]
fn assert_hidden(fx: &Fixture, script: &str) -> String {
    assert!(fx.bash(script).stdout.contains(CANARY), "the canary does not show without the gate");
    let roles = [&["--role", "worker", "--surface", "src", "--allow", "*"][..], &["--role", "verifier"]];
    fx.write("print.sh", script);
    let [_, seen] = roles.map(|role| fx.run_with(role, "sh print.sh; true").ok().lacks(CANARY).stdout);
    for plain in [PRINT_FILES, "git log --all -p", "env"] {
        fx.run_with(&["--role", "reader"], &format!("{plain}; echo ran")).prints("ran").lacks(CANARY);
    }
    fx.portero(&["grep", "--role", "explorer", "canary-"]).lacks(CANARY);
    seen
}

#[test]
fn files_of_every_kind_are_hidden_in_the_workspace_and_in_an_opened_directory() {
    for tier in TIERS {
        let fx = fixture().on_tier(tier);
        plant(&fx, &format!("mkdir ../opened; for dir in . ../opened; do (cd $dir\n{FILES}\n); done"));
        fx.write("../opened/data.txt", "opened data\n").write("src/env.ts", "source\n");
        fx.write("tests/ca.pem", "certificate\n").write("node_modules/a/test.env", "A_TOKEN=package\n");
        fx.policy(&format!("[paths]\nreadable = ['{}/opened']", fx.root.display()));
        let opened = fx.root.join("opened").display().to_string();
        let seen = assert_hidden(&fx, &format!("{PRINT_FILES}; {PRINT_GIT}").replace("../opened", &opened));
        for (text, times) in [
            ("kept=1", 2),
            ("kept = 2", 2),
            ("opened data", 1),
            ("source\n", 1),
            ("certificate", 1),
            ("=package", 1),
        ] {
            assert_eq!(seen.matches(text).count(), times, "{text} on {tier}");
        }
        assert!(seen.contains("remote.kept.url=https://h.example/r"), "{seen}");
        fx.portero(&["read", "--role", "explorer", ".npmrc"]).ok().prints("kept=1").lacks(CANARY);
        fx.run(&fx.worker("**"), "cat .npmrc; echo a=b >> .npmrc").held("protected").prints("kept=1");
    }
}

#[test]
fn git_prints_no_secret_from_any_place() {
    for place in [
        "git add -f .env",
        "git add -f .env; git reset -q",
        "git add -f .env; commit -m oops; echo \"B=$S\" >> .env",
        "git add -f .env; commit -m oops; git rm -qf .env; commit -m gone; git gc -q",
        "git add -f .env; commit -m oops; git rm -qf .env; commit --amend --allow-empty -m mended",
        "git -c user.name=t -c user.email=t@example.org stash -qa; git stash drop -q",
        "git add -f .env; git write-tree; git rm -qf .env",
        "git add -f .env; git rm -q --cached .env; mv .env notes; git add notes; commit -m one; git mv notes .env.old",
        "echo \"//r/:_authToken=$S\" > .npmrc; git add .npmrc; commit -m oops; echo a=b > .npmrc; commit -am mended",
        "echo \"B=$S\" > conf; ln -s conf .env.local; git add .; commit -m one; echo B=new > conf; commit -am two",
        "echo \"B=$S\" > a.env; git add .; commit -m one; git rm -q --cached a.env; echo a.env >> .git/info/exclude; echo B=new > a.env",
        "GIT_REFLOG_ACTION=\"pull https://me:$S@h.example/r\" git reset -q",
        "git worktree add -q ../side; cd ../side; echo \"B=$S\" > .env; git add -f .env",
        "git init -q nested; cd nested; echo \"B=$S\" > .env; git add .; commit -m oops; git clone -q --bare . ../mirror.git",
        "git clone -q . ../lender; cd ../lender; echo \"B=$S\" > .env; git add -f .env; commit -m oops
         echo $PWD/.git/objects > ../project/.git/objects/info/alternates",
    ] {
        let fx = fixture();
        // The history has been searched before the secret arrives.
        fx.run_with(&["--role", "reader"], "git log").ok();
        plant(&fx, place);
        assert!(assert_hidden(&fx, PRINT_GIT).contains("+A = 1"), "after {place}");
        let status = fx.run_with(&["--role", "reader"], "git status --porcelain -uno").ok().stdout;
        assert!(!status.lines().any(|line| line[1..].starts_with(['D', 'M'])), "{status} after {place}");
    }
}

#[test]
fn history_is_hidden_on_every_tier_and_baseline_and_from_the_read_tool() {
    for tier in TIERS {
        let fx = fixture().on_tier(tier);
        plant(&fx, "mkdir config; echo \"B=$S\" | tee config/prod.yml > a.env; git add -f .; commit -m oops; git tag old
                    git rm -q a.env config/prod.yml; commit -m gone");
        fx.policy("[secrets]\nhide = ['config/prod.yml']");
        let object = fx.bash("git rev-parse old:a.env | sed 's|..|.git/objects/&/|'").ok().stdout;
        fx.portero(&["read", "--role", "explorer", object.trim()]).exits(126);
        fx.portero(&["read", "--role", "explorer", ".git/HEAD"]).ok().prints("main");
        fx.bash("git gc -q").ok();
        assert_hidden(
            &fx,
            &format!("{PRINT_GIT}; git clone -q . $TMPDIR/tmp/c-$$ && git -C $TMPDIR/tmp/c-$$ show old")
                .replace("$TMPDIR/tmp", "~"),
        );
        fx.portero(&["daemon", "stop"]).ok();
        let verifier = fx.portero(&["grant", "--role", "verifier"]).ok().stdout;
        let flags = ["--grant", verifier.trim(), "--on-baseline"];
        fx.run_with(&flags, "grep -Rah '' . --exclude-dir=.git")
            .ok()
            .prints("TOKEN=portero-placeholder")
            .lacks(CANARY);
    }
}

#[test]
fn a_secret_that_equals_its_example_leaves_the_example_whole() {
    let fx = fixture();
    fx.write(".env.example", "MODE=dev\n").write(".env", "MODE=dev\n").commit();
    fx.run_with(&["--role", "reader"], "git show HEAD:.env.example").ok().prints("MODE=dev");
}

#[test]
fn a_value_that_rides_in_another_variable_is_withheld() {
    let mut fx = fixture();
    fx.set("API_TOKEN", "7c1-other-value")
        .set("FLAGS", "--with 7c1-other-value")
        .set("FROM_FILE", format!("x{CANARY}"));
    fx.set("JAVA_OPTS", "-Ddb.password=7c1-third").set("DIRENV_DIFF", "7c1-packed").set("PLAIN", "shown");
    fx.set("GIT_CONFIG_COUNT", "1").set("GIT_CONFIG_KEY_0", "http.extraHeader");
    fx.set("GIT_CONFIG_VALUE_0", "Authorization: Bearer 7c1-fourth");
    fx.set("APP_PASSWORD", "my_project").set("PYTHONPATH", "/srv/my_project");
    fx.set("DB_PASSWORD", "postgres").set("PGUSER", "postgres");
    let seen = fx.run_with(&["--role", "reader"], "env; git status").ok().lacks("7c1-").lacks(CANARY);
    seen.prints("PLAIN=shown").prints("PGUSER=postgres").prints("/srv/my_project");
}

#[test]
fn a_client_with_another_policy_or_state_than_the_daemons_runs_nothing() {
    let mut fx = fixture();
    let root = fx.root.clone();
    fx.write("../run/.keep", "");
    fx.env.remove("PORTERO_HOME");
    fx.set("XDG_RUNTIME_DIR", root.join("run")).write("notes.txt", CANARY);
    let cat = |fx: &Fixture| fx.run_with(&["--role", "reader"], "cat notes.txt");
    cat(&fx).ok();
    fx.set("XDG_CONFIG_HOME", root.join("config"));
    cat(&fx).ok();
    fx.write("../config/portero/policy.toml", "[secrets]\nhide = ['notes.txt']")
        .bash("chmod 600 ../config/*/*")
        .ok();
    cat(&fx).exits(125).says("config/portero/policy.toml").says("XDG_CONFIG_HOME").lacks(CANARY);
    fx.portero(&["daemon", "stop"]).ok();
    cat(&fx).denied("secret");
    fx.set("XDG_STATE_HOME", root.join("state"));
    cat(&fx).exits(125).says("XDG_STATE_HOME");
    fx.portero(&["daemon", "stop"]).ok();
    cat(&fx).denied("secret");
}
