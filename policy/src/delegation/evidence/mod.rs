//! What a grant's history shows, as types. Nothing here reads what a subagent wrote.
//!
//! What the record cannot tell stays unknown: it is never a pass, excused or pre-existing.

mod compare;
mod outcome;
mod record;
mod run;
mod spelling;
mod standing;
mod undecided;

pub(super) use compare::compare_runs;
pub use compare::{Compared, Comparison, Sameness, compare};
pub use outcome::has_known_failure;
pub(super) use outcome::{Outcome, outcome};
pub use record::Facts;
pub(super) use record::Record;
pub(super) use run::Run;
pub(super) use spelling::{essence, spelling};
pub(super) use standing::Standing;
