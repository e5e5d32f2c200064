//! Compares a tree with what is remembered of it. Requests wait for this, so large trees are shared among threads.

use std::fs::{self, Metadata, ReadDir};
use std::path::Path;
use std::sync::Mutex;
use std::{io, mem, panic, thread};

use portero_policy::RelPath;
use portero_tree::disk::{self, Unlocked};
use portero_tree::{Root, lock};

use super::stamps::{Stamps, content_stamp, stamp};

const DIRS_PER_THREAD: usize = 16;
const MOST_THREADS: usize = 8;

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

/// Looks at one directory's listing, and adds to a list of findings.
type Visit<'a, T> = &'a (dyn Fn(&RelPath, ReadDir, &mut Stamps, &mut Vec<T>) -> io::Result<()> + Sync);

/// What differs in the copy `dir` from `entries`, which are brought up to date.
pub fn compare(dir: &Path, entries: &mut Stamps, unlocked: &mut Unlocked) -> io::Result<Vec<Touch>> {
    unlocked.add(dir, &dir.metadata()?)?;
    let unlocked = Mutex::new(unlocked);
    let mut touched = visit_dirs(dir, entries, &|path, listing, entries, touched| {
        compare_dir((path, &dir.join(path)), listing, entries, &unlocked, touched)
    })?;
    touched.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(touched)
}

/// The files of `workspace` that are other versions than were copied.
pub fn outdated(workspace: &Path, entries: &mut Stamps) -> io::Result<Vec<RelPath>> {
    visit_dirs(workspace, entries, &|dir, listing, entries, outdated| {
        for one in listing {
            let (one, name) = one.map(|one| (one.metadata(), one.file_name()))?;
            // A private git directory's files have no base, and are not copied from here.
            let copied = entries.get(name.as_os_str()).filter(|entry| entry.base != 0);
            let has_changed = copied.is_some_and(|entry| !one.is_ok_and(|meta| stamp(&meta) == entry.source));
            outdated.extend(has_changed.then(|| dir.child(name)));
        }
        Ok(())
    })
}

/// Visits the directories in `entries` that `top` has, each after the one above it. A job may be at work there, so
/// they are opened without following a symlink.
fn visit_dirs<T: Send>(top: &Path, entries: &mut Stamps, visit: Visit<'_, T>) -> io::Result<Vec<T>> {
    let root = Root::open(top)?;
    let (mut all, mut level) = (Vec::new(), vec![(RelPath::default(), entries)]);
    while !level.is_empty() {
        let threads = match level.len() / DIRS_PER_THREAD {
            0 | 1 => 1,
            useful => thread::available_parallelism().map_or(1, usize::from).min(useful).min(MOST_THREADS),
        };
        let waiting = Mutex::new(mem::take(&mut level));
        let work = || -> io::Result<_> {
            let (mut found, mut deeper) = (Vec::new(), Vec::new());
            for (dir, entries) in std::iter::from_fn(|| lock(&waiting).pop()) {
                match root.subdir(&dir).and_then(|open| fs::read_dir(open.path())) {
                    Err(error) if disk::is_absent(&error) => continue,
                    listing => visit(&dir, listing?, entries, &mut found)?,
                }
                let dirs = entries
                    .iter_mut()
                    .filter_map(|(name, entry)| Some((name, entry.children.as_deref_mut()?)));
                deeper.extend(dirs.map(|(name, children)| (dir.child(name), children)));
            }
            Ok((found, deeper))
        };
        let shares: io::Result<Vec<_>> = thread::scope(|scope| {
            let others =
                Vec::from_iter((1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)));
            let own = work();
            let others = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            others.chain([own]).collect()
        });
        for (mut found, mut deeper) in shares? {
            all.append(&mut found);
            level.append(&mut deeper);
        }
    }
    Ok(all)
}

fn compare_dir(
    (dir, full): (&RelPath, &Path),
    listing: ReadDir,
    entries: &mut Stamps,
    unlocked: &Mutex<&mut Unlocked>,
    touched: &mut Vec<Touch>,
) -> io::Result<()> {
    let mut listed = 0;
    for one in listing {
        let one = one?;
        let (name, meta) = match one.metadata() {
            Err(error) if disk::is_absent(&error) => continue,
            other => (one.file_name(), other?),
        };
        listed += 1;
        let entry = match entries.get_mut(name.as_os_str()) {
            Some(entry) => entry,
            None => entries.entry(name.as_os_str().into()).or_default(),
        };
        let is_touched = entry.own != stamp(&meta);
        if is_touched || meta.is_dir() {
            lock(unlocked).add(&full.join(&name), &meta)?;
        }
        entry.children = meta.is_dir().then(|| entry.children.take().unwrap_or_default());
        if is_touched {
            let (is_new, base) = (entry.own == 0, mem::take(&mut entry.base));
            (entry.source, entry.own) = (0, stamp(&meta));
            touched.push(Touch { path: dir.child(&name), meta: Some(meta), is_new, base });
        }
    }
    if listed != entries.len() {
        let gone = entries.extract_if(|name, _| full.join(&**name).symlink_metadata().is_err());
        touched
            .extend(gone.map(|(name, entry)| Touch { base: entry.base, ..Touch::deletion(dir.child(name)) }));
    }
    Ok(())
}
