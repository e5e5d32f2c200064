//! The thread that serves one grant's connections while any of its commands runs.
//!
//! Each grant has its own, so that none can slow another's.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use portero_sandbox::Acceptor;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::forward::PortForward;
use super::log::Failure;
use super::{Command, relay, resets};
use portero_tree::lock;

/// After a failure to accept, which is most likely a lack of descriptors.
pub const RETRY_ACCEPT: Duration = Duration::from_millis(50);
/// What a command wrote just before it ended has this long to reach the server.
const LINGER: Duration = Duration::from_secs(5);

pub struct Service {
    pub shared: Arc<Shared>,
    watches: Vec<Watch>,
    /// Dropping it ends the thread.
    _stop: oneshot::Sender<()>,
}

pub struct Shared {
    pub runtime: Handle,
    pub slots: Slots,
    running: Mutex<Vec<Arc<Command>>>,
}

/// A socket on which things queue up: a forwarded listener, or with no forward the loopback's refusals.
struct Watch {
    forward: Option<Arc<(PortForward, Acceptor)>>,
    socket: Arc<AsyncFd<OwnedFd>>,
    task: JoinHandle<()>,
}

impl Service {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
        let slots = Slots::default();
        let shared =
            Shared { runtime: runtime.handle().clone(), slots: slots.clone(), running: Mutex::default() };
        let (_stop, stopped) = oneshot::channel();
        thread::Builder::new().name("net".into()).spawn(move || {
            runtime.block_on(async {
                let _ = stopped.await;
                let deadline = Instant::now() + LINGER;
                while slots.0.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
                    sleep(RETRY_ACCEPT).await;
                }
            });
            // A lookup cannot be cancelled.
            runtime.shutdown_background();
        })?;
        Ok(Self { shared: Arc::new(shared), watches: Vec::new(), _stop })
    }

    pub fn has(&self, forward: Option<&PortForward>) -> bool {
        self.watches.iter().any(|watch| watch.forward.as_ref().map(|own| &own.0) == forward)
    }

    pub fn watch(&mut self, forward: Option<(PortForward, Acceptor)>, socket: OwnedFd) -> io::Result<()> {
        let forward = forward.map(Arc::new);
        let _inside = self.shared.runtime.enter();
        rustix::io::ioctl_fionbio(&socket, true)?;
        let socket = Arc::new(relay::register(socket)?);
        let (own_forward, own_socket, shared) = (forward.clone(), socket.clone(), self.shared.clone());
        let task = tokio::spawn(async move {
            loop {
                let taken = own_socket
                    .async_io(Interest::READABLE, |socket| take(own_forward.as_deref(), socket, &shared));
                match taken.await {
                    Ok(()) => tokio::task::yield_now().await,
                    Err(_) => sleep(RETRY_ACCEPT).await,
                }
            }
        });
        self.watches.push(Watch { forward, socket, task });
        Ok(())
    }

    /// Takes up what a command left queued when it ended, and lets it go. True if it was the last.
    pub fn release(&self, command: &Arc<Command>) -> bool {
        // Bounded, because another command may go on filling the queue.
        const LONGEST_QUEUE: usize = 4096;
        for Watch { forward, socket, .. } in &self.watches {
            let _ =
                (0..LONGEST_QUEUE).try_for_each(|_| take(forward.as_deref(), socket.get_ref(), &self.shared));
        }
        let mut running = self.shared.running();
        running.retain(|other| !Arc::ptr_eq(other, command));
        running.is_empty()
    }

    /// Returns once the task has let go of its sockets, so that their addresses are free again.
    pub fn end(&self, task: JoinHandle<()>) {
        task.abort();
        let _ = self.shared.runtime.block_on(task);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.watches.iter().for_each(|watch| watch.task.abort());
        std::mem::take(&mut self.watches).into_iter().for_each(|watch| self.end(watch.task));
    }
}

fn take(forward: Option<&(PortForward, Acceptor)>, socket: &OwnedFd, shared: &Shared) -> io::Result<()> {
    match forward {
        Some((forward, acceptor)) => forward.admit(socket, acceptor, shared),
        None => resets::notice(socket, shared),
    }
}

impl Shared {
    /// The grant's commands, oldest first.
    pub fn running(&self) -> MutexGuard<'_, Vec<Arc<Command>>> {
        lock(&self.running)
    }
}

/// Counts a grant's open connections.
#[derive(Clone, Default)]
pub struct Slots(Arc<AtomicU32>);

pub struct Slot(Slots);

impl Slots {
    pub fn take(&self, command: &Command) -> Result<Slot, Failure> {
        let (open, slot) = (self.0.fetch_add(1, Ordering::Relaxed), Slot(self.clone()));
        match command.settings.connections {
            limit if open < limit => Ok(slot),
            limit => Err(Failure::Refused(
                "net-limit",
                format!("the grant has {limit} connections open, which is its limit (network.connections)"),
            )),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}
