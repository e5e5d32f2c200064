//! The daemon's handle on a running command, and afterwards on the job that it left.

use std::os::fd::{AsFd, BorrowedFd};

use crate::error::{Error, Result};
use crate::message::{Control, Reply};
use crate::spec::{Exit, JobStatus};
use crate::wire::Channel;

/// A started command. Its descriptor becomes readable when it has ended, and again when its job has.
///
/// Dropping this kills both and unmounts the view, so drop it after the reply.
#[derive(Debug)]
pub struct Running {
    channel: Channel,
    /// Set once no process is left.
    end: Option<Result<Exit>>,
}

impl Running {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel, end: None }
    }

    /// Signals the command's process group, as a terminal would.
    pub fn signal(&self, number: i32) {
        let _ = self.channel.send(&Control::Signal { number }, &[]);
    }

    /// Ends every process of the command and of its job, and returns when none is left.
    pub fn kill(&mut self) -> Result<Exit> {
        if self.end.is_none() {
            let _ = self.channel.send(&Control::Kill, &[]);
        }
        loop {
            match self.wait() {
                Ok(exit) if exit.has_job => {}
                end => return end,
            }
        }
    }

    /// Returns when the command has ended or, if that was reported already, its job.
    pub fn wait(&mut self) -> Result<Exit> {
        loop {
            if let Some(end) = &self.end {
                return end.clone();
            } else if let Some(Reply::Ended { exit }) = self.receive() {
                return Ok(exit);
            }
        }
    }

    /// A job is stopped from its command's end until this, so that what the command left can be read.
    pub fn resume_job(&self) {
        let _ = self.channel.send(&Control::Resume, &[]);
    }

    /// `None` if the job has ended.
    pub fn job_status(&mut self) -> Option<JobStatus> {
        self.channel.send(&Control::Describe, &[]).ok().filter(|()| self.end.is_none())?;
        match self.receive()? {
            Reply::Described { status } => Some(status),
            _ => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Gives the next reply, unless it is the last: that goes into `end`.
    fn receive(&mut self) -> Option<Reply> {
        self.end = Some(match self.channel.reply() {
            Ok((Reply::Ended { exit }, _)) if !exit.has_job => Ok(exit),
            Ok((reply, _)) => return Some(reply),
            Err(_) => Err(Error::new(
                "a supervisor of the sandbox was killed or stopped, as by `kill -9 -1`, which ends every process of the grant",
            )),
        });
        None
    }
}

impl AsFd for Running {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
