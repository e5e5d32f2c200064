//! Secrets are absent from every command's view, from the moment that they are written.

use portero_tests::CANARY;

use crate::fixture;

const READ_ALL: &str = "grep -Rhs '' . --exclude-dir=.git; true";
const KEY: &str = "-----BEGIN PRIVATE KEY-----";

#[test]
fn a_secret_is_hidden_from_the_very_next_request() {
    for watches in ["100000", "3"] {
        for arrival in [
            "echo $S > src/.env.production",
            "mkdir -p a/b/c; echo $S > a/b/c/.envrc",
            "mkdir ~/d; echo $S > ~/d/.env; mv ~/d moved; mv moved docs/again",
            "printf '%s\\n' \"$KEY\" $S > public.pem",
            "mkdir .portero-landing-x; echo $S > .portero-landing-x/.env",
            "ln .env docs/alias",
            "mkdir new; ln .env new/alias; mv new/alias new/renamed",
            "echo $S > docs/plain; ln -s plain docs/.env",
            "ln -s later docs/.env; echo $S > docs/later",
            "mkdir ~/.ssh; echo $S > ~/.ssh/id_rsa; ln ~/.ssh/id_rsa docs/innocent",
        ] {
            let mut fx = fixture();
            fx.set("PORTERO_MAX_WATCHES", watches).write("public.pem", "a certificate\n");
            let worker = fx.worker("src/");
            fx.run(&worker, READ_ALL).ok().prints("a certificate");
            fx.bash(&format!("set -e; S={CANARY} KEY='{KEY}'; {arrival}")).ok();
            let seen = fx.run(&worker, READ_ALL).ok().prints("# demo");
            assert!(!seen.stdout.contains(CANARY), "after {arrival}, with {watches} watches");
        }
    }
}

#[test]
fn look_alikes_stay_readable_and_so_does_what_stops_being_a_secret() {
    let fx = fixture();
    fx.write("docs/.env/bin/activate", "one\n").write(".env.example", "two\n").write("a.key", KEY);
    let worker = fx.worker("src/");
    fx.run(&worker, READ_ALL).ok().prints("one").prints("two").lacks(KEY);
    fx.write("a.key", "three\n");
    fx.run(&worker, READ_ALL).ok().prints("three");
}

#[test]
fn a_flood_of_events_hides_no_secret_from_the_index() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "true").ok();
    let pid = fx.daemon_pid();
    let flood =
        "n=$(cat /proc/sys/fs/inotify/max_queued_events); for ((i = 0; i < n; i++)); do : > a; : > b; done";
    fx.bash(&format!("kill -STOP {pid}; {flood}; echo {CANARY} > src/.env; kill -CONT {pid}")).ok();
    fx.run(&worker, READ_ALL).ok().prints("# demo").lacks(CANARY);
}

#[test]
fn overwriting_a_secret_is_held_for_good_and_confirms_no_guess() {
    let fx = fixture();
    let worker = fx.worker("**");
    for content in ["other".into(), format!("TOKEN={CANARY}")] {
        let id = fx.run(&worker, &format!("name=.en; echo {content} > ${{name}}v")).held("protected").id();
        fx.portero(&["diff", &id]).ok().prints(".env").lacks(CANARY);
        fx.portero(&["approve", &id]).exits(126).says("protected");
    }
    assert!(fx.read(".env").contains(CANARY));
    fx.run(&worker, "echo other > .env.example").ok();
}

#[test]
fn deleting_a_folder_spares_the_secret_in_it() {
    let fx = fixture();
    fx.write("docs/.env", CANARY);
    let id = fx
        .run(&fx.worker("docs/"), "python3 -c 'import shutil; shutil.rmtree(\"docs\")'")
        .held("delete")
        .id();
    fx.portero(&["approve", &id]).ok().says("docs stays");
    assert_eq!(fx.bash("ls -A docs").stdout, ".env\n");
}

#[test]
fn the_folder_of_a_secret_keeps_its_mode() {
    let fx = fixture();
    fx.write("docs/.env", CANARY);
    let worker = fx.worker("docs/");
    for mode in ["750", "711"] {
        fx.bash(&format!("chmod {mode} docs")).ok();
        fx.run(&worker, "stat -c %a docs; echo x >> docs/guide.md").ok().prints(mode);
    }
}

#[test]
fn a_failing_check_is_told_what_was_withheld() {
    let mut fx = fixture();
    fx.set("API_TOKEN", CANARY);
    let worker = fx.grant(&[
        "--role",
        "worker",
        "--surface",
        "src/",
        "--check",
        "test -e absent",
        "--check",
        "test -e src",
    ]);
    fx.run(&worker, "test -e absent").exits(1).says("withheld from this check as secrets: .env, API_TOKEN");
    fx.run(&worker, "test -e src").ok().lacks("withheld");
    fx.portero(&["daemon", "stop"]).ok();
    fx.bash(&format!("grep -rlF -e {CANARY} -e {worker} \"$PORTERO_HOME\"")).exits(1);
}
