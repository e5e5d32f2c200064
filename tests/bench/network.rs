//! Downloads through the gate, and what a network costs a request.

use std::io::Write;
use std::time::Duration;

use portero_tests::{Server, read_head};

use crate::Bench;
use crate::timing::{interleave, memory, time};
use crate::trees::{gated, gated_worker};

pub fn download(bench: &mut Bench) {
    let megabytes = bench.scaled(1_000);
    let server = Server::tcp(move |mut stream, _| {
        read_head(&stream)?;
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", megabytes * 1_000_000)?;
        let block = vec![0; 1_000_000];
        (0..megabytes).try_for_each(|_| stream.write_all(&block))
    });
    let (local, named) = (format!("127.0.0.1:{}", server.port), format!("a.example.org:{}", server.port));
    let fx = bench.fixture();
    fx.policy("[network]\nprivate = ['a.example.org']\nhosts = { 'a.example.org' = '127.0.0.1' }");
    let grant =
        ["--role", "worker", "--surface", "docs/**", "--allow", "*", "--net", &local, "--net", &named];
    let connected = fx.grant(&grant);
    let curl = |flags: &str, host: &str| format!("curl -fsS {flags} -o /dev/null http://{host}/");
    fx.run(&connected, &curl("", &format!("b.example.org:{}", server.port))).exits(22).says("rule net");

    let mut direct = fx.program("bash");
    direct.args(["-c", &curl("", &local)]);
    let scripts = [curl("", &local), curl("-p", &named), curl("", &named)];
    let [mut port, mut tunnel, mut http] = scripts.map(|script| gated(&fx, &connected, &script));
    let [direct, port, tunnel, http] = interleave(
        bench.scaled(9),
        1,
        Duration::ZERO,
        [&mut || time(&mut direct), &mut || time(&mut port), &mut || time(&mut tunnel), &mut || {
            time(&mut http)
        }],
    );
    for (way, ours) in [("from a local port", port), ("through a tunnel", tunnel), ("by plain HTTP", http)] {
        bench.table.ratio(&format!("A 1 GB download {way}"), &ours, ("direct", &direct), Some(2.0));
    }
    bench.table.figure("The daemon's peak memory meanwhile", memory(fx.daemon_pid(), "VmHWM"), "MB", None);

    let [mut with, mut without] = [connected, gated_worker(&fx)].map(|token| gated(&fx, &token, "true"));
    let [with, without] = interleave(
        bench.scaled(300),
        10,
        Duration::ZERO,
        [&mut || time(&mut with), &mut || time(&mut without)],
    );
    bench.table.ratio("A warm request under a grant with `--net`", &with, ("without", &without), None);
}
