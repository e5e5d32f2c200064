//! Messages and descriptors between the daemon and the sandbox's processes.
//!
//! Both ends are the same binary, so the encoding has no version. It is not serde's, which
//! refuses paths that are not UTF-8.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::error::{Context, Error, Kind, Result};

const MAX_DESCRIPTORS: usize = 5;
const HEADER: usize = size_of::<u64>();

pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;
}

macro_rules! wire_integer {
    ($($name:ty),*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_ne_bytes());
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self::from_ne_bytes(input.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
wire_integer!(u8, u16, i32, u32, u64, usize);

macro_rules! wire_bytes {
    ($($name:ty: $bytes:expr, $parse:expr;)*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let bytes: fn(&Self) -> &[u8] = $bytes;
                bytes(self).len().put(out);
                out.extend_from_slice(bytes(self));
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                let length = usize::take(input)?;
                let parse: fn(Vec<u8>) -> Option<Self> = $parse;
                parse(input.split_off(..length)?.to_vec())
            }
        }
    )*};
}
wire_bytes! {
    String: |text| text.as_bytes(), |bytes| String::from_utf8(bytes).ok();
    OsString: |text| text.as_bytes(), |bytes| Some(OsString::from_vec(bytes));
    PathBuf: |path| path.as_os_str().as_bytes(), |bytes| Some(OsString::from_vec(bytes).into());
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        u8::from(*self).put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(u8::take(input)? != 0)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..usize::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(input: &mut &[u8]) -> Option<Self> {
        Some((A::take(input)?, B::take(input)?))
    }
}

/// Implements [`Wire`] from a list of a type's fields, or of its numbered variants.
macro_rules! wire {
    (struct $name:ident { $($field:ident),* }) => {
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(input)?),* })
            }
        }
    };
    (enum $name:ident { $($tag:literal $variant:ident $({ $($field:ident),* })?),* }) => {
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    }
                )*}
            }
            fn take(input: &mut &[u8]) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some(Self::$variant $({ $($field: Wire::take(input)?),* })?),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use wire;

/// One end of a socket pair that carries length-prefixed messages.
#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (near, far) = UnixStream::pair().cannot("make a socket pair")?;
        Ok((Self(near), Self(far)))
    }

    pub fn send(&self, message: &impl Wire, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut frame = vec![0; HEADER];
        message.put(&mut frame);
        let length = (frame.len() - HEADER) as u64;
        frame[..HEADER].copy_from_slice(&length.to_ne_bytes());

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Error::new("too many descriptors for one message"));
        }
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let send =
                || rustix::net::sendmsg(self, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL);
            let sent = retry_on_intr(send).map_err(gone)?;
            rest = &rest[sent..];
            control.clear();
        }
        Ok(())
    }

    pub fn receive<T: Wire>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let mut header = [0; HEADER];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            let mut buffers = [IoSliceMut::new(&mut header)];
            rustix::net::recvmsg(self, &mut buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        };
        let received = retry_on_intr(receive).map_err(gone)?;
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Error::new("cannot receive a descriptor: too many files are open"));
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.0).read_exact(&mut header[received.bytes..]).map_err(gone)?;
        let mut body = vec![0; u64::from_ne_bytes(header) as usize];
        (&self.0).read_exact(&mut body).map_err(gone)?;
        let message =
            T::take(&mut &body[..]).ok_or_else(|| Error::new("the sandbox sent a garbled message"))?;
        Ok((message, descriptors))
    }
}

fn gone(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("a process of the sandbox ended unexpectedly: {cause}")).of_kind(Kind::Gone)
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_arrives_whole_with_its_descriptor_once() {
        let (near, far) = Channel::pair().unwrap();
        let message = vec![(PathBuf::from(OsString::from_vec(vec![0xff; 1 << 20])), Some(-7))];
        std::thread::scope(|scope| {
            scope.spawn(|| near.send(&message, &[near.as_fd()]).unwrap());
            let (received, descriptors) = far.receive::<Vec<(PathBuf, Option<i32>)>>().unwrap();
            assert!(received == message);
            assert_eq!(descriptors.len(), 1);
        });
    }

    #[test]
    fn a_closed_peer_is_reported_as_gone() {
        let (near, _) = Channel::pair().unwrap();
        assert_eq!(near.receive::<u8>().unwrap_err().kind, Kind::Gone);
        assert_eq!(near.send(&1u8, &[]).unwrap_err().kind, Kind::Gone);
    }
}
