//! Portero's service: grants, views, the secrets index and landing.
//!
//! To follow a request, read `server::dispatch`, `call`, `run`, and then `change`.

mod agents;
mod call;
mod change;
mod clock;
mod disk;
mod error;
mod gate;
mod grant;
mod handoff;
mod host;
mod ids;
mod net;
mod ops;
mod run;
mod server;
mod tally;
mod tools;
mod view;
mod words;
mod workspace;

pub use server::{Stopped, serve};
