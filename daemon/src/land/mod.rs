//! The only code that writes to a workspace.
//!
//! [`prepare`] stores what a landing will displace and stages what it brings, with no lock.
//! [`Staged::publish`] renames it into place, checks what it really displaced, and commits. [`recover`] ends
//! the landings that a crash cut off.
//!
//! Throughout, a file is removed only if it equals a content that the landing knows and has stored. Any other
//! file is somebody's edit, and stays in the workspace.

mod build;
mod fault;
mod landing;
mod plan;
mod prepare;
mod publish;
mod recover;
mod rename;
mod slots;
#[cfg(test)]
mod tests;

use std::path::Path;

use portero_store::{GrantRecord, Store};
use portero_tree::{Objection, Root};

use crate::cancel::Cancel;
use crate::error::Error;
pub use prepare::prepare;
pub use publish::Landed;
pub use recover::recover;

/// Where a landing goes, and for whom.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub store: &'a Store,
    pub grant: &'a GrantRecord,
    pub root: &'a Root,
    /// Where `root` was found.
    pub path: &'a Path,
    /// A directory of the daemon's own, to stage in if git's is on another mount.
    pub spare_dir: &'a Path,
    /// The most that the displaced files may take in the store.
    pub quota: u64,
    pub cancel: &'a Cancel,
}

/// Where the new contents are.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// At their paths in this tree.
    Tree(&'a Root),
    Store,
}

/// Why a landing did not happen.
#[derive(Debug)]
pub enum Cause {
    /// Somebody else is using or has changed a path.
    Objection(Objection),
    Error(Error),
}

#[derive(Debug)]
pub struct Failure {
    pub cause: Cause,
    /// A sentence for whatever could not be taken back. Empty if the workspace is as it was.
    pub aftermath: Vec<String>,
}

impl From<Objection> for Cause {
    fn from(objection: Objection) -> Self {
        Self::Objection(objection)
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl<T: Into<Cause>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), aftermath: Vec::new() }
    }
}

/// For the parent's commands, where an objection is the answer.
impl From<Failure> for Error {
    fn from(Failure { cause, aftermath }: Failure) -> Self {
        let error = match cause {
            Cause::Objection(objection) => Self::refused(objection),
            Cause::Error(error) => error,
        };
        Self { message: format!("{error}. {}", crate::words::aftermath(&aftermath)), ..error }
    }
}
