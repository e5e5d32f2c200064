//! `portero mcp`.

mod client;
mod session;
mod tools;
mod writes;
