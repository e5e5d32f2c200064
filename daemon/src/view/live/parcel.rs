//! Private files on their way from one of a grant's sessions to the others.

use std::path::{Path, PathBuf};
use std::{fs, io};

use portero_policy::RelPath;
use portero_tree::{Root, Scratch, ScratchDir, disk};

use crate::view::duplicate::duplicate;
use crate::view::relocate::Relocation;

/// Only the daemon writes to it, and only until it is sent.
pub struct Parcel {
    pub dir: Scratch,
    /// The path by which its files know the workspace.
    pub origin: PathBuf,
    /// To be removed first, each with all beneath it.
    pub removed: Vec<RelPath>,
    /// What `dir` has, each directory before its contents.
    pub paths: Vec<RelPath>,
}

impl Parcel {
    pub fn new(scratch: &ScratchDir, origin: &Path) -> io::Result<Self> {
        Ok(Self { dir: scratch.make_dir()?, origin: origin.into(), removed: Vec::new(), paths: Vec::new() })
    }

    /// Adds what `from` has at `path`, but not beneath it. With `link`, the file is shared and not copied.
    pub fn add(&mut self, from: &Root, path: &RelPath, link: bool) -> io::Result<()> {
        let Some((found, meta)) = from.lstat(path)? else { return Ok(()) };
        for dir in path.descent().filter(|above| meta.is_dir() || above != path) {
            if !disk::lstat(&self.dir.join(&dir))?.is_some_and(|meta| meta.is_dir()) {
                fs::create_dir(self.dir.join(&dir))?;
                self.paths.push(dir);
            }
        }
        if meta.is_file() || meta.is_symlink() {
            let to = self.dir.join(path);
            if link { fs::hard_link(&found.path, to) } else { duplicate(&found.path, &to, &meta, None) }?;
            self.paths.push(path.clone());
        }
        Ok(())
    }

    /// Brings what is `wanted` into `tree`, in which nothing runs. With `in_place`, commands use it at that path.
    pub fn unpack(
        &self,
        tree: &Path,
        in_place: bool,
        scratch: &ScratchDir,
        wanted: impl Fn(&RelPath) -> bool,
    ) -> io::Result<()> {
        let root = Root::open(tree)?;
        let relocation = in_place.then_some(Relocation { workspace: &self.origin, copy: tree });
        for found in self.removed.iter().filter(|path| wanted(path)).filter_map(|path| root.locate(path).ok())
        {
            scratch.discard(&found.path)?;
        }
        for path in self.paths.iter().filter(|path| wanted(path)) {
            let (from, to) = (self.dir.join(path), tree.join(path));
            let _unlocked = disk::make_parents(tree, &self.dir, path)?;
            let meta = from.symlink_metadata()?;
            if !meta.is_dir() {
                scratch.discard(&to).and_then(|()| duplicate(&from, &to, &meta, relocation.as_ref()))?;
            } else if !root.is_dir(path) {
                scratch.discard(&to).and_then(|()| fs::create_dir(&to))?;
            }
        }
        Ok(())
    }
}
