//! A session's grant, and the ways in which a call or a session ends.

use portero_tests::{Fixture, processes_with, signal, wait_until};
use serde_json::json;

use super::client::Client;
use crate::fixture;

/// A command that changes a file and never ends, and the start of its process's arguments.
fn endless(fx: &Fixture) -> (String, String) {
    let name = format!("waiter-{}", fx.root.file_name().unwrap().display());
    (format!("echo 2 >> src/a.py; bash -c 'exec -a {name} tail -f /dev/null' & echo started; wait"), name)
}

fn begin_endless(fx: &Fixture, client: &mut Client) -> (u64, String) {
    let (command, name) = endless(fx);
    let id = client.begin_command(&command);
    wait_until("the command runs", || processes_with(fx.daemon_pid(), &name).len() == 1);
    (id, name)
}

fn assert_stopped(fx: &Fixture, name: &str) {
    let audit = || fx.portero(&["audit", "--json"]).stdout;
    wait_until("the command is recorded as stopped", || audit().contains("interrupted"));
    assert_eq!((processes_with(fx.daemon_pid(), name).len(), fx.read("src/a.py")), (0, "A = 1\n".into()));
}

#[test]
fn grant_flags_make_one_grant_that_ends_with_the_session() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    client.run("echo 2 >> src/a.py").ok();
    client.write("src/new.py", "new\n").ok();
    let held = client.write("README.md", "# ours\n").held("surface");
    fx.portero(&["grant", "--role", "worker", "--surface", "src"]).exits(126).says("overlaps");
    assert!(client.received.iter().all(|message| !message.to_string().contains("pt_")));
    client.close().ok().says("serving the grant g-1").lacks("pt_");

    let grants = &fx.portero(&["status", "--json"]).ok().json()["grants"];
    assert_eq!((grants.as_array().unwrap().len(), &grants[0]["state"]), (1, &json!("ended")));
    fx.portero(&["diff"]).ok().prints("src/a.py").prints("src/new.py");
    fx.portero(&["handoff", "draft"]).ok().prints("src/new.py");
    fx.portero(&["approve", held.id()]).ok();
    assert_eq!(fx.read("README.md"), "# ours\n");
    fx.worker("src");
    fx.portero(&["undo", "--grant", "g-1"]).ok();
    assert_eq!(fx.bash("git status --porcelain").ok().stdout, "");
}

#[test]
fn a_token_is_left_open_and_is_never_shown() {
    let fx = fixture();
    let token = fx.worker("src");
    fx.write("client.json", format!("[\"--grant\", \"{token}\"]\n"));
    let mut by_variable = Client::of(fx.command(&["mcp"]).env("PORTERO_GRANT", &token));
    by_variable.run("env; cat client.json").ok().says("--grant").lacks(&token);
    by_variable.close().ok().lacks(&token);
    let mut by_flag = Client::start(&fx, &["--grant", &token]);
    by_flag.call("read", json!({"path": "client.json"})).ok().says("--grant").lacks(&token);
    by_flag.close().ok();
    fx.run(&token, "echo 2 >> src/a.py").ok();
}

#[test]
fn a_wrong_grant_fails_at_the_start() {
    let fx = fixture();
    let (token, unknown) = (fx.worker("src"), format!("pt_{}", "0".repeat(32)));
    let cases: [(&[&str], &str); 7] = [
        (&[], "no grant"),
        (&["--grant", &unknown], "unknown token"),
        (&["--grant", &format!("{token} ")], "not a token"),
        (&["--grant", &token, "--role", "worker"], "not both"),
        (&["--role", "wizard"], "wizard"),
        (&["--role", "worker"], "needs a surface"),
        (&["--role", "worker", "--task", "-"], "stdin carries the protocol"),
    ];
    for (flags, why) in cases {
        assert_eq!(fx.portero(&[&["mcp"], flags].concat()).exits(2).says(why).lacks(&token).stdout, "");
    }
    fx.portero(&["mcp", "--grant", &token]).ok();
}

#[test]
fn the_workspace_flag_works_from_any_directory() {
    let fx = fixture();
    let flags = ["mcp", "--role", "general", "--workspace", "project"];
    let mut client = Client::of(fx.command(&flags).current_dir(&fx.root));
    assert_eq!(client.run("cd src && portero read a.py").ok().text, "A = 1\n");
    client.edit("src/a.py", "1", "2").ok();
    assert_eq!(fx.read("src/a.py"), "A = 2\n");
}

#[test]
fn a_cancelled_command_is_killed_while_other_calls_go_on() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let (id, name) = begin_endless(&fx, &mut client);
    client.run("echo 2 >> src/b.py").ok();
    client.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    assert_stopped(&fx, &name);
    assert_eq!(
        client.run("cat src/a.py src/b.py").ok().text.lines().take(3).collect::<String>(),
        "A = 1B = 12"
    );
    assert!(client.received.iter().all(|message| message["id"] != id));
}

#[test]
fn the_end_of_a_session_kills_its_command_and_frees_its_surface() {
    for way in ["stdin", "TERM", "INT", "HUP"] {
        let fx = fixture();
        let mut client = Client::worker(&fx, "src");
        let (_, name) = begin_endless(&fx, &mut client);
        if way != "stdin" {
            signal(client.server.id().into(), way);
            wait_until("the server leaves", || client.server.try_wait().unwrap().is_some());
        }
        client.close().ok();
        assert_stopped(&fx, &name);
        fx.worker("src");
    }
}

#[test]
fn a_killed_server_takes_its_command_along() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let (_, name) = begin_endless(&fx, &mut client);
    client.server.kill().unwrap();
    assert_stopped(&fx, &name);
}

#[test]
fn a_session_outlives_the_daemon() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    client.edit("src/a.py", "1", "2").ok();
    fx.portero(&["daemon", "stop"]).ok();
    client.edit("src/a.py", "2", "3").ok();
    let id = client.begin_command("echo started; tail -f /dev/null");
    fx.kill_daemon();
    client.answer(id).fails("the daemon gave no answer").says("started");
    client.run("cat src/a.py").ok().says("A = 3");
    fx.portero(&["close"]).ok();
    client.run("true").fails("its grant was closed");
    client.close().ok();
}

#[test]
fn a_session_outlives_an_upgrade() {
    let mut fx = fixture();
    let install = format!("cp {} ../new; mv ../new ../portero", fx.binary.display());
    fx.bash(&install).ok();
    fx.binary = fx.root.join("portero");
    let mut client = Client::worker(&fx, "src");
    client.edit("src/a.py", "1", "2").ok();
    fx.bash(&install).ok();
    client.edit("src/a.py", "2", "3").ok();
    fx.portero(&["daemon", "stop"]).ok();
    client.close().ok();
    fx.worker("src");
}

#[test]
fn garbage_does_not_end_the_session() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    client.send("{\"jsonrpc\": ");
    client.send("");
    client.write("src/big.txt", &"x".repeat(9 << 20)).fails("8 MiB");
    client.write("src/big.txt", &"x".repeat(2 << 20)).ok();
    assert_eq!(fx.read("src/big.txt").len(), 2 << 20);
}
