//! What one request costs, and that this does not grow with anything around it.

use std::time::Duration;

use portero_tests::Fixture;

use crate::Bench;
use crate::timing::{Samples, interleave, time};
use crate::trees::{bubblewrap, gated, gated_worker};

pub const PAUSE: Duration = Duration::from_millis(20);

pub fn warm(bench: &mut Bench) {
    let (fx, rounds) = (bench.tree(100_000), bench.scaled(400));
    let worker = gated_worker(&fx);
    for (work, script, pause, target) in [
        ("Warm request, back to back", "true", Duration::ZERO, 0.8),
        ("Warm request, 20 ms pauses", "true", PAUSE, 0.8),
        ("Warm request that leaves a by-product", "echo $EPOCHREALTIME > run.log", PAUSE, 1.5),
        ("Editing one file and landing it", "echo $RANDOM$EPOCHREALTIME > src/a.py", PAUSE, 1.5),
    ] {
        let mut request = gated(&fx, &worker, script);
        let [ours, theirs] =
            interleave(rounds, 20, pause, [&mut || time(&mut request), &mut || time(&mut bubblewrap(&fx))]);
        bench.table.ratio(work, &ours, ("bubblewrap", &theirs), Some(target));
    }
    let mut first_probe = || {
        let verifier = fx.grant(&["--role", "verifier"]);
        let seconds = time(&mut gated(&fx, &verifier, "echo probe > probe.txt"));
        fx.portero(&["close", "--grant", &verifier]).ok();
        seconds
    };
    let mut once = fx.command(&["run", "--role", "verifier", "-c", "echo probe > probe.txt"]);
    let sides: [&mut dyn FnMut() -> f64; 3] =
        [&mut first_probe, &mut || time(&mut once), &mut || time(&mut bubblewrap(&fx))];
    let [first, once, theirs] = interleave(rounds / 4 + 1, 1, PAUSE, sides);
    bench.table.ratio("A verifier's first probe", &first, ("bubblewrap", &theirs), Some(2.0));
    bench.table.ratio("The same with a one-command grant", &once, ("bubblewrap", &theirs), Some(2.0));
}

fn beside(bench: &mut Bench, work: &str, ours: (&Fixture, &str), plain: (&Fixture, &str)) {
    let [mut ours, mut plain] = [ours, plain].map(|(fx, token)| gated(fx, token, "true"));
    let [ours, plain] =
        interleave(bench.scaled(200), 10, PAUSE, [&mut || time(&mut ours), &mut || time(&mut plain)]);
    bench.table.ratio(work, &ours, ("on 1,000 files", &plain), Some(1.2));
}

pub fn steady(bench: &mut Bench) {
    let small = bench.tree(1_000);
    let plain = gated_worker(&small);
    for (work, files) in
        [("Warm request on 100,000 files", 100_000), ("Warm request on 1,000,000 files", 1_000_000)]
    {
        let fx = bench.tree(files);
        beside(bench, work, (&fx, &gated_worker(&fx)), (&small, &plain));
    }
    let fx = bench.tree(1_000);
    let worker = gated_worker(&fx);
    for _ in 0..bench.scaled(1_000) {
        time(&mut gated(&fx, &worker, "true"));
    }
    beside(bench, "Warm request after 1,000 earlier ones", (&fx, &worker), (&small, &plain));
    let fill =
        format!("mkdir build; cd build; head -c {}M /dev/zero | split -b 100K -a 4", bench.scaled(1_000));
    fx.run(&worker, &fill).ok();
    fx.bash("sync").ok();
    beside(bench, "Warm request with 1 GB of by-products", (&fx, &worker), (&small, &plain));
    let rule = |n| {
        format!(
            "[[rule]]\nid = \"r{n}\"\ncommand = \"tool{} act{n} *\"\ndecision = \"forbid\"\nreason = \"No.\"\n",
            n % 100
        )
    };
    fx.policy(&(0..1_000).map(rule).collect::<String>()).run(&worker, "tool7 act107").denied("r107");
    beside(bench, "Warm request with 1,000 more rules", (&fx, &worker), (&small, &plain));

    let mut request = gated(&small, &plain, "true");
    let mut tail = || {
        Samples(vec![
            interleave(bench.scaled(1_000), 1, PAUSE / 4, [&mut || time(&mut request)])[0].quantile(0.99),
        ])
    };
    let quiet = tail();
    let dirty = "while [ ! -e ~/enough ]; do head -c 64M /dev/zero > ~/dirt$((n++ % 8)); sleep 0.1; done";
    let mut writer = crate::trees::bare(&small, dirty).spawn().unwrap();
    let disturbed = tail();
    small.write(small.home.join("enough"), "");
    writer.wait().unwrap();
    bench.table.ratio(
        "99th percentile while the disk is kept dirty",
        &disturbed,
        ("quiet", &quiet),
        Some(3.0),
    );
}
