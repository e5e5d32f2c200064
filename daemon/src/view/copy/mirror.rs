//! One copy of the workspace. Only what changed is brought over.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::RelPath;
use portero_tree::clock::{self, FileTime, changed_at};
use portero_tree::disk::{self, Unlocked, make_parents};
use portero_tree::{Next, Root, Scratch, ScratchDir, is_staging_name, walk};

use super::relocate::Relocation;
use crate::view::kept::{Kept, has_changed_since};
use crate::workspace::{Changed, Feed, Secrets, Workspace};

type Stamps = HashMap<Box<OsStr>, FileStamps>;

/// One path of the copy, as it was last seen.
#[derive(Default)]
struct FileStamps {
    /// The stamp of the workspace's file that it equals; 0 if there is none.
    source: u64,
    /// The content stamp of the workspace's file that it was copied from; 0 if there is none.
    base: u32,
    own: u64,
    children: Option<Box<Stamps>>,
}

fn stamp(meta: &Metadata) -> u64 {
    let content = (!meta.is_dir()).then(|| (meta.len(), meta.mtime(), meta.mtime_nsec(), changed_at(meta)));
    BuildHasherDefault::<DefaultHasher>::new().hash_one((meta.ino(), meta.mode(), content)) | 1
}

/// Leaves out the change time, which a new name or mode of the file changes too.
fn content_stamp(meta: &Metadata) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        meta.ino(),
        meta.len(),
        meta.mtime(),
        meta.mtime_nsec(),
    )) as u32
        | 1
}

/// What a command did to one path. In a list, a directory precedes its contents.
pub struct Touch {
    pub path: RelPath,
    /// `None` is a deletion.
    pub meta: Option<Metadata>,
    pub is_new: bool,
    base: u32,
}

impl Touch {
    pub fn deletion(path: RelPath) -> Self {
        Self { path, meta: None, is_new: false, base: 0 }
    }

    /// Whether the workspace's file is another version than the copy had. An edit through a name outside the
    /// workspace raises no event, so the copy can miss it.
    pub fn was_outdated(&self, workspace: &Root) -> bool {
        self.base != 0
            && matches!(workspace.lstat(&self.path), Ok(Some((_, meta))) if content_stamp(&meta) != self.base)
    }
}

pub struct Mirror {
    pub holder: Arc<Scratch>,
    pub dir: PathBuf,
    /// Stands for the top of the work tree, which may lie above the workspace.
    pub top: PathBuf,
    source: PathBuf,
    /// Commands use it at its own path.
    in_place: bool,
    entries: Stamps,
    feed: Feed,
    secrets: Arc<Secrets>,
    scratch: ScratchDir,
}

impl Mirror {
    /// An empty one, which the first `sync` fills.
    pub fn new(
        workspace: &Workspace,
        secrets: &Secrets,
        scratch: &ScratchDir,
        in_place: bool,
    ) -> io::Result<Self> {
        let holder = scratch.make_dir()?;
        let place = secrets.git.as_ref().map(|git| git.facts.place.clone()).unwrap_or_default();
        let name = workspace.root.ancestors().nth(place.iter().count()).and_then(Path::file_name);
        let top = holder.join(name.unwrap_or("top".as_ref()));
        let dir = top.iter().chain(&*place).collect();
        fs::create_dir_all(&dir)?;
        let (holder, source, feed) = (holder.into(), workspace.root.clone(), workspace.subscribe());
        feed.add(&Changed::unknown());
        let (entries, secrets, scratch) = (Stamps::new(), Arc::default(), scratch.clone());
        Ok(Self { holder, dir, top, source, in_place, entries, feed, secrets, scratch })
    }

    /// Has the next `sync` compare everything.
    pub fn reset(&self) {
        self.feed.add(&Changed::unknown());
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

    /// Makes the copy equal the workspace without its secrets, except where `kept` holds.
    pub fn sync(
        &mut self,
        secrets: &Arc<Secrets>,
        kept: &Kept,
        mut redo: BTreeSet<RelPath>,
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
        let mut sync = Sync {
            copy: &self.dir,
            source: &self.source,
            in_place: self.in_place,
            secrets,
            kept,
            scratch: &self.scratch,
            wrote: false,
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
        if sync.wrote {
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
                    let _ = copy_entry(original, &twin, meta, relocation.as_ref());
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
        }
        Ok(())
    }

    /// What differs from the last look.
    pub fn touched(&mut self, unlocked: &mut Unlocked) -> io::Result<Vec<Touch>> {
        let mut touched = Vec::new();
        unlocked.add(&self.dir, &self.dir.metadata()?)?;
        let top = (&*self.dir, &Root::open(&self.dir)?);
        compare(top, &RelPath::default(), &mut self.entries, unlocked, &mut touched)?;
        if !touched.is_empty() {
            clock::next_tick();
        }
        Ok(touched)
    }
}

fn find<'a>(entries: &'a mut Stamps, path: &Path) -> Option<&'a mut FileStamps> {
    let mut names = path.iter();
    let first = entries.get_mut(names.next()?);
    names.fold(first, |entry, name| entry?.children.as_mut()?.get_mut(name))
}

/// A job may be at work in the copy, so directories are opened without following a symlink.
fn compare(
    top @ (dir, root): (&Path, &Root),
    folder: &RelPath,
    entries: &mut Stamps,
    unlocked: &mut Unlocked,
    touched: &mut Vec<Touch>,
) -> io::Result<()> {
    let full = dir.join(folder);
    let mut listed = 0;
    let listing = match root.subdir(folder).and_then(|open| fs::read_dir(open.path())) {
        Err(error) if disk::is_absent(&error) => return Ok(()),
        other => other?,
    };
    for found in listing {
        let found = found?;
        let (name, meta) = match found.metadata() {
            Err(error) if disk::is_absent(&error) => continue,
            other => (found.file_name(), other?),
        };
        listed += 1;
        let entry = match entries.get_mut(name.as_os_str()) {
            Some(entry) => entry,
            None => entries.entry(name.as_os_str().into()).or_default(),
        };
        if entry.own != stamp(&meta) {
            touched.push(Touch {
                path: folder.child(&name),
                meta: Some(meta.clone()),
                is_new: entry.own == 0,
                base: std::mem::take(&mut entry.base),
            });
            (entry.source, entry.own) = (0, stamp(&meta));
            unlocked.add(&full.join(&name), &meta)?;
        }
        if meta.is_dir() {
            unlocked.add(&full.join(&name), &meta)?;
            compare(top, &folder.child(&name), entry.children.get_or_insert_default(), unlocked, touched)?;
        } else {
            entry.children = None;
        }
    }
    if listed != entries.len() {
        let gone = entries.extract_if(|name, _| full.join(&**name).symlink_metadata().is_err());
        touched.extend(gone.map(|(name, entry)| Touch {
            path: folder.child(name),
            meta: None,
            is_new: false,
            base: entry.base,
        }));
    }
    Ok(())
}

struct Sync<'a> {
    copy: &'a Path,
    source: &'a Path,
    in_place: bool,
    secrets: &'a Secrets,
    kept: &'a Kept,
    scratch: &'a ScratchDir,
    wrote: bool,
}

impl Sync<'_> {
    /// Brings over `path`, or the first folder above it that the copy lacks.
    fn path(&mut self, path: &RelPath, mut entries: &mut Stamps) -> io::Result<()> {
        let mut unlocked = Unlocked::default();
        for step in path.descent() {
            if step == *path || entries.get(step.name()).is_none_or(|entry| entry.children.is_none()) {
                return self.entry(&step, entries);
            }
            let at = self.copy.join(&step);
            unlocked.add(&at, &at.symlink_metadata()?)?;
            entries = entries.entry(step.name().into()).or_default().children.get_or_insert_default();
        }
        Ok(())
    }

    /// Where the view's version of `path` is, if it has one that is no stand-in.
    fn source_of(&self, path: &RelPath) -> Option<PathBuf> {
        match self.secrets.git_top(path) {
            _ if self.secrets.hides(path) || is_staging_name(path.name()) => None,
            Some(_) => Some(self.secrets.git.as_ref()?.dir.join(path)),
            None => Some(self.source.join(path)),
        }
    }

    fn folder(&mut self, folder: &RelPath, entries: &mut Stamps) -> io::Result<()> {
        let listed = self.source_of(folder).into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut names: BTreeSet<Box<OsStr>> = listed.map(|entry| entry.file_name().into()).collect();
        names.extend(entries.keys().cloned());
        names.iter().try_for_each(|name| self.entry(&folder.child(name), entries))
    }

    fn entry(&mut self, path: &RelPath, entries: &mut Stamps) -> io::Result<()> {
        if self.kept.holds(path) {
            return Ok(());
        }
        if let Some(stand_in) = self.secrets.stand_ins().get(path) {
            return self.stand_in(path, &stand_in.content, entries);
        }
        let (from, to) = (self.source_of(path).unwrap_or_default(), self.copy.join(path));
        let meta =
            from.symlink_metadata().ok().filter(|meta| meta.is_dir() || meta.is_file() || meta.is_symlink());
        let is_folder = meta.as_ref().is_some_and(Metadata::is_dir);
        // A git layer's file never changes, though each later layer gives it a new name and so a new change time.
        let is_git = self.secrets.git_top(path).is_some();
        let source_stamp = |meta: &Metadata| if is_git { content_stamp(meta).into() } else { stamp(meta) };
        let mut entry = entries.remove(path.name()).unwrap_or_default();
        if !is_folder && meta.as_ref().is_some_and(|meta| entry.source == source_stamp(meta)) {
            entries.insert(path.name().into(), entry);
            return Ok(());
        }
        if entry.own != 0 && !(is_folder && entry.children.is_some()) {
            self.scratch.discard(&to)?;
            entry = FileStamps::default();
        }
        let Some(meta) = meta else { return Ok(()) };
        if is_folder {
            if entry.own == 0 { fs::create_dir(&to) } else { disk::set_mode(&to, 0o700) }?;
            self.folder(path, entry.children.get_or_insert_default())?;
            disk::imitate(&to, &meta)?;
        } else {
            // A file written within this tick could change again and keep its stamp.
            entry.source =
                if is_git || changed_at(&meta) < clock::file_time() { source_stamp(&meta) } else { 0 };
            entry.base = if meta.is_file() && !is_git { content_stamp(&meta) } else { 0 };
            self.wrote = true;
            let relocation = self.in_place.then_some(Relocation { workspace: self.source, copy: self.copy });
            match copy_entry(&from, &to, &meta, relocation.as_ref()) {
                Err(error) if disk::is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
                    return disk::remove(&to);
                }
                other => other?,
            }
        }
        entry.own = stamp(&to.symlink_metadata()?);
        entries.insert(path.name().into(), entry);
        Ok(())
    }

    fn stand_in(&mut self, path: &RelPath, content: &[u8], entries: &mut Stamps) -> io::Result<()> {
        let (to, source) =
            (self.copy.join(path), BuildHasherDefault::<DefaultHasher>::new().hash_one(content) | 1);
        if entries.get(path.name()).is_none_or(|entry| entry.source != source) {
            self.scratch.discard(&to).and_then(|()| fs::write(&to, content))?;
            self.wrote = true;
            let own = stamp(&to.symlink_metadata()?);
            entries.insert(path.name().into(), FileStamps { source, own, ..FileStamps::default() });
        }
        Ok(())
    }
}

/// Copies a link, or a file with its mode and its time, by reflink where the file system has them.
fn copy_entry(
    from: &Path,
    to: &Path,
    meta: &Metadata,
    relocation: Option<&Relocation<'_>>,
) -> io::Result<()> {
    if meta.is_symlink() {
        let target = fs::read_link(from)?;
        return symlink(relocation.map_or(target.clone(), |relocation| relocation.link(target)), to);
    }
    let (mut source, mut target) = (disk::open_regular(from)?, File::create_new(to)?);
    match relocation.map(|relocation| relocation.content(from, meta)).transpose()?.flatten() {
        Some(content) => target.write_all(&content)?,
        // Between files this is copy_file_range, which shares the blocks where it can.
        None => _ = io::copy(&mut source, &mut target)?,
    }
    target.set_times(FileTimes::new().set_modified(meta.modified()?))?;
    disk::imitate(to, meta)
}
