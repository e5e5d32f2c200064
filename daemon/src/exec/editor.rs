//! `portero __edit`: writes one file, inside the sandbox. It sees what a command sees, so it can match no secret.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use portero_policy::RelPath;
use portero_protocol::agent::Intent;

use crate::changes::intent::{LARGEST, replace};

pub const COMMAND: &str = "__edit";

/// Takes the path, from the top of the view, and the intent as a JSON pair on stdin. After a failure, the daemon
/// drops whatever was written.
pub fn main() -> Result<(), String> {
    let (path, intent): (RelPath, Intent) = serde_json::from_reader(io::stdin().lock())
        .map_err(|error| format!("{COMMAND} is the daemon's own: {error}"))?;
    apply(&path, intent).map_err(|error| error.to_string())
}

fn apply(path: &Path, intent: Intent) -> io::Result<()> {
    // Opening a pipe would wait for ever.
    if path.metadata().is_ok_and(|meta| !meta.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let content = match intent {
        Intent::Write(content) => {
            path.parent().map(fs::create_dir_all).transpose()?;
            content.into_bytes()
        }
        Intent::Replace(all) => all.iter().try_fold(read(path)?, replace).map_err(io::Error::other)?,
    };
    fs::write(path, content)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(io::Error::other(format!("it is larger than {} MiB; use a command", LARGEST >> 20)));
    }
    Ok(bytes)
}
