//! When each runtime last called the gate: the time of an empty file, so that noting it takes one system call.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use crate::connect;

fn file_named(name: &str) -> Option<PathBuf> {
    Some(connect::home().ok()?.state.join("agents").join(name))
}

/// No call depends on this, so a failure only leaves `doctor` with an older time.
pub fn note(runtime: &str) {
    const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    if let Some(file) = file_named(&format!("{runtime}.seen"))
        && utimensat(CWD, &file, &Timestamps { last_access: NOW, last_modification: NOW }, AtFlags::empty())
            .is_err()
    {
        let _ = create(&file, "");
    }
}

pub fn last(runtime: &str) -> Option<SystemTime> {
    file_named(&format!("{runtime}.seen"))?.metadata().ok()?.modified().ok()
}

/// When `program` was first found at `version`. Its own file's time would not show an upgrade behind a wrapper.
pub fn since(program: &str, version: &str) -> SystemTime {
    let noted = || {
        let file = file_named(&format!("{program}.version"))?;
        if fs::read_to_string(&file).ok().as_deref() != Some(version) {
            create(&file, version).ok()?;
        }
        file.metadata().ok()?.modified().ok()
    };
    noted().unwrap_or_else(SystemTime::now)
}

fn create(file: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(file.with_file_name(""))?;
    fs::write(file, text)
}
