//! Writes into a view in which a command may be at work, through its mount, so that watchers get their events.
//!
//! The command can swap any name for a symlink at any moment, so everything here goes by descriptor.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use portero_policy::RelPath;
use portero_tree::{Root, STAGING_PREFIX, disk};
use rustix::fs::OFlags;

use super::marks::{Author, Mark, Marks, Version};
use crate::view::layer::{is_opaque, is_whiteout};

/// Longer files are neither written in place nor written only for the event's sake.
pub const SMALL: u64 = 1 << 20;

/// How long a write in place waits for others to close the file.
const OTHERS_PATIENCE: Duration = Duration::from_millis(30);

/// Says whether the command has touched an unmarked path, given what is stored there.
pub type HasTouched<'a> = &'a dyn Fn(&RelPath, Option<&Metadata>) -> bool;

pub struct Target<'a> {
    /// What the command sees.
    pub view: &'a Root,
    /// Where writes to that end up: the upper layer, or the copy itself.
    pub store: &'a Root,
    pub is_overlay: bool,
    /// The view's own path, if commands use it there and not at the workspace's.
    pub used_at: Option<&'a Path>,
    pub has_touched: HasTouched<'a>,
}

/// What to write into a file.
pub enum Bytes<'a> {
    /// Only a write in place reaches a watch on the file itself, but it garbles a running script or a mapped file.
    /// The first `kept` bytes are there already, as in a log that somebody follows.
    InPlace {
        all: &'a [u8],
        kept: usize,
    },
    Replacing(&'a mut dyn Read),
}

pub struct Content<'a> {
    pub bytes: Bytes<'a>,
    /// Gives it its mode and its owner.
    pub like: &'a Metadata,
    pub modified: SystemTime,
}

impl Target<'_> {
    pub fn shown(&self, path: &RelPath) -> io::Result<Option<Metadata>> {
        Ok(self.view.lstat(path)?.map(|(_, meta)| meta))
    }

    pub fn stored(&self, path: &RelPath) -> io::Result<Option<Metadata>> {
        Ok(self.store.lstat(path)?.map(|(_, meta)| meta))
    }

    /// Whether the command has changed `path` since it was last accounted for.
    pub fn is_commands(&self, marks: &Marks, path: &RelPath) -> io::Result<bool> {
        let stored = self.stored(path)?;
        Ok(match marks.0.get(path) {
            Some(mark) => !mark.matches(stored.as_ref()),
            None => (self.has_touched)(path, stored.as_ref()) || self.is_in_remade_dir(marks, path),
        })
    }

    fn is_in_remade_dir(&self, marks: &Marks, path: &RelPath) -> bool {
        let is_remade =
            |dir: RelPath| self.is_opaque(&dir) && !marks.0.get(&dir).is_some_and(|mark| mark.is_opaque);
        self.is_overlay && path.folder().is_some_and(|dir| dir.descent().any(is_remade))
    }

    fn is_opaque(&self, dir: &RelPath) -> bool {
        self.store.locate(dir).is_ok_and(|found| is_opaque(&found.path))
    }

    /// The start of the view's file, enough to tell whether it is small.
    pub fn head(&self, path: &RelPath) -> Option<Vec<u8>> {
        let mut head = Vec::new();
        self.view.open_file(path).ok()?.take(SMALL + 1).read_to_end(&mut head).ok().map(|_| head)
    }

    /// Runs `change` on a path that reaches `path` in the view, and marks the result, also that of a failure.
    pub fn change<T>(
        &self,
        marks: &mut Marks,
        path: &RelPath,
        source: Option<Version>,
        change: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let found = self.view.locate(path)?;
        // An overlay copies the directories above into its upper layer.
        let mut touched =
            Vec::from_iter(path.descent().filter(|above| above != path && !self.store.is_dir(above)));
        touched.push(path.clone());
        let outcome = change(&found.path);
        for one in touched {
            let version = self.stored(&one)?.as_ref().and_then(Version::of);
            let is_opaque =
                self.is_overlay && version.is_some_and(|version| version.is_dir()) && self.is_opaque(&one);
            let author = Author::Gate(source.filter(|_| one == *path && outcome.is_ok()));
            marks.0.insert(one, Mark { version, author, is_opaque });
        }
        outcome
    }

    pub fn write(
        &self,
        marks: &mut Marks,
        path: &RelPath,
        source: Option<Version>,
        content: Content<'_>,
    ) -> io::Result<()> {
        let Content { bytes, like, modified } = content;
        let finish = |file: File| {
            if disk::is_root() {
                let _ = fchown(&file, Some(like.uid()), Some(like.gid()));
            }
            file.set_permissions(like.permissions()).and_then(|()| file.set_modified(modified))
        };
        let replace_with = |at: &Path, bytes: &mut dyn Read| {
            replace(at, |new| {
                File::create_new(new)
                    .and_then(|mut file| io::copy(bytes, &mut file).and_then(|_| finish(file)))
            })
        };
        self.change(marks, path, source, |at| match bytes {
            Bytes::Replacing(bytes) => replace_with(at, bytes),
            Bytes::InPlace { mut all, kept } => {
                let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
                match File::options().write(true).create(true).truncate(false).custom_flags(flags).open(at) {
                    Ok(file) => {
                        // No reader then sees half of it, and no writer's events merge with these.
                        portero_sandbox::keep_others_out(&file, OTHERS_PATIENCE);
                        file.write_all_at(&all[kept..], kept as u64)?;
                        file.set_len(all.len() as u64).and_then(|()| finish(file))
                    }
                    Err(_) => replace_with(at, &mut all),
                }
            }
        })
    }

    pub fn link(
        &self,
        marks: &mut Marks,
        path: &RelPath,
        source: Option<Version>,
        to: &Path,
    ) -> io::Result<()> {
        self.change(marks, path, source, |at| replace(at, |new| symlink(to, new)))
    }

    /// On an overlay it is opaque, so that no secret in the workspace's directory ever shows through.
    pub fn make_dir(&self, marks: &mut Marks, path: &RelPath, like: &Metadata) -> io::Result<()> {
        self.change(marks, path, None, |at| {
            fs::create_dir(at)?;
            if self.is_overlay && !self.is_opaque(path) {
                fs::remove_dir(at).and_then(|()| fs::create_dir(at))?;
            }
            let dir = self.view.subdir(path)?;
            disk::imitate(&dir.path(), like)
        })
    }

    /// Removes a file or an empty directory.
    pub fn unlink(&self, marks: &mut Marks, path: &RelPath, is_dir: bool) -> io::Result<()> {
        self.change(marks, path, None, |at| if is_dir { fs::remove_dir(at) } else { fs::remove_file(at) })
    }

    /// Deletes what the view does not show. That raises the event, and leaves a whiteout if the workspace has it.
    pub fn unlink_unseen(&self, marks: &mut Marks, path: &RelPath, is_dir: bool) -> io::Result<()> {
        self.change(marks, path, None, |at| match is_dir {
            true => fs::create_dir(at).and_then(|()| fs::remove_dir(at)),
            false => File::create_new(at).and_then(|_| fs::remove_file(at)),
        })
    }

    /// Makes sure that no later lookup finds the workspace's file at `path`, where the view has nothing now.
    pub fn cover(&self, marks: &mut Marks, path: &RelPath) -> io::Result<()> {
        let is_covered = || -> io::Result<bool> {
            Ok(path.descent().any(|above| self.is_opaque(&above))
                || self.stored(path)?.is_some_and(|meta| is_whiteout(&meta)))
        };
        if self.is_overlay && !is_covered()? {
            self.unlink_unseen(marks, path, false)?;
            // In a directory that the mount saw made, it leaves no whiteout, although the workspace has one by now.
            if !is_covered()? {
                self.change(marks, path, None, |at| File::create_new(at).map(drop))?;
            }
        }
        Ok(())
    }
}

/// Has `make` put a new file beside `at`, and renames it there.
fn replace<T>(at: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let new = at.with_file_name(format!("{STAGING_PREFIX}{}", portero_tree::random_hex()?));
    make(&new)
        .and_then(|made| fs::rename(&new, at).map(|()| made))
        .inspect_err(|_| drop(fs::remove_file(&new)))
}
