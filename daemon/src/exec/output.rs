//! Carries a command's output to its caller, where the command may not have the caller's own pipes.
//!
//! A job that held one would keep its reader waiting for ever, and lent secrets have to be masked on the way. The
//! shim's pipes are its own, so a command gets those as they are, and a job's output is read from them once the shim is gone.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::{PIPE_BUF, SpliceFlags, splice};

use super::lend::Mask;

const CHUNK: usize = 64 << 10;
/// A job's log starts over at this size.
const LONGEST_LOG: u64 = 8 << 20;

pub struct Output {
    streams: Vec<Stream>,
    mask: Arc<Mask>,
    /// The writing ends of the pipes that the caller reads for now.
    callers: Vec<File>,
    log: Option<File>,
}

/// Who has the pipes that a request came with.
#[derive(Clone, Copy, PartialEq)]
pub enum Pipes {
    /// No process will hold them after the command.
    Brief,
    /// The caller made them for this request, and closes them after the reply.
    Relayed,
    /// Somebody may read them until their end.
    Shared,
}

struct Stream {
    reader: PipeReader,
    target: File,
    is_pipe: bool,
    /// Read, and not yet written.
    pending: Vec<u8>,
    /// Read, and perhaps the start of a secret.
    unmasked: Vec<u8>,
    is_blocked: bool,
    /// Once the command has ended, how much of what it wrote is still in the pipe.
    left: Option<usize>,
}

impl Output {
    /// Also gives the command's stdout and stderr.
    pub fn open(targets: [&OwnedFd; 2], mask: &Arc<Mask>, pipes: Pipes) -> io::Result<(Self, [OwnedFd; 2])> {
        let mut output = Self { streams: Vec::new(), mask: mask.clone(), callers: Vec::new(), log: None };
        let [out, err] = targets.map(|target| target.try_clone().map(File::from));
        let (out, err) = (out?, err?);
        let identity = |file: &File| file.metadata().map(|meta| (meta.dev(), meta.ino()));
        // One pipe for both keeps their order.
        let is_shared = identity(&out)? == identity(&err)? && out.metadata()?.file_type().is_fifo();
        let stdout = output.add(out, pipes)?;
        let stderr = if is_shared { stdout.try_clone()? } else { output.add(err, pipes)? };
        Ok((output, [stdout, stderr]))
    }

    fn add(&mut self, target: File, pipes: Pipes) -> io::Result<OwnedFd> {
        let kind = target.metadata()?.file_type();
        let can_block = pipes != Pipes::Brief && (kind.is_fifo() || kind.is_socket());
        if self.mask.is_empty() && !can_block {
            return Ok(target.into());
        } else if self.mask.is_empty() && pipes == Pipes::Relayed && kind.is_fifo() {
            self.callers.push(target.try_clone()?);
            return Ok(target.into());
        }
        let (reader, writer) = io::pipe()?;
        self.streams.push(Stream::new(reader, target)?);
        Ok(writer.into())
    }

    /// Takes over the pipes that the caller has closed, and says whether it has closed them all.
    pub fn take_over(&mut self) -> io::Result<bool> {
        let is_closed = |pipe: &mut File| {
            poll(&mut [PollFd::new(pipe, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
        };
        for pipe in self.callers.extract_if(.., is_closed) {
            let reader = OwnedFd::from(File::open(format!("/proc/self/fd/{}", pipe.as_raw_fd()))?);
            let log = self.log.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
            self.streams.push(Stream::new(reader.into(), log)?);
        }
        Ok(self.callers.is_empty())
    }

    /// What to wait for before the next [`Output::take_over`].
    pub fn callers(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        self.callers.iter().map(|pipe| (pipe.as_fd(), PollFlags::empty()))
    }

    /// What to wait for before the next [`Output::relay`].
    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        self.streams.iter().filter(|stream| !stream.is_done()).map(|stream| match stream.is_blocked {
            true => (stream.target.as_fd(), PollFlags::OUT),
            false => (stream.reader.as_fd(), PollFlags::IN),
        })
    }

    /// Moves what can be moved without waiting. A stream whose reader has left is closed, which ends its writer.
    pub fn relay(&mut self) {
        self.streams.retain_mut(|stream| stream.relay(&self.mask).unwrap_or(false));
    }

    /// The command has ended, so only what it has written by now is its caller's.
    pub fn note_end(&mut self) {
        for stream in &mut self.streams {
            stream.left = Some(stream.available());
        }
        self.relay();
    }

    pub fn is_delivered(&self) -> bool {
        self.streams.iter().all(Stream::is_done)
    }

    /// Lets go of the caller's pipes, and has the rest go into `log`.
    pub fn divert(&mut self, log: &File) -> io::Result<()> {
        for stream in &mut self.streams {
            stream.target = log.try_clone()?;
            stream.is_pipe = false;
            stream.left = None;
        }
        self.log = Some(log.try_clone()?);
        Ok(())
    }

    /// The same as [`Output::relay`] for a job, which a full disk must not end.
    pub fn relay_to_log(&mut self) {
        self.streams.retain_mut(|stream| {
            if stream.target.metadata().is_ok_and(|meta| meta.len() > LONGEST_LOG) {
                let _ = stream.target.set_len(0);
            }
            stream.relay(&self.mask).inspect_err(|_| stream.pending.clear()).unwrap_or(true)
        });
    }
}

impl Stream {
    fn new(reader: PipeReader, target: File) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        let is_pipe = target.metadata()?.file_type().is_fifo();
        Ok(Self {
            reader,
            target,
            is_pipe,
            pending: Vec::new(),
            unmasked: Vec::new(),
            is_blocked: false,
            left: None,
        })
    }

    fn available(&self) -> usize {
        rustix::io::ioctl_fionread(&self.reader).unwrap_or(0) as usize
    }

    fn is_done(&self) -> bool {
        self.left == Some(0) && self.pending.is_empty()
    }

    /// False once the pipe has ended and all is written.
    fn relay(&mut self, mask: &Mask) -> io::Result<bool> {
        let mut is_open = true;
        self.is_blocked = false;
        if self.pending.is_empty() {
            let most = self.left.unwrap_or(usize::MAX).min(CHUNK);
            // Each splice takes one of the target's 16 slots, however short, where short writes share one.
            let moved = if self.is_pipe && mask.is_empty() && self.available().min(most) > PIPE_BUF {
                let spliced = splice(&self.reader, None, &self.target, None, most, SpliceFlags::NONBLOCK);
                self.is_blocked = spliced == Err(Errno::AGAIN);
                if self.is_blocked { 0 } else { spliced? }
            } else {
                let before = self.unmasked.len();
                let ended = (&self.reader).take(most as u64).read_to_end(&mut self.unmasked).is_ok();
                let moved = self.unmasked.len() - before;
                is_open = !(ended && moved < most);
                let (masked, rest) = mask.split(&self.unmasked, !is_open || self.left == Some(moved));
                (self.pending, self.unmasked) = (masked, rest.to_vec());
                moved
            };
            self.left = self.left.map(|left| left - moved);
        }
        let mut rest = &self.pending[..];
        while !rest.is_empty() && has_room(&self.target)? {
            match (&self.target).write(&rest[..rest.len().min(PIPE_BUF)]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                written => rest = &rest[written?..],
            }
        }
        self.pending = rest.to_vec();
        self.is_blocked |= !self.pending.is_empty();
        Ok(is_open || !self.pending.is_empty())
    }
}

/// Whether a write of up to `PIPE_BUF` bytes would not wait. The caller's descriptors cannot be made non-blocking.
fn has_room(target: &File) -> io::Result<bool> {
    Ok(poll(&mut [PollFd::new(target, PollFlags::OUT)], Some(&Timespec::default()))? > 0)
}
