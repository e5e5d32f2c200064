//! What a command leaves in the background lives on with its grant.

use portero_tests::{CANARY, Fixture, Outcome, free_port, processes_under, wait_until};
use serde_json::{Value, json};

use crate::fixture;

/// Runs each script that is put in `/tmp/next`.
const PUPPET: &str = "python3 -c 'import os, sys, time
while True:
    if os.path.exists(sys.argv[1]): os.system(\"sh \" + sys.argv[1]); os.remove(sys.argv[1])
    time.sleep(0.01)' /tmp/next &";

fn server(port: u16) -> String {
    format!("python3 -m http.server {port} --bind 127.0.0.1 &")
}

fn jobs(fx: &Fixture, token: &str) -> Vec<Value> {
    fx.portero(&["status", "--json", "--grant", token]).ok().json()["grants"][0]["jobs"]
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
fn comes_to_print(fx: &Fixture, token: &str, script: &str, wanted: &str) {
    wait_until(&format!("`{script}` prints {wanted:?}"), || fx.run(token, script).stdout.contains(wanted));
}

fn in_the_job(fx: &Fixture, token: &str, script: &str) -> Outcome {
    let hand_over = "cat > /tmp/new <<'END'\nSCRIPT\nEND\nmv /tmp/new /tmp/next; while test -e /tmp/next; do sleep 0.01; done";
    fx.run(token, &hand_over.replace("SCRIPT", script)).ok()
}

#[test]
fn a_server_outlives_its_command_and_only_its_own_grant_can_see_and_stop_it() {
    let fx = fixture();
    let (worker, other) = (fx.worker("src/"), fx.worker("docs/"));
    let port = free_port();
    let started = fx.run(&worker, &server(port)).ok().says("lives on as job").says("stays private");
    comes_to_print(&fx, &worker, &format!("curl -s 127.0.0.1:{port}/src/a.py"), "A = 1");
    fx.run(&worker, "ps ax").ok().prints("http.server").lacks("stays private");
    let [job] = &jobs(&fx, &worker)[..] else { panic!("not one job") };
    assert_eq!((&job["id"], &job["ports"]), (&json!(started.id()), &json!([port])));
    fx.portero(&["status"]).ok().prints(&format!("job {}", started.id())).prints(&format!("port {port}"));
    comes_to_print(&fx, &worker, &format!("cat /tmp/portero-{}.log", started.id()), "GET /src/a.py");

    let kill = format!("kill {}", job["pids"][0]);
    fx.run(&other, "ps ax").ok().lacks("http.server");
    fx.run(&other, &format!("{kill}; pkill -f 'http[.]server'"));
    fx.run(&worker, &format!("curl -s 127.0.0.1:{port}/.env")).ok().lacks(CANARY);

    fx.run(&worker, &kill).ok();
    wait_until("the job is gone", || jobs(&fx, &worker).is_empty());
    let events = || {
        Vec::from_iter(
            fx.ledger().into_iter().filter(|row| row["event"] == "job").map(|row| row["reason"].clone()),
        )
    };
    wait_until("its end is recorded", || events() == ["started", "ended"]);
}

#[test]
fn jobs_end_with_their_grant_and_with_the_daemon() {
    let fx = fixture();
    for ending in [&["close"][..], &["daemon", "stop"]] {
        let worker = fx.worker("src/");
        // The pipe on its stdin closes when its last process ends.
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = fx.command(&["run", "--grant", &worker, "-c", "setsid sleep 600 <&0 &"]);
        Outcome::from(command.stdin(reader).output().unwrap()).ok().says("lives on");
        drop(command);
        let mut is_alive = || std::io::Write::write(&mut writer, b"x").is_ok();
        assert!(is_alive());
        fx.portero(ending).ok();
        assert!(!is_alive(), "after {ending:?}");
    }
}

#[test]
fn a_job_that_never_stops_talking_neither_blocks_its_caller_nor_fills_the_disk() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let script = "echo first; python3 -c 'import sys, time; time.sleep(0.5)\nfor n in range(12000): print(\"x\" * 999)\n\
                  open(sys.argv[1], \"w\"); time.sleep(600)' /tmp/done & echo last >&2";
    let log = format!("/tmp/portero-{}.log", fx.run(&worker, script).ok().prints("first").says("last").id());
    comes_to_print(&fx, &worker, "ls /tmp", "done");
    let size: u64 = fx.run(&worker, &format!("stat -c %s {log}")).ok().stdout.trim().parse().unwrap();
    assert!((1..9 << 20).contains(&size), "{size}");
}

#[test]
fn a_jobs_later_writes_never_land_and_its_by_products_reach_later_commands() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, &format!("echo early > src/early.py; echo one > server.log; {PUPPET}")).ok();
    assert_eq!(fx.read("src/early.py"), "early\n");
    in_the_job(
        &fx,
        &worker,
        "echo late | tee src/a.py src/late.py stray; mkdir build; echo built > build/out; echo two >> server.log",
    );
    let seen = fx.run(&worker, "cat src/a.py build/out server.log; ls . src; echo 2 > src/b.py").ok();
    let seen = seen.prints("A = 1\nbuilt\none\ntwo\n").lacks("late").lacks("stray");
    assert_eq!(seen.report["changes"].as_array().unwrap().len(), 1);
    assert!(fx.read("src/a.py") == "A = 1\n" && !fx.exists("src/late.py") && !fx.exists("build"));

    // The workspace wins in the job's view too, and what later commands build arrives there.
    fx.write("src/a.py", "person\n");
    fx.run(&worker, "echo rebuilt > build/out; echo more > build/more").ok();
    wait_until("the job sees both", || {
        in_the_job(&fx, &worker, "cat src/a.py build/* > ${TMPDIR:-/tmp}/seen");
        fx.run(&worker, "cat /tmp/seen").stdout == "person\nmore\nrebuilt\n"
    });

    in_the_job(&fx, &worker, "echo last > build/last");
    fx.run(&worker, "pkill python3").ok();
    wait_until("the job is gone", || jobs(&fx, &worker).is_empty());
    fx.run(&worker, "cat build/last build/out; ls src").ok().prints("last\nrebuilt\n").lacks("late");
}

#[test]
fn a_running_command_can_wait_for_what_a_job_writes() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let job = "(until test -e /tmp/go; do sleep 0.01; done; echo ready; mkdir build; echo 1 > build/new; sleep 600)";
    fx.run(&worker, &format!("{job} > server.log &")).ok();
    let wait = "touch /tmp/go; until grep -q ready server.log && test -s build/new; do sleep 0.01; done; echo 2 > build/new";
    fx.run_with(&["--grant", &worker, "--timeout", "120"], wait).ok();
    fx.run(&worker, "cat server.log build/new").ok().prints("ready\n2\n");
}

#[test]
fn a_job_rests_while_its_commands_changes_land() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let busy =
        "python3 -c 'import time\nwhile True: open(\"src/busy\", \"a\").write(\"x\"); time.sleep(0.0001)'";
    fx.run(&worker, &format!("echo 2 > src/a.py; {busy} & until test -s src/busy; do :; done"))
        .ok()
        .says("lives on");
    let landed = fx.read("src/busy");
    wait_until("it goes on", || !fx.run(&worker, "ps -o stat= -C python3").ok().stdout.contains('T'));
    assert!(fx.read("src/a.py") == "2\n" && !landed.is_empty() && fx.read("src/busy") == landed);
}

#[test]
fn a_later_commands_private_change_outlasts_a_jobs_version() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(
        &worker,
        &format!("mkdir build; echo 0 | tee build/out > build/open; exec 7>> build/open; {PUPPET}"),
    )
    .ok();
    in_the_job(&fx, &worker, "echo job > build/out");
    fx.run(&worker, "echo command | tee build/out > build/open").ok();
    let told = in_the_job(&fx, &worker, "echo job >&7");
    assert!(told.stderr.contains("has build/open open for writing"), "{told:#?}");
    fx.run(&worker, "cat build/out build/open").ok().prints("command\ncommand\n").lacks("for writing");
}

#[test]
fn a_job_ends_when_its_workspace_is_moved_away() {
    let fx = fixture();
    fx.run(&fx.worker("src/"), "sleep 600 &").ok();
    fx.bash("cd ..; mv project away; mkdir project; touch away/new").ok();
    wait_until("the job is stopped", || {
        fx.ledger().iter().any(|row| row["reason"].to_string().contains("was replaced"))
    });
}

#[test]
fn a_verifiers_server_sees_its_probes() {
    let fx = fixture();
    let verifier = fx.grant(&["--role", "verifier", "--allow", "*"]);
    let port = free_port();
    fx.run(&verifier, &server(port)).ok();
    fx.run(&verifier, "echo probe > src/a.py; mkdir new; echo page > new/page").ok();
    comes_to_print(
        &fx,
        &verifier,
        &format!("curl -s 127.0.0.1:{port}/src/a.py 127.0.0.1:{port}/new/page"),
        "probe\npage\n",
    );
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn what_a_job_built_from_an_old_source_is_built_again() {
    let fx = fixture();
    fx.write("Makefile", "build/a: src/a.py\n\tmkdir -p build; cp $< $@\n").commit();
    let worker = fx.worker("src/");
    fx.run(&worker, PUPPET).ok();
    fx.write("src/a.py", "new\n");
    in_the_job(&fx, &worker, "mkdir build; echo old > build/a");
    fx.run(&worker, "cat build/a; make -s; cat build/a").ok().prints("old\nnew\n");
}

#[test]
fn no_job_is_left_by_a_command_that_did_not_land_or_where_none_can_be() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "touch stray; sleep 600 &").held("surface").says("were ended");
    fx.run_with(&["--grant", &worker, "--timeout", "0.5"], "sleep 600 & sleep 600").exits(124);
    fx.run_with(&["--grant", &worker, "--on-baseline"], "sleep 600 &").ok().says("leaves no job");
    fx.run(&worker, "python3 -c 'import time; time.sleep(600)' org.gradle.GradleDaemon &").ok();
    fx.run(&worker, "ps ax").ok().lacks("600");
    assert!(jobs(&fx, &worker).is_empty());

    for _ in 0..16 {
        fx.run(&worker, "sleep 600 &").ok().says("lives on");
    }
    fx.run(&worker, "sleep 600 &").ok().says("16 jobs");
    assert_eq!(jobs(&fx, &worker).len(), 16);
}

#[test]
fn a_grants_jobs_share_its_limits_and_the_largest_goes() {
    let fx = fixture();
    fx.policy("[limits]\nprocesses = 20\nmemory_mb = 100\ndisk_mb = 8");
    let worker = fx.worker("src/");
    let small = fx.run(&worker, "for n in {1..8}; do sleep 600 & done").ok().id();
    for (script, limit) in [
        ("for n in {1..14}; do sleep 601 & done", "20 processes"),
        (
            "python3 -c 'import time; time.sleep(1); hoard = b\"x\" * (200 << 20); time.sleep(600)' &",
            "100 MB of memory",
        ),
        (
            "(sleep 1; mkdir build; for n in 1 2 3; do head -c 4M /dev/zero > build/$n; done; sleep 600) &",
            "disk limit",
        ),
    ] {
        let id = fx.run(&worker, script).ok().id();
        wait_until("the job is stopped", || {
            fx.ledger().iter().any(|row| row["id"] == id && row["reason"].to_string().contains(limit))
        });
        fx.run(&worker, "true").ok().says(&format!("job {id}")).says(limit);
        assert_eq!(Vec::from_iter(jobs(&fx, &worker).iter().map(|job| job["id"].clone())), [small.as_str()]);
    }
}

#[test]
fn killing_or_stopping_a_supervisor_frees_no_process_from_its_limits() {
    let fx = fixture().on_tier("landlock");
    let worker = fx.worker("src/");
    let job = fx.run(&worker, "setsid sleep 600 & echo $PPID $!").ok().stdout;
    let (supervisor, sleeper) = job.trim().split_once(' ').unwrap();
    for target in [supervisor, "$PPID", &format!("-- -{supervisor}"), &fx.daemon_pid().to_string()] {
        fx.run(&worker, &format!("kill -STOP {target}")).exits(1);
    }
    fx.run(&worker, &format!("cat /proc/{sleeper}/environ")).exits(1);
    fx.run(&worker, &format!("kill -0 {sleeper} && kill -- -{sleeper}")).ok();
    wait_until("the job is gone", || jobs(&fx, &worker).is_empty());

    // With namespaces the supervisors are within reach.
    let fx = fx.on_tier("overlay");
    for signal in ["KILL", "STOP"] {
        fx.run(&worker, "setsid sleep 600 &").ok();
        fx.run(&worker, "pkill -f '__sand[b]ox'; ps ax").ok().prints("sleep 600");
        let script =
            format!("python3 -c 'import os, signal; os.kill(os.getppid(), signal.SIG{signal})'; sleep 601");
        fx.run(&worker, &script.replace("os.getppid()", "'$PPID'")).exits(125).says("was killed or stopped");
        assert!(!fx.run(&worker, "ps ax").ok().stdout.contains("sleep"));
    }
    fx.run(&worker, "prlimit --pid 1 --nofile=0").exits(1);
    fx.run(&worker, "prlimit --nofile=64 true && prlimit --pid $$ --nofile").ok();
}

#[test]
fn a_secret_that_is_lent_to_a_job_reaches_neither_its_log_nor_a_later_command() {
    let fx = fixture();
    fx.policy("[[lend]]\ncommands = [\"python3 serve.py\"]\nfiles = [\".env\", \"build/id_rsa\"]");
    let script = "import os, time\nopen('build/out', 'w')\ntime.sleep(1)\nos.chmod('build/id_rsa', 0o600)\n\
                  print(open('.env').read(), flush=True)\ntime.sleep(600)\n";
    fx.write("serve.py", script).write("build/id_rsa", CANARY).commit();
    let worker = fx.worker("src/");
    let id = fx.run(&worker, "python3 serve.py &").ok().id();
    comes_to_print(&fx, &worker, &format!("cat /tmp/portero-{id}.log"), "TOKEN=[masked]");
    for first in ["true", "pkill python3", "true"] {
        let search = format!("{first}; ls build; grep -r canary . /proc/[0-9]*/cwd/ /tmp");
        fx.run(&worker, &search).prints("out").lacks(CANARY);
    }
}

#[test]
fn an_idle_grant_holds_no_process_unless_it_has_a_job() {
    let mut fx = fixture();
    fx.set("PORTERO_IDLE_SECONDS", "1");
    let (idle, busy) = (fx.worker("docs/"), fx.worker("src/"));
    fx.run(&idle, "echo kept > /tmp/file; echo kept > run.log").ok();
    fx.run(&busy, "sleep 600 &").ok();
    // The helper, and the busy grant's keeper, its two supervisors and its job.
    wait_until("only the job's sandbox is left", || processes_under(fx.daemon_pid()) == 5);
    fx.run(&busy, "pkill sleep").ok();
    wait_until("only the helper is left", || processes_under(fx.daemon_pid()) == 1);
    fx.run(&idle, "cat /tmp/file run.log").ok().prints("kept\nkept\n");
}
