//! Learns from inotify which paths of a workspace changed.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use portero_policy::RelPath;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// More changed paths than this are not kept apart.
const MOST_PATHS: usize = 20_000;

/// What changed in the workspace over some time.
#[derive(Clone, Debug, Default)]
pub struct Changed {
    /// Each stands for everything beneath it too.
    pub paths: BTreeSet<RelPath>,
    /// Folders of which only the mode or the owner may differ.
    pub folders: BTreeSet<RelPath>,
    /// The members of `paths` at which a directory was removed, moved away or replaced.
    pub lost_dirs: BTreeSet<RelPath>,
    /// Events were lost, so only the files' own times can tell.
    pub unknown: bool,
}

impl Changed {
    pub fn unknown() -> Self {
        Self { unknown: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.unknown && self.paths.is_empty() && self.folders.is_empty()
    }

    pub fn add(&mut self, more: &Self) {
        if self.unknown || more.unknown || self.paths.len() + more.paths.len() > MOST_PATHS {
            *self = Self::unknown();
        } else {
            self.paths.extend(more.paths.iter().cloned());
            self.folders.extend(more.folders.iter().cloned());
            self.lost_dirs.extend(more.lost_dirs.iter().cloned());
        }
    }

    /// Whether `path` or something beneath it changed.
    pub fn reaches_into(&self, path: &RelPath) -> bool {
        self.within(path).next().is_some()
    }

    /// The changed paths at or beneath `path`.
    pub fn within(&self, path: &RelPath) -> impl Iterator<Item = &RelPath> {
        self.paths.range::<RelPath, _>(path..).take_while(move |next| next.starts_with(path))
    }

    /// Whether a folder above `path` was made, removed or replaced.
    pub fn is_above(&self, path: &RelPath) -> bool {
        path.ancestors().skip(1).any(|above| self.paths.contains(above))
    }
}

pub struct Watch {
    pub events: Arc<OwnedFd>,
    folders: HashMap<i32, RelPath>,
    /// How many watches may be used.
    budget: usize,
    /// Every folder is watched. Once false it stays so, and the watches go back to the user's other programs.
    pub complete: bool,
}

impl Watch {
    pub fn new() -> Option<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let budget = std::env::var("PORTERO_MAX_WATCHES").ok().and_then(|most| most.parse().ok());
        Some(Self {
            events: events.into(),
            folders: HashMap::new(),
            budget: budget.unwrap_or(usize::MAX),
            complete: true,
        })
    }

    /// Gives up on watching if `dir` is on a file system that does not report all changes.
    pub fn require_local(&mut self, dir: &Path) {
        if portero_tree::disk::is_remote(dir) {
            self.give_up();
        }
    }

    pub fn add(&mut self, full: &Path, folder: &RelPath) {
        if !self.complete {
            return;
        }
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::DELETE_SELF;
        let content = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let manner = WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::EXCL_UNLINK;
        match inotify::add_watch(&self.events, full, names | content | manner) {
            Ok(watch) => drop(self.folders.insert(watch, folder.clone())),
            // The scan hides a folder that it cannot read.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NAMETOOLONG) => {}
            Err(_) => self.give_up(),
        }
        if self.folders.len() > self.budget {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        self.forget(&BTreeSet::from([RelPath::default()]));
        self.complete = false;
    }

    fn forget(&mut self, tops: &BTreeSet<RelPath>) {
        for (watch, _) in self.folders.extract_if(|_, dir| dir.ancestors().any(|above| tops.contains(above)))
        {
            let _ = inotify::remove_watch(&self.events, watch);
        }
    }

    /// Everything that has happened up to now.
    pub fn drain(&mut self) -> Changed {
        let mut changed = Changed::default();
        let mut moved_away = BTreeSet::new();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let events = self.events.clone();
        let mut reader = inotify::Reader::new(&events, &mut buffer);
        // A writer that never pauses must not hold the request up: what is queued now is enough.
        let mut queued = rustix::io::ioctl_fionread(&events).map_or(u64::MAX, |bytes| bytes / 16);
        while queued > 0 || !reader.is_buffer_empty() {
            queued = queued.saturating_sub(1);
            let event = match reader.next() {
                Ok(event) => event,
                Err(error) => {
                    changed.unknown |= error != Errno::AGAIN;
                    break;
                }
            };
            let flags = event.events();
            changed.unknown |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(folder) = self.folders.get(&event.wd()) else { continue };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let path = name.map_or_else(|| folder.clone(), |name| folder.child(name));
            if flags.contains(ReadFlags::IGNORED) {
                changed.unknown |= path.is_root();
                self.folders.remove(&event.wd());
            } else if flags.contains(ReadFlags::ISDIR)
                && flags.intersects(ReadFlags::ATTRIB | ReadFlags::MODIFY)
            {
                changed.folders.insert(path);
            } else if name.is_some() {
                if flags.contains(ReadFlags::ISDIR | ReadFlags::MOVED_FROM) {
                    moved_away.insert(path.clone());
                }
                if flags.contains(ReadFlags::ISDIR) && !flags.contains(ReadFlags::CREATE) {
                    changed.lost_dirs.insert(path.clone());
                }
                changed.paths.insert(path);
            }
        }
        if !moved_away.is_empty() {
            self.forget(&moved_away);
        }
        changed.unknown |= !self.complete;
        changed
    }
}
