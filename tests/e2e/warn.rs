//! `decision = "warn"`: a rule that is watched before it binds.

use serde_json::json;

use crate::fixture;

fn rule(decision: &str) -> String {
    format!(
        "[[rule]]\nid = \"watched\"\ncommand = [\"sed -i *\", \"perl *\", \"rm *\"]\ndecision = \"{decision}\"\n"
    )
}

#[test]
fn it_changes_no_outcome_and_is_on_the_record() {
    let commands =
        ["env sed -i s/1/2/ src/a.py", "perl -e 1", "rm src/b.py", "sed -i s/e/o/ README.md", "cat src/a.py"];
    let [(_, bare), (fx, watched)] = [String::new(), rule("warn")].map(|policy| {
        let fx = fixture();
        let worker = fx.policy(&policy).grant(&["--role", "worker", "--surface", "src"]);
        let outcomes = commands.map(|command| format!("{:?}", fx.run(&worker, command)));
        (fx, outcomes)
    });
    assert_eq!(bare, watched);

    let matches = |flags: &[&str]| -> Vec<_> {
        let rows = fx.portero(&[&["audit", "--json"], flags].concat()).ok().json_lines();
        rows.iter().map(|row| row["verdict"].clone()).collect()
    };
    assert_eq!(matches(&["--warned"]), ["ran", "denied", "denied", "held"]);
    assert_eq!(matches(&["--rule", "watched"]), matches(&["--warned"]));
    fx.portero(&["audit"]).ok().prints("src/a.py  # warn: rule watched");
    assert_eq!(fx.portero(&["audit", "stats", "--json"]).json()["warned"], json!({"watched": 4}));
    fx.portero(&["explain", "--role", "worker", "-c", commands[0]]).ok().prints("matches the rule watched");
    fx.portero(&["report", "--output", "-"]).ok().prints("Rules that warn").prints("rule watched");

    fx.policy(&rule("forbid"))
        .run_with(&["--role", "worker", "--surface", "src"], commands[0])
        .denied("watched");
}

#[test]
fn it_needs_no_trust_and_can_lift_nothing() {
    let fx = fixture();
    let worker = fx.worker("src/");
    fx.run(&worker, "perl -e 1").ok();
    fx.write("../draft.toml", rule("warn"));
    fx.portero(&["policy", "replay", "../draft.toml"])
        .ok()
        .prints("allowed -> warned")
        .prints("1 newly warned of");

    fx.write("portero.toml", rule("warn"));
    fx.portero(&["policy", "check"]).ok().lacks("can never apply");
    fx.run(&worker, "perl -e 1").ok();
    assert_eq!(fx.ledger().last().unwrap()["warned"], json!(["watched"]));

    fx.write("../draft.toml", rule("warn") + "overrides = [\"delete\"]\n");
    let checked = fx.portero(&["policy", "check", "../draft.toml"]).exits(1);
    assert!((checked.stdout + &checked.stderr).contains("cannot have `overrides`"));
}
