//! One round's fixture, and what the model knows about it.

use std::collections::VecDeque;
use std::fs;

use portero_tests::{Fixture, Outcome};

use super::Tally;
use super::history::{Hold, Operation};
use super::ledger::Tail;
use super::random::Random;
use super::tree::{PERSON, Paths, Tree};
use super::workers::Worker;

/// The workers' surfaces. The last is the subagent's.
pub const SURFACES: [&str; 3] = ["w0", "w1", "w2"];
/// The directory that is in no worker's surface.
pub const OUTSIDE: &str = "shared";
/// How many lines of the trace a failure prints.
const TRACE_LINES: usize = 80;

pub struct World {
    pub fx: Fixture,
    pub random: Random,
    pub step: u64,
    /// As of the last check, or of the person's or git's last change.
    pub tree: Tree,
    pub ledger: Tail,
    /// One for each of [`SURFACES`].
    pub workers: Vec<Worker>,
    /// Oldest first.
    pub operations: Vec<Operation>,
    /// Oldest first.
    pub holds: Vec<Hold>,
    /// The files that a native tool was allowed to edit, and did not.
    pub abandoned_edits: Paths,
    seed: u64,
    last_number: u64,
    trace: VecDeque<String>,
    tally: Tally,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut fx = Fixture::empty(crate::binary::under_test());
        fx.set("PORTERO_HOOK_TIMEOUT", "300");
        // The judge then lets `rm` run. What it deletes is still held.
        fx.policy("disable = [\"delete\"]\n");
        let mut world = Self {
            fx,
            random: Random(seed),
            step: 0,
            tree: Tree::default(),
            ledger: Tail::default(),
            workers: Vec::new(),
            operations: Vec::new(),
            holds: Vec::new(),
            abandoned_edits: Paths::new(),
            seed,
            last_number: 0,
            trace: VecDeque::new(),
            tally: Tally::new(),
        };
        for area in SURFACES.into_iter().chain([OUTSIDE]) {
            for file in ["f0", "f1", "d0/f0", "d0/f1"] {
                let text: String = (0..5).map(|_| world.new_line(PERSON) + "\n").collect();
                world.fx.write(format!("{area}/{file}"), text);
            }
        }
        world.fx.commit();
        world.tree = world.read_tree();
        world.workers = (0..SURFACES.len()).map(|index| world.open_grant(index)).collect();
        world
    }

    pub fn finish(mut self) -> Tally {
        self.fx.portero(&["daemon", "stop"]).ok();
        self.check_nothing_landed();
        self.fx.portero(&["audit", "verify"]).ok().prints("intact");
        std::mem::take(&mut self.tally)
    }

    pub fn read_tree(&self) -> Tree {
        Tree::read(&self.fx.project)
    }

    /// A line of one word, which was not used before in this round.
    pub fn new_line(&mut self, author: &str) -> String {
        self.last_number += 1;
        format!("{author}-{}", self.last_number)
    }

    pub fn pick_area(&mut self) -> &'static str {
        self.random.pick(SURFACES.into_iter().chain([OUTSIDE])).unwrap()
    }

    /// The few names keep the tree small, and make the actors meet.
    pub fn pick_directory_name(&mut self, area: &str) -> String {
        format!("{area}/d{}", self.random.below(3))
    }

    /// A file that may or may not exist.
    pub fn pick_file_name(&mut self, area: &str) -> String {
        let directory = if self.random.one_in(2) { area.into() } else { self.pick_directory_name(area) };
        format!("{directory}/f{}", self.random.below(3))
    }

    /// An existing file, if the area has one.
    pub fn pick_file(&mut self, area: &str) -> Option<String> {
        self.random.pick(self.tree.files(area)).cloned()
    }

    pub fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub fn trace(&mut self, text: impl AsRef<str>) {
        if self.trace.len() == TRACE_LINES {
            self.trace.pop_front();
        }
        self.trace.push_back(format!("{:4}  {}", self.step, text.as_ref()));
    }

    pub fn trace_outcome(&mut self, outcome: &Outcome) {
        let first_line = outcome.stderr.lines().chain(outcome.stdout.lines()).next().unwrap_or_default();
        self.trace(format!("  exit {} {first_line}", outcome.code));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.fx.gate.join("state/daemon.log")).unwrap_or_default();
            let trace = self.trace.make_contiguous().join("\n");
            eprintln!(
                "The daemon's log:\n{log}\nThe last steps:\n{trace}\n\
                 Repeat with PORTERO_MODEL_SEED={} PORTERO_MODEL_STEPS={}",
                self.seed, self.step
            );
        }
    }
}
