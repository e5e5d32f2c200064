//! `portero policy`: reads the policy files as the daemon would, and needs no daemon.

mod check;
mod files;
mod replay;
mod show;

use std::path::PathBuf;

use clap::ValueEnum;
use files::Files;
use portero_policy::layers::{self, Layer};

use crate::failure::Failure;
use crate::output::print;

/// The exit code when a file has problems.
const BROKEN: u8 = 1;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The workspace whose portero.toml counts [default: the git work tree around the current folder]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the policy files, or a draft; exit 1 if one would not load
    Check {
        /// A draft, checked on top of the layers before its own
        file: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Print the policy in force, with each entry's origin
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let the workspace's portero.toml loosen the policy, until its next edit
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
    },
    /// Judge the ledger's commands under a draft, and list the decisions that would change
    Replay {
        /// The draft, which takes the place of its layer's file
        file: PathBuf,
        #[command(flatten)]
        options: Options,
        /// Read these ledger files or folders in place of your own ledger
        #[arg(long, value_name = "FILE", num_args = 1..)]
        from: Vec<PathBuf>,
    },
    /// Print the JSON Schema of a policy file
    Schema,
}

#[derive(clap::Args)]
struct Options {
    /// The draft's layer [default: project for a portero.toml, else user]
    #[arg(long, requires = "file")]
    layer: Option<DraftLayer>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum DraftLayer {
    System,
    User,
    Project,
}

impl Options {
    fn layer(&self) -> Option<Layer> {
        self.layer.map(|layer| match layer {
            DraftLayer::System => Layer::System,
            DraftLayer::User => Layer::User,
            DraftLayer::Project => Layer::Project,
        })
    }
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let files = || Files::find(args.workspace.as_deref());
    match &args.command {
        Command::Check { file, options } => check::run(&files()?, file.as_deref(), options),
        Command::Show { json } => show::run(&files()?, *json),
        Command::Trust { revoke: false } => check::trust(&files()?),
        Command::Trust { revoke: true } => check::revoke(&files()?),
        Command::Replay { file, options, from } => replay::run(&files()?, file, options, from),
        Command::Schema => print(&format!("{:#}\n", layers::schema())).map(|()| 0),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
