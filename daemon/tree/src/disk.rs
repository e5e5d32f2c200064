//! File operations by path.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use portero_policy::RelPath;
use rustix::fs::{CWD, FileType, Mode, OFlags};

use crate::clock::{FileTime, modified_at};

/// With more paths than this, one flush of the file system costs less than one for each.
pub const FLUSH_EACH_UP_TO: usize = 32;

/// NFS, 9p, FUSE and virtiofs, SMB, Ceph, and VirtualBox's shared folders.
const REMOTE: [u32; 7] =
    [0x6969, 0x0102_1997, 0x6573_5546, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x786f_4256];

/// Tells a file from its replacement, and from itself after an edit.
#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp(u64, u64, FileTime);

impl FileStamp {
    pub fn of(meta: &Metadata) -> Self {
        Self(meta.ino(), meta.len(), modified_at(meta))
    }
}

/// Whether others can change the file system of `path` without this kernel hearing of it.
pub fn is_remote(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| REMOTE.contains(&(found.f_type as u32)))
}

pub fn mode_of(meta: &Metadata) -> u32 {
    meta.mode() & 0o7777
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Makes a directory of the daemon's own, and those above it.
pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Gives `path` the mode of `model`, and its owner where that is possible.
pub fn imitate(path: &Path, model: &Metadata) -> io::Result<()> {
    if is_root() {
        // In a container, root may have no name for the owner.
        let _ = std::os::unix::fs::lchown(path, Some(model.uid()), Some(model.gid()));
    }
    if model.is_symlink() { Ok(()) } else { set_mode(path, mode_of(model)) }
}

/// What is at `path` itself, if anything.
pub fn lstat(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if is_absent(&error) => Ok(None),
        other => other.map(Some),
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Opens a regular file for reading. It follows no last symlink, and never waits on a pipe.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// The first 4 MiB of the regular file that `path` leads to.
pub fn read_small(path: &Path) -> Option<Vec<u8>> {
    let size = path.metadata().ok().filter(Metadata::is_file)?.len().min(4 << 20);
    // It may have become a pipe since, and opening one must not wait.
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path).ok()?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Lends the owner the access to a view's files that a command took away, until this is dropped.
#[derive(Default)]
pub struct Unlocked(Vec<(PathBuf, u32)>);

impl Unlocked {
    pub fn add(&mut self, path: &Path, meta: &Metadata) -> io::Result<()> {
        let needed = if meta.is_dir() { 0o700 } else { 0o400 };
        if meta.mode() & needed != needed && !meta.is_symlink() && !is_root() {
            set_mode(path, mode_of(meta) | needed)?;
            self.0.push((path.to_owned(), mode_of(meta)));
        }
        Ok(())
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (path, mode) in self.0.iter().rev() {
            let _ = set_mode(path, *mode);
        }
    }
}

/// Removes whatever is at `path`, locked directories too. Nothing there is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    match lstat(path)? {
        None => Ok(()),
        Some(meta) if !meta.is_dir() => fs::remove_file(path),
        Some(meta) => {
            flatten(path, &meta);
            fs::remove_dir_all(path)
        }
    }
}

/// Unlocks the directories in `top` and moves the deep ones up, because `remove_dir_all` takes stack and a
/// descriptor for each level.
fn flatten(top: &Path, meta: &Metadata) {
    const LONGEST: usize = 512;
    let unlock = |folder: &Path, meta: &Metadata| {
        let _ = (meta.mode() & 0o700 != 0o700).then(|| set_mode(folder, 0o700));
    };
    unlock(top, meta);
    let mut waiting = vec![top.to_owned()];
    while let Some(folder) = waiting.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let (path, Ok(meta)) = (entry.path(), entry.metadata()) else { continue };
            unlock(&path, &meta);
            if path.as_os_str().len() - top.as_os_str().len() <= LONGEST {
                waiting.push(path);
            } else if let Ok(name) = crate::random_hex() {
                let near = top.join(name);
                waiting.extend(fs::rename(path, &near).map(|()| near));
            }
        }
    }
}

/// Makes overlayfs's mark for a deleted file.
pub fn whiteout(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// Makes the directories above `path` in `layer`, like those in `model`, and keeps them writable while the
/// result lives. `None` if the model has no such directories.
pub fn make_parents(layer: &Path, model: &Path, path: &RelPath) -> io::Result<Option<Unlocked>> {
    let mut unlocked = Unlocked::default();
    for folder in path.folder().unwrap_or_default().descent() {
        let at = layer.join(&folder);
        let Some(like) = lstat(&model.join(&folder))?.filter(Metadata::is_dir) else { return Ok(None) };
        if !lstat(&at)?.is_some_and(|meta| meta.is_dir()) {
            remove(&at)?;
            fs::create_dir(&at)?;
            imitate(&at, &like)?;
        }
        unlocked.add(&at, &at.symlink_metadata()?)?;
    }
    Ok(Some(unlocked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_is_removed_with_a_small_stack() {
        let dir = tempfile::tempdir().unwrap();
        let (top, above) = (dir.path().join("top"), dir.path().join("above"));
        private_dir(&top.join("locked/inner")).unwrap();
        set_mode(&top.join("locked"), 0).unwrap();
        for _ in 0..2000 {
            fs::create_dir(&above).unwrap();
            fs::rename(&top, above.join("d")).unwrap();
            fs::rename(&above, &top).unwrap();
        }
        let thread = std::thread::Builder::new().stack_size(160 << 10);
        thread.spawn(move || remove(&top)).unwrap().join().unwrap().unwrap();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
}
