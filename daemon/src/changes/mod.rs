//! What a request would change: its class, whether it may land, and how it reads and reverses later.
//! Nothing in here writes to a workspace.

mod classify;
mod decide;
mod deletions;
pub mod diff;
mod git;
pub mod intent;
pub mod journals;
pub mod log;
mod merge;
mod moves;
pub mod others;
mod provenance;
mod renames;
pub mod reverse;
mod rules;
mod steering;

pub use classify::Classifier;
pub use decide::{Cleared, Origin, decide, is_in_use};
pub use deletions::deletes;
pub use git::GitEffects;
pub use provenance::Provenance;
pub use rules::Rules;
