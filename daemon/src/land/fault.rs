//! Lets the crash tests stop a landing at any of its steps.
//!
//! With `PORTERO_FAULT=kill:N` in its environment the daemon kills itself at the Nth step, and with
//! `full:N` that step fails as on a full disk.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Signal, getpid, kill_process};

static PLAN: LazyLock<Option<(bool, u64)>> = LazyLock::new(|| {
    let plan = std::env::var("PORTERO_FAULT").ok()?;
    let (kind, step) = plan.split_once(':')?;
    Some((kind == "kill", step.parse().ok()?))
});
static STEPS: AtomicU64 = AtomicU64::new(1);

pub fn step() -> io::Result<()> {
    let Some((kills, _)) = PLAN.filter(|&(_, at)| at == STEPS.fetch_add(1, Ordering::Relaxed)) else {
        return Ok(());
    };
    tracing::warn!("injected fault");
    if kills {
        kill_process(getpid(), Signal::KILL)?;
    }
    Err(rustix::io::Errno::NOSPC.into())
}
