//! Notices a command's write that a push has overwritten.
//!
//! A lease keeps the command from a file only during the write, not from the check that it has left that alone. But the
//! view's own events show afterwards whether anybody else was there, and the command is then held as a conflict.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;

use portero_policy::RelPath;
use portero_sandbox::is_lease_refused;
use portero_tree::{Root, lock};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::marks::Marks;
use super::push::{Push, Source};

const COUNTED: WatchFlags = WatchFlags::CLOSE_WRITE.union(WatchFlags::MOVE).union(WatchFlags::DELETE);

impl Push<'_> {
    /// Runs `write`, which closes, renames over or deletes the file at `path` `steps` times, unless the command is
    /// at work on that file.
    pub(super) fn guarded(
        &mut self,
        path: &RelPath,
        steps: usize,
        write: impl FnOnce(&mut Marks) -> io::Result<()>,
    ) -> io::Result<()> {
        let (target, live) = (self.target, &mut *self.live);
        if !self.is_running {
            return write(&mut live.marks);
        }
        let old = handle(target.view, path);
        let is_in_use = || old.as_ref().is_some_and(is_open_for_writing);
        if live.is_job || matches!(self.source, Source::Parcel(_)) {
            if !is_in_use() {
                live.diverged.remove(path);
                return write(&mut live.marks);
            } else if live.is_job && matches!(self.source, Source::Parcel(_)) {
                live.diverged.insert(path.clone());
            }
            return Err(io::ErrorKind::ResourceBusy.into());
        }

        let workspace = live.workspace.clone();
        let mut events = lock(&workspace.view_events);
        let events = match &mut *events {
            Some(events) => events,
            none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        // The push's change of the file's times parts two events that would be merged.
        let watched = COUNTED | WatchFlags::ATTRIB | WatchFlags::MODIFY;
        let watch = inotify::add_watch(&*events, target.view.locate(path)?.parent.path(), watched)?;
        let is_free = !is_in_use() && !target.is_commands(&live.marks, path).unwrap_or(true);
        let outcome = if is_free { write(&mut live.marks) } else { Err(io::ErrorKind::ResourceBusy.into()) };
        let is_open = is_in_use() || handle(target.view, path).as_ref().is_some_and(is_open_for_writing);
        let _ = inotify::remove_watch(&*events, watch);
        let is_shared = count(events, watch, path) > if outcome.is_ok() { steps } else { 0 };
        if is_free && (is_open || is_shared) {
            live.overwritten.insert(path.clone());
        }
        outcome
    }
}

/// Names the regular file at `path`, also once it is replaced, and does not count as having it open.
fn handle(view: &Root, path: &RelPath) -> Option<File> {
    let flags = (OFlags::PATH | OFlags::NOFOLLOW).bits() as i32;
    let file =
        File::options().read(true).custom_flags(flags).open(view.locate(path).ok()?.path.as_path()).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

fn is_open_for_writing(handle: &File) -> bool {
    File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).is_ok_and(|file| is_lease_refused(&file))
}

/// Empties the queue.
fn count(events: &OwnedFd, watch: i32, path: &RelPath) -> usize {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut reader, mut count) = (inotify::Reader::new(events, &mut buffer), 0);
    while let Ok(event) = reader.next() {
        let is_named = event.file_name().is_some_and(|name| name.to_bytes() == path.name().as_bytes());
        let is_counted = event.events().intersects(ReadFlags::from_bits_retain(COUNTED.bits()));
        count += usize::from(event.wd() == watch && is_named && is_counted);
    }
    count
}
