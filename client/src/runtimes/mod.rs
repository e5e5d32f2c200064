//! Puts the subagents of agent runtimes behind the gate.
//!
//! `hook`, `init` and `health` are the same for every runtime. What differs is behind [`adapter::Runtime`], in a
//! folder for each.

pub mod adapter;
mod claude;
mod codex;
pub mod health;
pub mod hook;
pub mod init;
mod known;
mod opencode;
mod pi;
mod seen;
