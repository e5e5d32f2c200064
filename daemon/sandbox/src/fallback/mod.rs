//! The `landlock` tier, for machines that refuse user namespaces.
//!
//! Landlock confines what a command reads and writes. A seccomp filter refuses what Landlock does not
//! cover, or refers it to the supervisor, which stays outside both and acts as a broker.

mod broker;
mod filter;
mod home;
mod metadata;
mod opens;
mod peers;
mod reach;

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

pub(crate) use broker::Broker;
use nix::sched::CloneFlags;
use rustix::process::Signal;

use self::reach::Reach;
use crate::access::{Right, Rules};
use crate::error::{Context, Error, Result};
use crate::exec::Program;
use crate::keeper::Tier;
use crate::message::{Blueprint, Task};
use crate::seccomp::Filter;
use crate::spec::View;
use crate::supervisor::Started;
use crate::wire::Channel;
use crate::{files, pattern, privileges, processes, sys, watchdog};

/// Not the folder that the other tiers use, which has mount points where this one has links.
pub(crate) const HOME: &str = "linked-home";

pub(crate) struct Fallback {
    blueprint: Blueprint,
    hidden: Vec<PathBuf>,
    /// The private home and temporary folders.
    private: [PathBuf; 2],
    filter: Filter,
}

impl Tier for Fallback {
    type Prepared = ();
    const NAMESPACES: CloneFlags = CloneFlags::empty();

    fn set_up(blueprint: Blueprint, _: &Channel) -> Result<Self> {
        let spec = &blueprint.spec;
        let private = [HOME, "tmp"].map(|name| spec.scratch.join(name));
        private.iter().try_for_each(std::fs::create_dir_all).cannot("make the private folders")?;
        home::furnish(spec, &private[0]).cannot("furnish the private home folder")?;
        let hidden = pattern::hidden_in(&spec.exposure);

        // The broker acts for commands, so it must have no more privilege than they do.
        let capabilities = privileges::capabilities_for(&spec.workspace);
        privileges::bound(capabilities)?;
        privileges::keep_only(capabilities)?;
        Ok(Self { filter: filter::build(blueprint.landlock_abi), blueprint, hidden, private })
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
        let mut writable = self.private.to_vec();
        writable.push(dir.canonicalize().cannot(format_args!("open {}", dir.display()))?);

        let mut reach =
            Reach::new(&self.blueprint, self.hidden.iter().flat_map(|hidden| pattern::expand(hidden)));
        reach.hide(task.hidden.iter().cloned());
        let mut rules = Rules::new(self.blueprint.landlock_abi, true)?;
        let stand_ins = reach.grant(&mut rules, &writable, &task.configs)?;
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
        Ok(Started { pid, broker: Some(Broker::new(listener, writable, stand_ins)), mount: None })
    }
}

impl Fallback {
    fn confine(&self, rules: Rules) -> Result<OwnedFd> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .cannot("tie the command to its parent")?;
        rules.enforce()?;
        self.filter.install_with_listener().cannot("install a seccomp filter with a listener")
    }
}
