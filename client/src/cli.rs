//! The command line.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{audit, copy, daemon, diff, doctor, manual, parent, policy, report, review};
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

const AFTER_HELP: &str = "For a command's flags: portero help COMMAND.
As a shell: portero -c SCRIPT, with the token in PORTERO_GRANT.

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
    Diff(diff::Args),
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
    /// Decide what waits, one request after the other, at a terminal
    Review(review::Args),
    /// Write one HTML page of what the agents did, and what needs your attention
    Report(report::Args),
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

/// The commands, by who uses them.
const GROUPS: [(&str, &str); 5] = [
    ("For you, to set up", "init doctor daemon manual"),
    ("For you, to see what happened and to set rules", "report review audit policy explain"),
    ("For the parent agent, or you", "grant status diff approve decline amend undo prove cp close"),
    ("For a subagent", "run read grep glob revert handoff"),
    ("For an agent runtime", "hook mcp"),
];

/// Clap has one heading for all subcommands, so their list is laid out here.
fn with_grouped_help(cli: clap::Command) -> clap::Command {
    let (heading, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (title, names) in GROUPS {
        template += &format!("{heading}{title}:{heading:#}\n");
        for command in names.split(' ').filter_map(|name| cli.find_subcommand(name)) {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            template += &format!("  {literal}{:8}{literal:#} {about}\n", command.get_name());
        }
        template += "\n";
    }
    template += &format!("{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    cli.help_template(template)
}

pub fn run(args: Vec<OsString>) -> Result<u8, Failure> {
    let matches = with_grouped_help(Cli::command()).get_matches_from(args);
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Grant(args) => parent::grant(args),
        Command::Run(args) => shim::run(args),
        Command::Read(args) => shim::tools::read(args).print(),
        Command::Grep(args) => shim::tools::grep(args).print(),
        Command::Glob(args) => shim::tools::glob(args).print(),
        Command::Revert(args) => parent::revert(args),
        Command::Explain(args) => shim::tools::explain(args),
        Command::Mcp(args) => mcp::run(args),
        Command::Status(args) => parent::status(args),
        Command::Diff(args) => diff::run(args),
        Command::Approve(args) => parent::approve(args),
        Command::Decline(args) => parent::decline(args),
        Command::Amend(args) => parent::amend(args),
        Command::Undo(args) => parent::undo(args),
        Command::Cp(args) => copy::run(args),
        Command::Close(args) => parent::close(args),
        Command::Handoff(args) => parent::handoff(args),
        Command::Prove(args) => parent::prove(args),
        Command::Review(args) => review::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Audit(args) => audit::run(args),
        Command::Init(args) => init::run(args, doctor::describe_tier),
        Command::Hook(args) => hook::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Daemon(args) => daemon::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_one_group_of_the_help() {
        let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| names.split(' ')));
        let cli = Cli::command();
        let mut all = Vec::from_iter(cli.get_subcommands().map(clap::Command::get_name));
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
    }
}
