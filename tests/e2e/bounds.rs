//! The state stays within its limits, and one request's trouble is not another's.

use std::io::Read;
use std::process::Stdio;

use crate::fixture;

#[test]
fn stored_contents_stay_within_the_quota_and_the_original_can_still_be_restored() {
    let fx = fixture();
    fx.policy("[limits]\ndisk_mb = 8\n").write("src/data", "original\n".repeat(200_000));
    let worker = fx.worker("src/");
    for _ in 0..8 {
        fx.run(&worker, "echo more >> src/data").ok();
    }
    let megabytes = fx.bash("du -sm \"$PORTERO_HOME\"/state/store/contents | cut -f1").ok().stdout;
    assert!(megabytes.trim().parse::<u32>().unwrap() <= 8, "{megabytes}");
    fx.portero(&["undo"]).ok();
    assert_eq!(fx.read("src/data").len(), 1_800_000);
}

#[test]
fn past_the_quota_a_new_hold_is_refused_and_the_old_ones_stay() {
    let fx = fixture();
    let worker = fx.policy("[limits]\ndisk_mb = 8\n").worker("src/");
    let first = fx.run(&worker, "head -c 5M /dev/urandom > one").held("surface").id();
    fx.run(&worker, "head -c 5M /dev/urandom > two").exits(125).says("limits.disk_mb");
    fx.portero(&["approve", &first]).ok();
    fx.run(&worker, "head -c 5M /dev/urandom > two").held("surface");
}

#[test]
fn a_damaged_database_is_set_aside_and_reported_and_work_goes_on() {
    let fx = fixture();
    fx.run(&fx.worker("src/"), "echo 2 > src/a.py").ok();
    assert_eq!(fx.portero(&["status"]).ok().stderr, "");
    fx.portero(&["daemon", "stop"]).ok();
    fx.write(
        fx.gate.join("state/store/records.db"),
        "not a database, and long enough to be read as one".repeat(200),
    );
    fx.run(&fx.worker("src/"), "echo 3 > src/a.py").ok();
    fx.portero(&["status"]).ok().says("set aside");
    fx.portero(&["audit", "verify"]).ok();
}

#[test]
fn a_directory_too_deep_to_name_is_hidden_and_the_rest_works() {
    let fx = fixture();
    fx.bash(
        "cd docs; for i in $(seq 25); do d=$(printf 'd%.0s' {1..200}); mkdir $d; cd $d; done; echo deep > f",
    )
    .ok();
    fx.run(&fx.worker("src/"), "grep -r . docs; echo 2 > src/a.py").ok().prints("guide").lacks("deep");
}

#[test]
fn a_search_that_nobody_reads_ends_when_the_daemon_stops() {
    let fx = fixture();
    let worker = fx.write("src/big", "line\n".repeat(400_000)).worker("src/");
    let mut command = fx.command(&["grep", "--grant", &worker, "line"]);
    let mut search = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    search.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    fx.portero(&["daemon", "stop"]).ok();
    portero_tests::Outcome::from(search.wait_with_output().unwrap()).exits(2).says("the daemon was stopped");
}

#[test]
fn on_a_disk_that_is_really_full_every_answer_is_true_and_close_works() {
    let fx = fixture();
    let script = r#"set -e; mkdir "$PORTERO_HOME"; mount -t tmpfs -o size=4m state "$PORTERO_HOME"; trap '$P daemon stop' EXIT
        for free in 0 16 32 48 64 96 256; do
            grant=$($P grant --role worker --surface src); $P run --grant $grant -c true
            head -c 9M /dev/zero > "$PORTERO_HOME"/fill 2>/dev/null || truncate -s -${free}K "$PORTERO_HOME"/fill
            $P run --grant $grant -c "echo $free > src/a.py" && said=yes || said=no
            grep -qx $free src/a.py && landed=yes || landed=no
            echo "said $said, landed $landed"
            head -c 9M /dev/zero >> "$PORTERO_HOME"/fill 2>/dev/null || $P close --grant $grant
            rm "$PORTERO_HOME"/fill
        done
        $P audit verify"#;
    let mut command = fx.program("unshare");
    command.args(["-rm", "bash", "-c", script]).env("P", &fx.binary);
    let outcome = portero_tests::Outcome::from(command.output().unwrap()).ok();
    outcome.prints("said yes, landed yes").lacks("said no, landed yes").lacks("said yes, landed no");
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let mut fx = fixture();
    fx.bash("mkdir -p \"$PORTERO_HOME\"/state; ln -s /dev/full \"$PORTERO_HOME\"/state/daemon.log").ok();
    let worker = fx.set("PORTERO_FAULT", "full:1").worker("src/");
    fx.run(&worker, "echo 2 > src/a.py").exits(125).says("No space");
    fx.run(&worker, "echo 2 > src/a.py").ok();
}

#[test]
fn a_damaged_record_spoils_only_its_own_request() {
    let fx = fixture();
    let (one, other) = (fx.worker("src/"), fx.worker("docs/"));
    fx.run(&one, "echo 2 > src/a.py").ok();
    fx.run(&other, "echo 2 > docs/guide.md").ok();
    let held = fx.run(&one, "echo 2 > README.md").held("surface").id();
    fx.portero(&["daemon", "stop"]).ok();
    let store = rusqlite::Connection::open(fx.gate.join("state/store/records.db")).unwrap();
    store
        .execute_batch(
            "UPDATE holds SET data = '{'; UPDATE change_sets SET data = '[' WHERE data LIKE '%a.py%'",
        )
        .unwrap();
    drop(store);
    fx.portero(&["diff"]).exits(125).prints("docs/guide.md").says("damaged");
    fx.portero(&["status"]).ok().says(&format!("portero decline {held}"));
    fx.portero(&["decline", &held]).ok();
}
