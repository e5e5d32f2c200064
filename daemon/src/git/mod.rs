//! What git knows, read from its files with the gix crates. Running git would run whatever the workspace
//! configures.
//!
//! Commands never see a real git directory. They get a [`PrivateDir`], which borrows the real objects or, if
//! the [`History`] has a secret in it, a [`FilteredObjects`] without it.

mod cache;
mod config;
mod filtered;
mod history;
mod ignores;
mod index;
mod objects;
mod pack;
mod private_dir;
mod record;
mod repository;
mod search;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use cache::Cache;
pub use config::{Config, Environment};
pub use filtered::FilteredObjects;
pub use history::{Histories, History, SecretBlobs, Subject};
pub use ignores::Ignores;
pub use index::Index;
pub use objects::Objects;
use portero_tree::clock::{FileTime, changed_at};
pub use private_dir::{Item, PrivateDir, is_copied, packed_refs};
pub use repository::{Repository, is_metadata_name};
pub use search::Progress;

/// A file's inode, size and change time. `None` if there is no such file.
pub type Stamp = Option<(u64, u64, FileTime)>;

pub fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|meta| (meta.ino(), meta.len(), changed_at(&meta)))
}

fn failed(error: impl Display) -> io::Error {
    io::Error::other(format!("{error:#}"))
}
