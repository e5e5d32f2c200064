//! Decides, path by path, what of a change goes into a view that is in use.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use portero_policy::{Policy, RelPath, SecretName};
use portero_tree::clock::{FileTime, changed_at, modified_at};
use portero_tree::{Root, is_staging_name};

use super::Live;
use super::caches::is_tool_cache;
use super::marks::{Author, Version};
use super::target::{Bytes, Content, SMALL, Target};
use crate::changes::journals::database_of;
use crate::git::is_metadata_name;
use crate::view::relocate::Relocation;
use crate::workspace::Changed;

/// Where the files come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The workspace, whose secrets are known up to `checked_at`.
    Workspace { policy: &'a Policy, checked_at: FileTime },
    /// With its origin.
    Parcel(&'a Path),
}

/// How one path is to be treated.
#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// An event named it. If not, it was met while comparing a directory.
    pub is_named: bool,
    /// It is written even if the view shows it already, because a watcher may want the event.
    pub raises_events: bool,
    /// It is written even over the command's own version.
    pub overrides: bool,
}

pub struct Push<'a> {
    pub live: &'a mut Live,
    pub target: &'a Target<'a>,
    pub from: &'a Root,
    pub source: Source<'a>,
    /// If not, the view is a mount that waits for its next command.
    pub is_running: bool,
    /// Whether git ignores a directory.
    pub is_ignored: &'a mut dyn FnMut(&RelPath) -> bool,
}

impl Push<'_> {
    /// Brings over `path` and, from the workspace, all beneath it. A failure leaves the view inexact.
    pub fn path(&mut self, path: &RelPath, manner: Manner) {
        if let Err(error) = self.try_path(path, manner) {
            tracing::debug!("cannot push {path} into a view: {error}");
            self.live.is_exact = false;
        }
    }

    fn try_path(&mut self, path: &RelPath, manner: Manner) -> io::Result<()> {
        let is_workspace = matches!(self.source, Source::Workspace { .. });
        if is_workspace && self.live.hides(path)
            || path.iter().any(|name| is_metadata_name(name) || is_staging_name(name))
        {
            return Ok(());
        }
        let source = self.from.lstat(path)?.map(|(_, meta)| meta);
        let is_news = source.as_ref().is_some_and(|meta| changed_at(meta) >= self.live.since);
        if is_workspace
            && self.live.is_private(path)
            && !(is_news && (manner.is_named || !self.live.is_private_top(path)))
        {
            return Ok(());
        }
        let shown = self.target.shown(path)?;
        if let Some(source) = &source
            && self.is_to_merge(path, source, shown.as_ref(), manner)?
        {
            return self.children(path, manner);
        }
        // A journal means nothing beside another version of its database.
        if database_of(path).is_some()
            || !manner.overrides && self.target.is_commands(&self.live.marks, path)?
        {
            self.live.is_exact = false;
            return Ok(());
        }
        let author = self.live.marks.0.get(path).map(|mark| mark.author);
        if author == Some(Author::Command) && !manner.is_named && !is_news {
            return Ok(());
        }
        let Some(source) = source.filter(|meta| meta.is_dir() || meta.is_file() || meta.is_symlink()) else {
            return self.remove(path, manner);
        };
        if shown.as_ref().is_some_and(|shown| shown.is_dir() || source.is_dir()) {
            self.remove(path, manner)?;
        }
        if source.is_dir() {
            self.live.is_exact = false;
            if self.target.shown(path)?.is_none() {
                self.target.make_dir(&mut self.live.marks, path, &source)?;
            }
            return self.children(path, manner);
        }
        let is_same_file = shown
            .as_ref()
            .is_some_and(|shown| (shown.ino(), changed_at(shown)) == (source.ino(), changed_at(&source)));
        let looks = |meta: &Metadata| (meta.mode(), meta.len(), modified_at(meta));
        let is_outdated = match author {
            Some(Author::Gate(pushed)) => pushed != Version::of(&source),
            Some(Author::Command) => true,
            None if is_same_file => manner.raises_events && is_news && source.len() <= SMALL,
            None => is_news || shown.as_ref().map(looks) != Some(looks(&source)),
        };
        if is_outdated { self.file(path, &source, shown, is_same_file) } else { Ok(()) }
    }

    /// Whether both have a directory, and the view's stays. An overlay shows a new one by itself, but without
    /// the event on which a watcher starts to watch it, so that one is made again.
    fn is_to_merge(
        &self,
        path: &RelPath,
        source: &Metadata,
        shown: Option<&Metadata>,
        manner: Manner,
    ) -> io::Result<bool> {
        let is_unannounced = || -> io::Result<bool> {
            let is_workspace = matches!(self.source, Source::Workspace { .. });
            Ok(is_workspace && manner.is_named && manner.raises_events && self.target.stored(path)?.is_none())
        };
        Ok(source.is_dir() && shown.is_some_and(Metadata::is_dir) && !is_unannounced()?)
    }

    pub fn children(&mut self, dir: &RelPath, manner: Manner) -> io::Result<()> {
        if matches!(self.source, Source::Parcel(_)) {
            return Ok(());
        }
        self.live.is_exact = false;
        if !is_tool_cache(self.target.view, dir) {
            let raises_events = manner.raises_events && !(self.is_ignored)(dir);
            let mut names = BTreeSet::from_iter(self.from.children(dir)?);
            names.extend(self.target.view.children(dir)?);
            names.iter().for_each(|child| self.path(child, Manner { raises_events, ..Manner::default() }));
        }
        Ok(())
    }

    /// Removes `path` with all beneath it, but for what the command wrote or the grant keeps.
    pub fn remove(&mut self, path: &RelPath, manner: Manner) -> io::Result<()> {
        let target = self.target;
        let Some(shown) = self.target.shown(path)? else {
            // An overlay that had not looked the file up shows the deletion by itself, but raises no event.
            let is_untold = self.target.is_overlay && manner.is_named && manner.raises_events;
            return match is_untold && !self.live.marks.0.contains_key(path) {
                true => self.guarded(path, 2, |marks| target.unlink_unseen(marks, path, false)),
                false => Ok(()),
            };
        };
        if !shown.is_dir() {
            return self.guarded(path, 1, |marks| target.unlink(marks, path, false));
        }
        self.live.is_exact = false;
        for child in target.view.children(path)? {
            let is_kept = matches!(self.source, Source::Workspace { .. }) && self.live.is_private_top(&child);
            if !is_kept && !target.is_commands(&self.live.marks, &child)? {
                let _ = self.remove(&child, Manner::default());
            }
        }
        if target.view.children(path)?.is_empty() {
            target.unlink(&mut self.live.marks, path, true)
        } else {
            Ok(())
        }
    }

    fn file(
        &mut self,
        path: &RelPath,
        meta: &Metadata,
        shown: Option<Metadata>,
        is_same_file: bool,
    ) -> io::Result<()> {
        let (target, version) = (self.target, Version::of(meta));
        let workspace = self.live.workspace.clone();
        let origin = if let Source::Parcel(origin) = self.source { origin } else { &workspace.root };
        let relocation = target.used_at.map(|copy| Relocation { workspace: origin, copy });
        if meta.is_symlink() {
            let to = fs::read_link(&self.from.locate(path)?.path)?;
            let to = relocation.map_or(to.clone(), |relocation| relocation.link(to));
            return self.guarded(path, 1, |marks| target.link(marks, path, version, &to));
        }
        let is_running = self.is_running;
        let mut file = self.from.open_file(path)?;
        let mut head = Vec::new();
        file.by_ref().take(SMALL + 1).read_to_end(&mut head).and_then(|_| file.rewind())?;
        if let Some(moved) = relocation.and_then(|relocation| relocation.script(path, &head)) {
            head = moved;
        }
        let is_text = head.len() as u64 <= SMALL && !head.contains(&0);
        // Writes through another name, or to a mapped file, raise no event, so the view's copy could fall behind.
        self.live.is_exact &= is_text && meta.nlink() == 1;
        if !is_running && !self.live.is_exact || self.may_be_new_secret(path, &file.metadata()?) {
            return Ok(());
        }
        let is_own = self.live.marks.0.get(path).is_some_and(|mark| mark.author == Author::Command);
        let is_alike = shown.as_ref().is_some_and(|shown| shown.mode() == meta.mode());
        let old = target.head(path).filter(|_| is_running && head.len() as u64 <= SMALL);
        if is_own && is_alike && old.as_ref() == Some(&head) {
            return self.guarded(path, 0, |marks| target.change(marks, path, version, |_| Ok(())));
        }
        // A rename is the nearest that a watcher can get to the creation of a file that it sees already.
        let since = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.live.since as u64);
        let is_created = is_same_file && meta.created().is_ok_and(|created| created >= since);
        let in_place = is_running && is_text && meta.mode() & 0o111 == 0 && !is_created;
        let modified = match self.source {
            // The command may have built the old version since the edit.
            Source::Workspace { .. } if is_running => SystemTime::now(),
            _ => meta.modified()?,
        };
        let kept = old.filter(|old| head.starts_with(old)).map_or(0, |old| old.len());
        let bytes = match in_place {
            true => Bytes::InPlace { all: &head, kept },
            false if head.len() as u64 <= SMALL => Bytes::Replacing(&mut &head[..]),
            false => Bytes::Replacing(&mut file),
        };
        let content = Content { bytes, like: meta, modified };
        self.guarded(path, 1, |marks| target.write(marks, path, version, content))
    }

    /// Whether the file may have become a secret since they were looked for. If so, it waits for the next look.
    fn may_be_new_secret(&mut self, path: &RelPath, meta: &Metadata) -> bool {
        let Source::Workspace { policy, checked_at } = self.source else { return false };
        let is_suspect = meta.nlink() > 1 || policy.secret_name(path) != SecretName::No;
        let is_unchecked = is_suspect && changed_at(meta) >= checked_at;
        if is_unchecked {
            self.live.feed.add(&Changed { paths: [path.clone()].into(), ..Changed::default() });
            self.live.is_exact = false;
        }
        is_unchecked
    }
}
