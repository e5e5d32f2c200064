//! The Landlock rules of a command that has no root of its own.
//!
//! Landlock can only allow whole trees. So a tree with something to hide is allowed entry by entry,
//! along the way to that thing; whatever appears there later is unreadable too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::opens::StandIn;
use crate::access::{Right, Rules};
use crate::error::Result;
use crate::message::Blueprint;
use crate::spec::{DEVICES, SandboxSpec};
use crate::{files, pattern, sanitize};

/// The rest of `/proc` describes other processes, whose command lines hold tokens.
const KERNEL_FILES: &[&str] = &[
    "/proc/cgroups",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/proc/uptime",
    "/proc/version",
    "/proc/vmstat",
    "/sys",
];

pub(super) struct Reach<'a> {
    spec: &'a SandboxSpec,
    holes: BTreeSet<PathBuf>,
}

impl<'a> Reach<'a> {
    pub fn new(blueprint: &'a Blueprint, hidden: impl Iterator<Item = PathBuf>) -> Self {
        let spec = &blueprint.spec;
        // Either may lie in a readable tree, as /usr/src/app does.
        let mut reach = Self { spec, holes: [spec.workspace.clone(), spec.exposure.home.clone()].into() };
        reach.hide(hidden);
        reach
    }

    pub fn hide(&mut self, paths: impl Iterator<Item = PathBuf>) {
        self.holes.extend(paths.map(|path| path.canonicalize().unwrap_or(path)));
    }

    /// Adds the rules, and returns what the broker should serve in place of files that hold tokens.
    pub fn grant(mut self, rules: &mut Rules, configs: &[PathBuf]) -> Result<Vec<StandIn>> {
        let exposure = &self.spec.exposure;
        let mut stand_ins = Vec::new();
        for path in
            exposure.configs.iter().flat_map(|config| pattern::expand(config)).chain(configs.iter().cloned())
        {
            let (Some(file), Ok(real)) = (sanitize::read(&path), path.canonicalize()) else { continue };
            if self.holes.iter().any(|hole| *hole != self.spec.exposure.home && real.starts_with(hole)) {
                continue;
            } else if file.changed {
                stand_ins.push(StandIn { name: path, real: real.clone(), content: file.content });
                self.holes.insert(real);
            } else {
                allow(rules, &real, Right::Read)?;
            }
        }
        // The copy has the rest of the workspace, without its secrets.
        let is_shown = |tree: &&PathBuf| !tree.starts_with(&self.spec.workspace) || tree.is_file();
        for tree in exposure.readable.iter().chain(&exposure.caches).filter(is_shown) {
            self.allow_around_holes(rules, tree)?;
        }
        for dir in exposure.borrowed.iter().filter_map(|dir| dir.canonicalize().ok()) {
            allow(rules, &dir, Right::Read)?;
        }
        for (paths, right) in [(KERNEL_FILES, Right::Read), (&["/proc"], Right::List), (&DEVICES, Right::Use)]
        {
            paths.iter().try_for_each(|path| allow(rules, Path::new(path), right))?;
        }
        Ok(stand_ins)
    }

    fn allow_around_holes(&self, rules: &mut Rules, path: &Path) -> Result<()> {
        match self.holes.range(path.to_owned()..).next() {
            Some(hole) if hole == path => Ok(()),
            Some(hole) if hole.starts_with(path) => {
                allow(rules, path, Right::List)?;
                let mut entries = path.read_dir().into_iter().flatten().flatten();
                entries.try_for_each(|entry| self.allow_around_holes(rules, &entry.path()))
            }
            _ => allow(rules, path, Right::Read),
        }
    }
}

/// A symlink gets no rule: what it leads to is allowed or not in its own right.
fn allow(rules: &mut Rules, path: &Path, right: Right) -> Result<()> {
    files::handle_without_links(CWD, path).map_or(Ok(()), |handle| rules.allow(handle, right))
}
