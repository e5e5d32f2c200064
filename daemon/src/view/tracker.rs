//! What every kind of view has to track: the workspace's changes, its own paths, and parked by-products.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use portero_policy::RelPath;
use portero_store::RequestId;
use portero_tree::clock::FileTime;
use portero_tree::{ChangeSet, PathChange, Root};

use super::interface::Losses;
use super::kept::Kept;
use super::live::{Inbox, Live};
use crate::workspace::{Changed, Feed, Workspace, WorkspaceSnapshot};

/// The by-products of older held requests than this many are freed, and their approval says so.
const MOST_PARKED: usize = 8;

/// `Files` is how the view parks by-products.
pub struct Tracker<Files> {
    pub kept: Kept,
    pub feed: Feed,
    pub losses: Losses,
    /// Counts the times that the workspace was seen to change.
    pub revision: u64,
    parked: VecDeque<Parked<Files>>,
    /// Those of the sessions in use.
    inboxes: Vec<Weak<Inbox>>,
}

struct Parked<Files> {
    id: RequestId,
    by_products: Kept,
    /// The version of the view's own files that each by-product was made on.
    versions: BTreeMap<RelPath, Option<u64>>,
    files: Files,
}

impl<Files> Tracker<Files> {
    pub fn new(workspace: &Workspace) -> Self {
        Self {
            kept: Kept::default(),
            feed: workspace.subscribe(),
            losses: Losses::default(),
            revision: 0,
            parked: VecDeque::new(),
            inboxes: Vec::new(),
        }
    }

    /// A command gets the view behind `live`, with what is kept now.
    pub fn start(&mut self, live: &mut Live) {
        self.inboxes.retain(|inbox| inbox.strong_count() > 0);
        self.inboxes.push(Arc::downgrade(live.start(self.kept.tops.keys().cloned())));
    }

    /// The sessions that have to hear of what `sender` keeps.
    pub fn inboxes(&self, sender: Option<&Live>) -> Vec<Arc<Inbox>> {
        let is_senders =
            |inbox: &Arc<Inbox>| sender.and_then(Live::inbox).is_some_and(|own| Arc::ptr_eq(own, inbox));
        self.inboxes.iter().filter_map(Weak::upgrade).filter(|inbox| !is_senders(inbox)).collect()
    }

    /// Forgets the kept paths that the workspace has changed up to `time`, and gives them. `None` if the
    /// workspace has not changed at all.
    pub fn catch_up(&mut self, workspace: &Root, time: FileTime) -> Option<Vec<RelPath>> {
        let changed = self.feed.take();
        let outdated = (!changed.is_empty()).then(|| self.kept.outdated(&changed, workspace));
        self.kept.since = time;
        let outdated = outdated?;
        self.revision += 1;
        self.losses
            .outdated
            .extend(outdated.iter().filter(|(_, is_loss)| *is_loss).map(|(path, _)| path.clone()));
        Some(outdated.into_iter().map(|(path, _)| path).inspect(|path| self.kept.forget(path)).collect())
    }

    /// Forgets the kept paths around `landed`, and gives them.
    pub fn release(&mut self, landed: &[PathChange]) -> Vec<RelPath> {
        let landed = Changed {
            paths: landed.iter().map(|change| change.path.clone()).collect(),
            ..Changed::default()
        };
        let tops: Vec<_> = self.kept.tops.keys().filter(|top| landed.reaches_into(top)).cloned().collect();
        tops.iter().for_each(|top| self.kept.forget(top));
        tops
    }

    /// Forgets all that is kept, and notes the loss.
    pub fn lose_all(&mut self) {
        self.losses.dropped.extend(std::mem::take(&mut self.kept).tops.into_keys());
    }

    /// A request that overlapped may have seen these events before there was anything to outdate.
    pub fn replay(&mut self, meanwhile: &Changed, since: FileTime) {
        self.feed.add(meanwhile);
        self.kept.since = self.kept.since.min(since);
    }

    pub fn park(&mut self, id: RequestId, found: &ChangeSet, snapshot: &WorkspaceSnapshot, files: Files) {
        let mut by_products = Kept::default();
        by_products.since = snapshot.time;
        by_products.add(found, false, &snapshot.root);
        let versions = by_products.tops.keys().map(|top| (top.clone(), self.kept.version_of(top))).collect();
        self.parked.truncate(MOST_PARKED - 1);
        self.parked.push_front(Parked { id, by_products, versions, files });
    }

    /// The files parked for `id`, and as a change set those by-products that neither the workspace nor a later
    /// command has changed.
    pub fn unpark(&mut self, id: RequestId, workspace: &Root) -> Option<(Files, ChangeSet)> {
        let Parked { by_products, mut versions, files, .. } =
            self.parked.remove(self.parked.iter().position(|parked| parked.id == id)?)?;
        for (outdated, _) in by_products.outdated(&Changed::unknown(), workspace) {
            versions.remove(&outdated);
        }
        versions.retain(|top, version| self.kept.version_of(top) == *version);
        self.losses.dropped.retain(|dropped| !versions.contains_key(dropped));
        Some((
            files,
            ChangeSet { private: versions.into_keys().collect::<BTreeSet<_>>(), ..ChangeSet::default() },
        ))
    }

    pub fn drop_parked(&mut self, id: RequestId) {
        self.parked.retain(|parked| parked.id != id);
    }
}
