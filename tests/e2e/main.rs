//! End-to-end tests of the built binary. `PORTERO_TIER` picks the tier that they run on.

mod audit;
mod binary;
mod confinement;
mod crashes;
mod daemon;
mod delegation;
mod delegation_example;
mod doctor;
mod handoff;
mod hook;
mod init;
mod judge;
mod kernels;
mod landing;
mod like_bash;
mod migration;
mod model;
mod net;
mod net_installs;
mod policy;
mod readme;
mod secrets;
mod shim;
mod subagent;
mod task;
mod tools;
mod trees;
mod views;

use portero_tests::Fixture;

const BINARY: &str = env!("CARGO_BIN_EXE_portero");

fn fixture() -> Fixture {
    Fixture::new(BINARY)
}
