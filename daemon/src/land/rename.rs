//! Renames that overwrite nothing, also where the file system has no flags for that.

use std::path::Path;
use std::{fs, io};

use portero_tree::disk;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// Renames `from` to `to`, where nothing may be.
pub fn to_free(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Err(Errno::INVAL) if disk::lstat(to)?.is_none() => fs::rename(from, to),
        Err(Errno::INVAL) => Err(Errno::EXIST.into()),
        other => Ok(other?),
    }
}

/// Puts `from` at `target`. What was there is then at `from` or, if the file system cannot exchange, at `aside`.
pub fn replace(from: &Path, target: &Path, aside: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, target, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL) => to_free(target, aside).and_then(|()| to_free(from, target)),
        other => Ok(other?),
    }
}
