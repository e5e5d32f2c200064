//! Portero's service: grants, views, the secrets index and landing.
//!
//! Each module uses only those that are declared before it here. To follow a command, read
//! `requests::run`, then `changes::decide`, then `land`.

mod cancel;
mod error;
mod keyed_lock;
mod tally;
mod words;

mod git;

mod host;

mod workspace;

mod changes;

mod land;

mod view;

mod net;

mod exec;

mod grant;

mod gate;

mod requests;

mod server;

pub use exec::{diagnose, editor};
pub use server::{Stopped, serve};
