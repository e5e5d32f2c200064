//! Fixtures for Portero's end-to-end tests and benchmarks.

mod browser;
mod fixture;
mod outcome;
mod processes;
mod published;
mod server;
mod terminal;
mod tree;

use std::time::{Duration, Instant};

pub use browser::{Browser, CHROMIUM};
pub use fixture::{CANARY, Fixture};
pub use outcome::Outcome;
pub use processes::{finish, is_running, processes_under, processes_with, signal};
pub use published::Published;
pub use server::{Server, free_port, read_head};
pub use terminal::Terminal;
pub use tree::{Snapshot, snapshot};

/// Waits for something that must happen. The deadline is only there to end a broken run.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
