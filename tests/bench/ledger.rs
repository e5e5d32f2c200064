//! Questions put to a large ledger.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::{LedgerSettings, Tier, Verdict};
use portero_tests::{Browser, Fixture};

use crate::Bench;
use crate::timing::{interleave, memory, time};

const JQ: &str =
    r#"jq -c 'select(.verdict == "denied" or .verdict == "held")' "$PORTERO_HOME"/audit/*.jsonl"#;

/// A fixture whose ledger holds `records` requests. One in ten was refused.
fn with_ledger(bench: &Bench, records: usize) -> Fixture {
    let fx = bench.fixture();
    let ledger =
        Ledger::open(&fx.gate.join("audit"), LedgerSettings { rotate_mb: 64, ..Default::default() }).unwrap();
    let workspace = Some(fx.project.display().to_string());
    for n in 0..records {
        let (verdict, rule, command) = match n % 20 {
            0 => (Verdict::Denied, Some("delete"), format!("rm -rf build/part{}", n % 97)),
            10 => (Verdict::Held, Some("surface"), format!("ruff format src/part{}", n % 97)),
            _ => (Verdict::Ran, None, format!("python -m pytest -q tests/test_{}.py", n % 997)),
        };
        let entry = Entry {
            event: Kind::Request,
            id: Some(format!("r-{n}")),
            verdict: Some(verdict),
            exit_code: (verdict != Verdict::Denied).then_some(0),
            rule: rule.map(Into::into),
            tier: Some(Tier::Overlay),
            role: Some("worker".into()),
            command: Some(command),
            grant: Some(format!("g-{}", 1_000 + n / 200)),
            workspace: workspace.clone(),
            cwd: workspace.clone(),
            duration_ms: Some(12),
            policy: Some("0123456789abcdef".into()),
            ..Entry::default()
        };
        ledger.append(&entry).unwrap();
    }
    fx
}

/// The peak memory of a listing of `rows` rows. `--follow` keeps the process there to be asked.
fn peak_memory(mut listing: Command, rows: usize) -> f64 {
    let mut child = listing.arg("--follow").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.nth(rows - 1).unwrap().unwrap();
    let peak = memory(child.id().into(), "VmHWM");
    drop(lines);
    child.wait().unwrap();
    peak
}

pub fn questions(bench: &mut Bench) {
    let records = bench.scaled(1_000_000);
    let (small, large) = (with_ledger(bench, 1_000), with_ledger(bench, records));
    let denied = || large.command(&["audit", "--denied", "--json"]);
    let work = "`audit --denied --json` on 1,000,000 records, a tenth of them refused";
    if large.bash("command -v jq").code == 0 {
        let ours = large.portero(&["audit", "--denied", "--json"]).ok().stdout;
        assert!(ours == large.bash(JQ).ok().stdout, "audit and jq chose different records");
        let (mut ours, mut jq) = (denied(), large.program("bash"));
        jq.args(["-c", JQ]);
        let [ours, jq] = interleave(3, 1, Duration::ZERO, [&mut || time(&mut ours), &mut || time(&mut jq)]);
        bench.table.ratio(work, &ours, ("jq", &jq), Some(0.2));
    } else {
        bench.table.notes.push("jq is not installed, so `audit` has nothing beside it".into());
        bench.table.figure(work, time(&mut denied()), "s", None);
    }
    bench.table.figure("Its peak memory", peak_memory(denied(), records / 10), "MB", Some(50.0));
    for command in ["stats", "verify"] {
        let seconds = time(&mut large.command(&["audit", command]));
        bench.table.figure(&format!("`audit {command}` on the same"), seconds, "s", None);
    }

    let [mut on_small, mut on_large] = [&small, &large].map(|fx| {
        let check = "grep -q 2 src/a.py";
        let token = fx.grant(&["--role", "worker", "--surface", "src/**", "--check", check]);
        fx.run(&token, check).exits(1);
        fx.run(&token, "echo 'A = 2' > src/a.py").ok();
        fx.run(&token, check).ok();
        let draft = fx.portero(&["handoff", "draft", "--grant", &token]).ok().stdout;
        fx.write("../handoff.txt", draft.replace("<what changed and why>", "A is now 2."));
        fx.command(&["handoff", "check", "../handoff.txt", "--grant", &token])
    });
    let [on_large, on_small] = interleave(
        bench.scaled(300),
        10,
        Duration::ZERO,
        [&mut || time(&mut on_large), &mut || time(&mut on_small)],
    );
    bench.table.ratio("`handoff check` beside 1,000,000 records", &on_large, ("1,000", &on_small), Some(1.2));
}

pub fn report(bench: &mut Bench) {
    let fx = with_ledger(bench, bench.scaled(100_000));
    // With a daemon to ask, as on the machine where the agents ran.
    fx.run(&fx.worker("src/"), "echo 'A = 2' > src/a.py").ok();
    let page = fx.root.join("report.html");
    let (mut report, mut stats) = (fx.command(&["report", "--output"]), fx.command(&["audit", "stats"]));
    report.arg(&page);
    let [report, stats] =
        interleave(9, 1, Duration::ZERO, [&mut || time(&mut report), &mut || time(&mut stats)]);
    bench.table.ratio(
        "`report` on 100,000 requests by 500 agents",
        &report,
        ("`audit stats`", &stats),
        Some(5.0),
    );

    // The page is larger than a pipe, and is written only when all else is done.
    let mut child = fx.command(&["report", "--output", "-"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    bench.table.figure("Its peak memory", memory(child.id().into(), "VmHWM"), "MB", Some(200.0));
    io::copy(&mut output, &mut io::sink()).and_then(|_| child.wait()).unwrap();
    bench.table.figure("Its page", page.metadata().unwrap().len() as f64 / 1e6, "MB", None);

    let mut browser = Browser::start(&fx);
    let start = Instant::now();
    browser.open(&page);
    browser.type_in("/rm");
    browser.draw();
    let seconds = start.elapsed().as_secs_f64();
    assert!(!browser.shown(".rows li.denied").is_empty(), "the search found nothing");
    bench.table.figure("Opening that in Chromium, and searching it", seconds, "s", Some(2.0));
}
