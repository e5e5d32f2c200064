//! The versioned messages between Portero's client and its daemon, and where the two find each other.

pub mod agent;
mod home;
mod reply;
mod request;
mod search;
mod wire;

pub use home::{Home, Socket, project_around, short_address};
pub use reply::{
    Confines, DaemonStatus, Done, ErrorKind, GrantStatus, Inspection, JobStatus, Reply, Report, Status,
    Story, Waiting, ago,
};
pub use request::{
    Access, Caller, Command, DiffForm, Envelope, GrantSpec, Mode, Request, Run, Tool, is_token, text_of,
};
pub use search::Search;
pub use wire::{Connection, MAX_MESSAGE, WireError};

/// The protocol's version. Fields and operations may be added without changing it.
pub const VERSION: u32 = 1;
/// The release that this program was built from.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The gate's own exit codes.
pub mod exit {
    pub const USAGE: u8 = 2;
    pub const TIMEOUT: u8 = 124;
    pub const FAILED: u8 = 125;
    pub const REFUSED: u8 = 126;
}

/// The variable that is set for every confined command.
pub const CONFINED: &str = "PORTERO_CONFINED";
