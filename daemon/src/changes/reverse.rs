//! Works out the changes that take a grant's edits back and keep everybody else's.

use std::io::{self, Read};

use portero_policy::RelPath;
use portero_store::{ContentWriter, Store};
use portero_tree::{ContentId, Node, PathChange, Root};

use super::log::{Edits, reverted_from};
use super::merge::merge;
use crate::error::{Context, Result};

/// A larger file is not merged by lines.
const LARGEST_MERGE: u64 = 16 << 20;

/// The changes, or the paths at which a later edit is in the way. Merged contents go to `writer`.
pub fn reverse(
    edits: &Edits,
    root: &Root,
    store: &Store,
    writer: &mut ContentWriter<'_>,
) -> Result<Result<Vec<PathChange>, Vec<RelPath>>> {
    let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
    for (path, made) in edits {
        let old = root.node(path).cannot(format_args!("read {path}"))?;
        let mut reversal = Reversal { path, root, store, merged: None };
        match reversal.take_back(made, old.clone()).cannot(format_args!("restore {path}"))? {
            None => conflicts.push(path.clone()),
            Some(new) if new == old => {}
            Some(new) => {
                reversal
                    .merged
                    .map(|bytes| writer.keep_bytes(&bytes))
                    .transpose()
                    .cannot("store a merged file")?;
                changes.push(PathChange { path: path.clone(), old, new });
            }
        }
    }
    writer.write_batch().cannot("store a merged file")?;
    Ok(if conflicts.is_empty() { Ok(changes) } else { Err(conflicts) })
}

struct Reversal<'a> {
    path: &'a RelPath,
    root: &'a Root,
    store: &'a Store,
    /// The result of the latest merge.
    merged: Option<Vec<u8>>,
}

impl Reversal<'_> {
    /// What `now` is without the changes `made`, or `None` for a conflict.
    fn take_back(&mut self, mut made: &[PathChange], mut now: Node) -> io::Result<Option<Node>> {
        while let Some((PathChange { old, new, .. }, earlier)) = made.split_last() {
            if let Some(from) = reverted_from(made, &now).filter(|_| now != *new) {
                made = &made[..from];
                continue;
            }
            now = match (old, new, &now) {
                _ if now == *new => old.clone(),
                (Node::Absent, Node::Dir { .. }, Node::Dir { .. }) => Node::Absent,
                (Node::Dir { .. }, Node::Absent, Node::Dir { .. }) => now,
                (
                    &Node::File { mode: old_mode, hash: old },
                    &Node::File { mode: new_mode, hash: new },
                    &Node::File { mode, hash },
                ) => {
                    let Some(hash) = self.content_without(old, new, hash)? else { return Ok(None) };
                    Node::File { mode: if mode == new_mode { old_mode } else { mode }, hash }
                }
                _ => return Ok(None),
            };
            made = earlier;
        }
        Ok(Some(now))
    }

    /// The content `now` without the edit from `old` to `new`.
    fn content_without(
        &mut self,
        old: ContentId,
        new: ContentId,
        now: ContentId,
    ) -> io::Result<Option<ContentId>> {
        if now == new {
            return Ok(Some(old));
        } else if now == old || old == new {
            return Ok(Some(now));
        }
        let (Some(new), Some(now), Some(old)) = (self.read(new)?, self.read(now)?, self.read(old)?) else {
            return Ok(None);
        };
        self.merged = merge(&new, &now, &old);
        Ok(self.merged.as_deref().map(ContentId::of))
    }

    /// `None` if the content is too large, or nowhere to be found.
    fn read(&self, content: ContentId) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match (&self.merged, self.store.content_size(content).map_err(io::Error::other)?) {
            (Some(merged), _) if ContentId::of(merged) == content => bytes.clone_from(merged),
            (_, Some(..=LARGEST_MERGE)) => self.store.copy_content(content, &mut bytes)?,
            _ => drop(self.root.open_file(self.path)?.take(LARGEST_MERGE).read_to_end(&mut bytes)?),
        }
        Ok((ContentId::of(&bytes) == content).then_some(bytes))
    }
}
