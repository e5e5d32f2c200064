//! The tools that do not write a file by name.

use portero_tests::CANARY;
use serde_json::{Map, Value, json};

use super::client::Client;
use crate::fixture;

#[test]
fn it_offers_a_subagents_tools_and_takes_every_argument_that_it_lists() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let listed = client.ask("tools/list", json!({}));
    let mut required = Map::new();
    for tool in listed["result"]["tools"].as_array().unwrap() {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        required.insert(name.into(), schema["required"].clone());
        let sample = |(name, property): (&String, &Value)| {
            let value = match property["type"].as_str().unwrap() {
                "string" => json!("src/a.py"),
                "array" => json!(["src/a.py"]),
                "boolean" => json!(true),
                _ => json!(60),
            };
            (name.clone(), value)
        };
        let arguments = schema["properties"].as_object().unwrap().iter().map(sample).collect();
        client.call(name, Value::Object(arguments)).lacks("wrong arguments");
    }
    let expected = json!({
        "run": ["command"], "read": ["path"], "grep": ["pattern"], "glob": ["pattern"],
        "write": ["path", "content"], "edit": ["path", "old", "new"], "revert": null, "handoff": null,
    });
    assert_eq!(Value::Object(required), expected);
}

#[test]
fn the_parents_commands_are_out_of_reach() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let held = client.run("echo 2 >> README.md").held("surface");
    let response = client.ask("tools/call", json!({"name": "approve", "arguments": {"id": held.id()}}));
    assert_eq!(response["error"]["message"], "unknown tool `approve`");
    client.run(&format!("portero approve {}", held.id())).fails("denied");
    client.run("portero read --role general README.md").fails("not both");
    assert_eq!(fx.read("README.md"), "# demo\n");
    client.run("portero read README.md").ok().says("# demo");
}

#[test]
fn a_job_keeps_no_call_waiting() {
    let fx = crate::fixture();
    let mut client = Client::worker(&fx, "src");
    let started =
        client.run("seq 30000; (sleep 0.5; echo later; sleep 600) &").ok().says("30000").says("lives on");
    let log = format!("/tmp/portero-{}.log", started.id());
    client.run(&format!("until grep later {log}; do sleep 0.05; done")).ok().says("later");
}

#[test]
fn wrong_arguments_are_named() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    client.call("run", json!({})).fails("missing field `command`");
    client.call("run", json!({"command": "true", "cwd": "src"})).fails("unknown field `cwd`");
    client.call("run", json!({"command": "true", "timeout": 0})).fails("above zero");
    client.call("read", json!({"path": 3})).fails("expected a string");
    client.call("grep", json!({"pattern": "("})).fails("bad pattern");
    client.call("revert", json!({})).fails("give `paths`");
    client.call("run", json!({"command": "true", "timeout": null})).ok();
}

#[test]
fn a_refusal_is_an_error_and_a_failing_command_is_not() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    client.run("echo out; printf err >&2; exit 126").ok().says("out\nerr\n").says("exit code 126");
    client.run("cat .env").denied("secret").lacks(CANARY);
    let late = json!({"command": "echo 2 >> src/a.py; tail -f /dev/null", "timeout": 0.2});
    client.call("run", late).fails("timed out");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn a_command_cannot_read_the_protocol() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let counting = client.begin("run", json!({"command": "echo bytes: $(wc -c)"}));
    client.ask("ping", json!({}));
    client.answer(counting).ok().says("bytes: 0\n");
    assert!(client.received.iter().all(|message| message["method"] != "notifications/progress"));
}

#[test]
fn long_output_keeps_its_start_and_its_end() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    let flood = client.run("echo first; yes | head -c 20000000; printf 'last \\xff\\n'").ok();
    assert!(flood.text.len() < 70_000);
    flood.says("first\n").says("bytes are left out").says("last \u{fffd}\n").says("exit code 0");

    fx.write("long.txt", (1..=20_000).map(|line| format!("{line:07}\n")).collect::<String>());
    let part = client.call("read", json!({"path": "long.txt", "offset": 101})).ok();
    part.says("0002148\n\n[portero: 93664 bytes are left out, in lines 2149 to 13857;").says("]\n0013857\n");
    let lines = client.call("read", json!({"path": "long.txt", "offset": 2149, "limit": 2})).ok();
    assert_eq!(lines.text, "0002149\n0002150\n");
}

#[test]
fn an_explorer_reads_and_searches_all_but_secrets() {
    let fx = fixture();
    let mut client = Client::start(&fx, &["--role", "explorer"]);
    assert_eq!(client.call("read", json!({"path": "src/a.py"})).ok().text, "A = 1\n");
    client.call("read", json!({"path": ".env"})).denied("secret");
    client.call("read", json!({"path": "absent"})).fails("cannot read absent");
    let search = json!({"pattern": "a = 1", "ignore_case": true, "path": "src"});
    assert_eq!(client.call("grep", search).ok().text, "src/a.py:1:A = 1\n");
    client.call("grep", json!({"pattern": "a = 1", "path": "src"})).ok().says("no matches");
    client.call("grep", json!({"pattern": "TOKEN"})).ok().lacks(CANARY);
    assert_eq!(client.call("glob", json!({"pattern": "src/*.py"})).ok().text, "src/a.py\nsrc/b.py\n");
    client.run("ls").denied("role");
}

#[test]
fn a_workers_own_commands_and_the_diagnosis_work_through_run() {
    let fx = fixture();
    fx.write(fx.home.join("notes.txt"), "notes\n");
    let mut client = Client::worker(&fx, "src");
    client.edit("src/a.py", "1", "2").ok();
    client
        .run("portero run --compare -c 'grep -q 1 src/a.py'")
        .ok()
        .says("on the baseline")
        .says("exit code 1");
    client.run("portero handoff draft").ok().says("src/a.py");
    client.run("cd src && portero revert a.py").ok().says("reverted src/a.py");
    let hidden = format!("python3 -c 'open(\"{}/notes.txt\")'", fx.home.display());
    client.run(&hidden).ok().says("paths.readable");
}

#[test]
fn revert_and_handoff_follow_the_record() {
    let fx = fixture();
    let mut client = Client::worker(&fx, "src");
    for path in ["src/x.py", "src/y.py", "src/z.py"] {
        client.write(path, "new\n").ok();
    }
    client.call("revert", json!({"path": "README.md"})).fails("no change to README.md");
    client.call("revert", json!({"path": "src/x.py"})).ok();
    client.call("revert", json!({"paths": ["src/y.py"]})).ok();
    assert_eq!(fx.bash("git status --porcelain").stdout, "?? src/z.py\n");
    let draft = client.call("handoff", json!({})).ok().says("src/z.py").lacks("src/x.py").text;
    let report: String = draft.lines().map(|line| filled_in(line) + "\n").collect();
    client.call("handoff", json!({"text": report})).ok().says("supports this handoff");
    let false_report = report.replace("src/z.py", "src/b.py");
    client.call("handoff", json!({"text": false_report})).fails("does not support");
}

/// A draft's line, with words in place of its `<placeholder>`.
fn filled_in(line: &str) -> String {
    line.split_once('<').map_or(line.into(), |(start, _)| format!("{start}none"))
}
