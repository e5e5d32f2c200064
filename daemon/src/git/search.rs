//! Searches commits and trees for the blobs that have, or once had, a secret's name.
//!
//! It goes by the objects and not by the refs, because git prints what is unreachable too.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, TreeRefIter};
use portero_policy::RelPath;

use super::Objects;

/// How far a search has come, for those who wait for it.
#[derive(Default)]
pub struct Progress {
    pub done: AtomicUsize,
    pub total: AtomicUsize,
}

/// Enough of an object's id to tell it from all others in a repository.
pub(super) type ShortId = u64;

pub(super) fn short(id: &ObjectId) -> ShortId {
    id.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

pub(super) struct Search<'a> {
    pub objects: &'a Objects,
    /// The workspace's name for a path of the repository, if the policy may call it secret.
    pub suspect: &'a dyn Fn(&[u8]) -> Option<RelPath>,
    pub searched: &'a mut HashSet<ShortId>,
    pub found: &'a mut BTreeSet<(ObjectId, RelPath)>,
}

impl Search<'_> {
    /// `tick` is called now and then, and its error ends the search.
    pub fn run(
        &mut self,
        mut all: Vec<(ObjectId, Kind)>,
        progress: &Progress,
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        all.retain(|(id, _)| !self.searched.contains(&short(id)));
        let of_kind = |wanted| all.iter().filter(move |(_, kind)| *kind == wanted).map(|(id, _)| id);
        progress.total.store(of_kind(Kind::Commit).count(), Ordering::Relaxed);
        for (done, commit) in of_kind(Kind::Commit).enumerate() {
            if done % 256 == 0 {
                progress.done.store(done, Ordering::Relaxed);
                tick()?;
            }
            if self.commit(commit).is_some() {
                self.searched.insert(short(commit));
            }
        }
        // A tree that no commit has, such as a tool's snapshot, is taken for a top directory.
        for tree in of_kind(Kind::Tree) {
            if !self.searched.contains(&short(tree)) {
                tick()?;
                self.tree(*tree, None, Vec::new(), &mut Vec::new());
            }
        }
        Ok(())
    }

    /// Looks at what differs from the first parent, which is searched in its own right. `None` if a tree is absent.
    fn commit(&mut self, id: &ObjectId) -> Option<()> {
        let (objects, commit) = (self.objects, self.objects.read(id)?);
        let tree_of = |commit: &[u8]| CommitRefIter::from_bytes(commit, objects.hash).tree_id().ok();
        let parent = CommitRefIter::from_bytes(&commit, objects.hash).parent_ids().next();
        let before = parent.and_then(|parent| tree_of(&objects.read(&parent)?));
        let (mut waiting, mut outcome) = (vec![(tree_of(&commit)?, before, Vec::new())], Some(()));
        while let Some((tree, before, path)) = waiting.pop() {
            outcome = self.tree(tree, before, path, &mut waiting).and(outcome);
        }
        outcome
    }

    fn tree(
        &mut self,
        id: ObjectId,
        before: Option<ObjectId>,
        mut path: Vec<u8>,
        waiting: &mut Vec<(ObjectId, Option<ObjectId>, Vec<u8>)>,
    ) -> Option<()> {
        const LONGEST_PATH: usize = 4096;
        let (new, old) =
            (self.objects.read(&id)?, before.and_then(|id| self.objects.read(&id)).unwrap_or_default());
        let entries = |tree| TreeRefIter::from_bytes(tree, self.objects.hash).map_while(Result::ok);
        let (mut old, start) = (entries(&old).peekable(), path.len());
        for entry in entries(&new) {
            // Both are sorted, and most entries are in both.
            while old.next_if(|old| old.filename != entry.filename && *old < entry).is_some() {}
            let same_name = old.next_if(|old| old.filename == entry.filename);
            if same_name.is_some_and(|old| old.oid == entry.oid && old.mode == entry.mode) {
                continue;
            }
            path.truncate(start);
            path.extend_from_slice(entry.filename);
            if entry.mode.is_blob() {
                self.found.extend((self.suspect)(&path).map(|path| (entry.oid.into(), path)));
            } else if entry.mode.is_tree() && path.len() < LONGEST_PATH {
                let before = same_name.filter(|old| old.mode.is_tree()).map(|old| old.oid.into());
                waiting.push((entry.oid.into(), before, [&path[..], b"/"].concat()));
            }
        }
        self.searched.insert(short(&id));
        Some(())
    }
}
