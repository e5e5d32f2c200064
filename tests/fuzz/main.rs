//! Feeds mutated text to the parsers that read what agents write, and looks for panics and stalls.
//!
//! `cargo run -p portero-tests --example fuzz -- [SECONDS] [SEED]`. The same seed gives the same inputs.

mod targets;

use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use targets::TARGETS;

/// An input of a few kilobytes that takes this long has met a blow-up.
const STALL: Duration = Duration::from_secs(5);
const MAX_INPUT: usize = 16 << 10;

const PIECES: [&str; 40] = [
    "\n",
    "\r\n",
    " ",
    "\t",
    "`",
    "```",
    "**",
    "## ",
    "- ",
    ": ",
    "|",
    "\"",
    "'",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "$(",
    "${",
    "$((",
    "<<E\n",
    "&&",
    ";",
    "#",
    "*",
    "..",
    "/",
    "ñ",
    "—",
    "İ",
    "\u{feff}",
    "\u{1b}[",
    "\0",
    "0",
    "99999999999999999999",
    "S1-S999",
    "case x in ",
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    fn slice<'a>(&mut self, text: &'a str) -> (usize, &'a str) {
        let start = text.floor_char_boundary(self.below(text.len() + 1));
        let longest = 2 << self.below(7);
        (start, &text[start..text.floor_char_boundary(start + self.below(longest))])
    }

    fn mutate(&mut self, samples: &[&str]) -> String {
        let mut text = samples[self.below(samples.len())].to_owned();
        for _ in 0..1 << self.below(5) {
            let (at, old) = self.slice(&text);
            let new = match self.below(6) {
                0 => String::new(),
                1 => old.repeat(self.below(80)),
                2 => PIECES[self.below(PIECES.len())].repeat(self.below(80)),
                3 => {
                    let other = samples[self.below(samples.len())];
                    self.slice(other).1.to_owned()
                }
                _ => [PIECES[self.below(PIECES.len())], old].concat(),
            };
            text.replace_range(at..at + old.len(), &new);
            text.truncate(text.floor_char_boundary(MAX_INPUT));
        }
        text
    }
}

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(numbers) = numbers else {
        eprintln!("usage: fuzz [SECONDS] [SEED]");
        return ExitCode::from(2);
    };
    let (seconds, seed) = (numbers.first().copied().unwrap_or(60), numbers.get(1).copied().unwrap_or(1));
    // Written before each input is tried, so that it survives a stack overflow too.
    let kept = tempfile::NamedTempFile::with_prefix("portero-fuzz-").expect("a temporary file");
    println!("seed {seed}; the input being tried is in {}", kept.path().display());
    for target in &TARGETS {
        let ((send, inputs), (done, results)) = (mpsc::channel::<String>(), mpsc::channel());
        thread::spawn(move || {
            inputs.iter().inspect(|input| (target.run)(input)).try_for_each(|_| done.send(()))
        });
        let (mut random, start, mut count) = (Random(seed), Instant::now(), 0);
        while start.elapsed() < Duration::from_secs(seconds) / TARGETS.len() as u32 {
            let input = random.mutate(target.samples);
            fs::write(&kept, &input).expect("room for the input");
            if send.send(input).is_err() || results.recv_timeout(STALL).is_err() {
                println!("{}: input {count} panicked or stalled", target.name);
                kept.keep().expect("the input stays");
                return ExitCode::FAILURE;
            }
            count += 1;
        }
        println!("{}: {count} inputs", target.name);
    }
    ExitCode::SUCCESS
}
