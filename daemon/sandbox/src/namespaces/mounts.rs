//! Mounting by descriptor, so that no path can be swapped between a check and its use.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string,
};

use crate::{files, sys};

pub(super) const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(super) const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device on a read-only mount can be written, but its mode and owner cannot be changed.
pub(super) const DEVICE: MountAttrFlags = READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A detached copy of the tree at `path`.
pub(super) fn clone_tree(path: &Path, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, path, how)?;
    sys::set_mount_flags(tree.as_fd(), flags, MountAttrFlags::empty(), true)?;
    Ok(tree)
}

/// Another detached mount of the same file system. Linux 6.15 was the first to copy a detached mount.
pub(super) fn twin(mount: &OwnedFd) -> io::Result<OwnedFd> {
    let how =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(mount, "", how)?)
}

/// Afterwards, `mount` names the attached tree.
pub(super) fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", target, "", flags)?)
}

pub(super) fn bind(source: &Path, target: impl AsFd, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let tree = clone_tree(source, flags)?;
    attach(&tree, target)?;
    Ok(tree)
}

/// A new, detached file system. An option with an empty value is a flag.
pub(super) fn create(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", kind)?;
    for &(name, value) in options {
        if value.is_empty() {
            fsconfig_set_flag(&context, name)
        } else {
            fsconfig_set_string(&context, name, value)
        }?;
    }
    fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// A read-only instance of a kernel file system. A user namespace may mount one only with the access-time flags of the
/// instance that it can see.
pub(super) fn create_like(kind: &str, seen_at: &str) -> io::Result<OwnedFd> {
    let seen = rustix::fs::statvfs(seen_at)?.f_flag.bits();
    let mut flags = READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    flags.set(MountAttrFlags::MOUNT_ATTR_NOATIME, seen & libc::ST_NOATIME != 0);
    flags.set(MountAttrFlags::MOUNT_ATTR_STRICTATIME, seen & (libc::ST_NOATIME | libc::ST_RELATIME) == 0);
    flags.set(MountAttrFlags::MOUNT_ATTR_NODIRATIME, seen & libc::ST_NODIRATIME != 0);
    create(kind, &[], flags)
}

/// A detached overlay. `lower` has the topmost layer first. Changes the current folder.
pub(super) fn overlay(lower: &[OwnedFd], upper: &OwnedFd, work: &OwnedFd) -> io::Result<OwnedFd> {
    // Naming the layers by descriptor number gets round the options' limits on length and characters.
    rustix::process::chdir("/proc/self/fd")?;
    let name = |folder: &OwnedFd| folder.as_raw_fd().to_string();
    let lower = lower.iter().map(name).collect::<Vec<_>>().join(":");
    let (upper, work) = (name(upper), name(work));
    // Without `volatile`, unmounting would sync the whole file system under the upper layer.
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &upper),
        ("workdir", &work),
        ("userxattr", ""),
        ("volatile", ""),
    ];
    create("overlay", &options, WRITABLE)
}

/// Reconfiguring a file system, with no change, makes it forget each path that nothing has open.
pub(crate) fn forget_lookups(mount: &OwnedFd) -> rustix::io::Result<()> {
    rustix::mount::fspick(mount, "", FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC)
        .and_then(rustix::mount::fsconfig_reconfigure)
}

/// Mounts a tmpfs at a path of the daemon's own.
pub(super) fn tmpfs(at: &Path) -> io::Result<OwnedFd> {
    let mount = create("tmpfs", &[("mode", "755")], WRITABLE)?;
    attach(&mount, files::handle(at)?)?;
    Ok(mount)
}

pub(super) fn set_read_only(mount: impl AsFd, read_only: bool) -> io::Result<()> {
    let (flag, none) = (MountAttrFlags::MOUNT_ATTR_RDONLY, MountAttrFlags::empty());
    let (set, clear) = if read_only { (flag, none) } else { (none, flag) };
    Ok(sys::set_mount_flags(mount.as_fd(), set, clear, false)?)
}
