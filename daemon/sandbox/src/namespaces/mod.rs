//! The `overlay` and `copy` tiers.
//!
//! The keeper builds a root once. Each supervisor gets a copy of the keeper's mounts, adds the view,
//! and enters the root with `chroot`. The host's tree stays mounted outside it: the view's layers must
//! be in the namespace when the request arrives, and unmounting then would wait on RCU. Nothing leads
//! back there without a capability or an open folder, and Landlock would refuse it all the same.

mod ids;
mod mounts;
mod root;
mod screen;
mod sockets;
mod view;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

pub(crate) use ids::map_ids;
pub(crate) use mounts::forget_lookups;
use nix::sched::CloneFlags;
use rustix::mount::MountPropagationFlags;
use rustix::thread::CapabilitySet;
pub(crate) use sockets::HostSockets;

use self::root::{Kind as MountKind, OpenRoot, Root};
use crate::access::{ABI_REFER, Right, Rules};
use crate::error::{Context, Error, Kind, Result};
use crate::exec::Program;
use crate::keeper::Tier;
use crate::message::{Blueprint, Order, Reply, Task};
use crate::seccomp::{self, Action, Test};
use crate::spec::{Mount, View};
use crate::supervisor::Started;
use crate::wire::Channel;
use crate::{files, pattern, privileges, sys, watchdog};

pub(crate) struct Namespaces {
    blueprint: Blueprint,
    capabilities: CapabilitySet,
    unmappable: Option<PathBuf>,
    root: Root,
}

fn unavailable(error: Error) -> Error {
    error.of_kind(Kind::TierUnavailable)
}

impl Tier for Namespaces {
    type Prepared = (OpenRoot, Rules);
    const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWNS;

    fn set_up(blueprint: Blueprint, daemon: &Channel) -> Result<Self> {
        let capabilities = privileges::capabilities_for(&blueprint.spec.workspace);
        let unmappable = privileges::unmappable_file(&blueprint.spec.workspace);
        nix::sched::unshare(CloneFlags::CLONE_NEWUSER)
            // That error's own words are about a full disk.
            .map_err(|error| {
                if error == nix::Error::ENOSPC {
                    "user.max_user_namespaces allows no more"
                } else {
                    error.desc()
                }
            })
            .cannot("make a user namespace")
            .map_err(unavailable)?;
        daemon.send(&Reply::Unshared { pid: std::process::id() }, &[])?;
        daemon.receive::<Order>()?;
        isolate().map_err(unavailable)?;
        let root = Root::build(&blueprint.spec)?;

        // Every supervisor and command inherits these, so no request pays for them.
        privileges::bound(capabilities)?;
        let mut filter = seccomp::base_filter();
        if rustix::process::geteuid().is_root() && capabilities.is_empty() {
            // `tar` and `cp -a` fail if root cannot give files away. Owners never land, so pretend.
            filter.always(seccomp::CHOWN_CALLS, Action::Fail(0));
        }
        // A waiting supervisor that could open no more files would miss some that it has to hide.
        filter.when(libc::SYS_prlimit64, &[Test::equals(0, 0)], Action::Allow);
        filter.when(libc::SYS_prlimit64, &Test::is_null(2), Action::Allow);
        filter.when(
            libc::SYS_prlimit64,
            &[Test::equals(1, libc::RLIMIT_NOFILE as i32)],
            Action::Fail(libc::EPERM),
        );
        filter.install().cannot("install the seccomp filter")?;
        Ok(Self { blueprint, capabilities, unmappable, root })
    }

    fn rebuild(&mut self) -> Result<()> {
        self.root.unmount();
        self.root = Root::build(&self.blueprint.spec)?;
        Ok(())
    }

    fn prepare(&self) -> Result<Self::Prepared> {
        let root = self.root.open()?;
        let mut rules = Rules::new(self.blueprint.landlock_abi, false)?;
        rules.allow(&root.top, Right::Read)?;
        rules.allow(files::handle_beneath(&root.top, Path::new("dev")).cannot("open /dev")?, Right::Use)?;
        for (mount, handle) in self.root.mounts.iter().zip(&root.mounts) {
            if mount.kind != MountKind::ReadOnly {
                rules.allow(handle, Right::Write)?;
            }
            if mount.kind == MountKind::Temporary {
                rules.allow(handle, Right::Connect)?;
            }
        }
        Ok((root, rules))
    }

    fn launch(
        &self,
        (root, mut rules): Self::Prepared,
        task: &Task,
        descriptors: &[OwnedFd],
        mount: Option<OwnedFd>,
    ) -> Result<Started> {
        let workspace = &self.blueprint.spec.workspace;
        if let (View::Overlay { .. }, Some(file)) = (&task.view, &self.unmappable) {
            let why =
                format!("{} has another owner or group, so an overlay could not write it", file.display());
            return Err(Error::new(why).of_kind(Kind::OverlayRefused));
        }
        self.root.refresh(&root)?;
        let view = view::mount(&root.top, workspace, &task.view, mount)?;
        let mut screen = self.root.screen(&root);
        screen.add_tree(workspace, Some(&view.top));
        screen.hide_patterns(&self.root.hidden)?;
        task.hidden.iter().try_for_each(|path| screen.hide(path))?;
        screen.sanitize(
            self.root.configs.iter().flat_map(|config| pattern::expand(config)).chain(task.configs.clone()),
        )?;
        for (socket, seen_at) in &task.sockets {
            rules.allow(sockets::lend(&root.top, socket, seen_at)?, Right::Connect)?;
        }
        rules.allow(&view.top, Right::Write)?;
        rules.allow_reopening(descriptors)?;

        rustix::process::fchdir(&root.top)
            .and_then(|()| rustix::process::chroot("."))
            .cannot("enter the root")?;
        watchdog::set_backstop(task.limits, 0)?;
        privileges::keep_only(self.capabilities)?;
        // Under the first ABI any ruleset stops files moving between folders, which breaks compilers.
        // The mounts alone then confine the command.
        if self.blueprint.landlock_abi >= ABI_REFER {
            rules.enforce()?;
        }
        let program = Program::new(task, descriptors)?;
        let pid = sys::vfork(&|| program.exec()).cannot("start the command")?;
        let is_reusable = view.original.is_some();
        let mount = Mount { top: view.original.unwrap_or(view.top), is_reusable };
        Ok(Started { pid, broker: None, mount: matches!(task.view, View::Overlay { .. }).then_some(mount) })
    }
}

/// Under Ubuntu's AppArmor rule a user namespace can be made, but these steps fail in it.
fn isolate() -> Result<()> {
    let shared = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC;
    nix::sched::unshare(shared | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWPID)
        .cannot("make namespaces in a user namespace")?;
    // Only a child enters the PID namespace. As its process 1, the keeper takes every other along when it ends.
    if sys::fork(CloneFlags::empty()).cannot("enter a PID namespace")?.is_some() {
        sys::exit(0);
    }
    rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .cannot("mount in a user namespace")?;
    sys::bring_up_loopback().cannot("bring up a private loopback")?;
    // The loopback is the sandbox's own, so any port may be bound. Some containers keep this file read-only.
    let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    Ok(())
}
