//! Runs a judged command, confined. It knows nothing of grants or of what becomes of the changes.

mod checks;
pub mod diagnose;
pub mod editor;
mod jobs;
mod launch;
mod lend;
mod map;
mod output;
mod outside;
mod sandboxes;
mod short_tmp;
mod wait;

pub use jobs::{Job, JobView, Leftover, MOST_JOBS};
pub use launch::{Ended, Launch, Screened, as_in_workspace};
pub use lend::Loan;
pub use sandboxes::{Confined, Executor, Needs, Sandboxes, temporary_dirs};
pub use wait::{Cut, over_disk};
