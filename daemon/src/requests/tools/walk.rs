//! Visits the files beneath a folder on every core, leaving out secrets and what git ignores.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, thread};

use portero_policy::RelPath;
use rustix::fs::FileType;

use super::scope::{Found, ReadScope};
use super::tree::{Entry, Folder};
use crate::git::{Ignores, is_metadata_name};
use portero_tree::is_staging_name;
use portero_tree::lock;

const MAX_THREADS: usize = 12;
/// A large folder is shared out in pieces of this many entries.
const PIECE: usize = 256;

/// One thread's work on the entries.
pub trait Visitor {
    /// Whether anything beneath the folder could matter.
    fn wants(&self, folder: &RelPath) -> bool;
    /// A file or a link. False ends the walk.
    fn visit(&mut self, folder: &Folder, entry: &Entry) -> bool;
    fn unreadable(&mut self, path: &RelPath, error: &io::Error);
}

enum Job {
    Enter(Arc<Folder>, Entry),
    Visit(Arc<Folder>, Vec<Entry>),
}

struct Walk<'a> {
    scope: &'a ReadScope,
    skill: Option<&'a Path>,
    /// Whoever names an ignored folder wants what is in it.
    obeys_ignores: bool,
    /// The jobs that wait, and how many threads have one. Last in, first out keeps few folders open.
    queue: Mutex<(Vec<Job>, usize)>,
    changed: Condvar,
    stopped: AtomicBool,
    skipped: AtomicBool,
}

/// Returns whether ignored paths were left out.
pub fn walk<V: Visitor>(
    scope: &ReadScope,
    start: &Found,
    visitor: impl Fn() -> V + Sync,
) -> io::Result<bool> {
    let top = &start.folder.path;
    let is_ignored = || scope.workspace.ignores(&scope.policy, &scope.git).is_ignored(top, true);
    let walk = Walk {
        scope,
        skill: start.skill.as_deref(),
        obeys_ignores: start.skill.is_none() && !is_ignored(),
        queue: Mutex::new((vec![Job::Visit(start.folder.clone(), start.folder.entries()?)], 0)),
        changed: Condvar::new(),
        stopped: AtomicBool::new(false),
        skipped: AtomicBool::new(false),
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
            // With fewer threads than cores, the walk is only slower.
            let _ = thread::Builder::new().name("walk".into()).spawn_scoped(scope, || walk.work(visitor()));
        }
        walk.work(visitor());
    });
    Ok(walk.skipped.into_inner())
}

/// Gives a job back even if it panics, so that the other threads do not wait for it.
struct Busy<'a>(&'a Walk<'a>);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.1 -= 1;
        if queue.1 == 0 && queue.0.is_empty() {
            self.0.changed.notify_all();
        }
    }
}

impl Walk<'_> {
    fn work(&self, mut visitor: impl Visitor) {
        let mut ignores = self.scope.workspace.ignores(&self.scope.policy, &self.scope.git);
        while let Some((job, _busy)) = self.next() {
            match job {
                _ if self.stopped.load(Ordering::Relaxed) => {}
                Job::Visit(folder, entries) => self.visit(&folder, entries, &mut ignores, &mut visitor),
                Job::Enter(outer, entry) => {
                    match outer.enter(&entry).and_then(|folder| Ok((folder.entries()?, folder))) {
                        Ok((entries, folder)) => {
                            self.visit(&Arc::new(folder), entries, &mut ignores, &mut visitor)
                        }
                        Err(error) => visitor.unreadable(&entry.path, &error),
                    }
                }
            }
        }
    }

    fn next(&self) -> Option<(Job, Busy<'_>)> {
        let waits = |(jobs, busy): &mut (Vec<Job>, usize)| jobs.is_empty() && *busy > 0;
        let mut queue =
            self.changed.wait_while(lock(&self.queue), waits).unwrap_or_else(PoisonError::into_inner);
        let job = queue.0.pop()?;
        queue.1 += 1;
        Some((job, Busy(self)))
    }

    fn visit(
        &self,
        folder: &Arc<Folder>,
        mut entries: Vec<Entry>,
        ignores: &mut Ignores,
        visitor: &mut impl Visitor,
    ) {
        let mut jobs = Vec::new();
        while entries.len() > PIECE {
            jobs.push(Job::Visit(folder.clone(), entries.split_off(entries.len() - PIECE)));
        }
        entries.retain(|entry| self.shows(entry, ignores));
        let folders = entries.extract_if(.., |entry| entry.kind == FileType::Directory);
        jobs.extend(
            folders.filter(|entry| visitor.wants(&entry.path)).map(|entry| Job::Enter(folder.clone(), entry)),
        );
        if !jobs.is_empty() {
            lock(&self.queue).0.append(&mut jobs);
            self.changed.notify_all();
        }
        if !entries.iter().all(|entry| visitor.visit(folder, entry)) {
            self.stopped.store(true, Ordering::Relaxed);
        }
    }

    fn shows(&self, entry: &Entry, ignores: &mut Ignores) -> bool {
        let name = entry.path.name();
        if is_metadata_name(name) || is_staging_name(name) || self.scope.hides(self.skill, entry) {
            return false;
        }
        // An index that cannot be read is no reason to miss a tracked file.
        let is_ignored = self.obeys_ignores
            && ignores.is_ignored_and_untracked(&entry.path, entry.kind == FileType::Directory);
        if is_ignored {
            self.skipped.store(true, Ordering::Relaxed);
        }
        !is_ignored
    }
}
