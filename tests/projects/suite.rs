//! Runs a package's own suite, and reads its counts without the product's help.

use std::collections::BTreeMap;

use portero_tests::{Fixture, Outcome, Published};

pub type Counts = BTreeMap<&'static str, u32>;

/// Adds up the summaries of cargo (`3 passed;`), pytest (`3 passed,`) and tape (`# pass  3`).
pub fn counts(run: &Outcome) -> Counts {
    let mut counts = Counts::new();
    for line in run.stdout.lines() {
        let mut words: Vec<_> = line.split([' ', ',', ';']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["#", "pass", count] => words = vec![count, "passed"],
            ["#", "fail", count] => words = vec![count, "failed"],
            _ => {}
        }
        for pair in words.windows(2) {
            let kinds = ["passed", "failed", "ignored", "skipped", "xfailed"];
            if let (Ok(count), Some(kind)) =
                (pair[0].parse::<u32>(), kinds.into_iter().find(|kind| *kind == pair[1]))
            {
                *counts.entry(kind).or_default() += count;
            }
        }
    }
    counts
}

/// Changes whenever a file of the project is written, ignored ones too.
pub fn fingerprint(fx: &Fixture) -> String {
    fx.bash("find . -name .git -prune -o -printf '%p %y %m %s %T@ %C@\\n' | sort | cksum").ok().stdout
}

/// The suite's counts under a new grant, which must leave every file as it was, ignored ones too.
pub fn gated(fx: &Fixture, package: &Published, role: &str) -> Counts {
    let before = fingerprint(fx);
    let mut flags = vec!["--role", role];
    if role == "worker" {
        flags.extend(["--surface", package.source, "--check", package.test]);
    }
    let run = unremarked(fx, fx.run_with(&flags, package.test).ok());
    assert!(run.report["changes"].as_array().unwrap().is_empty(), "{run:#?}");
    assert_eq!(fingerprint(fx), before, "a {role} changed the tree on {}", fx.tier());
    counts(&run)
}

/// It ran on the tier that was asked for, and the gate said nothing but that this is a lower one.
#[track_caller]
pub fn unremarked(fx: &Fixture, run: Outcome) -> Outcome {
    assert!(run.report["verdict"] == "ran" && run.report["tier"] == fx.tier(), "{run:#?}");
    let announcement = format!("{} tier", fx.tier());
    let mut remarks = run.stderr.lines().filter(|line| line.starts_with("portero:"));
    assert!(remarks.all(|line| line.contains(&announcement)), "{run:#?}");
    run
}
