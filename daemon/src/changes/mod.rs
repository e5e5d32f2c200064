//! What a request would change: its class, whether it may land, and how it reads and reverses later.
//! Nothing in here writes to a workspace.

mod classify;
mod decide;
pub mod diff;
pub mod intent;
pub mod log;
mod merge;
mod renames;
pub mod reverse;
mod rules;

pub use classify::Classifier;
pub use decide::{Cleared, Origin, decide, is_in_use};
pub use rules::Rules;
