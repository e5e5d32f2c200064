//! The `portero` commands that a subagent may give to the `run` tool.

use clap::Parser;
use portero_protocol::Request;

use crate::commands::parent;
use crate::failure::Failure;
use crate::shim::{self, tools};

#[derive(Parser)]
#[command(name = "portero")]
enum OwnCommand {
    Run(shim::RunArgs),
    Read(tools::ReadArgs),
    Grep(tools::GrepArgs),
    Glob(tools::GlobArgs),
    Revert(parent::RevertArgs),
    Handoff(parent::HandoffArgs),
}

/// The request that the words from [`shim::own_command`] stand for.
pub fn request(words: Vec<String>) -> Result<Request, Failure> {
    match OwnCommand::try_parse_from(words).map_err(Failure::usage)? {
        OwnCommand::Run(args) => args.into_request(),
        OwnCommand::Read(args) => tools::read(args).into_request(),
        OwnCommand::Grep(args) => tools::grep(args).into_request(),
        OwnCommand::Glob(args) => tools::glob(args).into_request(),
        OwnCommand::Revert(args) => Ok(args.into_request()),
        OwnCommand::Handoff(args) => Ok(args.into_draft_request()),
    }
}
