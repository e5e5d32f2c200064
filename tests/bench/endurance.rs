//! Memory, kills at random moments, and many grants at once.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use portero_tests::{Fixture, Outcome, snapshot};

use crate::Bench;
use crate::timing::{memory as memory_of, time};
use crate::trees::{gated, gated_worker};

/// The daemon's descendants.
fn helpers(pid: u64) -> Vec<u64> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    children
        .split_whitespace()
        .flat_map(str::parse)
        .flat_map(|child| [vec![child], helpers(child)].concat())
        .collect()
}

pub fn memory(bench: &mut Bench) {
    let fx = bench.tree(100_000);
    fx.portero(&["daemon", "start"]).ok();
    let pid = fx.daemon_pid();
    bench.table.figure("The daemon's memory, idle", memory_of(pid, "VmRSS"), "MB", Some(20.0));
    for n in 0..16 {
        fx.run(&fx.worker(&format!("src/{n}.py")), "mkdir build; echo x > build/a").ok();
    }
    bench.table.figure("With 100,000 files and 16 grants", memory_of(pid, "VmRSS"), "MB", Some(40.0));
    let share = |pid| {
        let sums = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        sums.lines()
            .find_map(|line| line.strip_prefix("Pss:"))?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    bench.table.figure(
        "Their sandboxes' processes, together (PSS)",
        helpers(pid).into_iter().filter_map(share).sum::<f64>() / 1000.0,
        "MB",
        None,
    );

    let mut fx = bench.fixture();
    fx.set("PORTERO_IDLE_SECONDS", "2");
    for _ in 0..bench.scaled(1_000) {
        fx.run(&fx.grant(&["--role", "reader"]), "true").ok();
    }
    std::thread::sleep(Duration::from_secs(5));
    let (pid, shared) = (fx.daemon_pid(), 1);
    let held = helpers(pid).len() - shared;
    bench.table.figure("The processes of 1,000 idle grants", held as f64, "running", Some(0.0));
    bench.table.figure("The daemon's memory with them", memory_of(pid, "VmRSS"), "MB", None);
}

/// The size of the state's top folders themselves is left out: ext4 never shrinks a folder's list of names.
/// `test` is an expression of `find`.
fn state_kb(fx: &Fixture, test: &str) -> f64 {
    let sizes =
        fx.bash(&format!("cd \"$PORTERO_HOME/state\"; find . -mindepth 2 {test} -printf '%k\\n'")).stdout;
    sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum()
}

pub fn kills(bench: &mut Bench) {
    let (fx, rounds) = (bench.fixture(), bench.scaled(1_000));
    let worker = gated_worker(&fx);
    let script =
        |round: usize| format!("mkdir -p src/d; for n in {{1..12}}; do echo {round} > src/d/$n; done");
    fx.run(&worker, &script(0)).ok();
    let (mut torn, mut lost, mut landed, mut last) = (0, 0, 0, 0);
    let mut random = 0x9e37_79b9_7f4a_7c15_u64;
    let mut span = Duration::from_millis(20);
    for round in 1..=rounds {
        let pid = rustix::process::Pid::from_raw(fx.daemon_pid() as i32).unwrap();
        let request = gated(&fx, &worker, &script(round)).stderr(Stdio::null()).spawn().unwrap();
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        thread::sleep(span.mul_f64((random >> 40) as f64 / f64::from(1 << 24)));
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        let was_answered = Outcome::from(request.wait_with_output().unwrap()).code == 0;
        // The span settles where a tenth of the kills come after the reply.
        span = span.mul_f64(if was_answered { 0.91 } else { 1.01 });
        portero_tests::wait_until("a daemon serves", || fx.portero(&["daemon", "start"]).code == 0);
        let files = snapshot(&fx.project.join("src/d"));
        let contents: BTreeSet<_> = files
            .values()
            .map(|(_, content)| content.trim_end_matches("\\n").parse::<usize>().ok())
            .collect();
        let is_new = contents == [Some(round)].into();
        torn += usize::from(files.len() != 12 || !is_new && contents != [Some(last)].into());
        let recent = fx.bash("tail -qn 8 \"$PORTERO_HOME\"/audit/*.jsonl").json_lines();
        let is_recorded =
            recent.iter().any(|record| record["verdict"] == "ran" && record["command"] == script(round));
        lost += usize::from(is_new != is_recorded || was_answered && !is_new);
        (landed, last) = if is_new { (landed + 1, round) } else { (landed, last) };
    }
    fx.portero(&["audit", "verify"]).ok();
    let ledger = fx.ledger();
    let count = |field: &str, text: &str| {
        ledger
            .iter()
            .filter(|record| record[field].as_str().is_some_and(|value| value.ends_with(text)))
            .count()
    };
    let ids = |event: &str| {
        ledger
            .iter()
            .filter(|record| record["event"] == event)
            .map(|record| record["id"].to_string())
            .collect::<BTreeSet<_>>()
    };
    lost += ids("start").difference(&ids("request")).count();
    bench.table.figure(&format!("{rounds} kills of the daemon: torn"), torn as f64, "landings", Some(0.0));
    bench.table.figure(
        &format!("{rounds} kills of the daemon: lost or wrong"),
        lost as f64,
        "records",
        Some(0.0),
    );
    let (back, finished) = (count("reason", "taken back"), count("reason", "was finished"));
    bench.table.notes.push(format!(
        "Of the {rounds} killed requests, {landed} had landed in the end. The restart took {back} landings back and finished {finished}."
    ));
}

pub fn stress(bench: &mut Bench) {
    let (fx, each) = (bench.fixture(), bench.scaled(20_000).div_ceil(64));
    let wave = |each: usize| {
        let grant = |n: usize| {
            let worker = fx.worker(&format!("src/{n}.py"));
            let is_wrong = |turn: &usize| {
                let edit = if turn.is_multiple_of(10) {
                    format!("echo {n}.{turn} > src/{n}.py; ")
                } else {
                    String::new()
                };
                let script =
                    format!("{edit}mkdir -p build; cat build/mine 2>/dev/null; echo {n}.{turn} > build/mine");
                let outcome = Outcome::from(gated(&fx, &worker, &script).output().unwrap());
                outcome.code != 0
                    || outcome.stdout
                        != turn.checked_sub(1).map_or_else(String::new, |before| format!("{n}.{before}\n"))
            };
            let wrong = (0..each).filter(is_wrong).count();
            time(&mut fx.command(&["close", "--grant", &worker]));
            wrong
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..64).map(|n| scope.spawn(move || grant(n))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
        })
    };
    let footprint = || {
        // The pool's idle threads leave after ten seconds.
        thread::sleep(Duration::from_secs(12));
        let pid = fx.daemon_pid();
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        [
            memory_of(pid, "VmRSS"),
            descriptors as f64,
            helpers(pid).len() as f64,
            state_kb(&fx, "! -path './store/*'"),
        ]
    };
    wave(2);
    let (before, start) = (footprint(), Instant::now());
    let (wrong, seconds) = (wave(each), start.elapsed().as_secs_f64());
    bench.table.figure(
        &format!("64 grants at once, {} requests: wrong", each * 64),
        wrong as f64,
        "answers",
        Some(0.0),
    );
    bench.table.figure("Throughput meanwhile", (each * 64) as f64 / seconds, "requests a second", None);
    let kinds = [
        ("memory", "MB", 5.0),
        ("descriptors", "open", 0.0),
        ("processes", "running", 0.0),
        ("state outside the store", "KB", 100.0),
    ];
    for ((what, unit, most), (before, after)) in kinds.into_iter().zip(before.into_iter().zip(footprint())) {
        bench.table.figure(
            &format!("Afterwards, more {what} than after 128 requests"),
            after - before,
            unit,
            Some(most),
        );
    }
    fx.portero(&["daemon", "stop"]).ok();
    bench.table.figure(
        "The store, with the undo history of them all",
        state_kb(&fx, "-path './store/*'") / 1024.0,
        "MB",
        None,
    );
    fx.portero(&["audit", "verify"]).ok();
}
