//! The `landlock` tier, for machines that refuse user namespaces.
//!
//! Landlock confines what a command reads and writes. A seccomp filter refuses what Landlock does not
//! cover, or refers it to the supervisor, which stays outside both and acts as a broker.

mod broker;
mod filter;
mod home;
mod metadata;
mod opens;
mod owned;
mod paths;
mod peers;
mod reach;
mod sockets;
mod temporary;
mod terminals;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

pub(crate) use broker::Broker;
use nix::sched::CloneFlags;
use rustix::process::Signal;

use self::owned::Owned;
use self::paths::Writable;
use self::reach::Reach;
use self::sockets::{Granted, Sockets};
use self::temporary::Temporary;
use crate::access::{Right, Rules};
use crate::error::{Context, Error, Result};
use crate::exec::Program;
use crate::keeper::Tier;
use crate::message::{Blueprint, Task};
use crate::processes::Family;
use crate::seccomp::{Filter, Listener};
use crate::spec::{TEMPORARY, View};
use crate::supervisor::Started;
use crate::wire::Channel;
use crate::{files, loopback, pattern, privileges, processes, sys, watchdog};

/// Not the folder that the other tiers use, which has mount points where this one has links.
pub(crate) const HOME: &str = "linked-home";

/// Without a broker, a command could change the mode and the times of any file of the user's.
const LISTENER_TAKEN: &str = "the landlock tier needs a seccomp listener, Linux allows a process only one, and whatever \
    started Portero has taken it (LXD, Incus, Sysbox and some sandboxes intercept system calls that way). Allow user \
    namespaces there, since the higher tiers need no listener, or turn the interception off";

pub(crate) struct Fallback {
    blueprint: Blueprint,
    hidden: Vec<PathBuf>,
    /// The private home and temporary folders.
    private: Vec<PathBuf>,
    filter: Filter,
    owned: Owned,
    family: Family,
}

impl Tier for Fallback {
    type Prepared = ();
    const NAMESPACES: CloneFlags = CloneFlags::empty();

    fn set_up(blueprint: Blueprint, _: &Channel) -> Result<Self> {
        let spec = &blueprint.spec;
        let names = [HOME].into_iter().chain(TEMPORARY.map(|(_, name)| name));
        let private = Vec::from_iter(names.map(|name| spec.scratch.join(name)));
        private.iter().try_for_each(std::fs::create_dir_all).cannot("make the private folders")?;
        home::furnish(spec, &private[0]).cannot("furnish the private home folder")?;
        let hidden = pattern::hidden_in(&spec.exposure);

        // The broker acts for commands, so it must have no more privilege than they do.
        let capabilities = privileges::capabilities_for(&spec.workspace);
        privileges::bound(capabilities)?;
        privileges::keep_only(capabilities)?;
        Ok(Self {
            filter: filter::build(blueprint.landlock_abi),
            blueprint,
            hidden,
            private,
            owned: Owned::new().cannot("make the list of listeners and terminals")?,
            family: Family { keeper: processes::own_pid() },
        })
    }

    fn rebuild(&mut self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    fn launch(&self, (): (), task: &Task, descriptors: &[OwnedFd], _: Option<OwnedFd>) -> Result<Started> {
        let View::Copy { dir, top } = &task.view else {
            return Err(Error::new("an overlay needs namespaces"));
        };
        let mut writable = Writable(self.private.clone());
        writable.0.push(dir.canonicalize().cannot(format_args!("open {}", dir.display()))?);

        let mut reach =
            Reach::new(&self.blueprint, self.hidden.iter().flat_map(|hidden| pattern::expand(hidden)));
        reach.hide(task.hidden.iter().cloned());
        let Blueprint { ref spec, landlock_abi } = self.blueprint;
        let mut rules = writable.allow_in(Rules::new(landlock_abi, true)?)?;
        let stand_ins = reach.grant(&mut rules, &task.configs)?;
        rules.allow(files::handle(top).cannot(format_args!("open {}", top.display()))?, Right::List)?;
        rules.allow_reopening(descriptors)?;

        // Without a user namespace, the kernel counts all of the user's threads.
        if let Some(others) = processes::all_threads() {
            watchdog::set_backstop(task.limits, others)?;
        }
        let program = Program::new(task, descriptors)?;
        let (child, supervisor) = Channel::pair()?;
        let Some(pid) = sys::fork(CloneFlags::empty()).cannot("start the command")? else {
            let listener = self.confine(rules);
            supervisor.report(&listener, &Vec::from_iter(listener.iter().map(AsFd::as_fd)));
            sys::exit(if listener.is_ok() { program.exec() } else { 125 })
        };
        drop(supervisor);
        let listener =
            child.reply()?.1.pop().ok_or_else(|| Error::new("the command sent no seccomp listener"))?;
        // The broker applies the caller's own mask to the files that it makes.
        rustix::process::umask(rustix::fs::Mode::empty());
        let granted =
            Granted { ports: loopback::dir_in(&spec.scratch), sockets: granted_sockets(task, &spec.scratch) };
        let broker = Broker {
            listener: Listener::new(listener),
            sockets: Sockets::new(self.owned.clone(), writable.clone(), granted, landlock_abi),
            temporary: Temporary { scratch: spec.scratch.clone() },
            owned: self.owned.clone(),
            family: self.family,
            landlock_abi,
            writable,
            stand_ins,
        };
        Ok(Started { pid, broker: Some(broker), mount: None })
    }
}

impl Fallback {
    fn confine(&self, rules: Rules) -> Result<OwnedFd> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .cannot("tie the command to its parent")?;
        rules.enforce()?;
        match self.filter.install_with_listener() {
            Err(rustix::io::Errno::BUSY) => Err(Error::new(LISTENER_TAKEN)),
            listener => listener.cannot("install a seccomp filter with a listener"),
        }
    }
}

/// A command's text that names a socket in `/tmp` has the private directory in its place, so both names count.
fn granted_sockets(task: &Task, scratch: &Path) -> Vec<(PathBuf, PathBuf)> {
    let twins = task.sockets.iter().filter_map(|(listener, name)| {
        let twin = |(seen_at, stored): &(&str, &str)| {
            Some(scratch.join(stored).join(name.strip_prefix(seen_at).ok()?))
        };
        Some((listener.clone(), TEMPORARY.iter().find_map(twin)?))
    });
    task.sockets.iter().cloned().chain(twins).collect()
}
