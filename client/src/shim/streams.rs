//! The command's standard streams, and the signals meant for it.
//!
//! An unnamed pipe on stdin is handed over as it is. Anything else is relayed through a pipe: a descriptor of a real
//! file or terminal would let the command change the file's mode, or type into the terminal, and a job that held the
//! caller's output pipe would keep its reader waiting.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use portero_protocol::{Connection, Reply, Request, WireError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::stdio;

const CHUNK: usize = 64 << 10;
/// How much of the end of stderr is kept.
const TAIL: usize = 16 << 10;

pub struct Streams {
    input: Option<Input>,
    outputs: Vec<Output>,
    signals: Option<SignalFd>,
    /// Why some output did not reach its target.
    lost: Option<Errno>,
    errors: Vec<u8>,
}

/// Our stdin, on its way into the command's pipe.
struct Input {
    /// `None` once stdin has ended.
    writer: Option<OwnedFd>,
    /// Tells how much the command left unread.
    reader: OwnedFd,
    pending: Vec<u8>,
}

/// One of the command's pipes, on its way to our stdout or stderr.
struct Output {
    reader: OwnedFd,
    target: OwnedFd,
    /// Read, and not yet taken by the target.
    pending: Vec<u8>,
    carries_errors: bool,
}

fn can_hand_over(stat: &Stat) -> bool {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Fifo => stat.st_dev == anonymous_pipe_device(),
        _ => false,
    }
}

/// The device of unnamed pipes. A named one is a file outside the sandbox like any other.
fn anonymous_pipe_device() -> u64 {
    static DEVICE: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    *DEVICE.get_or_init(|| {
        let stat = pipe_with(PipeFlags::CLOEXEC).and_then(|(reader, _)| rustix::fs::fstat(reader));
        stat.map_or(u64::MAX, |stat| stat.st_dev)
    })
}

impl Streams {
    /// Also gives the command's stdin, stdout and stderr.
    pub fn open() -> io::Result<(Self, [OwnedFd; 3])> {
        let mut streams =
            Self { input: None, outputs: Vec::new(), signals: None, lost: None, errors: Vec::new() };
        let stdin = if can_hand_over(&rustix::fs::fstat(stdio::stdin())?) {
            stdio::stdin().try_clone_to_owned()?
        } else {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
            rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
            let input = Input { writer: Some(writer), reader: reader.try_clone()?, pending: Vec::new() };
            streams.input = Some(input);
            reader
        };
        let (out, err) = (rustix::fs::fstat(stdio::stdout())?, rustix::fs::fstat(stdio::stderr())?);
        // One pipe for both keeps their order.
        let shared = (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino);
        let stdout = streams.relay_to(stdio::stdout(), shared)?;
        let stderr = if shared { stdout.try_clone()? } else { streams.relay_to(stdio::stderr(), true)? };
        Ok((streams, [stdin, stdout, stderr]))
    }

    fn relay_to(&mut self, target: BorrowedFd<'static>, carries_errors: bool) -> io::Result<OwnedFd> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        // A reader that has stalled must not keep signals from being passed on. Only a descriptor of our own for its
        // pipe can be made non-blocking.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let reopen =
            || rustix::fs::open(format!("/proc/self/fd/{}", target.as_raw_fd()), flags, Mode::empty()).ok();
        let is_writable = rustix::fs::fcntl_getfl(target)? & OFlags::RWMODE != OFlags::RDONLY;
        let own = (is_writable && can_hand_over(&rustix::fs::fstat(target)?)).then(reopen).flatten();
        let target = own.map_or_else(|| target.try_clone_to_owned(), Ok)?;
        self.outputs.push(Output { reader, target, pending: Vec::new(), carries_errors });
        Ok(writer)
    }

    /// Relays the streams and passes on signals until the daemon says something.
    pub fn next_reply(&mut self, connection: &mut Connection) -> Result<Reply, WireError> {
        let signals = match self.signals.take() {
            Some(signals) => signals,
            None => catch_signals()?,
        };
        while !connection.has_line() {
            let mut watched =
                vec![PollFd::new(connection, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
            watched.extend(self.outputs.iter().map(Output::interest));
            watched.extend(self.input.as_ref().and_then(Input::interest));
            match poll(&mut watched, None) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
            let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
            let mut streams_ready = ready[2..].iter().copied();
            self.outputs.retain_mut(|output| {
                streams_ready.next() != Some(true)
                    || output.relay(&mut self.errors).map_err(|error| self.lost = Some(error)).is_ok()
            });
            if let (Some(true), Some(input)) = (streams_ready.next(), &mut self.input) {
                input.relay();
            }
            if ready[0] {
                break;
            }
            if ready[1]
                && let Ok(Some(signal)) = signals.read_signal()
            {
                connection.send(&Request::Signal { number: signal.ssi_signo as i32 }, &[])?;
            }
        }
        self.signals = Some(signals);
        connection.receive()
    }

    /// Passes on the last output, and gives a seekable stdin back what the command did not read.
    /// Gives the end of stderr, and a failure if output was lost, unless its reader had left. The output of a command
    /// that `was_cut` short is not worth waiting for.
    pub fn finish(mut self, was_cut: bool) -> (Vec<u8>, io::Result<()>) {
        let patience = was_cut.then_some(Timespec { tv_sec: 1, tv_nsec: 0 });
        for output in &mut self.outputs {
            while let Ok(size) = output.relay(&mut self.errors).map_err(|error| self.lost = Some(error)) {
                let is_over = match output.pending.is_empty() {
                    true => size == 0,
                    false => poll(&mut [output.interest()], patience.as_ref()) == Ok(0),
                };
                if is_over {
                    break;
                }
            }
        }
        if let Some(input) = self.input {
            let unread = rustix::io::ioctl_fionread(&input.reader).unwrap_or(0) + input.pending.len() as u64;
            if unread > 0 {
                let _ = rustix::fs::seek(stdio::stdin(), SeekFrom::Current(-(unread as i64)));
            }
        }
        let lost = self.lost.filter(|error| ![Errno::PIPE, Errno::CONNRESET].contains(error));
        (self.errors, lost.map_or(Ok(()), |error| Err(error.into())))
    }
}

/// The signals that a command may want to handle. Any other that ends the shim ends it too.
fn passed_signals() -> SigSet {
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT].into_iter().collect()
}

/// From now on they wait to be passed on. This must come before the command can start.
pub fn hold_signals() {
    let _ = passed_signals().thread_block();
}

fn catch_signals() -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(&passed_signals(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

impl Input {
    fn interest(&self) -> Option<PollFd<'_>> {
        let writer = self.writer.as_ref()?;
        Some(if self.pending.is_empty() {
            PollFd::from_borrowed_fd(stdio::stdin(), PollFlags::IN)
        } else {
            PollFd::from_borrowed_fd(writer.as_fd(), PollFlags::OUT)
        })
    }

    fn relay(&mut self) {
        let Some(writer) = &self.writer else { return };
        if !self.pending.is_empty() {
            let sent = rustix::io::write(writer, &self.pending).unwrap_or(0);
            self.pending.drain(..sent);
            return;
        }
        // Reading a terminal from the background would stop this process.
        let in_background = rustix::termios::tcgetpgrp(stdio::stdin())
            .is_ok_and(|foreground| foreground != rustix::process::getpgrp());
        self.pending.reserve(CHUNK);
        let read = if in_background {
            Ok(0)
        } else {
            rustix::io::read(stdio::stdin(), rustix::buffer::spare_capacity(&mut self.pending))
        };
        if !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR)) {
            self.writer = None;
        }
    }
}

impl Output {
    fn interest(&self) -> PollFd<'_> {
        match self.pending.is_empty() {
            true => PollFd::new(&self.reader, PollFlags::IN),
            false => PollFd::new(&self.target, PollFlags::OUT),
        }
    }

    /// Moves at most one chunk and gives its size. After an error the pipe is closed, which ends its writer.
    fn relay(&mut self, errors: &mut Vec<u8>) -> Result<usize, Errno> {
        let or_none = |error| if matches!(error, Errno::AGAIN | Errno::INTR) { Ok(0) } else { Err(error) };
        if self.pending.is_empty() {
            self.pending.reserve(CHUNK);
            rustix::io::read(&self.reader, rustix::buffer::spare_capacity(&mut self.pending))
                .or_else(or_none)?;
            if self.carries_errors {
                errors.extend(&self.pending[self.pending.len().saturating_sub(TAIL)..]);
                errors.drain(..errors.len().saturating_sub(TAIL));
            }
        }
        if self.pending.is_empty() {
            return Ok(0);
        }
        let sent = rustix::io::write(&self.target, &self.pending).or_else(or_none)?;
        self.pending.drain(..sent);
        Ok(sent)
    }
}

/// Also for a target that the caller made non-blocking.
pub fn write_all(target: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(target, bytes) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&target, PollFlags::OUT)], None)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
