//! Whether the disk can hold another copy, which is better known before it is full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use portero_tree::{Next, disk, walk};

use crate::git::is_metadata_name;

/// For the private git directory and the ledger.
const RESERVE: u64 = 256 << 10;

#[derive(Default)]
pub struct Size {
    pub files: u64,
    bytes: u64,
    /// Any file with content.
    sample: Option<PathBuf>,
}

impl Size {
    pub fn of(workspace: &Path) -> Self {
        let mut size = Self::default();
        // What cannot be read is not copied either.
        let _ = walk(workspace, |path, _, meta| {
            if is_metadata_name(path.name()) {
                return Ok(Next::Skip);
            }
            size.files += u64::from(!meta.is_dir());
            size.bytes += meta.blocks() * 512;
            if size.sample.is_none() && meta.is_file() && meta.len() > 0 {
                size.sample = Some(workspace.join(path));
            }
            Ok(Next::Enter)
        });
        size
    }

    /// `dir` is a directory of the daemon's own, on the disk that the copy would be on.
    pub fn fit_in(&self, dir: &Path) -> io::Result<()> {
        let disk = rustix::fs::statvfs(dir)?;
        let (free, megabytes) = (disk.f_bavail.saturating_mul(disk.f_frsize), |bytes: u64| bytes >> 20);
        let lack = if disk.f_files > 0 && disk.f_favail < self.files {
            format!("it has {} files, and the disk has room for {} more", self.files, disk.f_favail)
        } else if disk.f_blocks > 0 && free < self.bytes + RESERVE && !self.shares_blocks_in(dir) {
            format!(
                "it needs {} MB, and the disk has {} MB free",
                megabytes(self.bytes + RESERVE) + 1,
                megabytes(free)
            )
        } else {
            return Ok(());
        };
        let remedy = "Free some space, close grants that are done, or set PORTERO_HOME to a larger disk. Nothing was run";
        let place = dir.parent().unwrap_or(dir).display();
        Err(io::Error::new(io::ErrorKind::StorageFull, format!("{lack} at {place}. {remedy}")))
    }

    fn shares_blocks_in(&self, dir: &Path) -> bool {
        let trial = dir.join(portero_tree::STAGING_PREFIX);
        let clone =
            |sample| Ok(rustix::fs::ioctl_ficlone(File::create(&trial)?, disk::open_regular(sample)?)?);
        let outcome: Option<io::Result<()>> = self.sample.as_deref().map(clone);
        let _ = fs::remove_file(&trial);
        outcome.is_some_and(|outcome| outcome.is_ok())
    }
}

/// Whether so little is free that nothing should be kept only for speed.
pub fn is_scarce(dir: &Path) -> bool {
    const PLENTY: u64 = 1 << 30;
    rustix::fs::statvfs(dir).map_or(true, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) < PLENTY)
}
