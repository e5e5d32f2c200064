//! What one request costs, and that this does not grow with anything around it.

use std::time::Duration;

use portero_tests::Fixture;

use crate::Bench;
use crate::timing::{Samples, interleave, time};
use crate::trees::{bubblewrap, gated, gated_worker};

pub const PAUSE: Duration = Duration::from_millis(20);

/// A command that writes gets a fresh mount each time, and `true` keeps the last one.
const WRITES: &str = "echo $EPOCHREALTIME > run.log";

pub fn warm(bench: &mut Bench) {
    let (fx, rounds) = (bench.tree(100_000), bench.scaled(300));
    let worker = gated_worker(&fx);
    let probe = "echo probe > probe.txt";
    for (work, mut request, target) in [
        ("Warm request", gated(&fx, &worker, "true"), Some(0.8)),
        ("Writing a by-product", gated(&fx, &worker, WRITES), None),
        ("Editing one file and landing it", gated(&fx, &worker, "echo $EPOCHREALTIME > src/a.py"), Some(2.0)),
        (
            "A probe under a one-command grant",
            fx.command(&["run", "--role", "verifier", "-c", probe]),
            Some(2.0),
        ),
    ] {
        for (pace, pause) in [("back to back", Duration::ZERO), ("20 ms pauses", PAUSE)] {
            let [ours, theirs] = interleave(
                rounds,
                20,
                pause,
                [&mut || time(&mut request), &mut || time(&mut bubblewrap(&fx))],
            );
            bench.table.ratio(&format!("{work}, {pace}"), &ours, ("bubblewrap", &theirs), target);
        }
    }
    let mut first_probe = || {
        let verifier = fx.grant(&["--role", "verifier"]);
        let seconds = time(&mut gated(&fx, &verifier, probe));
        fx.portero(&["close", "--grant", &verifier]).ok();
        seconds
    };
    let [first, theirs] =
        interleave(rounds / 3, 10, Duration::ZERO, [&mut first_probe, &mut || time(&mut bubblewrap(&fx))]);
    bench.table.ratio(
        "A verifier's first probe, right after `grant`",
        &first,
        ("bubblewrap", &theirs),
        Some(2.0),
    );
}

fn beside(bench: &mut Bench, work: &str, ours: (&Fixture, &str), plain: (&Fixture, &str)) {
    for (request, script) in [("Warm request", "true"), ("Writing a by-product", WRITES)] {
        let [mut ours, mut plain] = [ours, plain].map(|(fx, token)| gated(fx, token, script));
        let [ours, plain] =
            interleave(bench.scaled(120), 10, PAUSE / 2, [&mut || time(&mut ours), &mut || time(&mut plain)]);
        bench.table.ratio(&format!("{request} {work}"), &ours, ("on 1,000 files", &plain), Some(1.2));
    }
}

pub fn steady(bench: &mut Bench) {
    let small = bench.tree(1_000);
    let plain = gated_worker(&small);
    for (work, files) in [("on 100,000 files", 100_000), ("on 1,000,000 files", 1_000_000)] {
        let fx = bench.tree(files);
        beside(bench, work, (&fx, &gated_worker(&fx)), (&small, &plain));
    }
    let fx = bench.tree(1_000);
    let worker = gated_worker(&fx);
    for _ in 0..bench.scaled(1_000) {
        time(&mut gated(&fx, &worker, "true"));
    }
    beside(bench, "after 1,000 earlier ones", (&fx, &worker), (&small, &plain));
    let fill =
        format!("mkdir build; cd build; head -c {}M /dev/zero | split -b 100K -a 4", bench.scaled(1_000));
    fx.run(&worker, &fill).ok();
    fx.bash("sync").ok();
    beside(bench, "with 1 GB of by-products", (&fx, &worker), (&small, &plain));
    let rule = |n| {
        format!(
            "[[rule]]\nid = \"r{n}\"\ncommand = \"tool{} act{n} *\"\ndecision = \"forbid\"\nreason = \"No.\"\n",
            n % 100
        )
    };
    fx.policy(&(0..1_000).map(rule).collect::<String>()).run(&worker, "tool7 act107").denied("r107");
    beside(bench, "with 1,000 more rules", (&fx, &worker), (&small, &plain));

    dirty_disk(bench, &small, &plain);
}

fn dirty_disk(bench: &mut Bench, fx: &Fixture, worker: &str) {
    let rounds = bench.scaled(1_000);
    let tails = || {
        ["true", WRITES].map(|script| {
            let [all] = interleave(rounds, 1, PAUSE / 4, [&mut || time(&mut gated(fx, worker, script))]);
            Samples(vec![all.quantile(0.99)])
        })
    };
    let quiet = tails();
    let dirty = "while [ ! -e ~/enough ]; do head -c 64M /dev/zero > ~/dirt$((n++ % 8)); sleep 0.1; done";
    let mut writer = crate::trees::bare(fx, dirty).spawn().unwrap();
    let disturbed = tails();
    fx.write(fx.home.join("enough"), "");
    writer.wait().unwrap();
    for (at, request) in ["Warm request", "Writing a by-product"].into_iter().enumerate() {
        bench.table.ratio(
            &format!("{request} on a dirty disk, 99th percentile"),
            &disturbed[at],
            ("quiet", &quiet[at]),
            Some(3.0),
        );
    }
}
