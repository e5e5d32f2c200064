//! The one binary: the shim, the parent's and the admin's commands, and the runtime adapters.

mod cli;
mod commands;
mod connect;
mod failure;
mod flags;
mod output;
mod runtimes;
mod shim;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use failure::Failure;
use output::say;
use runtimes::hook;

fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    let outcome = match args.get(1).and_then(|first| first.to_str()) {
        Some("__sandbox") => portero_sandbox::helper_main(),
        Some("__check") => shim::check::run(&args[2..]),
        Some(runtimes::shim::COMMAND) => runtimes::shim::prepare(&args[2..]).and_then(dispatch),
        Some("hook") => hook::shortcut(&args[2..]).map_or_else(|| cli::run(args), hook::run),
        _ => dispatch(args),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.exit
    }))
}

fn dispatch(args: Vec<OsString>) -> Result<u8, Failure> {
    shim::shortcut(&args[1..], cli::run).unwrap_or_else(|| cli::run(args))
}
