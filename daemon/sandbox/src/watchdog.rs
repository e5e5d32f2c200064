//! Limits on memory and processes, by sampling.
//!
//! A cap on address space would break the JVM, Go and Node, which reserve far more than they use.
//! `RLIMIT_NPROC` does not bind root, and most users have no control group to call their own.

use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::Resource;
use rustix::time::{ClockId, clock_gettime};

use crate::error::{Context, Result};
use crate::exec;
use crate::processes::{self, Process};
use crate::spec::Limits;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// Sampling takes about one part in this many of a core.
const IDLE_FACTOR: u32 = 50;
/// A sandbox with this many times the limit of one command, and this many more, has a fork bomb in it.
const BOMB: (u64, u64) = (2, 256);

pub(crate) struct Watchdog {
    limits: Limits,
    /// A job shares its limits with all else that the sandbox runs.
    is_job: bool,
    next_sample: Instant,
}

impl Watchdog {
    pub fn new(limits: Limits, is_job: bool) -> Self {
        Self { limits, is_job, next_sample: Instant::now() + SHORTEST_INTERVAL }
    }

    pub fn next_sample(&self) -> Instant {
        self.next_sample
    }

    /// Takes a sample if one is due, and names the limit that the command has passed.
    pub fn exceeded(&mut self) -> Option<String> {
        if Instant::now() < self.next_sample {
            return None;
        }
        // By the wall clock, a command that hogs the machine would buy itself longer intervals.
        let start = processor_time();
        let verdict = self.sample().unwrap_or_else(|error| {
            Some(format!("its use of memory and processes could not be measured: {error}"))
        });
        let shortest = if self.is_job { LONGEST_INTERVAL / 2 } else { SHORTEST_INTERVAL };
        let interval =
            (processor_time().saturating_sub(start) * IDLE_FACTOR).clamp(shortest, LONGEST_INTERVAL);
        self.next_sample = Instant::now() + interval;
        verdict
    }

    fn sample(&self) -> io::Result<Option<String>> {
        let Limits { memory_mb, processes: most, .. } = self.limits;
        let too_many = || format!("it ran more than the limit of {most} processes");
        // Under a fork bomb the supervisor gets little of the processor, so try the cheap count first.
        let is_bomb = |count: usize| count as u64 > most.saturating_mul(BOMB.0).saturating_add(BOMB.1);
        if most > 0 && processes::count_in_namespace().is_some_and(is_bomb) {
            return Ok(Some(too_many()));
        }
        let (own, others) =
            if self.is_job { processes::trees()? } else { (processes::descendants()?, Vec::new()) };
        // What all take together, and whether this tree takes the most, and so is the one to go.
        let measure = |of: fn(&Process) -> u64| {
            let sum = |tree: &Vec<Process>| tree.iter().map(of).sum::<u64>();
            let (own, others) = (sum(&own), Vec::from_iter(others.iter().map(sum)));
            (own + others.iter().sum::<u64>(), others.iter().all(|other| *other <= own))
        };
        let is_over = |(total, is_largest): (u64, bool), limit: u64| limit > 0 && total > limit && is_largest;
        if is_over(measure(|_| 1), most) {
            return Ok(Some(too_many()));
        }
        // Resident sizes are cheap but count shared pages many times, so they only raise the suspicion.
        let memory_kb = memory_mb.saturating_mul(1024);
        let is_suspect = memory_kb > 0 && measure(resident_kb).0 > memory_kb;
        Ok((is_suspect && is_over(measure(own_share_kb), memory_kb))
            .then(|| format!("it used more than the limit of {memory_mb} MB of memory")))
    }
}

/// Has the kernel refuse threads far above the limit, for everyone but root. `others` is how many it
/// may count besides the command's own.
pub(crate) fn set_backstop(limits: Limits, others: u64) -> Result<()> {
    const THREADS_PER_PROCESS: u64 = 8;
    const FEWEST_THREADS: u64 = 4096;
    if limits.processes == 0 {
        return Ok(());
    }
    let threads = limits.processes.saturating_mul(THREADS_PER_PROCESS).max(FEWEST_THREADS);
    exec::lower_limit(Resource::Nproc, threads.saturating_add(others)).cannot("limit processes")
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn resident_kb(process: &Process) -> u64 {
    process.resident_pages * (crate::sys::page_size() as u64 / 1024)
}

/// The process's share of the memory that no file backs.
fn own_share_kb(process: &Process) -> u64 {
    let Ok(rollup) = fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)) else {
        return Process::read(process.pid).as_ref().map_or(0, resident_kb);
    };
    rollup
        .lines()
        .filter_map(|line| line.strip_prefix("Pss_Anon:").or_else(|| line.strip_prefix("Pss_Shmem:")))
        .filter_map(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok())
        .sum()
}
