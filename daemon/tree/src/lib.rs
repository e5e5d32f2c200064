//! Directory trees: what is at a path ([`Node`]), what differs ([`ChangeSet`]), and access that follows
//! no symlink whatever other processes do meanwhile ([`Root`], [`walk`]).

mod change;
pub mod clock;
mod content;
pub mod disk;
mod node;
mod resolve;
mod root;
mod scratch;
mod walk;

use std::ffi::OsStr;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use change::{ChangeSet, Objection, PathChange, Rule, beneath, change_at, summaries};
pub use content::ContentId;
pub use node::Node;
pub use resolve::{Resolved, resolve, resolve_with};
pub use root::{Located, Root};
pub use scratch::{Scratch, ScratchDir};
pub use walk::{Next, any_beneath, disk_usage, walk};

/// Starts the name of everything that a landing stages.
pub const STAGING_PREFIX: &str = ".portero-landing-";

/// Whether `name` is reserved for landings. Commands neither see nor make such files.
pub fn is_staging_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
}

/// 128 random bits, in hexadecimal.
pub fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Locks a mutex. A request that panicked must not take the other grants with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
