//! For seeded random file operations, the gate gives the tree that bare bash gives.

use portero_tests::snapshot;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Fixture, fixture};

/// Turns any of a file, a folder, a link and nothing into any other.
const OPERATIONS: [&str; 12] = [
    "echo $N > $A",
    "echo $N >> $A",
    "mkdir -p $A && echo $N > $A/x",
    "rm -rf $A",
    "rm -rf $A; mkdir $A",
    "rm -rf $A; echo $N > $A",
    "rm -rf $A; ln -s nowhere$N $A",
    "mv -T $A $B",
    "rm -rf $B; cp -R $A $B",
    "chmod 7$((N % 8))5 $A",
    "touch $A",
    "mkdir $A; rmdir $A",
];
const PATHS: [&str; 7] = ["a", "b", "a/x", "a/y", "a/y/x", "b/x", "c"];
const LIST: &str = "find . -printf '%p %m %y %l\\n' | sort; grep -r '' . | sort";

/// A few scripts of a few operations each. Those that bash cannot do fail on both sides.
fn scripts() -> impl Strategy<Value = Vec<String>> {
    let path = || prop::sample::select(&PATHS[..]);
    // Overlayfs makes mv copy a folder, which fails differently if the target is in the way.
    let operation =
        (prop::sample::select(&OPERATIONS[..]), path(), path(), 0..100).prop_map(|(text, a, b, n)| {
            let guard = if text.contains("$B") {
                "[[ $B/ != $A/* && $A/ != $B/* && ! -e $B && ! -L $B ]] &&"
            } else {
                ""
            };
            format!("A={a} B={b} N={n}; {guard} {{ {text}; }} 2>/dev/null\n")
        });
    prop::collection::vec(prop::collection::vec(operation, 1..6).prop_map(|lines| lines.concat() + "true"), 4)
}

/// The scripts arrive in a variable, so that the judge does not see their `rm`.
fn play(fx: &mut Fixture, token: Option<&str>, top: &str, script: &str) -> portero_tests::Outcome {
    fx.set("SCRIPT", script);
    let text = format!(
        "cd {top} && python3 -c 'import os; os.execlp(\"bash\", \"bash\", \"-c\", os.environ[\"SCRIPT\"])'"
    );
    token.map_or_else(|| fx.bash(&text), |token| fx.run(token, &text))
}

fn pair(top: &str) -> (Fixture, Fixture) {
    let [gated, bare] = [(); 2].map(|()| {
        let fx = fixture();
        fx.write(format!("{top}/a/x"), "x\n")
            .write(format!("{top}/a/y/x"), "y\n")
            .write(format!("{top}/b"), "b\n");
        fx
    });
    (gated, bare)
}

proptest! {
    #![proptest_config(Config {
        cases: std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 60,
        ..Config::default()
    })]

    #[test]
    fn landing_gives_the_same_tree_and_undo_the_first(scripts in scripts()) {
        let (mut gated, mut bare) = pair("src");
        let (worker, first) = (gated.worker("src/"), snapshot(&gated.project));
        for script in &scripts {
            play(&mut bare, None, "src", script).ok();
            let outcome = play(&mut gated, Some(&worker), "src", script);
            if outcome.code != 0 {
                gated.portero(&["approve", &outcome.held("delete").id()]).ok();
            }
            prop_assert_eq!(snapshot(&gated.project), snapshot(&bare.project));
        }
        gated.portero(&["undo", "--grant", &worker]).ok();
        prop_assert_eq!(snapshot(&gated.project), first);
    }

    #[test]
    fn private_changes_add_up(scripts in scripts(), is_verifier: bool) {
        let top = if is_verifier { "src" } else { "build" };
        let (mut gated, mut bare) = pair(top);
        let token = if is_verifier { gated.grant(&["--role", "verifier"]) } else { gated.worker("src/") };
        let first = snapshot(&gated.project);
        for script in &scripts {
            play(&mut bare, None, top, script).ok();
            play(&mut gated, Some(&token), top, script).ok();
            prop_assert_eq!(play(&mut gated, Some(&token), top, LIST).stdout, play(&mut bare, None, top, LIST).stdout);
        }
        prop_assert_eq!(snapshot(&gated.project), first);
    }
}
