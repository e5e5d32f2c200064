//! The one binary: the shim, the parent's and the admin's commands, and the runtime adapters.

mod audit;
mod cli;
mod connect;
mod daemon;
mod doctor;
mod failure;
mod flags;
mod manual;
mod parent;
mod policy;
mod runtime;
mod shim;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

pub use failure::{Failure, print, say};

fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    let outcome = match args.get(1).and_then(|first| first.to_str()) {
        Some("__sandbox") => portero_sandbox::helper_main(),
        Some("__check") => shim::check::run(&args[2..]),
        Some(runtime::shim::COMMAND) => runtime::shim::run(&args[2..]),
        Some("hook") => {
            runtime::hook::shortcut(&args[2..]).map_or_else(|| cli::run(args.clone()), runtime::hook::run)
        }
        _ => match shim::shortcut(&args[1..]) {
            Some(outcome) => outcome,
            None => cli::run(args),
        },
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.exit
    }))
}
