//! Keeps build tools from trusting output whose source changed while it was being built.

use std::io;

use portero_policy::RelPath;
use portero_tree::clock::{FileTime, changed_at, modified_at};
use portero_tree::{Next, Root, walk};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};

use crate::workspace::{Changed, WorkspaceSnapshot};

/// An editor or a landing writes a file a moment before it renames it into place. A much older time was put there
/// on purpose, and misleads a build outside the gate just as well.
const STAGED_FOR: FileTime = 60_000_000_000;

/// The earliest modification time among the files that have `changed` since `since`.
pub fn earliest_edit(changed: &Changed, snapshot: &WorkspaceSnapshot, since: FileTime) -> Option<FileTime> {
    let everything = [RelPath::default()].into();
    let mut earliest = None::<FileTime>;
    for top in if changed.unknown { &everything } else { &changed.paths } {
        let Ok(found) = snapshot.root.locate(top) else { continue };
        let _ = walk(&found.path, |rest, _, meta| {
            if !meta.is_dir() && changed_at(meta) >= since && modified_at(meta) >= since - STAGED_FOR {
                earliest = Some(modified_at(meta).min(earliest.unwrap_or(FileTime::MAX)));
            }
            Ok(if crate::git::is_metadata_name(rest.name()) { Next::Skip } else { Next::Enter })
        });
    }
    earliest
}

/// Makes each of `outputs`, which come with their modification times, older than `edit`. They keep their order, so
/// only what depends on the edit is built again. Gives the new times.
pub fn backdate(
    tree: &Root,
    mut outputs: Vec<(FileTime, RelPath)>,
    edit: FileTime,
) -> io::Result<Vec<(FileTime, RelPath)>> {
    /// The finest step that every file system of a workspace can store.
    const STEP: FileTime = 1000;
    outputs.sort_by(|a, b| b.cmp(a));
    let (mut time, mut previous, mut moved) = (edit, None, Vec::new());
    for (modified, path) in outputs {
        if previous.replace(modified) != Some(modified) {
            time -= STEP;
        }
        if modified <= time {
            break;
        }
        let last_modification =
            Timespec { tv_sec: time.div_euclid(1_000_000_000), tv_nsec: time.rem_euclid(1_000_000_000) };
        let times =
            Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
        // A job may have removed it since.
        if let Some((found, _)) = tree.lstat(&path)? {
            rustix::fs::utimensat(CWD, &found.path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            moved.push((time, path));
        }
    }
    Ok(moved)
}
