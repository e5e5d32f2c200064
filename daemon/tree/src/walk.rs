//! Walks a tree by descriptor.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use portero_policy::RelPath;

use crate::clock::{FileTime, changed_at};
use crate::{Root, disk};

/// What a walk does after a visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Go on, and enter the entry if it is a directory.
    Enter,
    Skip,
    Stop,
}

/// Visits `top` and everything under it, each directory before its contents, and follows no symlink.
///
/// `visit` gets the path from `top`, a path that reaches the entry during the call, and its metadata. An
/// error from `visit` ends the walk. A directory that cannot be listed does not: its error is returned last.
pub fn walk(
    top: &Path,
    mut visit: impl FnMut(&RelPath, &Path, &Metadata) -> io::Result<Next>,
) -> io::Result<()> {
    let Some(meta) = disk::lstat(top)? else { return Ok(()) };
    if visit(&RelPath::default(), top, &meta)? != Next::Enter || !meta.is_dir() {
        return Ok(());
    }
    let root = Root::open(top)?;
    let mut waiting = vec![RelPath::default()];
    let mut outcome = Ok(());
    let mut note_failure = |error: io::Error| {
        if outcome.is_ok() && !disk::is_absent(&error) {
            outcome = Err(error);
        }
    };
    while let Some(dir) = waiting.pop() {
        let listed = root.subdir(&dir).and_then(|open| Ok((fs::read_dir(open.path())?, open)));
        let Ok((entries, _open)) = listed.map_err(&mut note_failure) else { continue };
        for entry in entries {
            let found = entry.and_then(|entry| Ok((entry.metadata()?, entry)));
            let Ok((meta, entry)) = found.map_err(&mut note_failure) else { continue };
            let path = dir.child(entry.file_name());
            match visit(&path, &entry.path(), &meta)? {
                Next::Stop => return Ok(()),
                Next::Enter if meta.is_dir() => waiting.push(path),
                Next::Enter | Next::Skip => {}
            }
        }
    }
    outcome
}

/// Whether `test` holds for `top` or for anything that can be read under it. It gets the path from `top`.
pub fn any_beneath(top: &Path, test: impl Fn(&RelPath, &Metadata) -> bool) -> bool {
    let mut is_found = false;
    let _ = walk(top, |path, _, meta| {
        is_found = test(path, meta);
        Ok(if is_found { Next::Stop } else { Next::Enter })
    });
    is_found
}

/// The bytes taken by what can be read under `top` and changed at `since` or later.
pub fn disk_usage(top: &Path, since: FileTime) -> u64 {
    let mut bytes = 0;
    let _ = walk(top, |_, _, meta| {
        if changed_at(meta) >= since {
            bytes += meta.blocks() * 512;
        }
        Ok(Next::Enter)
    });
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_swapped_for_a_symlink_in_mid_walk_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        for file in ["top/kept/a", "top/swapped/b", "outside/secret"] {
            disk::private_dir(dir.path().join(file).parent().unwrap()).unwrap();
            fs::write(dir.path().join(file), "").unwrap();
        }
        let mut seen = Vec::new();
        walk(&dir.path().join("top"), |path, reachable, _| {
            if path.name() == "swapped" {
                fs::rename(reachable, dir.path().join("away"))?;
                std::os::unix::fs::symlink("../outside", reachable)?;
            }
            seen.push(path.to_string());
            Ok(Next::Enter)
        })
        .unwrap();
        seen.sort();
        assert_eq!(seen, [".", "kept", "kept/a", "swapped"]);
    }
}
