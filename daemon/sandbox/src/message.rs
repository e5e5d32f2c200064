//! What the daemon and the sandbox's processes say to each other.

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use crate::error::{Error, Kind, Result};
use crate::spec::{Confinement, Exit, Exposure, JobStatus, Limits, SandboxSpec, View};
use crate::wire::{Channel, Wire, wire};

/// All that a keeper needs to know.
#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub spec: SandboxSpec,
    pub landlock_abi: u32,
}

/// From the daemon to a keeper.
pub(crate) enum Order {
    /// The user namespace has its id maps.
    Mapped,
    /// Fork a supervisor that serves the enclosed socket.
    Supervise,
    Listen {
        address: String,
    },
    Rebuild,
    WatchResets,
    /// Make a TCP socket on the loopback, and leave connecting it to the daemon.
    Socket {
        is_ipv6: bool,
    },
    /// Have the enclosed overlay look every path up anew.
    ForgetLookups,
}

/// A [`crate::RunSpec`] without its descriptors, which travel beside it.
pub(crate) struct Task {
    pub view: View,
    /// The last descriptor is the view, mounted already.
    pub is_mounted: bool,
    pub program: OsString,
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub umask: u32,
    pub hidden: Vec<PathBuf>,
    pub configs: Vec<PathBuf>,
    pub sockets: Vec<(PathBuf, PathBuf)>,
    pub limits: Limits,
    pub may_leave_job: bool,
}

/// From the daemon to the supervisor of a running command.
pub(crate) enum Control {
    Signal {
        number: i32,
    },
    Kill,
    Describe,
    /// Let the new job go on.
    Resume,
}

/// To the daemon.
pub(crate) enum Reply {
    Done,
    Failed {
        error: Error,
    },
    /// The keeper is in its new user namespace, and waits for id maps.
    Unshared {
        pid: u32,
    },
    /// The command runs. If it has an overlay, that is enclosed.
    Started {
        is_reusable: bool,
    },
    /// Sent for the command, and once more if it has left a job.
    Ended {
        exit: Exit,
    },
    Described {
        status: JobStatus,
    },
}

impl Channel {
    /// Tells the daemon how a step went. If the daemon is gone, the next `receive` says so.
    pub fn report<T>(&self, outcome: &Result<T>, descriptors: &[BorrowedFd<'_>]) {
        let reply = match outcome {
            Ok(_) => Reply::Done,
            Err(error) => Reply::Failed { error: error.clone() },
        };
        let _ = self.send(&reply, descriptors);
    }

    /// The next reply, unless it is a failure.
    pub fn reply(&self) -> Result<(Reply, Vec<OwnedFd>)> {
        match self.receive()? {
            (Reply::Failed { error }, _) => Err(error),
            reply => Ok(reply),
        }
    }
}

wire!(struct Blueprint { spec, landlock_abi });
wire!(struct SandboxSpec { tier, workspace, scratch, exposure });
wire!(struct Error { kind, message });
wire!(struct Exit { code, stragglers, has_job, limit });
wire!(struct Exposure { home, readable, caches, links, hidden, guarded, configs, borrowed });
wire!(struct JobStatus { pids, ports });
wire!(struct Limits { memory_mb, processes, file_mb });
wire!(struct Task {
    view, is_mounted, program, argv, env, cwd, umask, hidden, configs, sockets, limits, may_leave_job
});
wire!(enum Confinement { 0 Namespaces, 1 Landlock });
wire!(enum Control { 0 Signal { number }, 1 Kill, 2 Describe, 3 Resume });
wire!(enum Kind { 0 Other, 1 TierUnavailable, 2 OverlayRefused, 3 Stale, 4 Gone });
wire!(enum Order {
    0 Mapped, 1 Supervise, 2 Listen { address }, 3 Rebuild, 4 WatchResets, 5 Socket { is_ipv6 }, 6 ForgetLookups
});
wire!(enum Reply {
    0 Done, 1 Failed { error }, 2 Unshared { pid }, 3 Ended { exit }, 4 Started { is_reusable }, 5 Described { status }
});
wire!(enum View { 0 Overlay { layers, upper, work }, 1 Copy { dir, top } });
