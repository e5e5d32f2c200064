//! One module for each request, after the few that they share.

mod access;
mod commit;
pub mod context;
mod edits;
mod notice;
mod private;
mod refusal;
pub mod target;

pub mod agents;
pub mod amend;
pub mod approve;
pub mod close;
pub mod copy;
pub mod diff;
pub mod explain;
pub mod grant;
pub mod handoff;
pub mod inspect;
mod jobs;
pub mod offer;
mod own_files;
pub mod prove;
pub mod revert;
pub mod run;
pub mod status;
pub mod story;
pub mod tools;
pub mod undo;
pub mod waiting;
pub mod write;
