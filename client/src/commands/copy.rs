//! `cp`: copies one of a grant's own files out.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use portero_protocol::{Envelope, Request, Socket, text_of};

use crate::connect;
use crate::failure::Failure;
use crate::flags::{WorkspaceFlag, ambient_token};
use crate::output::show;

#[derive(clap::Args)]
pub struct Args {
    /// A file in the grant's /tmp, or one that is private to it, as its commands name it
    path: OsString,
    /// A file to write, or a directory to write it in
    dest: PathBuf,
    /// A grant's token, id or name [default: PORTERO_GRANT, else the workspace's]
    #[arg(long, value_name = "TOKEN-OR-ID")]
    grant: Option<String>,
    #[command(flatten)]
    workspace: WorkspaceFlag,
}

pub fn run(Args { path, dest, grant, workspace }: Args) -> Result<u8, Failure> {
    let request = Request::Copy { grant: grant.or_else(ambient_token), path: text_of(&path) };
    let mut sent = Vec::new();
    let done =
        connect::exchange(Socket::Control, &Envelope::new(workspace.caller()?, request), &[], |daemon| {
            daemon.receive().inspect(|_| sent.append(&mut daemon.take_descriptors()))
        })?;
    let mut source = File::from(sent.pop().ok_or_else(|| Failure::gate("the daemon sent no file"))?);
    let dest =
        Path::new(&path).file_name().filter(|_| dest.is_dir()).map_or(dest.clone(), |name| dest.join(name));
    File::create(&dest)
        .and_then(|mut file| io::copy(&mut source, &mut file))
        .map_err(|error| Failure::usage(format!("cannot write {}: {error}", dest.display())))?;
    show(done, false)
}
