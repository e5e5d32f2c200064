//! Makes things in folders that commands can write, where any name may have become a symlink.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A descriptor that only names a file.
pub(crate) fn handle(path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path.as_ref(), HANDLE, Mode::empty())
}

/// A handle on `path` as if `root` were `/`, with no symlink followed.
pub(crate) fn handle_beneath(root: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    handle_without_links(root, relative(path))
}

pub(crate) fn handle_without_links(folder: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(folder, path, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(crate) fn relative(path: &Path) -> &Path {
    let path = path.strip_prefix("/").unwrap_or(path);
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// A path to the very file that `descriptor` names.
pub(crate) fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

/// Makes a folder beneath `root`, replacing whatever else is in the way.
pub(crate) fn make_folder(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let mut folder = root.as_fd().try_clone_to_owned()?;
    for name in relative(path) {
        if type_of(folder.as_fd(), name)? != Some(FileType::Directory) {
            remove(folder.as_fd(), name)?;
            match rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        folder =
            rustix::fs::openat(&folder, name, HANDLE | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
    }
    Ok(folder)
}

/// Something on which to mount a file.
pub(crate) fn make_mount_point(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let (folder, name) = make_parent(&root, path)?;
    if matches!(type_of(folder.as_fd(), name)?, None | Some(FileType::Directory | FileType::Symlink)) {
        write(&root, path, b"")?;
    }
    Ok(handle_beneath(folder, Path::new(name))?)
}

pub(crate) fn write(root: impl AsFd, path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = make_parent(root, path)?;
    remove(folder.as_fd(), name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(&folder, name, flags, Mode::from_raw_mode(0o644))?).write_all(content)
}

pub(crate) fn make_link(root: impl AsFd, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = make_parent(root, path)?;
    if fs::read_link(path_of(&folder).join(name)).is_ok_and(|current| current == target) {
        return Ok(());
    }
    remove(folder.as_fd(), name)?;
    Ok(rustix::fs::symlinkat(target, &folder, name)?)
}

fn make_parent(root: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((make_folder(root, parent)?, name))
}

fn type_of(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<Option<FileType>> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(stat) => Ok(Some(FileType::from_raw_mode(stat.st_mode))),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn remove(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => fs::remove_dir_all(path_of(folder).join(name)),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_planted_symlink_is_replaced_and_not_followed() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("file"), "kept").unwrap();
        std::os::unix::fs::symlink(outside.path(), inside.path().join("folder")).unwrap();
        std::os::unix::fs::symlink(outside.path().join("file"), inside.path().join("file")).unwrap();

        let root = handle(inside.path()).unwrap();
        for path in ["folder/file", "file"] {
            write(&root, Path::new(path), b"new").unwrap();
            assert_eq!(fs::read(inside.path().join(path)).unwrap(), b"new");
        }
        assert_eq!(fs::read(outside.path().join("file")).unwrap(), b"kept");
    }
}
