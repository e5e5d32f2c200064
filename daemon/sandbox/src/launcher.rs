//! The daemon's handle on the helper process.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{Context, Kind, Result};
use crate::message::{Blueprint, Order, Reply};
use crate::sandbox::Sandbox;
use crate::spec::SandboxSpec;
use crate::wire::Channel;
use crate::{access, files, namespaces};

/// Makes sandboxes. Clones share one helper process, which is started again if it dies.
#[derive(Clone, Debug)]
pub struct Launcher(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    name: PathBuf,
    /// Held open so that an upgrade on disk cannot pair this daemon with another version's helper.
    binary: OwnedFd,
    helper: Mutex<Helper>,
}

#[derive(Debug)]
struct Helper {
    channel: Channel,
    process: Child,
}

impl Launcher {
    /// `exe __sandbox` must call [`crate::helper_main`].
    pub fn start(exe: &Path) -> Result<Self> {
        // The helper's standard descriptors are set up before its exec, so keep clear of them.
        let binary = files::handle(exe)
            .and_then(|binary| rustix::io::fcntl_dupfd_cloexec(binary, 3))
            .cannot(format_args!("open {}", exe.display()))?;
        let helper = Mutex::new(Helper::start(exe, &binary)?);
        Ok(Self(Arc::new(Shared { name: exe.to_owned(), binary, helper })))
    }

    /// Sets up what the commands of one grant share, and proves that one could start.
    pub fn sandbox(&self, mut spec: SandboxSpec) -> Result<Sandbox> {
        let landlock_abi = access::landlock_abi()?;
        spec.scratch = fs::create_dir_all(&spec.scratch)
            .and_then(|()| spec.scratch.canonicalize())
            .cannot(format_args!("make {}", spec.scratch.display()))?;
        Sandbox::new(self.clone(), Blueprint { spec, landlock_abi })
    }

    /// A channel to a new keeper that is ready for orders.
    pub(crate) fn keeper(&self, blueprint: &Blueprint) -> Result<Channel> {
        match self.try_keeper(blueprint) {
            Err(error) if error.kind == Kind::Gone => {
                *self.0.helper.lock().unwrap_or_else(PoisonError::into_inner) =
                    Helper::start(&self.0.name, &self.0.binary)?;
                self.try_keeper(blueprint)
            }
            outcome => outcome,
        }
    }

    fn try_keeper(&self, blueprint: &Blueprint) -> Result<Channel> {
        let (keeper, far) = Channel::pair()?;
        self.0.helper.lock().unwrap_or_else(PoisonError::into_inner).channel.send(&true, &[far.as_fd()])?;
        drop(far);
        keeper.send(blueprint, &[])?;
        if let (Reply::Unshared { pid }, _) = keeper.reply()? {
            namespaces::map_ids(pid)?;
            keeper.send(&Order::Mapped, &[])?;
            keeper.reply()?;
        }
        Ok(keeper)
    }
}

impl Helper {
    fn start(name: &Path, binary: &OwnedFd) -> Result<Self> {
        let (channel, far) = Channel::pair()?;
        let process = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            .arg0(name)
            .arg("__sandbox")
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .cannot("start the sandbox's helper")?;
        Ok(Self { channel, process })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
