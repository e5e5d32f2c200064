//! One copy of the workspace. Only what changed is brought over.

use std::collections::BTreeSet;
use std::fs::{self, File, FileTimes, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, mem};

use portero_policy::RelPath;
use portero_tree::clock::{self, FileTime};
use portero_tree::disk::{self, Unlocked, make_parents};
use portero_tree::{Next, Root, Scratch, ScratchDir, walk};

use super::compare::{Touch, compare, outdated};
use super::stamps::{Dirty, Stamps, find, stamp};
use super::sync::Transfer;
use crate::view::duplicate::duplicate;
use crate::view::kept::{Kept, has_changed_since};
use crate::view::relocate::Relocation;
use crate::workspace::{Changed, Feed, Secrets, Workspace};

pub struct Mirror {
    pub holder: Arc<Scratch>,
    pub dir: PathBuf,
    /// Stands for the top of the work tree, which may lie above the workspace.
    pub top: PathBuf,
    source: PathBuf,
    /// Commands use it at its own path.
    in_place: bool,
    /// A secret was lent to a command in it.
    pub has_held_secret: bool,
    /// How many it had when it was filled.
    pub files: u64,
    entries: Stamps,
    dirty: Dirty,
    feed: Feed,
    secrets: Arc<Secrets>,
    scratch: ScratchDir,
}

impl Mirror {
    /// An empty one, for [`Mirror::fill`].
    pub fn new(
        workspace: &Workspace,
        secrets: &Secrets,
        scratch: &ScratchDir,
        in_place: bool,
    ) -> io::Result<Self> {
        let holder = scratch.make_dir()?;
        let place = place_of(secrets);
        let name = workspace.root.ancestors().nth(place.iter().count()).and_then(Path::file_name);
        let top = holder.join(name.unwrap_or("top".as_ref()));
        let dir = top.iter().chain(&*place).collect();
        fs::create_dir_all(&dir)?;
        let (holder, source, feed) = (holder.into(), workspace.root.clone(), workspace.subscribe());
        feed.add(&Changed::unknown());
        Ok(Self {
            holder,
            dir,
            top,
            source,
            in_place,
            has_held_secret: false,
            files: 0,
            entries: Stamps::new(),
            dirty: Dirty::default(),
            feed,
            secrets: Arc::default(),
            scratch: scratch.clone(),
        })
    }

    /// Whether it is laid out as a new one would be.
    pub fn suits(&self, secrets: &Secrets, in_place: bool) -> bool {
        self.in_place == in_place && self.top.join(place_of(secrets)) == self.dir
    }

    /// `progress` hears how many files are copied.
    pub fn fill(
        &mut self,
        secrets: &Arc<Secrets>,
        progress: &mut dyn FnMut(u64) -> io::Result<()>,
    ) -> io::Result<()> {
        self.sync_with(secrets, &Kept::default(), BTreeSet::new(), progress)
    }

    /// Has [`Mirror::restore`] also bring over the edits that raised no event, as through a hard link elsewhere.
    pub fn find_silent_edits(&mut self) -> io::Result<()> {
        outdated(&self.source, &mut self.entries).map(|paths| self.dirty.0.extend(paths))
    }

    /// Makes the whole copy equal the workspace without its secrets.
    pub fn restore(&mut self, secrets: &Arc<Secrets>) -> io::Result<()> {
        let dirty = mem::take(&mut self.dirty.0);
        self.sync(secrets, &Kept::default(), dirty)
    }

    /// What has changed since the last `sync` began.
    pub fn pending(&self) -> Changed {
        let changed = self.feed.take();
        self.feed.add(&changed);
        changed
    }

    /// Whether `now` is not what the last look found at `path`.
    pub fn differs(&self, path: &Path, now: Option<&Metadata>) -> bool {
        let mut names = path.iter();
        let first = names.next().and_then(|name| self.entries.get(name));
        let entry = names.fold(first, |entry, name| entry?.children.as_ref()?.get(name));
        entry.map(|entry| entry.own) != now.map(stamp)
    }

    /// Takes `now` for what the last look found at `path`.
    pub fn restamp(&mut self, path: &Path, now: &Metadata) {
        if let Some(entry) = find(&mut self.entries, path) {
            entry.own = stamp(now);
        }
    }

    /// Brings over `redo` and what has changed in the workspace, without its secrets, except where `kept` holds.
    pub fn sync(&mut self, secrets: &Arc<Secrets>, kept: &Kept, redo: BTreeSet<RelPath>) -> io::Result<()> {
        self.sync_with(secrets, kept, redo, &mut |_| Ok(()))
    }

    fn sync_with(
        &mut self,
        secrets: &Arc<Secrets>,
        kept: &Kept,
        mut redo: BTreeSet<RelPath>,
        progress: &mut dyn FnMut(u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut changed = self.feed.take();
        redo.extend(secrets.paths().symmetric_difference(self.secrets.paths()).cloned());
        if changed.unknown || !Arc::ptr_eq(secrets, &self.secrets) {
            for each in [secrets, &self.secrets] {
                redo.extend(each.stand_ins().keys().chain(each.git_tops()).cloned());
            }
        }
        self.secrets = secrets.clone();
        // An edit through one name of a file raises no event for its other names.
        let has_more_names = |path: &RelPath| {
            self.source.join(path).symlink_metadata().is_ok_and(|m| m.is_file() && m.nlink() > 1)
        };
        changed.unknown |= changed.paths.iter().any(has_more_names);
        redo.append(&mut changed.paths);
        redo.iter().for_each(|path| _ = self.dirty.0.remove(path));
        let mut sync = Transfer {
            copy: &self.dir,
            source: &self.source,
            in_place: self.in_place,
            secrets,
            kept,
            scratch: &self.scratch,
            dirty: &mut self.dirty,
            progress,
            written: 0,
        };
        disk::set_mode(&self.dir, 0o700)?;
        if changed.unknown {
            sync.folder(&RelPath::default(), &mut self.entries)?;
        }
        for path in redo.iter().filter(|path| !path.is_root()) {
            sync.path(path, &mut self.entries)?;
        }
        for folder in changed.folders.iter().filter(|folder| !kept.holds(folder)) {
            if let (Some(entry), Some(meta)) =
                (find(&mut self.entries, folder), disk::lstat(&self.source.join(folder))?)
                && entry.children.is_some()
                && meta.is_dir()
            {
                disk::imitate(&self.dir.join(folder), &meta)?;
                entry.own = stamp(&self.dir.join(folder).symlink_metadata()?);
            }
        }
        if sync.written > 0 {
            // From here on, a write gives a file another stamp.
            clock::next_tick();
        }
        disk::imitate(&self.dir, &self.source.metadata()?)
    }

    /// Takes over what `other`, a copy in use since `since`, keeps, but for `lent`. Gives the kept paths that its
    /// command has touched, which are not to be trusted.
    pub fn adopt(
        &mut self,
        other: &Path,
        kept: &Kept,
        since: FileTime,
        lent: &[RelPath],
    ) -> io::Result<BTreeSet<RelPath>> {
        let dir = self.dir.clone();
        let relocation = self.in_place.then_some(Relocation { workspace: other, copy: &dir });
        let (source, mut unfinished) = (Root::open(other)?, BTreeSet::new());
        for top in kept.tops.keys() {
            let Some(_unlocked) = make_parents(&self.dir, other, top)? else { continue };
            self.scratch.discard(&self.dir.join(top))?;
            let mut dirs = Vec::new();
            // A command is at work there, so a file may be gone by the time it is copied.
            let Ok(found) = source.locate(top) else { continue };
            let _ = walk(&found.path, |rest, original, meta| {
                let twin = dir.join(top.descendant(rest));
                if meta.is_dir() {
                    dirs.extend(fs::create_dir(&twin).map(|()| (twin, meta.clone())));
                } else if !lent.contains(&top.descendant(rest)) {
                    let _ = duplicate(original, &twin, meta, relocation.as_ref());
                }
                Ok(Next::Enter)
            });
            dirs.iter().rev().try_for_each(|(dir, meta)| disk::imitate(dir, meta))?;
            unfinished.extend(has_changed_since(&other.join(top), since).then(|| top.clone()));
        }
        self.touched(&mut Unlocked::default())?;
        clock::next_tick();
        Ok(unfinished)
    }

    /// Removes `path`, which a command added, and forgets it.
    pub fn take_back(&mut self, path: &RelPath) -> io::Result<()> {
        let above = path.folder().and_then(|folder| find(&mut self.entries, &folder));
        // What lay in a folder that was taken back is known no more.
        if let Some(siblings) = above.and_then(|folder| folder.children.as_mut()) {
            self.scratch.discard(&self.dir.join(path))?;
            siblings.remove(path.name());
            self.dirty.add(path);
        }
        Ok(())
    }

    /// What differs from the last look.
    pub fn touched(&mut self, unlocked: &mut Unlocked) -> io::Result<Vec<Touch>> {
        let touched = compare(&self.dir, &mut self.entries, unlocked)?;
        touched.iter().for_each(|touch| self.dirty.add(&touch.path));
        if !touched.is_empty() {
            clock::next_tick();
        }
        Ok(touched)
    }

    /// Removes all that commands have written. Call it once none of their processes is left.
    pub fn scrub(&mut self) -> io::Result<()> {
        self.touched(&mut Unlocked::default())?;
        let mut unlocked = Unlocked::default();
        let mut waiting = vec![(RelPath::default(), self.source.metadata()?, &mut self.entries)];
        while let Some((dir, original, entries)) = waiting.pop() {
            let at = self.dir.join(&dir);
            disk::set_mode(&at, 0o700)?;
            let original_dir = |path: &RelPath| {
                let top = self
                    .secrets
                    .git_top(path)
                    .and(self.secrets.git.as_ref())
                    .map_or(&*self.source, |git| &git.dir);
                top.join(path).symlink_metadata().ok().filter(Metadata::is_dir)
            };
            let written = entries.extract_if(|name, entry| match entry.children {
                Some(_) => original_dir(&dir.child(name)).is_none(),
                None => entry.source == 0,
            });
            for (name, _) in written {
                self.scratch.discard(&at.join(&*name))?;
                self.dirty.add(&dir.child(name));
            }
            // No stamp covers a directory's owner, times or extended attributes.
            if has_default_acl(&at) && !has_default_acl(&self.holder) {
                return Err(io::Error::other("files may have inherited a command's access list"));
            }
            remove_attributes(&at)?;
            File::open(&at)?.set_times(
                FileTimes::new().set_modified(original.modified()?).set_accessed(original.accessed()?),
            )?;
            disk::imitate(&at, &original)?;
            unlocked.add(&at, &original)?;
            for (name, entry) in entries.iter_mut().filter(|(_, entry)| entry.children.is_some()) {
                let original = original_dir(&dir.child(name)).ok_or(io::ErrorKind::NotFound)?;
                waiting.push((dir.child(name), original, entry.children.get_or_insert_default()));
            }
        }
        drop(unlocked);
        // From here on, a write gives a file another stamp.
        clock::next_tick();
        Ok(())
    }
}

fn has_default_acl(dir: &Path) -> bool {
    rustix::fs::lgetxattr_query(dir, "system.posix_acl_default").is_ok()
}

/// But for security labels, which no command can set.
fn remove_attributes(dir: &Path) -> io::Result<()> {
    let mut names = match rustix::fs::llistxattr_query(dir) {
        Ok(0) | Err(rustix::io::Errno::NOTSUP) => return Ok(()),
        size => vec![0u8; size?],
    };
    let size = rustix::fs::llistxattr(dir, &mut names)?;
    let names = names[..size].split(|&byte| byte == 0);
    Ok(names
        .filter(|name| !name.is_empty() && !name.starts_with(b"security."))
        .try_for_each(|name| rustix::fs::lremovexattr(dir, name))?)
}

fn place_of(secrets: &Secrets) -> RelPath {
    secrets.git.as_ref().map(|git| git.facts.place.clone()).unwrap_or_default()
}
