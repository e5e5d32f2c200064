//! The daemon's life, its sockets and its limits.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use portero_tests::finish;
use serde_json::{Value, json};

use crate::{Fixture, fixture};

fn talk(fx: &Fixture, socket: &str, bytes: &[u8]) -> Value {
    let mut stream = UnixStream::connect(fx.gate.join(socket)).unwrap();
    // The daemon may answer and hang up before all of an oversized message is sent.
    let _ = stream.write_all(bytes).and_then(|()| stream.write_all(b"\n"));
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

fn error(reply: &Value) -> &str {
    reply["error"]["message"].as_str().unwrap_or_else(|| panic!("no error: {reply}"))
}

#[test]
fn simultaneous_first_requests_start_one_daemon_and_get_their_own_answers() {
    let fx = fixture();
    fx.portero(&["daemon", "status"]).exits(1).prints("not running");
    thread::scope(|scope| {
        for n in 0..8 {
            let fx = &fx;
            scope.spawn(move || {
                let worker = fx.worker(&format!("src/{n}.py"));
                assert_eq!(
                    fx.run(&worker, &format!("echo {n} | tee src/{n}.py")).ok().stdout,
                    format!("{n}\n")
                );
            });
        }
    });
    assert!((0..8).all(|n| fx.read(format!("src/{n}.py")) == format!("{n}\n")));
    assert_eq!(fx.portero(&["daemon", "status", "--json"]).ok().json()["grants"], 8);
    fx.portero(&["daemon"]).exits(125).says("runs already");
    fx.portero(&["audit", "verify"]).ok();
}

#[test]
fn grants_and_held_changes_outlive_a_restart() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let id = fx.run(&worker, "echo held > README.md").held("surface").id();
    fx.kill_daemon();
    assert_ne!(fx.run(&worker, "echo landed > src/a.py").ok().id(), id);
    fx.portero(&["daemon", "stop"]).ok();
    fx.portero(&["approve", &id]).ok();
    assert_eq!(fx.read("README.md") + &fx.read("src/a.py"), "held\nlanded\n");
}

#[test]
fn stop_returns_only_once_the_daemon_is_gone() {
    let fx = fixture();
    for _ in 0..30 {
        fx.portero(&["daemon", "start"]).ok();
        let lock = std::fs::File::open(fx.gate.join("state/daemon.lock")).unwrap();
        fx.portero(&["daemon", "stop"]).ok();
        lock.try_lock_shared().unwrap();
        lock.unlock().unwrap();
    }
}

#[test]
fn garbage_gets_an_error_from_a_daemon_that_stays_up() {
    let fx = fixture();
    let (worker, pid) = (fx.worker("src/"), fx.daemon_pid());
    let run =
        json!({"v": 1, "request": {"run": {"grant": {"token": worker}, "command": {"script": "true"}}}});
    for socket in ["gate.sock", "control.sock"] {
        for (bytes, cause) in [
            (b"\xff\x00garbage".to_vec(), "not one of this protocol"),
            (vec![b'['; 100_000], "not one of this protocol"),
            (br#"{"v":1,"request":{"dance":{}}}"#.to_vec(), "dance"),
            (br#"{"v":2,"request":{"dance":{}}}"#.to_vec(), "protocol version 1"),
            (br#"{"v":1,"release":"99.0.0","request":{"ping":{}}}"#.to_vec(), "portero daemon stop"),
            (run.to_string().into_bytes(), "3 descriptors"),
            (vec![b' '; 9 << 20], "larger than the limit"),
        ] {
            let reply = talk(&fx, socket, &bytes);
            assert!(error(&reply).contains(cause), "{reply}");
        }
    }
    let _silent: Vec<_> = (0..300).map(|_| UnixStream::connect(fx.gate.join("gate.sock")).unwrap()).collect();
    fx.run(&worker, "true").ok();
    assert_eq!(fx.daemon_pid(), pid);
}

#[test]
fn the_gate_socket_serves_only_requests_with_a_token() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let envelope =
        |request: Value| json!({"v": 1, "caller": {"cwd": fx.project}, "request": request}).to_string();
    let explain = |grant: Value| json!({"explain": {"grant": grant, "command": {"script": "ls"}}});
    let reader = json!({"authority": {"role": "reader"}});
    for request in [
        json!({"status": {}}),
        json!({"grant": reader}),
        explain(json!({"once": reader})),
        json!({"handoff": {"grant": "g-1"}}),
        json!({"stop": {}}),
    ] {
        assert!(error(&talk(&fx, "gate.sock", envelope(request.clone()).as_bytes())).contains("token"));
        assert!(
            talk(&fx, "control.sock", envelope(request.clone()).as_bytes()).get("error").is_none(),
            "{request}"
        );
    }
    fx.portero(&["daemon", "stop"]).ok();
    fx.portero(&["daemon", "start"]).ok();
    assert_eq!(
        talk(&fx, "gate.sock", envelope(explain(json!({"token": worker}))).as_bytes())["done"]["exit"],
        0
    );
}

#[test]
fn an_upgraded_program_replaces_its_daemon() {
    let mut fx = fixture();
    let install = format!("cp {} ../new && mv ../new ../portero", fx.binary.display());
    fx.bash(&install).ok();
    fx.binary = fx.root.join("portero");
    let (worker, old) = (fx.worker("src/"), fx.daemon_pid());
    fx.bash(&install).ok();
    assert_eq!(fx.daemon_pid(), old, "asking about a daemon must not end it");
    fx.run(&worker, "true").ok();
    assert_ne!(fx.daemon_pid(), old);
}

#[test]
fn files_follow_xdg_and_long_socket_paths_work() {
    let mut fx = fixture();
    let runtime = fx.root.join("long-".repeat(30));
    std::fs::create_dir(&runtime).unwrap();
    fx.env.remove("PORTERO_HOME");
    fx.set("XDG_RUNTIME_DIR", &runtime);
    let (worker, pid) = (fx.worker("src/"), fx.daemon_pid());
    assert!(
        runtime.join("portero/gate.sock").exists() && fx.home.join(".local/state/portero/audit").exists()
    );
    fx.env.remove("XDG_RUNTIME_DIR");
    fx.run(&worker, "touch src/c.py").ok();
    assert!(fx.daemon_pid() == pid && fx.exists("src/c.py"));
}

#[test]
fn a_daemon_that_cannot_start_or_record_runs_nothing() {
    let fx = fixture();
    let run = || fx.run_with(&["--role", "worker", "--surface", "src/"], "touch src/c.py");
    fx.write(fx.gate.join("audit"), "a file");
    run().exits(125).says("ledger");
    fx.bash("rm \"$PORTERO_HOME\"/audit").ok();
    fx.portero(&["daemon", "start"]).ok();
    fx.bash("cd \"$PORTERO_HOME\"; mv audit aside; touch audit").ok();
    run().exits(125).says("ledger");
    assert!(!fx.exists("src/c.py"));
    fx.bash("cd \"$PORTERO_HOME\"; rm audit; mv aside audit").ok();
    run().ok();
}

#[test]
fn past_a_limit_one_command_stops_and_others_go_on() {
    let fx = fixture();
    fx.policy("[limits]\ndisk_mb = 8\nconnections = 4\n");
    let (worker, other) = (fx.worker("src/"), fx.worker("docs/"));
    let fill = |files| {
        format!(
            "mkdir -p build; for n in {files}; do head -c 3000000 /dev/zero > build/$n; done; echo x >> src/a.py"
        )
    };
    fx.run(&worker, &fill("1 2 3")).exits(125).says("disk limit");
    fx.run(&worker, &(fill("1 2 3") + "; sleep 600")).exits(125).says("disk limit");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
    for _ in 0..3 {
        fx.run(&worker, &fill("1 2")).ok();
    }
    fx.run(&worker, &fill("3")).exits(125).says("disk limit");

    let busy = fx.worker("tests/");
    let running = [(); 2].map(|()| fx.start(&busy, "echo started; read -r"));
    fx.run(&busy, "true").exits(125).says("limit on connections");
    fx.run(&other, "true").ok();
    for command in running {
        finish(command).ok();
    }
    fx.policy("[limits]\ntimeout_seconds = 1\n").run(&other, "sleep 600").exits(124);
}
