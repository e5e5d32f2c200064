//! Lets long work notice that nobody waits for it any more.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[derive(Clone, Default)]
pub struct Cancel {
    /// Set when the daemon begins to stop.
    pub stopping: Arc<AtomicBool>,
    /// The request's connection.
    pub client: Option<Arc<OwnedFd>>,
}

impl Cancel {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Fails, with the reason, once the work should end.
    pub fn check(&self) -> io::Result<()> {
        let has_hung_up = |client: &OwnedFd| {
            poll(&mut [PollFd::new(client, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
        };
        if self.is_stopping() {
            Err(io::Error::other("the daemon was stopped"))
        } else if self.client.as_deref().is_some_and(has_hung_up) {
            Err(io::Error::other("its caller went away"))
        } else {
            Ok(())
        }
    }
}
