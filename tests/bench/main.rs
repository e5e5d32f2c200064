//! The benchmark: `cargo bench --bench bench -- [--quick] [GROUP...]`.
//!
//! It prints a table, and writes it beside its trees, which it keeps in
//! `PORTERO_BENCH_DIR` (default `/var/tmp/portero-bench`). `PORTERO_BENCH_BINARY` names another build to time.

mod builds;
mod endurance;
mod history;
mod hook;
mod ledger;
mod network;
mod peers;
mod proofs;
mod request;
mod scale;
mod table;
mod timing;
mod trees;

use std::path::PathBuf;
use std::{env, fs};

use portero_tests::Fixture;
use table::Table;

type Group = fn(&mut Bench);

const GROUPS: &[(&str, Group)] = &[
    ("request", request::warm),
    ("steady", request::steady),
    ("peers", peers::compare),
    ("builds", builds::incremental),
    ("prove", proofs::real_fixes),
    ("tree", scale::large_tree),
    ("history", history::search),
    ("stream", scale::stream),
    ("changes", scale::changes),
    ("tiers", scale::lower_tiers),
    ("tier-builds", builds::on_landlock),
    ("hook", hook::decisions),
    ("ledger", ledger::questions),
    ("report", ledger::report),
    ("network", network::download),
    ("memory", endurance::memory),
    ("kills", endurance::kills),
    ("stress", endurance::stress),
];

pub struct Bench {
    pub binary: PathBuf,
    /// Holds the trees and the results.
    pub dir: PathBuf,
    /// A small fraction of the work, to see that the benchmark itself runs.
    pub quick: bool,
    pub table: Table,
}

impl Bench {
    /// `full`, or a hundredth of it in a quick run.
    pub fn scaled(&self, full: usize) -> usize {
        if self.quick { (full / 100).max(3) } else { full }
    }

    /// A small project with a daemon of its own.
    pub fn fixture(&self) -> Fixture {
        Fixture::new(&self.binary).on_tier("overlay")
    }
}

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let wanted: Vec<_> = args.iter().filter(|arg| !arg.starts_with("--")).collect();
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the groups are {names:?}");
    let variable = |name, default: &str| env::var_os(name).map_or_else(|| default.into(), PathBuf::from);
    let mut bench = Bench {
        binary: variable("PORTERO_BENCH_BINARY", env!("CARGO_BIN_EXE_portero")),
        dir: variable("PORTERO_BENCH_DIR", "/var/tmp/portero-bench"),
        quick: args.iter().any(|arg| arg == "--quick"),
        table: Table::default(),
    };
    fs::create_dir_all(&bench.dir).unwrap();
    for (name, group) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|one| one == name))
    {
        eprintln!("== {name}");
        group(&mut bench);
    }
    println!("{}", bench.table.markdown());
    fs::write(bench.dir.join("results.md"), bench.table.markdown()).unwrap();
    eprintln!("wrote results.md in {}", bench.dir.display());
}
