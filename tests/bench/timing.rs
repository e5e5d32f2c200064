//! Times whole processes, interleaved, so that a slow moment of the machine hits every side alike.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

/// Seconds, in the order in which they were measured.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

/// From start to exit, with the output read through a pipe as an agent's runtime reads it.
pub fn time(command: &mut Command) -> f64 {
    let (mut reader, writer) = io::pipe().unwrap();
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let start = Instant::now();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut chunk, mut last) = (vec![0; 64 << 10], 0);
    while let size @ 1.. = io::Read::read(&mut reader, &mut chunk).unwrap() {
        last = size;
    }
    let status = child.wait().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(status.success(), "{command:?}: {status}: {}", String::from_utf8_lossy(&chunk[..last]));
    seconds
}

/// Runs each side `rounds` times, after one turn that does not count. The sides take turns in bursts of
/// `burst` runs, so that each also pays for what its own last run left to tidy up.
pub fn interleave<const N: usize>(
    rounds: usize,
    burst: usize,
    pause: Duration,
    mut sides: [&mut dyn FnMut() -> f64; N],
) -> [Samples; N] {
    let mut samples = [(); N].map(|()| Samples::default());
    for turn in 0..=rounds.div_ceil(burst) {
        for (side, samples) in sides.iter_mut().zip(&mut samples) {
            for _ in 0..burst {
                std::thread::sleep(pause);
                samples.0.extend(Some(side()).filter(|_| turn > 0));
            }
        }
    }
    samples
}

/// `VmRSS` or `VmHWM` of a process, in megabytes.
pub fn memory(pid: u64, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1000.0
}
