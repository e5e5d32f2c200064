//! Private files on their way from one of a grant's sessions to the others.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::{Root, Scratch, ScratchDir, disk};

/// Only the daemon writes to it, and only until it is sent.
pub struct Parcel {
    pub dir: Scratch,
    /// To be removed first, each with all beneath it.
    pub removed: Vec<RelPath>,
    /// What `dir` has, each directory before its contents.
    pub paths: Vec<RelPath>,
}

impl Parcel {
    pub fn new(scratch: &ScratchDir) -> io::Result<Self> {
        Ok(Self { dir: scratch.make_dir()?, removed: Vec::new(), paths: Vec::new() })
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
            if link { fs::hard_link(&found.path, to) } else { copy(&found.path, &to) }?;
            self.paths.push(path.clone());
        }
        Ok(())
    }

    /// Brings what is `wanted` into `tree`, in which nothing runs.
    pub fn unpack(
        &self,
        tree: &Path,
        scratch: &ScratchDir,
        wanted: impl Fn(&RelPath) -> bool,
    ) -> io::Result<()> {
        let root = Root::open(tree)?;
        for found in self.removed.iter().filter(|path| wanted(path)).filter_map(|path| root.locate(path).ok())
        {
            scratch.discard(&found.path)?;
        }
        for path in self.paths.iter().filter(|path| wanted(path)) {
            let (from, to) = (self.dir.join(path), tree.join(path));
            let _unlocked = disk::make_parents(tree, &self.dir, path)?;
            if !from.symlink_metadata()?.is_dir() {
                scratch.discard(&to).and_then(|()| copy(&from, &to))?;
            } else if !root.is_dir(path) {
                scratch.discard(&to).and_then(|()| fs::create_dir(&to))?;
            }
        }
        Ok(())
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    let (mut source, mut target) = (disk::open_regular(from)?, File::create_new(to)?);
    let meta = source.metadata()?;
    io::copy(&mut source, &mut target)?;
    target.set_modified(meta.modified()?).and_then(|()| disk::imitate(to, &meta))
}
