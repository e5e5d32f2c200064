//! The contract between a parent and its subagent: task text in, handoff out.

pub mod history;
