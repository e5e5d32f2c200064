//! The broker's descriptors of the sockets that neither listen nor are connected yet.
//!
//! Fetching one from the command when it is needed would take `pidfd_getfd`, which Docker's seccomp profile refuses.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::processes;
use crate::seccomp::Call;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// With fewer sockets than this, only time or a port in use brings on a sweep.
const FEW: usize = 256;
/// What the supervisor needs for its other work.
const SPARE_DESCRIPTORS: u64 = 128;

pub(super) struct Held {
    by_inode: HashMap<u64, Rc<OwnedFd>>,
    most: usize,
    sweep_at_count: usize,
    sweep_at: Instant,
}

impl Held {
    /// Call it once the command is forked, which keeps its own limit on open files.
    pub fn new() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        Self { by_inode: HashMap::new(), most: most as usize, sweep_at_count: FEW, sweep_at: Instant::now() }
    }

    pub fn add(&mut self, socket: &OwnedFd) -> Result<()> {
        if self.by_inode.is_empty() {
            self.sweep_at = Instant::now() + SWEEP_INTERVAL;
        } else if self.by_inode.len() >= self.sweep_at_count.min(self.most) {
            self.sweep();
        }
        if self.by_inode.len() >= self.most {
            return Err(Errno::MFILE);
        }
        let own = rustix::io::fcntl_dupfd_cloexec(socket, 0)?;
        self.by_inode.insert(rustix::fs::fstat(socket)?.st_ino, own.into());
        Ok(())
    }

    pub fn get(&self, inode: u64) -> Option<Rc<OwnedFd>> {
        self.by_inode.get(&inode).cloned()
    }

    pub fn release(&mut self, inode: u64) {
        self.by_inode.remove(&inode);
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        (!self.by_inode.is_empty()).then_some(self.sweep_at)
    }

    /// Lets go of the sockets that the command has closed, and says whether there were any.
    pub fn sweep(&mut self) -> bool {
        let mut closed: HashSet<_> = self.by_inode.keys().copied().collect();
        // One look can miss a socket that a process is handing to its child.
        for _ in 0..2 {
            if !closed.is_empty() {
                let all = processes::descendants().unwrap_or_default();
                all.iter().flat_map(processes::socket_inodes).for_each(|inode| _ = closed.remove(&inode));
            }
        }
        self.by_inode.retain(|inode, _| !closed.contains(inode));
        self.sweep_at_count = FEW.max(2 * self.by_inode.len());
        self.sweep_at = Instant::now() + SWEEP_INTERVAL;
        !closed.is_empty()
    }
}

/// The inode of the socket in a call's first argument.
pub(super) fn inode_of(call: &Call) -> Result<u64> {
    let link = std::fs::read_link(format!("/proc/{}/fd/{}", call.thread, call.int(0)));
    processes::socket_inode(&link.map_err(|_| Errno::BADF)?).ok_or(Errno::NOTSOCK)
}
