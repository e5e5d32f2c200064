//! A worker's files as they are with its edits and without them, and writing either into a view.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use portero_policy::delegation::proof::{Edited, Plan, Take};
use portero_policy::{RelPath, Tier, decode};
use portero_store::ContentWriter;
use portero_tree::disk::{self, Unlocked};
use portero_tree::{Node, PathChange, Root};

use crate::changes::reverse::reverse;
use crate::error::Result;
use crate::requests::context::RequestContext;
use crate::words::list;

/// A larger file is taken whole, as code or as tests by its name.
const LARGEST_TEXT: u64 = 4 << 20;

#[derive(Default)]
pub struct Versions {
    /// Each leads from the workspace's file, `old`, to the same without the worker's edits, `new`.
    reversals: Vec<PathChange>,
    /// The files that an earlier run has had written, by index, with the time that they got.
    written: BTreeMap<usize, SystemTime>,
}

impl Versions {
    /// The plan is an error, with the reason, if the edits cannot be taken out. Merged files last as long as `writer`.
    pub fn of(
        context: &RequestContext<'_>,
        writer: &mut ContentWriter<'_>,
    ) -> Result<(Self, Result<Plan, String>)> {
        let (root, store, rules) = (&context.snapshot.root, &context.gate.store, context.rules());
        let mut edits = context.grant.edits()?;
        // Installed packages that an `--output` landed are neither tests nor the worker's code.
        let is_installed = |path: &RelPath| {
            path.folder().unwrap_or_default().descent().any(|dir| context.policy.is_by_product(&dir, true))
        };
        edits.retain(|path, _| !is_installed(path) && !rules.is_secret(path, None));
        let mut reversals = match reverse(&edits, root, store, writer)? {
            Ok(reversals) => reversals,
            Err(conflicts) => {
                let why = format!(
                    "somebody's later edit of {} overlaps the worker's, which cannot be taken out",
                    list(conflicts)
                );
                return Ok((Self::default(), Err(why)));
            }
        };
        let is_file = |node: &Node| node.exists() && !node.is_dir();
        reversals.retain(|change| is_file(&change.old) || is_file(&change.new));

        let mut files = Vec::new();
        for PathChange { path, old: now, new: before } in &reversals {
            let (mut old, mut new) = (Vec::new(), Vec::new());
            let read = (|| {
                if let Some(content) = before.content() {
                    let size = store
                        .content_size(content)
                        .map_err(io::Error::other)?
                        .ok_or(io::ErrorKind::NotFound)?;
                    if size <= LARGEST_TEXT { store.copy_content(content, &mut old)? } else { old.push(0xff) }
                }
                now.content()
                    .map(|_| root.open_file(path)?.take(LARGEST_TEXT + 1).read_to_end(&mut new))
                    .transpose()
            })();
            if let Err(error) = read {
                return Ok((
                    Self::default(),
                    Err(format!("a version of {path} can no longer be read: {error}")),
                ));
            }
            let [old, new] = [old, new]
                .map(|bytes| String::from_utf8(bytes).ok().filter(|text| text.len() as u64 <= LARGEST_TEXT));
            files.push(Edited { path: path.clone(), old, new, is_created: !before.exists() });
        }
        let plan = Plan::new(&files, &context.compiled.authority().checks, &|path| {
            context.policy.is_test_file(path)
        });
        Ok((Self { reversals, written: BTreeMap::new() }, Ok(plan)))
    }

    /// Writes `takes` into a view's `tree`. What an earlier run had altered is written anew as the workspace has it,
    /// since its old time would let a build tool keep that run's output.
    pub fn write(
        &mut self,
        tree: &Path,
        takes: &[(usize, Take)],
        context: &RequestContext<'_>,
    ) -> io::Result<()> {
        let root = &context.snapshot.root;
        let mut wanted: BTreeMap<_, _> = self.written.keys().map(|&index| (index, None)).collect();
        wanted.extend(takes.iter().map(|(index, take)| (*index, Some(take))));
        // The files in a directory come before whatever takes its place.
        for (index, take) in wanted.into_iter().rev() {
            let PathChange { path, old: now, new: before } = &self.reversals[index];
            let node = if take == Some(&Take::Old) { before } else { now };
            let (there, target) = (root.lstat(path)?, tree.join(path));
            if node.is_dir() && disk::lstat(&target)?.is_some_and(|meta| meta.is_dir()) {
                continue;
            }
            let _unlocked = make_parents(tree, root, path)?;
            disk::remove(&target)?;
            let earlier = there
                .as_ref()
                .map(|(_, meta)| meta.modified())
                .transpose()?
                .max(self.written.get(&index).copied());
            let time = later_than(earlier);
            self.written.insert(index, time);
            match node {
                Node::File { mode, hash } => {
                    let mut file = File::create_new(&target)?;
                    match take {
                        Some(Take::Old) => context.gate.store.copy_content(*hash, &mut file)?,
                        Some(Take::Mixed(text)) => file.write_all(text.as_bytes())?,
                        None => _ = io::copy(&mut root.open_file(path)?, &mut file)?,
                    }
                    file.set_modified(time).and_then(|()| disk::set_mode(&target, *mode))?;
                }
                Node::Symlink { target: to } => symlink(decode(to), &target)?,
                _ if there.is_some() && context.tier() == Tier::Overlay => disk::whiteout(&target)?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Now, or the next whole second after `earlier`: Python tells a file from its cached form by whole seconds.
fn later_than(earlier: Option<SystemTime>) -> SystemTime {
    let seconds =
        earlier.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, |since| since.as_secs() + 1);
    SystemTime::now().max(UNIX_EPOCH + Duration::from_secs(seconds))
}

/// Makes the directories above `path`, also those that the workspace no longer has. No symlink is followed.
fn make_parents(tree: &Path, workspace: &Root, path: &RelPath) -> io::Result<Unlocked> {
    let mut unlocked = Unlocked::default();
    for dir in path.folder().unwrap_or_default().descent() {
        let at = tree.join(&dir);
        if !disk::lstat(&at)?.is_some_and(|meta| meta.is_dir()) {
            disk::remove(&at).and_then(|()| fs::create_dir(&at))?;
            workspace
                .lstat(&dir)?
                .filter(|(_, like)| like.is_dir())
                .map(|(_, like)| disk::imitate(&at, &like))
                .transpose()?;
        }
        unlocked.add(&at, &at.symlink_metadata()?)?;
    }
    Ok(unlocked)
}
