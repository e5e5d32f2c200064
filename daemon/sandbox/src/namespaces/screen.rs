//! Hides credentials inside the trees that a command can see, by mounting over them.
//!
//! The kernel drops such a mount when the host replaces the file, so each command checks them all.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType};
use rustix::io::Errno;

use super::mounts::{self, READ_ONLY};
use crate::error::{Context, Result};
use crate::{files, pattern, sanitize};

/// An empty file and an empty folder that nobody may open.
pub(super) struct Blanks {
    pub folder: PathBuf,
    device: u64,
}

impl Blanks {
    pub fn make(scratch: &Path) -> io::Result<Self> {
        let folder = scratch.join("blanks");
        fs::create_dir_all(&folder)?;
        let device = rustix::fs::fstat(mounts::tmpfs(&folder)?)?.st_dev;
        fs::write(folder.join("file"), "")?;
        fs::create_dir(folder.join("folder"))?;
        fs::create_dir(folder.join("copies"))?;
        for name in ["file", "folder"] {
            fs::set_permissions(folder.join(name), Permissions::from_mode(0o000))?;
        }
        Ok(Self { folder, device })
    }
}

pub(super) struct Screen<'a> {
    blanks: &'a Blanks,
    /// Later trees lie over earlier ones. One without a handle is private, and shows nothing of the host.
    trees: Vec<(&'a Path, Option<&'a OwnedFd>)>,
}

impl<'a> Screen<'a> {
    pub fn new(blanks: &'a Blanks) -> Self {
        Self { blanks, trees: Vec::new() }
    }

    pub fn add_tree(&mut self, path: &'a Path, handle: Option<&'a OwnedFd>) {
        self.trees.push((path, handle));
    }

    /// The tree that shows a path of the host, and the rest of the path.
    fn locate<'p>(&self, path: &'p Path) -> Option<(&'a OwnedFd, &'p Path)> {
        // Comparing bytes first is much cheaper than comparing components, and rules out nearly all.
        let candidates = self.trees.iter().rev();
        let (handle, rest) = candidates
            .filter(|(tree, _)| path.as_os_str().as_bytes().starts_with(tree.as_os_str().as_bytes()))
            .find_map(|(tree, handle)| Some((handle, path.strip_prefix(tree).ok()?)))?;
        Some(((*handle)?, rest))
    }

    pub fn hide_patterns(&self, patterns: &[PathBuf]) -> Result<()> {
        patterns.iter().flat_map(|hidden| pattern::expand(hidden)).try_for_each(|path| self.hide(&path))
    }

    pub fn hide(&self, path: &Path) -> Result<()> {
        self.try_hide(path).cannot(format_args!("hide {}", path.display()))
    }

    fn try_hide(&self, path: &Path) -> io::Result<()> {
        let Some((tree, rest)) = self.locate(path) else { return Ok(()) };
        match rustix::fs::statat(tree, rest, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH) {
            Ok(stat) if stat.st_dev != self.blanks.device => {}
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let is_refused =
            |access| rustix::fs::accessat(tree, rest, access, AtFlags::EACCESS) == Err(Errno::ACCESS);
        if [Access::READ_OK, Access::WRITE_OK, Access::EXEC_OK].into_iter().all(is_refused) {
            return Ok(());
        }
        self.cover(path, &self.blanks.folder.join("file"))
    }

    /// Mounts a copy without tokens over each file that has some.
    pub fn sanitize(&self, paths: impl Iterator<Item = PathBuf>) -> Result<()> {
        let mut copies = 0;
        for path in paths {
            let Some(file) = sanitize::read(&path).filter(|file| file.changed) else { continue };
            let folder = self.blanks.folder.join("copies");
            if copies == 0 {
                mounts::tmpfs(&folder).cannot("mount a tmpfs")?;
            }
            copies += 1;
            let copy = folder.join(copies.to_string());
            fs::write(&copy, file.content)
                .and_then(|()| self.cover(&path, &copy))
                .cannot(format_args!("hide the tokens in {}", path.display()))?;
        }
        Ok(())
    }

    /// Mounts the file `with` over what `path` leads to, or the blank folder if that is a folder.
    fn cover(&self, path: &Path, with: &Path) -> io::Result<()> {
        let Ok(path) = path.canonicalize() else { return Ok(()) };
        let Some((tree, rest)) = self.locate(&path) else { return Ok(()) };
        let target = if rest.as_os_str().is_empty() {
            rustix::io::fcntl_dupfd_cloexec(tree, 3)
        } else {
            files::handle_beneath(tree, rest)
        };
        let target = match target {
            Ok(target) => target,
            // The view has something else here, so the host's file does not show.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let stat = rustix::fs::fstat(&target)?;
        if stat.st_dev == self.blanks.device {
            return Ok(());
        }
        let folder = self.blanks.folder.join("folder");
        let with = if FileType::from_raw_mode(stat.st_mode).is_dir() { &folder } else { with };
        mounts::bind(with, target, READ_ONLY).map(drop)
    }
}
