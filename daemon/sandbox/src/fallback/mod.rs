//! The `landlock` tier.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sched::CloneFlags;

use crate::error::{Error, Kind, Result};
use crate::keeper::Tier;
use crate::message::{Blueprint, Task};
use crate::supervisor::Started;
use crate::wire::Channel;

pub(crate) enum Fallback {}
pub(crate) enum Broker {}

impl Broker {
    pub fn serve_one(&self) {}
}

impl AsFd for Broker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}

impl Tier for Fallback {
    type Prepared = ();
    const NAMESPACES: CloneFlags = CloneFlags::empty();

    fn set_up(_: Blueprint, _: &Channel) -> Result<Self> {
        Err(Error::new("this build has no landlock tier").of_kind(Kind::TierUnavailable))
    }
    fn rebuild(&mut self) -> Result<()> {
        match *self {}
    }
    fn prepare(&self) -> Result<()> {
        match *self {}
    }
    fn launch(&self, (): (), _: &Task, _: &[OwnedFd]) -> Result<Started> {
        match *self {}
    }
}
