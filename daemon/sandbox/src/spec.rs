//! What the daemon asks for, and what it gets back.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};

/// The number under which a command finds [`RunSpec::extra_fd`].
pub const EXTRA_FD: RawFd = 199;

/// The only devices of the host that a command can open.
pub(crate) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Each private temporary directory, and its name in the scratch directory.
pub(crate) const TEMPORARY: [(&str, &str); 3] =
    [("/tmp", "tmp"), ("/var/tmp", "var-tmp"), ("/dev/shm", SHARED_MEMORY)];
pub(crate) const SHARED_MEMORY: &str = "shm";

/// With namespaces, borrowed directories are mounted beneath this. Without, they are read where they are.
pub const BORROWED: &str = "/run/portero-borrowed";

pub fn borrowed_path(dir: &Path) -> PathBuf {
    Path::new(BORROWED).join(crate::files::relative(dir))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Confinement {
    /// The `overlay` and `copy` tiers.
    Namespaces,
    /// The `landlock` tier.
    Landlock,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxSpec {
    pub tier: Confinement,
    /// A path with no symlink in it.
    pub workspace: PathBuf,
    /// Where the sandbox keeps its home, temporary files and cache layers. Made if it is missing.
    pub scratch: PathBuf,
    pub exposure: Exposure,
}

/// What a command may see of the host, besides its view. Paths are absolute and free of symlinks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    /// The user's home folder, which a private one replaces.
    pub home: PathBuf,
    pub readable: Vec<PathBuf>,
    /// Folders that may be written, in a layer private to the sandbox.
    pub caches: Vec<PathBuf>,
    /// Symlinks on the way to all these, and their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Patterns (see [`crate::expand`]) that stay unreadable. They are matched anew for each command.
    pub hidden: Vec<PathBuf>,
    /// Folders in which root may read only what every user may.
    pub guarded: Vec<PathBuf>,
    /// Patterns of configuration files that are shown without their tokens.
    pub configs: Vec<PathBuf>,
    /// Directories that are read at their [`borrowed_path`], since the view may cover their own.
    pub borrowed: Vec<PathBuf>,
}

/// What the command finds in place of the workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// `layers` lie above the workspace, the topmost first. `work` must be fresh.
    Overlay { layers: Vec<PathBuf>, upper: PathBuf, work: PathBuf },
    /// Mounted at the workspace's path or, without namespaces, used where it is. `top` is `dir`, or a directory
    /// above it that holds nothing else and may be listed.
    Copy { dir: PathBuf, top: PathBuf },
}

/// Zero means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory_mb: u64,
    pub processes: u64,
    /// The size of any one file.
    pub file_mb: u64,
}

#[derive(Debug)]
pub struct RunSpec {
    pub view: View,
    /// That overlay, from a [`Mount`] that is reusable.
    pub mount: Option<OwnedFd>,
    /// Looked up in its `PATH` unless it holds a slash.
    pub program: OsString,
    /// The whole argument vector, the program's name first.
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// As the command sees it: without namespaces, that is inside the copy.
    pub cwd: PathBuf,
    pub umask: u32,
    pub stdio: [OwnedFd; 3],
    /// Becomes descriptor [`EXTRA_FD`].
    pub extra_fd: Option<OwnedFd>,
    /// More files of the host to hide, and to show without their tokens.
    pub hidden: Vec<PathBuf>,
    pub configs: Vec<PathBuf>,
    /// Sockets of the host, and where the command finds each.
    pub sockets: Vec<(PathBuf, PathBuf)>,
    pub limits: Limits,
    /// Processes that it leaves in the background live on, as a job.
    pub may_leave_job: bool,
}

/// The overlay that a command runs on. Closing it may unmount it, which takes a while.
#[derive(Debug)]
pub struct Mount {
    pub top: OwnedFd,
    /// A later command can attach it too, which needs Linux 6.15.
    pub is_reusable: bool,
}

/// What a job consists of at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobStatus {
    /// As the sandbox's commands see them.
    pub pids: Vec<i32>,
    /// The TCP ports that it listens on.
    pub ports: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// 128 + N for a signal.
    pub code: i32,
    /// Processes were left in the background, and were ended.
    pub stragglers: bool,
    /// Processes were left in the background, and live on.
    pub has_job: bool,
    /// The limit that ended the command, in words.
    pub limit: Option<String>,
}

impl Exposure {
    /// Where no private layer can be had, a cache that its tool must write and can refill starts
    /// empty. Any other is read-only.
    pub(crate) fn is_disposable(&self, cache: &Path) -> bool {
        cache.starts_with(self.home.join(".cache"))
    }
}
