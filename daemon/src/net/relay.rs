//! Moves bytes between two sockets inside the kernel.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A pipe starts at the default size, and grows only for a stream that fills it.
const SMALL_PIPE: usize = 32 << 10;
const LARGE_PIPE: usize = 256 << 10;
/// Pipes count against a quota that the user's other programs share, so a quiet stream keeps none.
const QUIET: Duration = Duration::from_millis(200);

/// `socket`, ready for [`both_ways`].
pub fn descriptor(socket: TcpStream) -> io::Result<OwnedFd> {
    // Each side has already chosen how to batch its writes.
    socket.set_nodelay(true)?;
    Ok(socket.into_std()?.into())
}

/// Hands `socket` to the current runtime.
#[allow(deprecated, reason = "its successor is unsafe for a descriptor that is not owned, and this one is")]
pub fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::new(socket)
}

/// Runs until both sides have closed, or one has failed. The sockets must not block.
pub async fn both_ways(a: OwnedFd, b: OwnedFd) -> io::Result<()> {
    let (a, b) = (register(a)?, register(b)?);
    let (there, back) = (one_way(&a, &b), one_way(&b, &a));
    tokio::pin!(there, back);
    let (first, other) = tokio::select! {
        end = &mut there => (end, back),
        end = &mut back => (end, there),
    };
    match first {
        Ok(()) => other.await,
        // A side that stopped reading may have sent its last word first, such as the reason why.
        Err(error) => timeout(QUIET * 25, other).await.unwrap_or(Err(error)),
    }
}

async fn one_way(from: &AsyncFd<OwnedFd>, to: &AsyncFd<OwnedFd>) -> io::Result<()> {
    let end = async {
        while burst(from, to).await? {}
        Ok(())
    };
    let end = end.await;
    let _ = shutdown(to, Shutdown::Write);
    end
}

/// Waits for bytes, and passes them on until the stream goes quiet. False at its end.
async fn burst(from: &AsyncFd<OwnedFd>, to: &AsyncFd<OwnedFd>) -> io::Result<bool> {
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    from.readable().await?.retain_ready();
    let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let mut is_large = false;
    loop {
        let fill = from
            .async_io(Interest::READABLE, |from| Ok(splice(from, None, &inlet, None, LARGE_PIPE, flags)?));
        let Ok(filled) = timeout(QUIET, fill).await else { return Ok(true) };
        let mut waiting = filled?;
        if waiting == 0 {
            return Ok(false);
        }
        if waiting >= SMALL_PIPE && !is_large {
            is_large = true;
            let _ = fcntl_setpipe_size(&inlet, LARGE_PIPE);
        }
        while waiting > 0 {
            waiting -= to
                .async_io(Interest::WRITABLE, |to| Ok(splice(&outlet, None, to, None, waiting, flags)?))
                .await?;
        }
        // One fast stream must not starve the grant's others.
        tokio::task::coop::consume_budget().await;
    }
}
