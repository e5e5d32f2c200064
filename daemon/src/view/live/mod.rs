//! Keeps a view up to date while it is in use.
//!
//! An overlay raises no event for a change beneath it, and goes on serving a file that was replaced there. A copy
//! does not change at all. So each change is written once more, through the view, and marked as not the command's.

mod batch;
mod caches;
mod guard;
mod marks;
mod parcel;
mod push;
mod secrets;
mod target;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use portero_policy::RelPath;
use portero_tree::clock::FileTime;
use portero_tree::{PathChange, Root, beneath, change_at, lock};

use crate::changes::journals::database_of;
use crate::workspace::{Changed, Feed, Identity, Secrets, Workspace, WorkspaceSnapshot};
pub use caches::ToolCaches;
pub use marks::{Author, Mark, Marks};
pub use parcel::Parcel;
use push::{Manner, Push, Source};
use secrets::Hidden;
pub use target::Target;

/// A command that ends sooner than this has nothing pushed, unless something changes.
const FIRST_LOOK: Duration = Duration::from_millis(50);
/// Directories are moved and refilled in several steps, which are better pushed as one.
const SETTLING: Duration = Duration::from_millis(120);
/// Where no events come, the tree is compared this often at most, and for a tenth of the time at most.
const UNWATCHED: (Duration, u32) = (Duration::from_millis(200), 10);
/// For how long a job may be without its workspace.
const PATIENCE: Duration = Duration::from_secs(2);
/// Every command's end looks at each mark, so a mount with more is not kept.
const MOST_KEPT_MARKS: usize = 400;

/// Where a session receives what the grant's other sessions keep.
pub struct Inbox {
    feed: Feed,
    parcels: Mutex<Vec<Arc<Parcel>>>,
}

impl Inbox {
    pub fn deliver(&self, parcel: &Arc<Parcel>) {
        lock(&self.parcels).push(parcel.clone());
        self.feed.add(&Changed::default());
    }
}

pub struct Live {
    workspace: Arc<Workspace>,
    identity: Identity,
    feed: Feed,
    /// `None` while no command uses the view.
    inbox: Option<Arc<Inbox>>,
    hidden: Hidden,
    /// The paths that the view shows in the grant's own version.
    private: BTreeSet<RelPath>,
    /// The view had all that changed before this time.
    since: FileTime,
    pub marks: Marks,
    /// The files that the command changed just as they were pushed, so that its change may be gone.
    pub overwritten: BTreeSet<RelPath>,
    /// The files that a job has open for writing, and that a later command changed in its own view.
    pub diverged: BTreeSet<RelPath>,
    /// The view equals a fresh one, but for the command's writes and for what waits in the feed.
    is_exact: bool,
    /// Its command has ended, so nothing that is written in it will land.
    pub is_job: bool,
    /// Changes that wait for [`Live::next_look`].
    settling: Changed,
    next_look: Option<Instant>,
    rests_until: Instant,
    failing_since: Option<Instant>,
}

impl Live {
    /// For a view that hides `secrets`. Those that only `snapshot` has are lent to it.
    pub fn new(workspace: &Arc<Workspace>, snapshot: &WorkspaceSnapshot, secrets: &Arc<Secrets>) -> Self {
        Self {
            workspace: workspace.clone(),
            identity: snapshot.identity,
            feed: workspace.subscribe(),
            inbox: None,
            hidden: Hidden::new(&snapshot.secrets, secrets),
            private: BTreeSet::new(),
            since: snapshot.time,
            marks: Marks::default(),
            overwritten: BTreeSet::new(),
            diverged: BTreeSet::new(),
            failing_since: None,
            is_exact: true,
            is_job: false,
            settling: Changed::default(),
            next_look: None,
            rests_until: Instant::now(),
        }
    }

    /// A command gets the view, with the grant's `private` paths in it.
    pub fn start(&mut self, private: impl Iterator<Item = RelPath>) -> &Arc<Inbox> {
        self.private = private.collect();
        // A secret may have appeared between the request's snapshot and the start of the feed.
        self.next_look = Some(Instant::now() + FIRST_LOOK);
        self.inbox.insert(Inbox { feed: self.feed.clone(), parcels: Mutex::default() }.into())
    }

    /// For changes that came between the making of the view and that of this.
    pub fn add_changes(&self, changed: Changed) {
        self.feed.add(&changed);
    }

    pub fn inbox(&self) -> Option<&Arc<Inbox>> {
        self.inbox.as_ref()
    }

    pub fn add_private(&mut self, tops: &[RelPath]) {
        self.private.extend(tops.iter().cloned());
    }

    fn is_private(&self, path: &Path) -> bool {
        !self.private.is_empty() && path.ancestors().any(|above| self.private.contains(above))
    }

    fn is_private_top(&self, path: &Path) -> bool {
        self.private.contains(path)
    }

    fn hides(&self, path: &Path) -> bool {
        self.hidden.covers(path)
    }

    /// Readable when [`Live::follow`] has work, which it may also have without.
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.feed.wakeup().filter(|_| Instant::now() >= self.rests_until)
    }

    /// Pushes in what has changed. An error means that a new secret may show, so the command must not go on.
    pub fn follow(
        &mut self,
        target: &Target<'_>,
        forget_lookups: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let start = Instant::now();
        if start < self.rests_until {
            return Ok(());
        }
        let changed = self.feed.take();
        self.receive(target)?;
        let is_due = self.next_look.take_if(|due| start >= *due).is_some();
        if changed.is_empty() && !is_due {
            return Ok(());
        }
        let workspace = self.workspace.clone();
        let latest = workspace.latest_settings().and_then(|(policy, git)| {
            // Another directory at the workspace's path has nothing to do with this view.
            let snapshot =
                workspace.refresh(&policy, &git).ok().filter(|now| now.identity == self.identity)?;
            Some((policy, git, snapshot))
        });
        let Some((policy, git, snapshot)) = latest else { return self.try_later(&changed) };
        self.failing_since = None;
        self.hide_new_secrets(target, &snapshot)?;
        let has_dirs =
            !changed.lost_dirs.is_empty() || changed.paths.iter().any(|path| snapshot.root.is_dir(path));
        let is_settling = if self.settling.is_empty() { has_dirs } else { !is_due };
        if is_settling && self.settling.is_empty() {
            self.next_look = Some(start + SETTLING);
        }
        self.settling.add(&changed);
        if is_settling {
            return Ok(());
        }

        let (changed, mut ignores) = (std::mem::take(&mut self.settling), workspace.ignores(&policy, &git));
        let mut is_ignored = |dir: &RelPath| ignores.is_ignored(dir, true);
        let source = Source::Workspace { policy: &policy, checked_at: snapshot.time };
        let from = &snapshot.root;
        let mut push =
            Push { live: self, target, from, source, is_running: true, is_ignored: &mut is_ignored };
        push.changes(&changed, forget_lookups)?;
        self.hide_again(target, from)?;
        let rest = if snapshot.watched {
            start.elapsed() / 2
        } else {
            UNWATCHED.0.max(start.elapsed() * UNWATCHED.1)
        };
        self.rests_until = Instant::now() + rest;
        Ok(())
    }

    /// A command's changes will conflict with whatever became of the workspace. A job would go on for ever.
    fn try_later(&mut self, changed: &Changed) -> io::Result<()> {
        let now = Instant::now();
        self.is_exact = false;
        self.feed.add(changed);
        self.next_look = Some(now);
        self.rests_until = now + UNWATCHED.0;
        if self.failing_since.get_or_insert(now).elapsed() > PATIENCE && self.is_job {
            return Err(io::Error::other("its workspace is gone, or was replaced"));
        }
        Ok(())
    }

    /// Pushes in what the grant's other sessions have kept.
    pub fn receive(&mut self, target: &Target<'_>) -> io::Result<()> {
        let parcels = self.inbox.as_ref().map(|inbox| std::mem::take(&mut *lock(&inbox.parcels)));
        parcels.iter().flatten().try_for_each(|parcel| self.unpack(target, parcel))
    }

    pub fn lent(&self) -> Vec<RelPath> {
        self.hidden.lent().cloned().collect()
    }

    /// What a job may not pass on to the grant: lent secrets, and its versions of files that a later command changed.
    pub fn withheld(&self) -> impl Fn(&RelPath) -> bool + use<> {
        let paths =
            BTreeSet::from_iter(self.hidden.lent().filter(|_| self.is_job).chain(&self.diverged).cloned());
        move |path| {
            !paths.is_empty()
                && (paths.contains(path) || database_of(path).is_some_and(|of| paths.contains(&of)))
        }
    }

    fn unpack(&mut self, target: &Target<'_>, parcel: &Parcel) -> io::Result<()> {
        self.is_exact = false;
        let from = &Root::open(&parcel.dir)?;
        let manner = Manner { is_named: true, raises_events: true, overrides: self.is_job };
        let mut push = Push {
            live: self,
            target,
            from,
            source: Source::Parcel(&parcel.origin),
            is_running: true,
            is_ignored: &mut |_| true,
        };
        let mut caches = ToolCaches::default();
        for path in parcel.removed.iter().filter(|path| !caches.hold(target.view, path)) {
            if manner.overrides || !target.is_commands(&push.live.marks, path).unwrap_or(true) {
                let _ = push.remove(path, Manner::default());
            }
        }
        for path in parcel.paths.iter().filter(|path| !caches.hold(target.view, path)) {
            if target.shown(path).is_ok_and(|shown| shown.is_none_or(|meta| !meta.is_dir()))
                && !push.live.is_private(path)
            {
                push.live.private.insert(path.clone());
            }
            push.path(path, manner);
        }
        self.add_private(&parcel.removed);
        Ok(())
    }

    /// The command has ended. Says whether the mount can serve another, once the changes that `landed` are pushed again.
    pub fn finish(&mut self, landed: &[PathChange]) -> bool {
        let has_mail = self.inbox.take().is_some_and(|inbox| !lock(&inbox.parcels).is_empty());
        let has_landed = |path: &RelPath| change_at(landed, path).is_some();
        let mut written = std::mem::take(&mut self.settling);
        for (path, mark) in self.marks.0.iter_mut().filter(|(_, mark)| mark.author == Author::Command) {
            if mark.version.is_some_and(|version| version.is_dir()) {
                self.is_exact &= !mark.is_opaque && !has_landed(path) && !beneath(landed, path).is_empty();
                mark.author = Author::Gate(None);
            } else {
                self.is_exact &= has_landed(path);
                written.paths.insert(path.clone());
            }
        }
        self.feed.add(&written);
        self.is_exact && !has_mail && !self.is_job && self.overwritten.is_empty()
    }

    /// Pushes in what has changed since the last command, if that is little. Says whether the view is exact then.
    pub fn catch_up(&mut self, target: &Target<'_>, snapshot: &WorkspaceSnapshot) -> bool {
        let changed = self.feed.take();
        let is_little = !changed.unknown
            && changed.folders.is_empty()
            && changed.lost_dirs.is_empty()
            && changed.paths.len() + self.marks.0.len() <= MOST_KEPT_MARKS
            && !changed.paths.iter().any(|path| snapshot.root.is_dir(path));
        let Some((policy, _)) = self.workspace.latest_settings().filter(|_| is_little) else {
            return changed.is_empty() && self.marks.0.len() <= MOST_KEPT_MARKS;
        };
        let (from, source) =
            (&snapshot.root, Source::Workspace { policy: &policy, checked_at: snapshot.time });
        let mut push =
            Push { live: self, target, from, source, is_running: false, is_ignored: &mut |_| false };
        changed.paths.iter().for_each(|path| push.path(path, Manner { is_named: true, ..Manner::default() }));
        self.since = snapshot.time;
        self.is_exact
    }
}
