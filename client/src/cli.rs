//! The command line.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{audit, copy, daemon, doctor, manual, parent, policy};
use crate::failure::Failure;
use crate::runtimes::{hook, init};
use crate::{mcp, shim};

/// Holds coding subagents to their role.
///
/// Each command is judged, run confined on a copy-on-write view, and its changes land only if all of
/// them lie inside the grant's surface.
#[derive(Parser)]
#[command(name = "portero", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "As a shell: portero -c SCRIPT, with the token in PORTERO_GRANT.

Exit codes: the command's own; 126 denied or held; 124 timed out; 125 the gate failed; 2 wrong usage.";

#[derive(Subcommand)]
enum Command {
    /// Give a subagent a role and a task's authority; prints the token
    Grant(parent::GrantArgs),
    /// Run a command through the gate
    Run(shim::RunArgs),
    /// Print a file
    Read(shim::tools::ReadArgs),
    /// Search the workspace's files
    Grep(shim::tools::GrepArgs),
    /// List the files that match a pattern
    Glob(shim::tools::GlobArgs),
    /// Take back your own changes to some paths
    Revert(parent::RevertArgs),
    /// Say how a command would be judged, and run nothing
    Explain(shim::tools::ExplainArgs),
    /// Serve one grant's tools to an MCP client, on stdio
    Mcp(mcp::Args),
    /// List grants, and what waits for a decision
    Status(parent::QueryArgs),
    /// Show what a grant or a request has landed, or what a held request would
    Diff(parent::DiffArgs),
    /// Land a held request's changes, or apply the amendment that a denied one asks for
    Approve(parent::Decision),
    /// Say no to a held or denied request
    Decline(parent::Decision),
    /// Widen a grant, on the record
    Amend(parent::AmendArgs),
    /// Take back what one worker has landed, or one landing, approval or undo
    Undo(parent::UndoArgs),
    /// Copy a file out of a grant's /tmp or its private files
    Cp(copy::Args),
    /// End a grant and free its disk
    Close(parent::Target),
    /// Draft a handoff from the record, or check one against it
    Handoff(parent::HandoffArgs),
    /// Show that a worker's checks pass in the workspace, and fail without its code; exit 0 only if so
    Prove(parent::QueryArgs),
    /// List requests from the ledger, chart them, or verify its chain
    Audit(audit::Args),
    /// Put a runtime's subagents behind the gate
    Init(init::Args),
    /// Answer one event of a runtime; init makes the runtime call this
    Hook(hook::Args),
    /// Try each protection, and say how to get those that are missing
    Doctor(doctor::Args),
    /// Check, show, trust or replay policy files
    Policy(policy::Args),
    /// Run, start, stop or query the daemon
    Daemon(daemon::Args),
    /// Print a shell's completions, or write the man pages
    Manual(manual::Args),
}

pub fn run(args: Vec<OsString>) -> Result<u8, Failure> {
    match Cli::parse_from(args).command {
        Command::Grant(args) => parent::grant(args),
        Command::Run(args) => shim::run(args),
        Command::Read(args) => shim::tools::read(args).print(),
        Command::Grep(args) => shim::tools::grep(args).print(),
        Command::Glob(args) => shim::tools::glob(args).print(),
        Command::Revert(args) => parent::revert(args),
        Command::Explain(args) => shim::tools::explain(args),
        Command::Mcp(args) => mcp::run(args),
        Command::Status(args) => parent::status(args),
        Command::Diff(args) => parent::diff(args),
        Command::Approve(args) => parent::approve(args),
        Command::Decline(args) => parent::decline(args),
        Command::Amend(args) => parent::amend(args),
        Command::Undo(args) => parent::undo(args),
        Command::Cp(args) => copy::run(args),
        Command::Close(args) => parent::close(args),
        Command::Handoff(args) => parent::handoff(args),
        Command::Prove(args) => parent::prove(args),
        Command::Audit(args) => audit::run(args),
        Command::Init(args) => init::run(args, doctor::describe_tier),
        Command::Hook(args) => hook::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Daemon(args) => daemon::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
    }
}
