//! A denial's offer, and the parent's answer to it.

use portero_tests::Fixture;
use serde_json::Value;

use crate::fixture;

fn waiting(fx: &Fixture) -> Vec<Value> {
    let status = fx.portero(&["status", "--json"]).ok().json();
    status["denied"].as_array().unwrap().iter().map(|denied| denied["id"].clone()).collect()
}

#[test]
fn one_approval_lifts_a_denial_and_those_like_it() {
    let fx = fixture();
    let token = fx.grant(&["--role", "worker", "--surface", "src"]);
    let run = fx.run(&token, "python3 src/a.py --one").denied("unauthorized").id();
    let remove = fx.run(&token, "rm src/b.py").denied("delete").id();
    fx.portero(&["status"]).ok().prints("--allow 'python3 src/a.py *'").prints("--delete src/b.py");
    fx.portero(&["daemon", "stop"]).ok();
    assert_eq!(waiting(&fx), [&run[..], &remove]);

    fx.portero(&["approve", &run, &remove]).ok();
    assert!(waiting(&fx).is_empty() && fx.exists("src/b.py"));
    fx.run(&token, "python3 src/a.py --two && rm src/b.py").ok();
    fx.run(&token, "python3 -c 1").denied("unauthorized");
    assert!(
        fx.ledger().iter().any(|entry| entry["event"] == "amend" && entry["detail"]["request"] == run[..])
    );
}

#[test]
fn a_denial_that_was_declined_or_offers_nothing_cannot_be_approved() {
    let fx = fixture();
    let token = fx.grant(&["--role", "worker", "--surface", "src"]);
    let forbidden = fx.run(&token, "python3 -c 1; git commit").denied("git-delivery").id();
    let declined = fx.run(&token, "python3 -c 1").denied("unauthorized").id();
    fx.portero(&["decline", &declined]).ok();
    assert!(waiting(&fx).is_empty());
    fx.portero(&["approve", &forbidden]).exits(126).says("no amendment");
    fx.portero(&["approve", &declined]).exits(126).says("declined");
    let again = fx.run(&token, "python3 -c 1").denied("unauthorized").id();
    fx.portero(&["approve", &again]).ok();
    fx.run(&token, "python3 -c 1").ok();
}

#[test]
fn an_offer_keeps_no_password() {
    let fx = fixture();
    for setting in [
        "password=hunter2hunter2",
        "'a b password=hunter2hunter2'",
        "'password=hunter2hunter2 a b'",
        "\"it's password=hunter2hunter2 here\"",
        "'password=hunter2hunter2' -x 'a token=hunter2hunter2'",
    ] {
        let token = fx.grant(&["--role", "worker", "--check", "true"]);
        let command = format!("alembic -x {setting} upgrade head");
        let id = fx.run(&token, &command).denied("migrate").lacks("hunter2").id();
        fx.portero(&["status", "--json"]).ok().lacks("hunter2");
        fx.portero(&["approve", &id]).ok().lacks("hunter2");
        assert_eq!(fx.run(&token, &command).report["verdict"], "ran", "{command}");
        fx.run(&token, "alembic downgrade base").denied("migrate");
    }
}

#[test]
fn a_worker_may_have_checks_and_no_surface() {
    let fx = fixture();
    fx.portero(&["grant", "--role", "worker"]).exits(2);
    let token = fx.grant(&["--role", "worker", "--check", "python3 -m unittest discover -s tests"]);
    fx.run(&token, "cd tests/.. && python3 -m unittest tests/test_a.py -v").ok();
    fx.run(&token, "touch src/x.py").held("surface");
}
