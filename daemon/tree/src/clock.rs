//! Time, as records and as file systems keep it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds since 1970.
pub type FileTime = i64;

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

fn read(clock: ClockId) -> FileTime {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// No file that changes from now on gets an earlier time than this.
pub fn file_time() -> FileTime {
    read(ClockId::RealtimeCoarse)
}

/// No file that changed before now has a later time than this.
pub fn exact_time() -> FileTime {
    read(ClockId::Realtime)
}

/// Waits for the file clock's next tick, a few milliseconds at most. Whatever changed before this call
/// has an earlier time than the result, and whatever changes after it has not.
pub fn next_tick() -> FileTime {
    let now = exact_time();
    for _ in 0..100 {
        if file_time() > now {
            break;
        }
        std::thread::sleep(Duration::from_micros(300));
    }
    file_time()
}

/// When anything about the file last changed. No program can set this back.
pub fn changed_at(meta: &Metadata) -> FileTime {
    meta.ctime() * 1_000_000_000 + meta.ctime_nsec()
}

/// When the file's content, or a directory's list of names, was last written.
pub fn modified_at(meta: &Metadata) -> FileTime {
    meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec())
}
