//! Capabilities, and the owners of a workspace's files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::error::{Context, Result};

/// The workspace and the first entries of its top two levels: no work may grow with the tree.
fn sample(workspace: &Path) -> impl Iterator<Item = (PathBuf, std::fs::Metadata)> {
    const SIZE: usize = 512;
    let children =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let top = || children(workspace.to_owned());
    let below = top().filter(|path| !path.is_symlink() && !path.ends_with(".git")).flat_map(children);
    let paths = [workspace.to_owned()].into_iter().chain(top()).chain(below).take(SIZE);
    paths.filter_map(|path| path.symlink_metadata().ok().map(|metadata| (path, metadata)))
}

/// The capabilities that commands keep: none, unless root works on files that belong to someone else.
pub(crate) fn capabilities_for(workspace: &Path) -> CapabilitySet {
    if geteuid().is_root() && sample(workspace).any(|(_, metadata)| metadata.uid() != 0) {
        CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN
    } else {
        CapabilitySet::empty()
    }
}

/// A file that this user may write, but that an overlay could not copy up, since a user namespace
/// maps only the user's own id and primary group.
pub(crate) fn unmappable_file(workspace: &Path) -> Option<PathBuf> {
    let own = (geteuid().as_raw(), getegid().as_raw());
    let is_writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
    let mut files =
        sample(workspace).take_while(|_| own.0 != 0).filter(|(_, metadata)| !metadata.is_symlink());
    files
        .find(|(path, metadata)| (metadata.uid(), metadata.gid()) != own && is_writable(path))
        .map(|(path, _)| path)
}

/// Makes sure that no later exec gains a privilege beyond `kept`. The current ones stay.
pub(crate) fn bound(kept: CapabilitySet) -> Result<()> {
    rustix::thread::set_no_new_privs(true).cannot("set no_new_privs")?;
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !kept.contains(capability) {
            match rustix::thread::remove_capability_from_bounding_set(capability) {
                Ok(()) => {}
                // Past the last capability, or without the right to: no_new_privs then does this job alone.
                Err(Errno::INVAL | Errno::PERM) => break,
                Err(error) => return Err(error).cannot("bound capabilities"),
            }
        }
    }
    Ok(())
}

pub(crate) fn keep_only(kept: CapabilitySet) -> Result<()> {
    let kept = kept & rustix::thread::capabilities(None).cannot("read capabilities")?.permitted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).cannot("drop capabilities")
}
