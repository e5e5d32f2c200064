//! Workers, a person and a parent act at random on one workspace, with kills and full disks. No line that the
//! person wrote may vanish, and the ledger always matches the tree. `invariants.rs` has the exact rules.
//!
//! `PORTERO_MODEL_STEPS` sets the length of the run. It is cut into rounds, each with a fresh fixture and the
//! next seed from `PORTERO_MODEL_SEED` on, so that one round can be repeated alone.

mod edits;
mod faults;
mod git;
mod history;
mod invariants;
mod ledger;
mod native;
mod parent;
mod person;
pub mod random;
mod request;
mod tree;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use world::World;

const STEPS_PER_ROUND: u64 = 200;

type Step = fn(&mut World);

/// Each kind of step, with its weight. Those that restart the daemon cost the most, and are rare.
const STEPS: [(usize, Step); 13] = [
    (58, World::run_command),
    (12, World::run_paused_command),
    (14, World::edit_natively),
    (40, World::edit_as_person),
    (18, World::approve),
    (5, World::decline),
    (24, World::undo_operation),
    (5, World::undo_grant),
    (4, World::reopen_grant),
    (4, World::review_displaced_lines),
    (8, World::use_git),
    (7, World::inject_fault),
    (1, World::kill_daemon),
];

/// A run in which one of these never happened has not tested what it claims to.
const REQUIRED: [&str; 9] = [
    "landed request",
    "landed approve",
    "landed undo",
    "undo of an undo",
    "refused",
    "displaced lines",
    "native edit",
    "cut off by kill",
    "cut off by full",
];

/// How often each thing of note happened.
type Tally = BTreeMap<String, u64>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn play_round(seed: u64, steps: u64) -> Tally {
    let mut world = World::new(seed);
    for step in 1..=steps {
        world.step = step;
        world.random.weighted(&STEPS)(&mut world);
    }
    world.finish()
}

/// Plays the rounds on two threads for each core, since a step often waits for the disk.
fn play(first_seed: u64, steps: u64) -> Vec<Tally> {
    let next_step = AtomicU64::new(0);
    let take_round =
        || Some(next_step.fetch_add(STEPS_PER_ROUND, Ordering::Relaxed)).filter(|&at| at < steps);
    let play_rounds = || {
        let mut tallies = Vec::new();
        while let Some(at) = take_round() {
            let (seed, length) = (first_seed + at / STEPS_PER_ROUND, STEPS_PER_ROUND.min(steps - at));
            let round = std::panic::catch_unwind(|| play_round(seed, length));
            // After a failure, no thread starts another round.
            tallies.push(round.inspect_err(|_| next_step.store(steps, Ordering::Relaxed)).ok()?);
        }
        Some(tallies)
    };
    thread::scope(|scope| {
        let cores = thread::available_parallelism().unwrap().get();
        let threads: Vec<_> = (0..2 * cores).map(|_| scope.spawn(play_rounds)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap().expect("a round failed")).collect()
    })
}

#[test]
fn no_line_of_the_persons_vanishes_and_the_ledger_matches_the_tree() {
    let default_steps = 4 * STEPS_PER_ROUND;
    let steps = setting("PORTERO_MODEL_STEPS", default_steps);
    let mut total = Tally::new();
    for (name, count) in play(setting("PORTERO_MODEL_SEED", 1), steps).into_iter().flatten() {
        *total.entry(name).or_default() += count;
    }
    println!("{steps} steps: {total:#?}");
    for name in REQUIRED.into_iter().filter(|_| steps >= default_steps) {
        assert!(total.contains_key(name), "this never happened: {name}");
    }
}
