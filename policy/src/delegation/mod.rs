//! The contract between a parent and its subagent: task text in, handoff out.

pub mod corrections;
pub mod doc;
pub mod evidence;
pub mod handoff;
pub mod history;
pub mod proof;
mod runners;
pub mod task;
mod text;
