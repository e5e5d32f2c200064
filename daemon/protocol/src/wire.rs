//! JSON lines, with descriptors, over a blocking Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest line that the daemon reads, in bytes.
pub const MAX_MESSAGE: usize = 8 << 20;
const MAX_DESCRIPTORS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the connection was closed")]
    Closed,
    #[error("the message is larger than the limit of {} MiB", MAX_MESSAGE >> 20)]
    TooLarge,
    #[error("the message is not one of this protocol: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Connection {
    stream: UnixStream,
    unread: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, unread: Vec::new(), descriptors: Vec::new() }
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        crate::short_address(path, |address| UnixStream::connect(address)).map(Self::new)
    }

    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<(), WireError> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let mut rest = line.as_slice();
        while !rest.is_empty() {
            match sendmsg(&self.stream, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => {
                    rest = &rest[sent..];
                    control.clear();
                }
                Err(Errno::INTR) => {}
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(WireError::Closed),
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        Ok(())
    }

    /// The next message, however long: for a client, which trusts the daemon.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, WireError> {
        Ok(serde_json::from_slice(&self.line(usize::MAX)?)?)
    }

    /// The next line, of at most `limit` bytes.
    pub fn line(&mut self, limit: usize) -> Result<Vec<u8>, WireError> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                let rest = self.unread.split_off(searched + at + 1);
                return Ok(std::mem::replace(&mut self.unread, rest));
            }
            searched = self.unread.len();
            if searched > limit {
                return Err(WireError::TooLarge);
            }
            self.fill()?;
        }
    }

    /// Whether a whole line waits in the buffer, which polling the socket would miss.
    pub fn has_line(&self) -> bool {
        self.unread.contains(&b'\n')
    }

    /// The descriptors that came with the messages so far.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.descriptors)
    }

    fn fill(&mut self) -> Result<(), WireError> {
        let mut chunk = [0; 8192];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut chunk)];
        let size = match recvmsg(&self.stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes > 0 => received.bytes,
            Ok(_) | Err(Errno::CONNRESET) => return Err(WireError::Closed),
            Err(Errno::INTR) => return Ok(()),
            Err(error) => return Err(io::Error::from(error).into()),
        };
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        self.descriptors.truncate(MAX_DESCRIPTORS);
        self.unread.extend_from_slice(&chunk[..size]);
        Ok(())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_and_descriptors_arrive_in_order() {
        let (near, far) = UnixStream::pair().unwrap();
        let (near, mut far) = (Connection::new(near), Connection::new(far));
        near.send(&"one", &[io::stderr().as_fd()]).unwrap();
        near.send(&"two", &[]).unwrap();
        drop(near);
        assert_eq!(far.receive::<String>().unwrap(), "one");
        assert_eq!(far.take_descriptors().len(), 1);
        assert_eq!(far.receive::<String>().unwrap(), "two");
        assert!(matches!(far.receive::<String>(), Err(WireError::Closed)));
    }

    #[test]
    fn a_line_past_the_limit_is_refused() {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(&[b'x'; 100]).unwrap();
        assert!(matches!(Connection::new(far).line(10), Err(WireError::TooLarge)));
    }
}
