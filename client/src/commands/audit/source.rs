//! Which ledgers a command reads.

use std::path::PathBuf;

use portero_ledger::{Chain, Reader, verify, verify_folder};
use portero_protocol::Home;

use crate::failure::Failure;

#[derive(clap::Args, Default)]
pub struct Source {
    /// Read these ledger files or folders, as one, in place of your own ledger
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub from: Vec<PathBuf>,
}

impl Source {
    /// The user's own ledger, unless others were named.
    pub fn own_folder(&self) -> Result<Option<PathBuf>, Failure> {
        self.from.is_empty().then(|| Ok(Home::from_env().map_err(Failure::gate)?.audit)).transpose()
    }

    pub fn reader(&self) -> Result<Reader, Failure> {
        match self.own_folder()? {
            Some(folder) => Reader::open(&folder).map_err(Failure::gate),
            None => Reader::merging(&self.from).map_err(Failure::usage),
        }
    }

    pub fn chains(&self, kept_head: Option<&str>) -> Result<Vec<Chain>, Failure> {
        match self.own_folder()? {
            Some(folder) => Ok(vec![verify_folder(&folder, kept_head).map_err(Failure::gate)?]),
            None => verify(&self.from, kept_head).map_err(Failure::usage),
        }
    }
}
