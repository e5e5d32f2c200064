//! The slow half of a landing, which takes no lock and leaves the workspace as it is.

use portero_policy::RelPath;
use portero_store::ContentWriter;
use portero_tree::disk::FileStamp;
use portero_tree::{Node, Objection, PathChange, change_at, disk};

use super::build::Builder;
use super::landing::Landing;
use super::{Cause, Failure, Source, Target, fault, plan};
use crate::changes::Cleared;
use crate::error::{Context, Error};

/// A landing of more paths than this stores no second copy of the files that it creates.
const STORE_CREATED_UP_TO: usize = 1000;

/// A landing whose old contents are in the store, and whose new ones are staged. Both are on the disk.
#[must_use]
pub struct Staged<'a> {
    pub(super) target: Target<'a>,
    pub(super) landing: Landing<'a>,
    /// What each move should find at its path.
    pub(super) stamps: Vec<Option<FileStamp>>,
    /// The deleted directories that hold other files too.
    pub(super) staying: Vec<RelPath>,
    /// Keeps the stored contents from being collected.
    pub(super) _writer: ContentWriter<'a>,
}

/// Is refused if a path no longer holds what its change starts from.
pub fn prepare<'a>(
    target: Target<'a>,
    cleared: Cleared<'a>,
    source: Source<'_>,
) -> Result<Staged<'a>, Failure> {
    let (changes, staying) = plan::applicable(target.root, cleared.changes())?;
    let mut writer = target.store.content_writer();
    let stamps = store_old(target, &changes, &mut writer)?;
    store_new(&changes, source, &mut writer)?;
    writer.flush_files().cannot("store the contents")?;
    let journal = plan::journal(target, &changes).cannot("plan the landing")?;
    let stamp_at = |path: &RelPath| stamps[changes.partition_point(|change| change.path < *path)];
    let stamps = journal.moves.iter().map(|step| stamp_at(&step.path)).collect();
    fault::step().cannot("write the journal")?;
    let key = target.store.begin_landing(&journal, &changes).cannot("write the journal")?;
    let landing = Landing { store: target.store, root: target.root, key, journal, changes };
    let staged =
        Builder::new(target, &landing, source).stage_all().cannot("stage the changes").and_then(|()| {
            fault::step().cannot("write the journal")?;
            target.store.allow_publishing(key).cannot("write the journal")
        });
    match staged {
        Ok(()) => Ok(Staged { target, landing, stamps, staying, _writer: writer }),
        Err(error) => Err(Failure { cause: error.into(), aftermath: landing.take_back(0) }),
    }
}

/// Checks each path against what its change starts from, and stores its content. Gives each one's stamp.
fn store_old(
    target: Target<'_>,
    changes: &[PathChange],
    writer: &mut ContentWriter<'_>,
) -> Result<Vec<Option<FileStamp>>, Cause> {
    let mut stamps = Vec::with_capacity(changes.len());
    for PathChange { path, old, new } in changes {
        let dir = path.folder().unwrap_or_default();
        let above = change_at(changes, &dir);
        if above.is_some_and(|above| new.exists() && !above.new.is_dir()) {
            return Err(Objection::changed_since(&dir).into());
        } else if above.is_some_and(|above| !above.old.is_dir()) {
            stamps.push(None);
            continue;
        }
        let unreadable = format_args!("read {path}");
        let found = target.root.lstat(path).cannot(unreadable)?;
        let is_as_judged = match (old, &found) {
            (_, None) => !old.exists() && (!new.exists() || target.root.is_dir(&dir)),
            (&Node::File { mode, hash }, Some((file, meta))) if meta.is_file() => {
                if writer.bytes.saturating_add(meta.len()) > target.quota {
                    return Err(too_large(target.quota).into());
                }
                target.cancel.check().cannot("land")?;
                let file = disk::open_regular(&file.path).cannot(unreadable)?;
                mode == disk::mode_of(meta)
                    && writer.keep(hash, file).cannot(format_args!("store the old {path}"))?
            }
            (_, Some((file, meta))) => {
                !meta.is_file() && Node::read(&file.path, meta).cannot(unreadable)? == *old
            }
        };
        if !is_as_judged {
            return Err(Objection::changed_since(path).into());
        }
        stamps.push(found.map(|(_, meta)| FileStamp::of(&meta)));
    }
    Ok(stamps)
}

fn too_large(quota: u64) -> Error {
    let megabytes = quota >> 20;
    Error::refused(format!(
        "the files that this replaces or deletes take more than the {megabytes} MB kept for undo (limits.disk_mb)"
    ))
}

/// `diff` and a merging `undo` need the new contents after somebody has edited them.
fn store_new(
    changes: &[PathChange],
    source: Source<'_>,
    writer: &mut ContentWriter<'_>,
) -> Result<(), Error> {
    let Source::Tree(tree) = source else { return Ok(()) };
    for PathChange { path, old, new } in changes {
        if let Some(hash) = new.content().filter(|_| old.exists() || changes.len() <= STORE_CREATED_UP_TO) {
            let file = tree.open_file(path).cannot(format_args!("read the new {path}"))?;
            writer.keep(hash, file).cannot(format_args!("store the new {path}"))?;
        }
    }
    Ok(())
}
