//! The client: the shim, the parent's and the admin's commands, and the runtime adapters.

mod cli;
mod commands;
mod connect;
mod failure;
mod flags;
mod mcp;
mod output;
mod program;
mod runtimes;
mod shim;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use failure::Failure;
use output::say;
use portero_daemon::editor;
use runtimes::hook;

/// The program `portero`.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    finish(match args.get(1).and_then(|first| first.to_str()) {
        Some("__sandbox") => portero_sandbox::helper_main(),
        Some("__check") => shim::check::run(&args[2..]),
        Some(runtimes::adapter::shim::COMMAND) => {
            runtimes::adapter::shim::prepare(&args[2..]).and_then(dispatch)
        }
        Some(editor::COMMAND) => editor::main().map(|()| 0).map_err(|message| Failure { exit: 1, message }),
        Some("hook") => hook::shortcut(&args[2..]).map_or_else(|| cli::run(args), hook::run),
        _ => dispatch(args),
    })
}

/// The program `portero-hook`.
pub fn hook_main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let usage =
        || Err(Failure::usage("portero-hook only runs `hook RUNTIME`; the other commands are portero's"));
    finish(match &args[..] {
        [flag] if flag == "--version" => runtimes::adapter::paths::program()
            .and_then(|main| output::print(&program::version(main.as_ref())))
            .map(|()| 0),
        [command, rest @ ..] if command == "hook" => hook::shortcut(rest).map_or_else(usage, hook::run),
        _ => usage(),
    })
}

fn finish(outcome: Result<u8, Failure>) -> ExitCode {
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        say(&failure.message);
        failure.exit
    }))
}

fn dispatch(args: Vec<OsString>) -> Result<u8, Failure> {
    shim::shortcut(&args[1..], cli::run).unwrap_or_else(|| cli::run(args))
}
