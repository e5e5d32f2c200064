//! File operations that the rest of the daemon shares.

pub mod stored;
mod trash;

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub use trash::{Scratch, Trash};

pub fn mode_of(meta: &Metadata) -> u32 {
    meta.mode() & 0o7777
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Makes a folder of the daemon's own, and those above it.
pub fn private_folder(path: &Path) -> io::Result<()> {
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

/// Opens a regular file for reading. It follows no last link, and never waits on a pipe.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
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

/// Removes whatever is at `path`, locked folders too. Nothing there is no error.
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

/// Unlocks the folders in `top` and moves the deep ones up, because `remove_dir_all` takes stack and a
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
            } else if let Ok(name) = crate::ids::random() {
                let near = top.join(name);
                waiting.extend(fs::rename(path, &near).map(|()| near));
            }
        }
    }
}

/// Visits `top` and all that can be read beneath it, each folder before its content, for as long as
/// `visit` returns true. Returns whether it got to the end.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata) -> bool) -> bool {
    let mut waiting: Vec<_> =
        fs::symlink_metadata(top).map(|meta| (top.to_owned(), meta)).into_iter().collect();
    while let Some((path, meta)) = waiting.pop() {
        if !visit(&path, &meta) {
            return false;
        }
        if meta.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            waiting.extend(entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))));
        }
    }
    true
}

/// The bytes taken by what changed under `top` at `since` or later.
pub fn usage(top: &Path, since: crate::clock::FileTime) -> u64 {
    let mut bytes = 0;
    walk(top, |_, meta| {
        if crate::clock::changed_at(meta) >= since {
            bytes += meta.blocks() * 512;
        }
        true
    });
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_is_removed_with_a_small_stack() {
        let dir = tempfile::tempdir().unwrap();
        let (top, above) = (dir.path().join("top"), dir.path().join("above"));
        private_folder(&top.join("locked/inner")).unwrap();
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
