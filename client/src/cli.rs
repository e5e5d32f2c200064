//! The command line.

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use crate::Failure;

/// Holds coding subagents to their role.
///
/// Each command is judged, run confined on a copy-on-write view, and its changes land only if all of
/// them lie inside the grant's surface.
#[derive(Parser)]
#[command(name = "portero", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "As a shell: portero -c SCRIPT, with the token in PORTERO_GRANT.

Exit codes: the command's own; 126 denied or held; 124 timed out; 125 the gate failed; 2 wrong usage.";

#[derive(Subcommand)]
enum Command {
    /// Give a subagent a role and a task's authority; prints the token
    Grant(crate::parent::GrantArgs),
    /// Run a command through the gate
    Run(crate::shim::RunArgs),
    /// Print a file
    Read(crate::shim::tools::ReadArgs),
    /// Search the workspace's files
    Grep(crate::shim::tools::GrepArgs),
    /// List the files that match a pattern
    Glob(crate::shim::tools::GlobArgs),
    /// Say how a command would be judged, and run nothing
    Explain(crate::shim::tools::ExplainArgs),
    /// List grants, and what waits for a decision
    Status(crate::parent::StatusArgs),
    /// Show what a grant has landed, or what a held request would
    Diff(crate::parent::DiffArgs),
    /// Land a held request's changes, and add their paths to the surface
    Approve(crate::parent::Decision),
    /// Drop a held request's changes
    Decline(crate::parent::Decision),
    /// Widen a grant, on the record
    Amend(crate::parent::AmendArgs),
    /// Take back what one worker has landed
    Undo(crate::parent::Target),
    /// End a grant and free its disk
    Close(crate::parent::Target),
    /// Draft a handoff from the record, or check one against it
    Handoff(crate::parent::HandoffArgs),
    /// List requests from the ledger, chart them, or verify its chain
    Audit(crate::audit::Args),
    /// Put a runtime's subagents behind the gate
    Init(crate::runtime::init::Args),
    /// Answer one event of a runtime; init makes the runtime call this
    Hook(crate::runtime::hook::Args),
    /// Try each protection, and say how to get those that are missing
    Doctor(crate::doctor::Args),
    /// Check, show, trust or replay policy files
    Policy(crate::policy::Args),
    /// Run, start, stop or query the daemon
    Daemon(crate::daemon::Args),
    /// Print a shell's completions, or write the man pages
    Manual(crate::manual::Args),
}

pub fn run(args: Vec<OsString>) -> Result<u8, Failure> {
    match Cli::parse_from(args).command {
        Command::Grant(args) => crate::parent::grant(args),
        Command::Run(args) => crate::shim::run(args),
        Command::Read(args) => crate::shim::tools::read(args),
        Command::Grep(args) => crate::shim::tools::grep(args),
        Command::Glob(args) => crate::shim::tools::glob(args),
        Command::Explain(args) => crate::shim::tools::explain(args),
        Command::Status(args) => crate::parent::status(args),
        Command::Diff(args) => crate::parent::diff(args),
        Command::Approve(args) => crate::parent::approve(args),
        Command::Decline(args) => crate::parent::decline(args),
        Command::Amend(args) => crate::parent::amend(args),
        Command::Undo(args) => crate::parent::undo(args),
        Command::Close(args) => crate::parent::close(args),
        Command::Handoff(args) => crate::parent::handoff(args),
        Command::Audit(args) => crate::audit::run(args),
        Command::Init(args) => crate::runtime::init::run(args),
        Command::Hook(args) => crate::runtime::hook::run(args),
        Command::Doctor(args) => crate::doctor::run(args),
        Command::Policy(args) => crate::policy::run(args),
        Command::Daemon(args) => crate::daemon::run(args),
        Command::Manual(args) => crate::manual::run(args),
    }
}
