//! A grant: one role, one workspace and one task's authority. What is stored of it is the store's
//! `GrantRecord`; this module adds what lives only as long as the daemon.

mod compiled;
mod live;
mod registry;
mod resources;

pub use compiled::{CompiledGrant, hash_of, new_token};
pub use live::Grant;
pub use registry::Registry;
pub use resources::BaselineStamp;
