//! What is kept of a subagent's type, task and answer, and for how long.

use portero_tests::{CANARY, wait_until};
use serde_json::Value;

use super::{fixture, parent, task};

#[test]
fn status_and_audit_say_who_was_asked_what_and_how_it_ended() {
    let fx = fixture();
    let parent = parent(&fx, "claude");
    let explorer = parent.delegate("e", "Explore", "Where is A set?");
    explorer.run("cat src/a.py").ok();
    let general = parent.delegate("g", "general-purpose", "Tidy the guide.");
    general.run("git push").exits(126);
    general.stop("The guide was tidy already.").silent();
    let worker = parent.delegate("w", "portero-worker", &task("src"));
    worker.run("echo x >> README.md").exits(126);
    worker.stop("status: completed\nfiles_changed: src/never.py").mentions("not accepted");

    let status =
        fx.portero(&["status"]).ok().prints("agent: Explore\n  task: Where is A set?\n  time: opened ");
    let status = status.prints("handoff: The guide was tidy already.").prints("handoff: NOT supported");
    status.prints("why: README.md is outside your surface (");
    let status = fx.portero(&["status", "--json"]).json();
    let is_time = |value: &Value| value.as_str().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok());
    let grant = &status["grants"][2];
    assert!(grant["agent_type"] == "portero-worker" && grant["task"] == task("src"), "{grant}");
    assert!(grant["handoff"]["supported"] == false && is_time(&grant["opened"]) && is_time(&grant["active"]));
    assert!(is_time(&status["held"][0]["time"]));

    fx.portero(&["audit", "--denied"]).ok().prints("general-purpose general ").prints("git push  # ");
    assert_eq!(fx.portero(&["audit", "stats", "--json"]).json()["by_program"]["git"], 1);
    // The ledger outlives `limits.keep_days`, so it has the verdict and not the texts.
    let ledger = fx.ledger();
    assert!(ledger.iter().any(|row| row["event"] == "handoff" && row["detail"]["supported"] == false));
    assert!(
        !["Where is A", "tidy already"]
            .iter()
            .any(|text| Value::from(&ledger[..]).to_string().contains(text))
    );
}

#[test]
fn the_texts_are_redacted_and_bounded_and_go_after_keep_days() {
    let fx = fixture();
    let text = |start: &str| format!("{start} with API_KEY=hunter2 or {CANARY}.\n{}", "é".repeat(50_000));
    let agent = parent(&fx, "claude").delegate("g", "general-purpose", &text("Log in"));
    agent.run(&format!("echo {CANARY}")).ok();
    agent.stop(&text("Logged in")).silent();
    fx.portero(&["close", "--grant", "g-1"]).ok();
    let kept = fx.portero(&["status", "--json", "--grant", "g-1"]).ok().lacks("hunter2").lacks(CANARY);
    let kept = kept.prints("Log in with API_KEY=REDACTED or REDACTED.").prints("more bytes are left out");
    assert!(kept.prints("Logged in with").stdout.len() < 40_000);
    fx.portero(&["audit", "--all", "--json"]).ok().prints("echo REDACTED").lacks(CANARY);

    let page_after = |hours| {
        fx.portero(&["daemon", "stop"]).ok();
        crate::age_records(&fx, hours);
        fx.portero(&["report", "--output", "-"]).ok()
    };
    page_after(6 * 24).prints("Log in with").prints("Logged in with");
    page_after(2 * 24);
    wait_until("they have expired", || {
        fx.portero(&["report", "--output", "-"]).stdout.contains("no longer kept")
    });
    fx.portero(&["daemon", "stop"]).ok();
    let store = rusqlite::Connection::open(fx.gate.join("state/store/records.db")).unwrap();
    assert_eq!(store.query_row("SELECT count(*) FROM stories", [], |row| row.get(0)), Ok(0));
}
