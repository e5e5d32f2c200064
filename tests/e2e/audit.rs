//! `portero audit`, on ledgers that the tests write and on the daemon's own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use portero_ledger::{Entry, Ledger, token_id};
use portero_policy::{Policy, acts_on_terminal};
use portero_tests::{CANARY, Fixture, Outcome};
use serde_json::{Value, json};

use crate::BINARY;

const TOKEN: &str = "pt_0123456789abcdef0123456789abcdef";

fn open(dir: &Path) -> Ledger {
    Ledger::open(dir, Policy::builtin().settings().ledger.clone()).unwrap()
}

/// Appends a worker's request, with `fields` over its defaults.
fn add(ledger: &Ledger, fields: Value) {
    let mut entry = json!({ "event": "request", "grant": "g-1", "role": "worker", "workspace": "/w/app" });
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    ledger.append(&serde_json::from_value::<Entry>(entry).unwrap()).unwrap();
}

fn with_a_day() -> (Fixture, Ledger) {
    let fx = Fixture::empty(BINARY);
    let ledger = open(&fx.gate.join("audit"));
    let changes = json!([{ "path": "README.md", "kind": "modified" }]);
    for fields in [
        json!({ "event": "grant", "name": "fix-login", "detail": { "token_id": token_id(TOKEN) } }),
        json!({ "event": "start", "id": "r-1", "command": "denied", "tier": "copy" }),
        json!({ "event": "connection", "id": "r-1", "verdict": "ran", "command": "connect a.example.org:443" }),
        json!({ "event": "connection", "id": "r-1", "verdict": "denied", "rule": "net", "command": "connect b.example.org:443" }),
        json!({ "id": "r-1", "verdict": "ran", "exit_code": 0, "command": "denied", "tier": "copy" }),
        json!({ "id": "r-2", "verdict": "denied", "rule": "delete", "command": "rm a" }),
        json!({ "id": "r-3", "verdict": "denied", "rule": "delete", "command": "rm a", "grant": "g-2", "role": "verifier", "workspace": "/w/app2" }),
        json!({ "id": "r-4", "verdict": "held", "rule": "surface", "command": "make", "changes": changes }),
        json!({ "event": "approve", "id": "r-4", "changes": changes }),
        json!({ "event": "amend", "authority": { "allow": ["npm ci"] } }),
        json!({ "event": "start", "id": "r-5", "command": "sleep 9" }),
    ] {
        add(&ledger, fields);
    }
    (fx, ledger)
}

fn audit(fx: &Fixture, flags: &[&str]) -> Outcome {
    fx.portero(&[&["audit"], flags].concat())
}

#[track_caller]
fn ids(fx: &Fixture, flags: &[&str]) -> String {
    let rows = audit(fx, &[&["--json"], flags].concat()).ok().json_lines();
    rows.iter().map(|row| row["id"].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_request_is_one_row_and_filters_choose_among_them() {
    let (fx, _ledger) = with_a_day();
    let cases: [(&[&str], &str); 14] = [
        (&[], "r-1 r-2 r-3 r-4 r-5"),
        (&["--all"], "- r-1 r-1 r-1 r-1 r-2 r-3 r-4 r-4 - r-5"),
        (&["--denied"], "r-1 r-2 r-3 r-4"),
        (&["--role", "verifier"], "r-3"),
        (&["--rule", "delete"], "r-2 r-3"),
        (&["--grant", "g-2"], "r-3"),
        (&["--grant", "fix-login"], "r-1 r-2 r-4 r-5"),
        (&["--grant", TOKEN, "--denied"], "r-1 r-2 r-4"),
        (&["--workspace", "/w/app2/"], "r-3"),
        (&["--workspace", "/w/app", "--rule", "delete"], "r-2"),
        (&["--since", "1d", "--role", "verifier"], "r-3"),
        (&["--since", "2999-01-01"], ""),
        (&["--until", "1d"], ""),
        (&["r-1"], "r-1"),
    ];
    for (flags, expected) in cases {
        assert_eq!(ids(&fx, flags), expected, "{flags:?}");
    }
    assert!(!fx.gate.join("control.sock").exists(), "no daemon is started");
}

#[test]
fn a_start_without_a_result_is_running_or_cut_short() {
    let (fx, ledger) = with_a_day();
    audit(&fx, &[]).ok().prints("VERDICT").prints("running");
    drop(ledger);
    // Another test's child may share the lock between its fork and its exec.
    portero_tests::wait_until("the lock is free", || audit(&fx, &[]).ok().stdout.contains("cut short"));
}

#[test]
fn one_request_is_shown_in_full() {
    let (fx, _ledger) = with_a_day();
    audit(&fx, &["r-4"]).ok().prints("modified README.md").prints("/w/app").prints("approve").lacks("r-3");
    audit(&fx, &["r-1"]).ok().prints("connect b.example.org:443");
}

#[test]
fn bad_input_is_named() {
    let (fx, _ledger) = with_a_day();
    audit(&fx, &["r-99"]).exits(2).says("no request r-99");
    audit(&fx, &["--since", "soon"]).exits(2).says("--since");
    audit(&fx, &["--from", "gone.jsonl"]).exits(2).says("gone.jsonl");
    audit(&fx, &["--grant", "g-9"]).ok().says("no grant");
    audit(&fx, &["--json", "verify"]).exits(2).says("portero audit verify");
    fx.write("notes.txt", "a\nb\n");
    audit(&fx, &["--from", "notes.txt"]).says("notes.txt:1 is not a ledger record");
    audit(&fx, &["verify", "--from", "notes.txt"]).exits(1);
}

#[test]
fn an_empty_ledger_is_no_error() {
    let fx = Fixture::empty(BINARY);
    assert_eq!(ids(&fx, &[]), "");
    audit(&fx, &["stats"]).ok().prints("Requests: 0.");
    audit(&fx, &["verify"]).ok().prints("0 records");
}

#[test]
fn untrusted_text_stays_visible_in_every_output() {
    let fx = Fixture::empty(BINARY);
    let text = "a\n\u{1b}[2J\u{9b}\u{202e}\u{7f}b";
    // As another program might write it, with only the escapes that JSON demands.
    let record = json!({
        "v": 1, "seq": 1, "time": "2026-01-01T00:00:00Z", "event": "request", "id": "r-1", "verdict": "denied",
        "command": text, "rule": text, "role": text, "host": text, "detail": { text: [text] },
    });
    fx.write("other.jsonl", format!("{record}\r\n"));
    for flags in [&[][..], &["--json"], &["r-1"], &["stats"], &["stats", "--json"]] {
        let shown = audit(&fx, &[flags, &["--from", "other.jsonl"]].concat()).ok().prints("202e").stdout;
        assert!(!shown.contains(|c| c != '\n' && acts_on_terminal(c)), "{flags:?}: {shown:?}");
    }
    assert_eq!(audit(&fx, &["--json", "--from", "other.jsonl"]).json(), record);
}

#[test]
fn several_machines_read_as_one() {
    let fx = Fixture::empty(BINARY);
    let (a, b) = (open(&fx.project.join("a")), open(&fx.project.join("b")));
    add(&a, json!({ "event": "start", "id": "r-1", "command": "sleep 9" }));
    add(&b, json!({ "id": "r-1", "verdict": "ran", "command": "ls" }));
    assert_eq!(ids(&fx, &["--from", "a", "b/00000001.jsonl"]), "r-1 r-1");
    fx.bash(&format!("{BINARY} audit --from <(cat a/*) b")).ok().prints("HOST").prints("no result");
    assert_eq!(audit(&fx, &["verify", "--json", "--from", "a", "b"]).ok().json_lines().len(), 2);
}

#[test]
fn follow_prints_new_records_and_ends_with_its_reader() {
    let (fx, ledger) = with_a_day();
    let mut child = fx.command(&["audit", "--follow", "--json", "--role", "verifier"]);
    let mut child = child.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("r-3"));
    add(&ledger, json!({ "id": "r-6", "verdict": "ran", "role": "verifier" }));
    assert!(lines.next().unwrap().unwrap().contains("r-6"));
    drop(lines);
    assert_eq!(Outcome::from(child.wait_with_output().unwrap()).ok().stderr, "");
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let (fx, ledger) = with_a_day();
    (0..300).for_each(|_| add(&ledger, json!({ "verdict": "ran", "command": "ls ".repeat(300) })));
    assert_eq!(fx.bash(&format!("set -o pipefail; {BINARY} audit | head -1")).ok().stderr, "");
}

#[test]
fn stats_put_the_noisiest_rule_first_and_show_exceptions() {
    let (fx, _ledger) = with_a_day();
    let text =
        audit(&fx, &["stats"]).ok().prints("Requests: 4. Refused: 3 (75.0%)").prints("allow: npm ci").stdout;
    let first = text.lines().skip_while(|line| *line != "Refusals by rule").nth(1).unwrap();
    assert!(first.contains("2 █") && first.ends_with("delete"), "{text}");
    let stats = audit(&fx, &["stats", "--json", "--role", "worker"]).ok().json();
    assert_eq!(stats["by_rule"], json!({ "delete": 1, "net": 1, "surface": 1 }));
    assert_eq!(
        (&stats["approvals"], &stats["lower_tiers"]),
        (&json!({ "README.md": 1 }), &json!({ "copy": 1 }))
    );
}

#[test]
fn verify_tells_an_edit_a_cut_and_a_tear_apart() {
    let (fx, _ledger) = with_a_day();
    let file = fx.gate.join("audit/00000001.jsonl");
    let original = fx.read(&file);
    let head = fx.ledger().pop().unwrap()["hash"].as_str().unwrap().to_owned();
    audit(&fx, &["verify"]).ok().prints("intact: 11 records").prints(&head);
    audit(&fx, &["verify", "--head", &head]).ok().prints("kept head: record 11");

    fs::write(&file, original.replacen("rm a", "ls a", 1)).unwrap();
    audit(&fx, &["verify"]).exits(1).prints("record 6 was edited").prints("00000001.jsonl:6");

    fs::write(&file, &original[..original.len() - 30]).unwrap();
    audit(&fx, &["verify"]).ok().prints("torn");
    assert_eq!(ids(&fx, &[]), "r-1 r-2 r-3 r-4");
    audit(&fx, &["verify", "--head", &head]).exits(1).says("cut short");
}

#[test]
fn the_daemons_own_ledger_has_one_row_a_request_and_no_secret() {
    let fx = crate::fixture();
    let token = fx.worker("src/**");
    let script = format!("API_KEY={CANARY} echo {token} https://me:{CANARY}@example.org > src/a.py");
    let outcomes =
        [fx.run(&token, &script), fx.run(&token, "rm src/a.py"), fx.run(&token, "echo x > README.md")];
    let rows = audit(&fx, &["--json", "--grant", &token]).ok().json_lines();
    assert_eq!(rows.len(), outcomes.len());
    for (row, outcome) in rows.iter().zip(&outcomes) {
        for field in ["id", "verdict", "exit_code", "rule", "tier", "role", "changes", "private"] {
            assert_eq!(row.get(field), outcome.report.get(field), "{field}");
        }
    }
    assert_eq!(ids(&fx, &["--denied"]), "r-2 r-3");
    audit(&fx, &["--all", "--json"]).ok().prints("API_KEY=REDACTED").lacks(CANARY).lacks(&token);
    fx.portero(&["daemon", "stop"]).ok();
    fx.run(&token, "true").ok();
    audit(&fx, &["verify"]).ok();
}

#[test]
fn a_request_that_cannot_be_recorded_does_not_run() {
    let fx = crate::fixture();
    let (token, folder) = (fx.worker("src/**"), fx.gate.join("audit"));
    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "").unwrap();
    assert_eq!(fx.run(&token, "echo ran").exits(125).says("ledger").stdout, "");
    fs::remove_file(&folder).unwrap();
    fx.run(&token, "echo ran").ok().prints("ran");
    audit(&fx, &["verify"]).exits(1).prints("record 1 was removed");
}
