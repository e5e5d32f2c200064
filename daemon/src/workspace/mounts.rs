//! Mounts inside a workspace, which overlayfs does not show and inotify does not announce.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub struct Mounts {
    table: Option<File>,
    pub inside: Vec<PathBuf>,
}

impl Mounts {
    pub fn new(root: &Path) -> Self {
        let mut mounts = Self { table: File::open("/proc/self/mountinfo").ok(), inside: Vec::new() };
        mounts.read(root);
        mounts
    }

    /// Whether the mounts inside differ from those at the last call.
    pub fn have_changed(&mut self, root: &Path) -> bool {
        let Some(table) = &self.table else { return false };
        let edited = poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0);
        edited && self.read(root)
    }

    fn read(&mut self, root: &Path) -> bool {
        let mut text = Vec::new();
        if let Some(table) = &mut self.table {
            let _ = table.rewind().and_then(|()| table.read_to_end(&mut text));
        }
        let points =
            text.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
        let inside: Vec<_> =
            points.map(unescape).filter(|point| point.starts_with(root) && point != root).collect();
        std::mem::replace(&mut self.inside, inside) != self.inside
    }
}

/// The table spells white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte: u8, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
