//! Finds, vets and reloads Portero's policy files.
//!
//! Each layer is loaded on top of those before it. A file that is broken is replaced by its last good
//! copy, so the other layers still follow their edits. Without such a copy there is no policy.

mod file;
mod records;
mod store;

pub use file::{PolicyFile, read_text};
pub use store::{Loaded, Store};
