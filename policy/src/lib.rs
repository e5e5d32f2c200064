//! Portero's pure decisions: shell text, rules, roles, surfaces, task text and handoffs.
//!
//! Nothing here touches a file, a socket or a clock.

mod authority;
pub mod delegation;
mod outcome;
mod path;

pub use authority::Authority;
pub use outcome::{Change, ChangeKind, Tier, Verdict};
pub use path::{RelPath, acts_on_terminal, decode, encode, visible};
