//! From what a command left in its view to what the workspace holds: sort, judge, land.

pub mod diff;
mod fault;
mod journal;
mod landing;
mod node;
mod rules;
mod sort;

pub use journal::{Journal, is_reserved_name, is_staging_name, landing_id};
pub use landing::{Landing, Plan};
pub use node::{Node, Root, Source, Step};
pub use rules::{Cleared, Objection, Rules};
pub use sort::{Sorted, Sorter, would_land};

pub fn changes(steps: &[Step]) -> Vec<portero_policy::Change> {
    steps.iter().map(Step::change).collect()
}
