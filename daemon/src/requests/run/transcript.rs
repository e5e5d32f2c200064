//! Keeps what a command prints, on its way to the caller, so that two runs can be compared.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::thread::{self, JoinHandle};

use portero_policy::encode;
use portero_tree::ContentId;

/// Of each stream.
const MOST_KEPT: usize = 4 << 20;

/// Ends with what it kept, and whether some is missing.
type Relay = JoinHandle<(Vec<u8>, bool)>;

pub struct Transcript([Relay; 2]);

impl Transcript {
    /// Gives the streams for the command, which pass its output on to `stdio`.
    pub fn start(stdio: &[OwnedFd; 3]) -> io::Result<(Self, [OwnedFd; 3])> {
        let ((out, printed), (err, complained)) = (relay(&stdio[1])?, relay(&stdio[2])?);
        Ok((Self([printed, complained]), [stdio[0].try_clone()?, out, err]))
    }

    /// Stdout and then stderr without secret values, and whether some is missing. The command's streams must be closed.
    pub fn finish(self, map: impl Fn(&str) -> String) -> (String, bool) {
        let [(out, is_out_cut), (err, is_err_cut)] =
            self.0.map(|relay| relay.join().unwrap_or((Vec::new(), true)));
        let text = map(&encode(OsStr::from_bytes(&[out, err].join(&b"\n(stderr)\n"[..]))));
        let text = match portero_ledger::redact(&text) {
            // Outputs that differ only in what was taken out must still differ.
            Cow::Owned(redacted) => {
                format!("{redacted}\n(secret values {:.8})", ContentId::of(text.as_bytes()).to_string())
            }
            Cow::Borrowed(_) => text,
        };
        (text, is_out_cut || is_err_cut)
    }
}

fn relay(target: &OwnedFd) -> io::Result<(OwnedFd, Relay)> {
    let (mut target, (mut reader, writer)) = (File::from(target.try_clone()?), io::pipe()?);
    let relay = thread::Builder::new().spawn(move || {
        let (mut kept, mut is_cut, mut chunk) = (Vec::new(), false, [0; 16 << 10]);
        while let Ok(size @ 1..) = reader.read(&mut chunk) {
            is_cut |= kept.len() + size > MOST_KEPT;
            kept.extend(&chunk[..if is_cut { 0 } else { size }]);
            if target.write_all(&chunk[..size]).is_err() {
                return (kept, true);
            }
        }
        (kept, is_cut)
    })?;
    Ok((writer.into(), relay))
}
