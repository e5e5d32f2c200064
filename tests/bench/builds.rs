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
        let trees = [(); 2].map(|()| built(bench, &package).on_tier("overlay"));
        compare(bench, &package, &trees, "", 1.15);
    }
}

/// On this tier each request ends with a look at every file of its copy, so the size of the tree counts.
pub fn on_landlock(bench: &mut Bench) {
    for package in [Published::RUST, Published::PYTHON, Published::NODE] {
        let trees = [(); 2].map(|()| built(bench, &package).on_tier("landlock"));
        compare(bench, &package, &trees, " on `landlock`", 1.2);
        if package.name == Published::RUST.name {
            let filler = bench.tree(100_000).project.join("lib");
            for tree in &trees {
                tree.bash(&format!("cp -a {} .filler && sync", filler.display())).ok();
                tree.commit();
            }
            compare(bench, &package, &trees, " on `landlock`, among 100,000 files", 1.2);
        }
    }
}

fn compare(
    bench: &mut Bench,
    package: &Published,
    [ours, theirs]: &[Fixture; 2],
    setting: &str,
    target: f64,
) {
    let Published { source, comment, test, name, .. } = *package;
    let worker = ours.grant(&["--role", "worker", "--surface", source, "--check", test]);
    ours.run(&worker, "echo x >> README.md").held("surface");
    // A new copy is still being written out, which would be charged to the first landings.
    ours.bash("sync").ok();

    let script = format!("echo \"{comment} $EPOCHREALTIME\" >> {source} && {test}");
    let (mut request, mut plain) = (gated(ours, &worker, &script), bare(theirs, &script));
    let rounds = bench.scaled(15);
    let [with, without] =
        interleave(rounds, 1, SETTLE, [&mut || time(&mut request), &mut || time(&mut plain)]);
    ours.bash("git diff --numstat").ok().prints(&format!("{}\t0\t{source}", rounds + 1));
    ours.portero(&["close", "--grant", &worker]).ok();
    bench.table.ratio(
        &format!("Edit, build and test {name}{setting}"),
        &with,
        ("bare", &without),
        Some(target),
    );
}

fn built(bench: &Bench, package: &Published) -> Fixture {
    let fx = package.fixture(&bench.binary);
    fx.bash(&format!("{} && sync", package.test)).ok();
    fx
}
