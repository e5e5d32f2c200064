//! Portero's audit log: JSON lines, each chained by its hash to the line before.
//!
//! One daemon writes through [`Ledger`]. Anyone who may read the files can use [`Reader`] and
//! [`verify`], with no daemon.

mod files;
mod journal;
mod reader;
mod record;
mod redact;
mod verify;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use reader::{Line, Reader};
pub use record::{Entry, Kind, Record, Summary, bare_reason, inert_json, token_id};
pub use redact::{REDACTED, Redactor, redact};
pub use verify::{Chain, Fault, Harm, Place, verify, verify_folder};
pub use writer::{Ledger, has_writer};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} the ledger at {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("another daemon is writing the ledger at {}", .0.display())]
    Busy(PathBuf),
    #[error("{place}: the record has format version {version}, and this Portero reads only version 1")]
    Newer { place: Place, version: u32 },
    /// The reader has skipped the line, and can go on.
    #[error("{0}: not a ledger record")]
    Damaged(Place),
}

/// Names the action and the path in an I/O error.
fn failed<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests;
