//! Buffered stdout, for output that can be far larger than memory.

use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

use portero_ledger::{Error, Line, Reader};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::failure::Failure;
use crate::output::say;

/// Why a listing ends early.
pub enum Stop {
    /// Its reader has left, as `head` does.
    Closed,
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => Self::Closed,
            _ => Failure::gate(format!("cannot write the output: {error}")).into(),
        }
    }
}

pub struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    /// The terminal's width, if stdout is one.
    pub columns: Option<usize>,
}

impl Output {
    pub fn new() -> Self {
        let columns = rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
        let stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        Self { stdout, columns: columns.filter(|&columns| columns > 0) }
    }

    pub fn line(&mut self, text: &str) -> Result<(), Stop> {
        self.stdout.write_all(text.as_bytes())?;
        Ok(self.stdout.write_all(b"\n")?)
    }

    pub fn flush(&mut self) -> Result<(), Stop> {
        Ok(self.stdout.flush()?)
    }

    /// Waits a moment for more records, and notices a reader that leaves meanwhile.
    pub fn pause(&mut self) -> Result<(), Stop> {
        self.flush()?;
        let mut hung_up = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
        match poll(&mut hung_up, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 })) {
            Ok(1..) => Err(Stop::Closed),
            _ => Ok(()),
        }
    }
}

/// Visits the records up to the reader's end. Damaged lines are passed over, and stderr says so.
pub fn each_line(reader: &mut Reader, mut visit: impl FnMut(Line) -> Result<(), Stop>) -> Result<(), Stop> {
    let (mut first_damaged, mut damaged) = (None, 0_u64);
    for line in reader {
        match line {
            Ok(line) => visit(line)?,
            Err(Error::Damaged(place)) => {
                first_damaged.get_or_insert(place);
                damaged += 1;
            }
            Err(error) => return Err(Failure::gate(error).into()),
        }
    }
    if let Some(place) = first_damaged {
        let more = if damaged > 1 { format!(", nor are {} more lines", damaged - 1) } else { String::new() };
        say(&format!("{place} is not a ledger record{more}; see portero audit verify"));
    }
    Ok(())
}
