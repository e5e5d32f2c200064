//! Work that is large in itself: big trees, many changes, much output.

use std::time::Duration;

use crate::Bench;
use crate::timing::{Samples, interleave, memory, time};
use crate::trees::{bare, gated, gated_worker};

/// Lets the last run's unmounting end, so that it is not charged to the other side.
const SETTLE: Duration = Duration::from_millis(300);

pub fn large_tree(bench: &mut Bench) {
    for (files, name) in [(100_000, "100,000"), (1_000_000, "1,000,000")] {
        let (fx, mut peak) = (bench.tree(files), 0.0);
        let mut first = || {
            let seconds = time(&mut fx.command(&["run", "--role", "reader", "-c", "true"]));
            peak = memory(fx.daemon_pid(), "VmHWM");
            fx.portero(&["daemon", "stop"]).ok();
            seconds
        };
        let [ours, theirs] = interleave(
            bench.scaled(7),
            1,
            SETTLE,
            [&mut first, &mut || time(&mut bare(&fx, "find . > /dev/null"))],
        );
        bench.table.ratio(
            &format!("First request on {name} files, with the daemon's start"),
            &ours,
            ("`find`", &theirs),
            Some(2.0),
        );
        bench.table.figure(&format!("The daemon's peak memory on {name} files"), peak, "MB", Some(50.0));
    }
    let fx = bench.tree(100_000);
    let worker = gated_worker(&fx);
    let search = "grep -r needle . --exclude-dir=.git; test $? = 1";
    for (work, mut ours, (name, script), target) in [
        ("`git status`", gated(&fx, &worker, "git status"), ("bare", "git status"), 2.0),
        ("`grep -r`", gated(&fx, &worker, search), ("bare", search), 2.0),
        (
            "`portero grep`",
            fx.command(&["grep", "--grant", &worker, "dem[o]"]),
            ("ripgrep", "rg -n --hidden -g '!.git' 'dem[o]' ."),
            1.2,
        ),
    ] {
        let [ours, theirs] = interleave(
            bench.scaled(11),
            1,
            SETTLE,
            [&mut || time(&mut ours), &mut || time(&mut bare(&fx, script))],
        );
        bench.table.ratio(&format!("{work} on 100,000 files"), &ours, (name, &theirs), Some(target));
    }
    after_an_edit(bench, &fx, &worker, ("`git status`", "git status"));
    after_an_edit(bench, &fx, &worker, ("`grep -r`", search));
}

/// The edit is pushed through the kept mount as the request starts, and that is timed too.
fn after_an_edit(bench: &mut Bench, fx: &portero_tests::Fixture, worker: &str, (work, script): (&str, &str)) {
    let by_person = || _ = fx.write("src/b.py", "B = 2\n");
    let by_worker = || _ = fx.run(worker, "echo 'B = 3' >> src/b.py").ok();
    for (whose, edit) in [("an edit", &by_person as &dyn Fn()), ("the worker's own edit", &by_worker)] {
        let edited = |mut command: std::process::Command| {
            edit();
            time(&mut command)
        };
        let [ours, theirs] = interleave(
            bench.scaled(11),
            1,
            SETTLE,
            [&mut || edited(gated(fx, worker, script)), &mut || edited(bare(fx, script))],
        );
        bench.table.ratio(
            &format!("{work} on them, right after {whose}"),
            &ours,
            ("bare", &theirs),
            Some(1.6),
        );
    }
}

pub fn stream(bench: &mut Bench) {
    let fx = bench.fixture();
    let (worker, script) = (gated_worker(&fx), format!("head -c {}M /dev/zero", bench.scaled(1_000)));
    let mut request = gated(&fx, &worker, &script);
    let [ours, theirs] = interleave(
        bench.scaled(9),
        1,
        SETTLE,
        [&mut || time(&mut request), &mut || time(&mut bare(&fx, &script))],
    );
    bench.table.ratio("1 GB through stdout", &ours, ("a bare pipe", &theirs), Some(1.2));
    bench.table.figure(
        "The daemon's peak memory meanwhile",
        memory(fx.daemon_pid(), "VmHWM"),
        "MB",
        Some(15.0),
    );
}

pub fn changes(bench: &mut Bench) {
    let [(few, _), (many, peak)] = [1_000, 10_000].map(|files| {
        let fx = bench.fixture();
        let script = format!(
            "for ((n = 0; n < {}; n++)); do echo $EPOCHREALTIME $n > src/$n; done",
            bench.scaled(files)
        );
        let mut request = gated(&fx, &gated_worker(&fx), &script);
        let [samples] = interleave(3, 1, SETTLE, [&mut || time(&mut request) / files as f64]);
        (samples, memory(fx.daemon_pid(), "VmHWM"))
    });
    bench.table.ratio(
        "Editing and landing 10,000 files, for each file",
        &many,
        ("1,000 files", &few),
        Some(1.5),
    );
    bench.table.figure("The daemon's peak memory meanwhile", peak, "MB", Some(50.0));
}

pub fn lower_tiers(bench: &mut Bench) {
    for tier in ["copy", "landlock"] {
        let fx = bench.tree(100_000).on_tier(tier);
        let (mut first, mut second, mut later, mut copy) = <(Samples, Samples, Samples, Samples)>::default();
        for round in 0..3 {
            let worker = fx.worker("src/");
            fx.bash("sync").ok();
            first.0.push(time(&mut gated(&fx, &worker, "true")));
            let after_an_edit = |worker: &str, mark: &str| {
                fx.write("src/b.py", format!("B = '{mark}{round}'\n"));
                time(&mut gated(&fx, worker, &format!("grep -q {mark}{round} src/b.py && echo >> src/a.py")))
            };
            second.0.push(after_an_edit(&worker, "second"));
            // With no pause, so that the next grant also waits for the copy to be scrubbed.
            fx.portero(&["close", "--grant", &worker]).ok();
            let worker = fx.worker("src/");
            later.0.push(after_an_edit(&worker, "later"));
            fx.portero(&["close", "--grant", &worker]).ok();
            fx.portero(&["daemon", "stop"]).ok();
            fx.bash("sync").ok();
            copy.0.push(time(&mut bare(&fx, &format!("cp -a . ~/copy{round}"))));
        }
        for (row, samples, target) in [
            (format!("The first grant's first request on `{tier}`, 100,000 files"), first, None),
            (format!("Its second request on `{tier}`"), second, Some(0.1)),
            (format!("A later grant's first request on `{tier}`"), later, Some(0.15)),
        ] {
            bench.table.ratio(&row, &samples, ("`cp -a`", &copy), target);
        }
    }
}
