//! The parent's commands: grants, decisions and handoffs.

use std::ffi::OsString;
use std::path::PathBuf;

use portero_protocol::{Caller, Done, Envelope, Request, Socket, is_token, text_of};

use crate::connect;
use crate::failure::Failure;
use crate::flags::{GrantFlags, WorkspaceFlag, ambient_token, read_text};
use crate::output::{say, show};

#[derive(clap::Args)]
pub struct GrantArgs {
    #[command(flatten)]
    workspace: WorkspaceFlag,
    #[command(flatten)]
    flags: GrantFlags,
}

#[derive(clap::Args)]
pub struct Target {
    /// A grant's token, id or name [default: PORTERO_GRANT, else the workspace's]
    #[arg(long, value_name = "TOKEN-OR-ID")]
    grant: Option<String>,
    #[command(flatten)]
    workspace: WorkspaceFlag,
}

impl Target {
    pub fn send(self, request: impl FnOnce(Option<String>) -> Request) -> Result<Done, Failure> {
        connect::ask(self.workspace.caller()?, request(self.grant.or_else(ambient_token)))
    }

    fn ask(self, json: bool, request: impl FnOnce(Option<String>) -> Request) -> Result<u8, Failure> {
        show(self.send(request)?, json)
    }
}

#[derive(clap::Args)]
pub struct QueryArgs {
    #[command(flatten)]
    target: Target,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// Take back one landing, approval or undo, such as r-41
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Decision {
    /// Held or denied requests, such as r-41
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl Decision {
    /// Decides each on its own, and gives the worst exit code.
    fn send(self, request: impl Fn(String) -> Request) -> Result<u8, Failure> {
        let codes = self.ids.into_iter().map(|id| {
            let shown = connect::ask(Caller::default(), request(id)).and_then(|done| show(done, false));
            shown.unwrap_or_else(|failure| {
                say(&failure.message);
                failure.exit
            })
        });
        Ok(codes.max().unwrap_or_default())
    }
}

#[derive(clap::Args)]
pub struct RevertArgs {
    /// Files or directories
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<OsString>,
    /// A grant's token, id or name [default: PORTERO_GRANT, else the workspace's]
    #[arg(long, value_name = "TOKEN-OR-ID")]
    grant: Option<String>,
}

impl RevertArgs {
    pub fn into_request(self) -> Request {
        Request::Revert { grant: self.grant, paths: self.paths.iter().map(text_of).collect() }
    }
}

#[derive(clap::Args)]
pub struct AmendArgs {
    #[command(flatten)]
    target: Target,
    /// Allow this many more fixes for each failing check
    #[arg(long, value_name = "N", default_value_t = 0)]
    corrections: u32,
    #[command(flatten)]
    flags: GrantFlags,
}

#[derive(clap::Args)]
pub struct HandoffArgs {
    #[command(subcommand)]
    action: HandoffAction,
    /// A grant's token, id or name [default: PORTERO_GRANT, else the workspace's]
    #[arg(long, value_name = "TOKEN-OR-ID", global = true)]
    grant: Option<String>,
}

impl HandoffArgs {
    pub fn into_draft_request(self) -> Request {
        Request::Handoff { grant: self.grant, text: None }
    }
}

#[derive(clap::Subcommand)]
enum HandoffAction {
    /// Print the handoff with the recorded facts filled in
    Draft,
    /// List the claims that the record does not support; exit 1 if there are any
    Check {
        /// The handoff [default: stdin]
        file: Option<PathBuf>,
        #[arg(long)]
        json: bool,
    },
}

pub fn grant(args: GrantArgs) -> Result<u8, Failure> {
    show(connect::ask(args.workspace.caller()?, Request::Grant(args.flags.into_spec()?))?, false)
}

pub fn status(args: QueryArgs) -> Result<u8, Failure> {
    args.target.ask(args.json, |grant| Request::Status { grant })
}

pub fn prove(args: QueryArgs) -> Result<u8, Failure> {
    args.target.ask(args.json, |grant| Request::Prove { grant })
}

pub fn approve(args: Decision) -> Result<u8, Failure> {
    args.send(|id| Request::Approve { id })
}

pub fn decline(args: Decision) -> Result<u8, Failure> {
    args.send(|id| Request::Decline { id })
}

pub fn amend(args: AmendArgs) -> Result<u8, Failure> {
    if args.flags == GrantFlags::default() && args.corrections == 0 {
        return Err(Failure::usage(
            "nothing to amend: give grant flags, such as --surface, or --corrections",
        ));
    }
    let spec = args.flags.into_spec()?;
    args.target.ask(false, |grant| Request::Amend { grant, spec, corrections: args.corrections })
}

pub fn undo(args: UndoArgs) -> Result<u8, Failure> {
    args.target.ask(false, |grant| Request::Undo { grant, request: args.request })
}

pub fn close(target: Target) -> Result<u8, Failure> {
    target.ask(false, |grant| Request::Close { grant })
}

pub fn handoff(args: HandoffArgs) -> Result<u8, Failure> {
    let (text, json) = match args.action {
        HandoffAction::Draft => (None, false),
        HandoffAction::Check { file, json } => {
            (Some(read_text(&file.unwrap_or("-".into()), "handoff")?), json)
        }
    };
    ask_as_either(args.grant, json, |grant| Request::Handoff { grant, text })
}

pub fn revert(args: RevertArgs) -> Result<u8, Failure> {
    ask_as_either(args.grant, false, |grant| RevertArgs { grant, paths: args.paths }.into_request())
}

/// For a request that a subagent makes with its token, and a parent with any name of the grant.
fn ask_as_either(
    grant: Option<String>,
    json: bool,
    request: impl FnOnce(Option<String>) -> Request,
) -> Result<u8, Failure> {
    let grant = grant.or_else(ambient_token);
    let socket = if grant.as_deref().is_some_and(is_token) { Socket::Gate } else { Socket::Control };
    let envelope = Envelope::new(WorkspaceFlag::default().caller()?, request(grant));
    show(connect::exchange(socket, &envelope, &[], |connection| connection.receive())?, json)
}
