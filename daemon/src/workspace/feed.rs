//! One reader's share of what changes in a workspace.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use portero_tree::lock;
use rustix::event::{EventfdFlags, eventfd};

use super::watch::Changed;

/// Collects what changes in the workspace, for as long as it or a clone lives.
#[derive(Clone)]
pub struct Feed(Arc<Queue>);

#[derive(Default)]
struct Queue {
    changed: Mutex<Changed>,
    wakeup: OnceLock<Option<OwnedFd>>,
}

impl Feed {
    /// What the workspace has learned since the last call.
    pub fn take(&self) -> Changed {
        let mut changed = lock(&self.0.changed);
        if let Some(Some(wakeup)) = self.0.wakeup.get() {
            let _ = rustix::io::read(wakeup, &mut [0; 8]);
        }
        std::mem::take(&mut changed)
    }

    /// Adds to what the next [`Feed::take`] gives, and wakes the reader even if that is nothing.
    pub fn add(&self, more: &Changed) {
        let mut changed = lock(&self.0.changed);
        changed.add(more);
        if let Some(Some(wakeup)) = self.0.wakeup.get() {
            let _ = rustix::io::write(wakeup, &1u64.to_ne_bytes());
        }
    }

    /// Readable after each later [`Feed::add`], until the next [`Feed::take`].
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        let make = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok();
        self.0.wakeup.get_or_init(make).as_ref().map(AsFd::as_fd)
    }
}

#[derive(Default)]
pub struct Feeds(Mutex<Vec<Weak<Queue>>>);

impl Feeds {
    pub fn subscribe(&self) -> Feed {
        let (queue, mut queues) = (Arc::default(), lock(&self.0));
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&queue));
        Feed(queue)
    }

    pub fn notify(&self, changed: &Changed) {
        lock(&self.0).retain(|queue| queue.upgrade().map(|queue| Feed(queue).add(changed)).is_some());
    }
}
