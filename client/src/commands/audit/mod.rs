//! `portero audit`: reads the ledger's files, and needs no daemon.

pub mod filter;
mod output;
mod rows;
pub mod source;
mod stats;
pub mod table;
pub mod tally;
mod verify;

use crate::failure::Failure;
use filter::Filter;
use output::{Output, Stop};
use source::Source;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show this request in full
    #[arg(conflicts_with = "follow")]
    id: Option<String>,
    /// Every record: also starts, grants, amendments, decisions, connections and policy reloads
    #[arg(long)]
    all: bool,
    /// Keep printing records as they are written
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the hash chain, and print its head; exit 1 if it is broken
    Verify {
        /// A head that was printed earlier and kept elsewhere: it must still be in the chain
        #[arg(long, value_name = "HASH", value_parser = verify::parse_head)]
        head: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Chart the refusals, and what got through by exception
    Stats {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    /// Print JSON lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let mut out = Output::new();
    let outcome = match (&args.command, &args.id) {
        // Its exit code is its answer, whether or not anyone reads the rest.
        (Some(Command::Verify { head, common }), _) => return verify::run(common, head.as_deref()),
        (Some(Command::Stats { filter, common }), _) => stats::run(filter, common, &mut out),
        (None, Some(word)) if word == "verify" || word == "stats" => {
            return Err(Failure::usage(format!("flags go after the subcommand: portero audit {word} ...")));
        }
        (None, _) => rows::run(&args, &mut out),
    };
    match outcome.and(out.flush()) {
        Ok(()) | Err(Stop::Closed) => Ok(0),
        Err(Stop::Failed(failure)) => Err(failure),
    }
}
