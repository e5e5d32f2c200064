//! A kill or a full disk at each step of a landing leaves every file old or every file new.

use portero_tests::{Outcome, snapshot};

use crate::{Fixture, fixture};

const EDITS: &str = "echo 2 > src/a.py; echo 2 > src/b.py; mkdir src/d; echo 2 > src/d/c.py; chmod 750 src";
const STRAYS: &str = "echo 2 > src/a.py; mv README.md src/moved; mv docs/guide.md src/guide; \
                      python3 -c 'import os; os.rmdir(\"docs\"); os.symlink(\"src\", \"docs\")'";

/// `prepare` gets a worker's token, and `act` lands something, which the ledger records as `event`.
fn interrupt(event: &str, prepare: impl Fn(&Fixture, &str), act: impl Fn(&Fixture, &str) -> Outcome) {
    let ready = || {
        let fx = fixture();
        let worker = fx.worker("src/");
        prepare(&fx, &worker);
        fx.portero(&["daemon", "stop"]).ok();
        (fx, worker)
    };
    let (undisturbed, worker) = ready();
    let old = snapshot(&undisturbed.project);
    act(&undisturbed, &worker).ok();
    let new = snapshot(&undisturbed.project);
    let status = |fx: &Fixture| fx.portero(&["status"]).ok().stdout.replace(fx.project.to_str().unwrap(), "");
    for kind in ["kill", "full"] {
        let mut seen = Vec::new();
        for step in 1.. {
            let (mut fx, worker) = ready();
            fx.set("PORTERO_FAULT", format!("{kind}:{step}"));
            let outcome = act(&fx, &worker);
            if !fx.read(fx.gate.join("state/daemon.log")).contains("injected fault") {
                break;
            }
            fx.env.remove("PORTERO_FAULT");
            portero_tests::wait_until("a daemon serves", || fx.portero(&["daemon", "start"]).code == 0);
            let has_landed =
                fx.ledger().iter().any(|record| record["event"] == event && record["landing"].is_string());
            assert_eq!(&snapshot(&fx.project), if has_landed { &new } else { &old }, "{kind} at step {step}");
            assert!(outcome.code == 125 || outcome.code == 0 && has_landed, "{outcome:#?}");
            seen.push(has_landed);
            if !has_landed {
                act(&fx, &worker).ok();
            }
            assert_eq!(
                (snapshot(&fx.project), status(&fx)),
                (new.clone(), status(&undisturbed)),
                "{kind} at step {step}"
            );
            fx.portero(&["daemon", "stop"]).ok();
            assert_eq!(
                fx.bash("cd \"$PORTERO_HOME\"/state; find scratch staging -mindepth 1").ok().stdout,
                ""
            );
            fx.portero(&["audit", "verify"]).ok();
        }
        assert!(seen.len() > 6 && seen.contains(&true) && seen.contains(&false), "{seen:?}");
    }
}

#[test]
fn a_commands_landing_is_all_or_nothing() {
    interrupt("request", |_, _| (), |fx, worker| fx.run(worker, EDITS));
}

#[test]
fn an_approval_is_all_or_nothing() {
    interrupt(
        "approve",
        |fx, worker| drop(fx.run(worker, STRAYS).held("delete")),
        |fx, _| fx.portero(&["approve", "r-1"]),
    );
}

#[test]
fn an_undo_is_all_or_nothing() {
    interrupt(
        "undo",
        |fx, worker| drop(fx.run(worker, EDITS).ok()),
        |fx, worker| fx.portero(&["undo", "--grant", worker]),
    );
}
