//! Incremental builds and tests of published packages, as after a worker's edit.

use std::time::Duration;

use portero_tests::{Fixture, Published};

use crate::Bench;
use crate::timing::{interleave, time};
use crate::trees::{bare, gated};

/// Lets the last run's tidying end, so that it is not charged to the other side.
pub const SETTLE: Duration = Duration::from_millis(300);

pub fn incremental(bench: &mut Bench) {
    for package in [Published::RUST, Published::PYTHON, Published::NODE] {
        // A tree for each side: in a shared one, a bare build would displace the grant's own by-products.
        let [ours, theirs] = [(); 2].map(|()| built(bench, &package));
        let Published { source, comment, test, name, .. } = package;
        let worker = ours.grant(&["--role", "worker", "--surface", source, "--check", test]);
        ours.run(&worker, "echo x >> README.md").held("surface");

        let script = format!("echo \"{comment} $EPOCHREALTIME\" >> {source} && {test}");
        let (mut request, mut plain) = (gated(&ours, &worker, &script), bare(&theirs, &script));
        let rounds = bench.scaled(15);
        let [with, without] =
            interleave(rounds, 1, SETTLE, [&mut || time(&mut request), &mut || time(&mut plain)]);
        ours.bash("git diff --numstat").ok().prints(&format!("{}\t0\t{source}", rounds + 1));
        bench.table.ratio(&format!("Edit, build and test {name}"), &with, ("bare", &without), Some(1.15));
    }
}

fn built(bench: &Bench, package: &Published) -> Fixture {
    let fx = package.fixture(&bench.binary).on_tier("overlay");
    fx.bash(&format!("{} && sync", package.test)).ok();
    fx
}
