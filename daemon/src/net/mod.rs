//! Network by grant.

use portero_ledger::Entry;
use portero_policy::{Authority, Judgement, Policy, Tier};
use portero_protocol::Home;
use portero_sandbox::{Cell, Job};

use crate::call::Call;
use crate::error::{Error, Result};

/// One grant's listeners and connections.
#[derive(Default)]
pub struct Network {}

impl Network {
    /// The grant's cell is going away, for good or to be made anew.
    pub fn close(&self) {}
}

/// Checks a grant's `--net` entries. `tier` is set if it is known not to be the highest.
pub fn vet(_: &Policy, authority: &Authority, _: &Home, _tier: Option<Tier>) -> Result<()> {
    if authority.net.is_empty() { Ok(()) } else { Err(Error::failed("--net is not built yet")) }
}

pub struct Attached {}

/// Called before each command, on a thread for which `tokio::runtime::Handle::current()` works.
pub fn attach(_: &Call<'_>, _: Tier, _: &Cell, _request: &Entry, _: &mut Job) -> Result<Attached> {
    Ok(Attached {})
}

impl Attached {
    /// Notes for stderr, and whether the command connected to anything.
    pub fn finish(self, _: &Call<'_>, _: Option<&Judgement>, _exit_code: i32) -> (Vec<String>, bool) {
        (Vec::new(), false)
    }
}
