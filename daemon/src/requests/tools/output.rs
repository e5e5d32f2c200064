//! The caller's stdout, shared by the threads of a search.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use portero_policy::{RelPath, visible};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use portero_tree::lock;

use crate::cancel::Cancel;

/// Results are sorted by path. Past this size they go out in sorted batches, to bound memory.
pub const BATCH: usize = 4 << 20;
const MAX_NOTES: usize = 10;

/// A pipe that has any room takes this much without making its writer wait.
const PIPE_BUF: usize = 4096;

/// Waits for a slow reader, also on a non-blocking descriptor, but no longer than the request lasts.
pub struct BlockingWriter {
    file: File,
    /// A regular file never makes its writer wait for a reader.
    is_regular: bool,
    cancel: Cancel,
}

impl BlockingWriter {
    pub fn new(file: File, cancel: &Cancel) -> Self {
        Self { is_regular: file.metadata().is_ok_and(|meta| meta.is_file()), file, cancel: cancel.clone() }
    }
}

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        while !self.is_regular {
            if poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&TICK))? == 0
                || self.cancel.is_stopping()
            {
                self.cancel.check()?;
                continue;
            }
            match self.file.write(&bytes[..bytes.len().min(PIPE_BUF)]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return written,
            }
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Output(Mutex<State>);

struct State {
    file: BlockingWriter,
    waiting: Vec<(RelPath, Vec<u8>)>,
    size: usize,
    any: bool,
    notes: Vec<String>,
    failure: Option<io::Error>,
}

impl Output {
    pub fn new(file: BlockingWriter) -> Self {
        Self(Mutex::new(State { file, waiting: vec![], size: 0, any: false, notes: vec![], failure: None }))
    }

    /// Adds whole lines about one file. False once nobody reads any more.
    pub fn add(&self, path: &RelPath, lines: Vec<u8>) -> bool {
        let mut state = lock(&self.0);
        state.any = true;
        state.size += lines.len() + path.as_bytes().len() + size_of::<(RelPath, Vec<u8>)>();
        state.waiting.push((path.clone(), lines));
        if state.size > BATCH {
            state.flush();
        }
        state.failure.is_none()
    }

    pub fn note(&self, path: &RelPath, error: &io::Error) {
        let mut state = lock(&self.0);
        if state.notes.len() < MAX_NOTES && !portero_tree::disk::is_absent(error) {
            state.notes.push(format!("{path} was skipped: {error}"));
        }
    }

    /// Whether anything was found, and the notes for stderr.
    pub fn finish(self) -> io::Result<(bool, Vec<String>)> {
        let mut state = lock(&self.0);
        state.flush();
        state.failure.take().map_or(Ok((state.any, std::mem::take(&mut state.notes))), Err)
    }
}

impl State {
    fn flush(&mut self) {
        self.waiting.sort_by(|a, b| a.0.as_bytes().cmp(b.0.as_bytes()));
        let mut writer = io::BufWriter::with_capacity(64 << 10, &mut self.file);
        let written = self.waiting.drain(..).try_for_each(|(_, lines)| writer.write_all(&lines));
        self.failure = self.failure.take().or(written.and_then(|()| writer.flush()).err());
        self.size = 0;
    }
}

/// `path`, which lies beneath `start`, as a caller who spelled `start` as `given` would write it.
pub fn shown(given: &Path, start: &RelPath, path: &RelPath) -> Vec<u8> {
    let rest = path.strip_prefix(start).unwrap_or(path);
    let whole = match given.as_os_str().as_bytes() {
        _ if rest.as_os_str().is_empty() => given.to_owned(),
        b"" | b"." | b"./" => rest.to_owned(),
        _ => given.join(rest),
    };
    let bytes = whole.as_os_str().as_bytes();
    // A name must not be able to pass for another line of results.
    if bytes.iter().any(u8::is_ascii_control) {
        visible(&whole.to_string_lossy()).into_bytes()
    } else {
        bytes.to_vec()
    }
}
