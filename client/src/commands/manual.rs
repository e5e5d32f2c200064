//! Man pages and completions, generated from the command line's definition.

use std::fs;
use std::path::PathBuf;

use crate::failure::Failure;
use crate::output::print;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// Print the completions for this shell
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,
    /// Write the man pages into this folder
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn run(args: Args, mut command_line: clap::Command) -> Result<u8, Failure> {
    if let Some(shell) = args.completions {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command_line, "portero", &mut script);
        print(&String::from_utf8_lossy(&script))?;
    }
    if let Some(dir) = args.man {
        fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(command_line, &dir))
            .map_err(|error| Failure::gate(format!("cannot write into {}: {error}", dir.display())))?;
    }
    Ok(0)
}
