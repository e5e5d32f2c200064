//! The five real agent clients, each driven through its delegations by a scripted model.
//!
//! Run them with `tests/clients/run`, which installs the clients and takes the network away.

mod claude;
mod codex;
mod model;
mod opencode;
mod pi;
mod scenario;
mod stage;
mod wire;
