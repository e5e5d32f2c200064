//! The search of git's history for secrets, and what a request costs afterwards.

use std::fmt::Write as _;
use std::time::Duration;

use portero_tests::{CANARY, Fixture};

use crate::Bench;
use crate::timing::{interleave, memory, time};
use crate::trees::{bare, gated};

const PAUSE: Duration = Duration::from_millis(20);
const COMMIT: &str = "echo $RANDOM >> README.md; git -c user.name=t -c user.email=t@example.org -c gc.auto=0 \
                      -c maintenance.auto=false commit -qam more";

/// Each commit edits one of 10,000 files, two directories down. With `secret`, a `.env` comes and goes early on.
fn history(bench: &Bench, commits: usize, secret: bool) -> Fixture {
    let (fx, mut stream) = (bench.fixture(), String::new());
    for n in 0..commits {
        let (file, from) = (n * 7919 % 10_000, if n == 0 { "from refs/heads/main^0\n" } else { "" });
        let change = match (secret, n) {
            (true, 1) => format!("M 644 inline old/.env\ndata <<E\nOLD_TOKEN={CANARY}\nE"),
            (true, 2) => "D old/.env".into(),
            _ => format!("M 644 inline lib/{}/{}\ndata <<E\nline {n}\nE", file / 100, file % 100),
        };
        let time = 1_500_000_000 + n;
        writeln!(
            stream,
            "commit refs/heads/main\ncommitter t <t@example.org> {time} +0000\ndata 0\n{from}{change}"
        )
        .unwrap();
    }
    fx.write("../stream", stream);
    fx.bash("git fast-import --quiet < ../stream && git repack -adfq && git reset -q --hard && sync").ok();
    fx
}

pub fn search(bench: &mut Bench) {
    let commits = bench.scaled(100_000);
    let [clean, tainted] = [false, true].map(|secret| history(bench, commits, secret));
    for (fx, kind) in [(&clean, "100,000 commits"), (&tainted, "the same with a secret")] {
        let mut peak = 0.0;
        let mut request = |forget: &str| {
            fx.bash(forget).ok();
            let seconds = time(&mut fx.command(&["run", "--role", "reader", "-c", "true"]));
            peak = memory(fx.daemon_pid(), "VmHWM").max(peak);
            fx.portero(&["daemon", "stop"]).ok();
            seconds
        };
        let mut log = || time(&mut bare(fx, "git log --all --raw > /dev/null"));
        let [first, theirs] =
            interleave(3, 1, PAUSE, [&mut || request("rm -rf $PORTERO_HOME/state/git"), &mut log]);
        let [restarted] = interleave(3, 1, PAUSE, [&mut || request("true")]);
        bench.table.ratio(
            &format!("First request, with the search, on {kind}"),
            &first,
            ("`git log --all --raw`", &theirs),
            None,
        );
        bench.table.figure("The daemon's peak memory meanwhile", peak, "MB", None);
        bench.table.figure("The first request after a restart", restarted.median() * 1000.0, "ms", None);

        let worker = fx.worker("src/");
        fx.run(&worker, "git log --reverse --format=%h -p -- old").ok().lacks(CANARY);
        let mut after_commit = || {
            fx.bash(COMMIT).ok();
            time(&mut gated(fx, &worker, "true"))
        };
        let [new, warm] =
            interleave(20, 5, PAUSE, [&mut after_commit, &mut || time(&mut gated(fx, &worker, "true"))]);
        bench.table.ratio("A request after one new commit", &new, ("warm", &warm), None);
    }
}
