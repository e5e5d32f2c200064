//! `portero report`: one HTML page about what the agents did.
//!
//! The ledger gives the events. Tasks, handoffs and diffs are not in it, so only this machine's daemon can add them.

mod agent;
mod digest;
mod kept;
mod page;
mod refusals;
mod row;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{io, thread};

use portero_policy::visible;

use super::audit::filter::Filter;
use super::audit::source::Source;
use crate::failure::Failure;
use crate::output::{print, say};
use digest::Digest;
use kept::Kept;

#[derive(clap::Args)]
pub struct Args {
    /// Write the page to this file, which only you can read; - is stdout
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: &Args) -> Result<u8, Failure> {
    let shown = visible(&args.output.to_string_lossy());
    let unwritable = |error: io::Error| Failure::usage(format!("cannot write {shown}: {error}"));
    // Made first, so that a wrong path is found before the work is done.
    let draft =
        (args.output != Path::new("-")).then(|| draft_of(&args.output)).transpose().map_err(unwritable)?;

    let (digest, chain_problems) = thread::scope(|scope| {
        let checking = scope.spawn(|| chain_problems(&args.source));
        (Digest::of(&args.source, &args.filter), checking.join().unwrap_or_default())
    });
    let mut digest = digest?;
    digest.problems.extend(chain_problems);
    let kept = Kept::gather(&mut digest, args.source.from.is_empty());
    let nonce = portero_tree::random_hex().map_err(Failure::gate)?;
    let html = page::render(&digest, &kept, &nonce).into_string();

    match draft {
        Some(mut draft) => {
            draft.write_all(html.as_bytes()).map_err(unwritable)?;
            draft.persist(&args.output).map_err(|failure| unwritable(failure.error))?;
            print(&format!("wrote {shown}: {}\n", page::headline(&digest, &kept)))?;
        }
        None => print(&html)?,
    }
    digest.problems.iter().for_each(|problem| say(problem));
    Ok(0)
}

/// A private file that can take the place of `output`. Writing to `output` itself would keep its mode, or follow a link.
fn draft_of(output: &Path) -> io::Result<tempfile::NamedTempFile> {
    if output.symlink_metadata().is_ok_and(|meta| !meta.is_file()) {
        return Err(io::Error::other(
            "it is a directory, a link or a device; name a regular file, or - for stdout",
        ));
    }
    let dir = std::path::absolute(output)?.with_file_name("").canonicalize()?;
    tempfile::Builder::new().prefix(".portero-report").tempfile_in(dir)
}

fn chain_problems(source: &Source) -> Vec<String> {
    if !source.from.iter().all(|path| path.is_file() || path.is_dir()) {
        return vec!["The hash chain was not checked, because a pipe can be read only once.".into()];
    }
    // Whatever keeps the chain from being read keeps the records from it too, and is reported there.
    let chains = source.chains(None).unwrap_or_default();
    let broken = chains.iter().filter_map(|chain| chain.fault.as_ref());
    let torn = chains.iter().filter_map(|chain| chain.torn.as_ref());
    broken
        .map(|fault| {
            format!("The ledger is damaged: {fault}. What this page shows may be false or incomplete.")
        })
        .chain(torn.map(|place| format!("The ledger's last line, {place}, is incomplete and is left out.")))
        .collect()
}
