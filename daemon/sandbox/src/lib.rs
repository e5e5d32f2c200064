//! Confines a command with namespaces, Landlock and seccomp.
//!
//! The daemon is multi-threaded and must never fork, so the work is spread over a chain of
//! single-threaded processes. Each one ends when its socket to the daemon closes.
//!
//! | Process | One per | Holds |
//! |---|---|---|
//! | helper | [`Launcher`] | nothing: it forks keepers |
//! | keeper | [`Sandbox`] | the user, PID, network, IPC and UTS namespaces, and a ready root; without namespaces, the list of its listeners and terminals |
//! | supervisor | command | a mount namespace; it is forked ahead of the request, and stays for the command's job |

mod access;
mod error;
mod exec;
mod fallback;
mod files;
mod heap;
mod helper;
mod job;
mod keeper;
mod launcher;
mod lease;
mod loopback;
mod message;
mod namespaces;
mod pattern;
mod privileges;
mod processes;
mod running;
mod sandbox;
mod sanitize;
mod seccomp;
mod spec;
mod supervisor;
mod sys;
mod watchdog;
mod wire;

pub use access::{LANDLOCK_ABI_VARIABLE, landlock_abi};
pub use error::{Error, Result};
pub use heap::release_memory;
pub use helper::helper_main;
pub use launcher::Launcher;
pub use lease::{is_lease_refused, keep_others_out};
pub use loopback::{Acceptor, Listener, next_refusal};
pub use pattern::expand;
pub use running::Running;
pub use sandbox::{Sandbox, temporary_dirs};
pub use spec::{
    BORROWED, Confinement, EXTRA_FD, Exit, Exposure, JobStatus, Limits, Mount, RunSpec, SandboxSpec, View,
    borrowed_path,
};
