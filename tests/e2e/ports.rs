//! `--publish`: a grant's port on the host's 127.0.0.1.

use std::net::{TcpListener, TcpStream};

use portero_tests::{Fixture, free_port, wait_until};

use crate::fixture;

fn publisher(fx: &Fixture, port: &str) -> String {
    fx.grant(&["--role", "worker", "--surface", "src", "--allow", "*", "--publish", port])
}

#[track_caller]
fn comes_up(fx: &Fixture, port: &str) {
    wait_until("the page shows", || {
        fx.bash(&format!("curl -s 127.0.0.1:{port}/src/a.py")).stdout == "A = 1\n"
    });
}

fn is_free(port: &str) -> bool {
    TcpStream::connect(format!("127.0.0.1:{port}")).is_err()
}

#[test]
fn a_published_port_is_open_to_the_host_and_to_a_grant_that_names_it_until_the_close() {
    let fx = fixture();
    let [port, hidden] = [free_port(), free_port()].map(|port| port.to_string());
    let worker = publisher(&fx, &port);
    assert_ne!(fx.bash(&format!("curl -s 127.0.0.1:{port}")).code, 0);
    fx.run(&worker, &format!("python3 -m http.server {port} & python3 -m http.server {hidden} &")).ok();
    comes_up(&fx, &port);
    // Without a network namespace, every port of the grant's is on the host's loopback.
    if fx.tier() == "landlock" {
        comes_up(&fx, &hidden);
    } else {
        assert!(is_free(&hidden) && TcpStream::connect(format!("127.0.0.2:{port}")).is_err());
    }
    fx.portero(&["status"]).ok().prints(&format!("published: 127.0.0.1:{port}"));
    assert!(fx.ledger().iter().any(|row| row["event"] == "grant" && row["authority"]["publish"][0] == port));

    let fetch = format!("curl -s localhost:{port}/src/a.py");
    fx.run_with(&["--role", "verifier", "--allow", "*"], &fetch).exits(7);
    fx.run_with(&["--role", "verifier", "--allow", "*", "--net", &format!("localhost:{port}")], &fetch)
        .ok()
        .prints("A = 1");

    fx.portero(&["amend", "--grant", &worker, "--publish", &hidden]).ok();
    comes_up(&fx, &hidden);
    fx.portero(&["close", "--grant", &worker]).ok();
    assert!(is_free(&port) && is_free(&hidden));
}

#[test]
fn a_port_that_is_taken_or_no_port_is_a_clear_error_and_grants_nothing() {
    let fx = fixture();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, port) = (taken.local_addr().unwrap().port().to_string(), free_port().to_string());
    let verifier = |flags: &[&str]| fx.portero(&[&["grant", "--role", "verifier"], flags].concat());
    verifier(&["--publish", &port, "--publish", &taken])
        .exits(126)
        .says(&format!("port {taken}: it is in use"));
    for wrong in ["0", "70000", "80:80", "0.0.0.0:80"] {
        verifier(&["--publish", wrong]).exits(2).says("give one port");
    }
    verifier(&["--publish", &port, "--net", &format!("localhost:{port}")]).exits(2).says("both ways");
    fx.portero(&["status"]).ok().prints("no grants");

    let worker = publisher(&fx, &port);
    verifier(&["--publish", &port]).exits(126).says("in use");
    fx.portero(&["amend", "--grant", &worker, "--publish", &taken]).exits(126).says("in use");
    fx.run(&worker, "true").ok();
    fx.portero(&["amend", "--grant", &worker, "--publish", &taken]).exits(126).says("in use");
    fx.portero(&["status"]).ok().lacks(&taken);
}

#[test]
fn a_task_names_ports_and_they_come_back_after_a_restart() {
    let fx = fixture();
    let port = free_port().to_string();
    let task = format!(
        "## Allowed edit surfaces\n- src\n## Allowed commands\n- `python3 *`\n## Ports\n- {port} (the app)\n"
    );
    let made = fx
        .feed(&["grant", "--role", "worker", "--task", "-"], task)
        .ok()
        .says(&format!("published port: {port}"));
    let worker = made.stdout.trim();
    fx.portero(&["daemon", "stop"]).ok();
    assert!(is_free(&port));

    let squatter = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    fx.run(worker, "true").ok().says("in use");
    drop(squatter);
    fx.run(worker, &format!("python3 -m http.server {port} --bind localhost &")).ok();
    comes_up(&fx, &port);
}

#[test]
fn a_grant_for_one_command_has_its_port_for_that_long() {
    let fx = fixture();
    let port = free_port().to_string();
    let script = format!("import socket; socket.create_server((\"127.0.0.1\", {port})).accept()[0].recv(1)");
    for _ in 0..2 {
        std::thread::scope(|scope| {
            let flags = ["--role", "verifier", "--allow", "*", "--publish", &port];
            let (fx, script) = (&fx, &script);
            let command = scope.spawn(move || fx.run_with(&flags, &format!("python3 -c '{script}'")));
            wait_until("it is reached", || is_free(&port) && command.is_finished());
            command.join().unwrap().ok();
        });
    }
}
