//! Frees disk off the request's path.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::{fs, io, thread};

use crate::disk;

enum Job {
    Remove(PathBuf),
    Close(#[expect(dead_code)] OwnedFd),
    /// Answered, by being dropped, once all earlier jobs are done.
    Report(#[expect(dead_code)] Sender<()>),
}

/// A directory whose content lasts no longer than the daemon, and a thread that empties it.
#[derive(Clone)]
pub struct ScratchDir {
    dir: Arc<Path>,
    next: Arc<AtomicU64>,
    jobs: Sender<Job>,
}

impl ScratchDir {
    /// Also removes what an earlier daemon left in `dir`.
    pub fn open(dir: &Path) -> io::Result<Self> {
        disk::private_dir(dir)?;
        let (jobs, queue) = mpsc::channel();
        thread::Builder::new().name("scratch".into()).spawn(move || {
            for job in queue {
                if let Job::Remove(path) = job
                    && let Err(error) = disk::remove(&path)
                {
                    tracing::warn!("cannot remove {}: {error}", path.display());
                }
            }
        })?;
        // Names start at the time, so that none meets a leftover.
        let next = Arc::new(AtomicU64::new(crate::clock::now_ms() << 12));
        let scratch = Self { dir: dir.into(), next, jobs };
        scratch.empty().map(|()| scratch)
    }

    /// Frees everything, in use or not.
    pub fn empty(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let _ = self.jobs.send(Job::Remove(entry?.path()));
        }
        Ok(())
    }

    /// A path at which nothing exists yet.
    pub fn reserve(&self) -> Scratch {
        let path = self.dir.join(format!("{:x}", self.next.fetch_add(1, Ordering::Relaxed)));
        Scratch { path, jobs: self.jobs.clone() }
    }

    /// A new, empty directory.
    pub fn make_dir(&self) -> io::Result<Scratch> {
        let scratch = self.reserve();
        fs::create_dir(&scratch.path)?;
        Ok(scratch)
    }

    /// Takes away whatever is at `path` now, and frees it later.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        match disk::lstat(path)? {
            Some(meta) if meta.is_dir() || meta.len() > 1 << 20 => {
                fs::rename(path, &*self.reserve()).or_else(|_| disk::remove(path))
            }
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        }
    }

    /// Closes a descriptor whose closing may take a while.
    pub fn close(&self, descriptor: OwnedFd) {
        let _ = self.jobs.send(Job::Close(descriptor));
    }

    /// Waits until all that was discarded is gone.
    pub fn flush(&self) {
        let (report, done) = mpsc::channel();
        let _ = self.jobs.send(Job::Report(report));
        let _ = done.recv();
    }
}

/// A path in the scratch directory, whose content is freed after this is dropped.
pub struct Scratch {
    path: PathBuf,
    jobs: Sender<Job>,
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.jobs.send(Job::Remove(std::mem::take(&mut self.path)));
    }
}
