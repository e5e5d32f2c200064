//! Which tier a command gets, and the sandbox that a grant keeps for it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use portero_policy::{Policy, Tier};
use portero_protocol::Home;
use portero_sandbox::{Confinement, Exposure, Launcher, Sandbox, SandboxSpec};
use portero_tree::clock::{FileTime, changed_at};
use portero_tree::{Scratch, ScratchDir, lock};

use super::jobs::Jobs;
use super::outside::OutsideWrites;
use super::short_tmp::ShortTmp;
use crate::error::{Error, Result};
use crate::host;
use crate::net::Network;
use crate::workspace::{Identity, Workspace, WorkspaceSnapshot};

/// What all grants' commands share.
pub struct Executor {
    /// This program.
    pub exe: PathBuf,
    pub short_tmp: ShortTmp,
    launcher: Launcher,
    scratch: ScratchDir,
    /// The daemon's own directories, which no command sees.
    hidden: [PathBuf; 3],
    /// Why this machine gives no user namespaces, once that is known.
    no_namespaces: OnceLock<String>,
    /// A sandbox that no command has used, for the next grant that lasts for one request.
    spare: Mutex<Option<(Slot, Configs)>>,
}

/// All that decides which sandbox a command gets.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    pub snapshot: &'a WorkspaceSnapshot,
    /// The parent's environment and home directory.
    pub env: &'a [(OsString, OsString)],
    pub home: &'a Path,
    pub skills: &'a [String],
    /// Holds the grant's private home and temporary files. `None` for a grant that lasts for one request.
    pub grant_dir: Option<&'a Path>,
    pub asked_tier: Option<Tier>,
}

/// One grant's sandboxes, the jobs in them, and the network that leads out of them.
#[derive(Default)]
pub struct Sandboxes {
    pub network: Network,
    pub jobs: Jobs,
    slots: Mutex<HashMap<Confinement, Slot>>,
    /// The lower tier of which the caller has been told.
    announced: Mutex<Option<Tier>>,
}

pub struct Confined {
    pub sandbox: Sandbox,
    /// What commands get as `TMPDIR`.
    pub tmpdir: PathBuf,
    /// The directories that a policy file or a link has opened, which may hold secrets.
    pub opened: Vec<PathBuf>,
    pub(super) outside: Mutex<OutsideWrites>,
}

struct Slot {
    confined: Arc<Confined>,
    made_for: Basis,
    /// The private directories of a grant that lasts for one request.
    _scratch: Option<Scratch>,
}

/// All that a sandbox's view of the host depends on.
#[derive(PartialEq)]
struct Basis {
    policy: String,
    skills: Vec<String>,
    workspace: Identity,
    mount: Option<PathBuf>,
    borrowed: BTreeSet<(PathBuf, u64)>,
}

/// The configuration files that a sandbox copies when it is made, each with its inode and change time.
type Configs = Vec<(PathBuf, Option<(u64, FileTime)>)>;

fn configs(exposure: &Exposure) -> Configs {
    let stamp = |file: &PathBuf| file.metadata().ok().map(|meta| (meta.ino(), changed_at(&meta)));
    let files = exposure.configs.iter().flat_map(|pattern| portero_sandbox::expand(pattern));
    files.map(|file| (file.clone(), stamp(&file))).collect()
}

/// These names are part of the state directory's format.
fn scratch_in(grant_dir: &Path, tier: Confinement) -> PathBuf {
    grant_dir.join(if tier == Confinement::Landlock { "landlock-cell" } else { "cell" })
}

/// A lasting grant's temporary directories: the path that each stands for, and where its files are.
pub fn temporary_dirs(grant_dir: &Path, tier: Tier) -> Vec<(PathBuf, PathBuf)> {
    portero_sandbox::temporary_dirs(&scratch_in(grant_dir, host::confinement(tier)))
}

impl Executor {
    pub fn start(exe: PathBuf, home: &Home, scratch: &ScratchDir) -> Result<Self> {
        Ok(Self {
            launcher: Launcher::start(&exe).map_err(Error::failed)?,
            exe,
            short_tmp: ShortTmp::new(home),
            scratch: scratch.clone(),
            hidden: [home.state.clone(), home.audit.clone(), home.sockets.clone()],
            no_namespaces: OnceLock::new(),
            spare: Mutex::default(),
        })
    }

    /// The tier to try, and why it is not the highest.
    pub fn tier(&self, needs: Needs<'_>) -> (Tier, Option<String>) {
        let inner_mount =
            |mount: &PathBuf| (Tier::Copy, format!("{} is a mount inside the workspace", mount.display()));
        let limits = [
            needs
                .asked_tier
                .filter(|tier| *tier != Tier::Overlay)
                .map(|tier| (tier, "PORTERO_TIER asks for it".into())),
            self.no_namespaces.get().map(|why| (Tier::Landlock, why.clone())),
            needs.snapshot.mount.as_ref().map(inner_mount),
            lock(&needs.workspace.overlay_refused).clone().map(|why| (Tier::Copy, why)),
        ];
        let lowest = limits.into_iter().flatten().min_by_key(|(tier, _)| *tier);
        lowest.map_or((Tier::Overlay, None), |(tier, why)| (tier, Some(why)))
    }

    /// One command with grant flags is often followed by another, which gets a fresh sandbox like this one's.
    pub fn prepare_spare(&self, used: &Sandboxes) {
        let used = lock(&used.slots).drain().next();
        if let Some((_, Slot { confined, made_for, .. })) = used {
            let (mut spare, spec) = (lock(&self.spare), confined.sandbox.spec());
            let copied = configs(&spec.exposure);
            *spare = self
                .new_slot(spec.clone(), confined.opened.clone(), made_for, true)
                .ok()
                .map(|slot| (slot, copied));
        }
    }

    pub fn drop_spare(&self) {
        lock(&self.spare).take();
    }

    fn new_slot(
        &self,
        mut spec: SandboxSpec,
        opened: Vec<PathBuf>,
        made_for: Basis,
        is_once: bool,
    ) -> portero_sandbox::Result<Slot> {
        let scratch = is_once.then(|| self.scratch.reserve());
        spec.scratch = scratch.as_deref().map_or(spec.scratch, PathBuf::from);
        let sandbox = self.launcher.sandbox(spec)?;
        let tmpdir = match sandbox.spec().tier {
            Confinement::Namespaces => sandbox.tmp(),
            Confinement::Landlock => self.short_tmp.make(&sandbox.tmp()),
        };
        let confined =
            Confined { outside: OutsideWrites::new(&sandbox).into(), sandbox, tmpdir, opened }.into();
        Ok(Slot { confined, made_for, _scratch: scratch })
    }
}

impl Sandboxes {
    /// The one with a private loopback, if there is one now.
    pub fn with_loopback(&self) -> Option<Arc<Confined>> {
        lock(&self.slots).get(&Confinement::Namespaces).map(|slot| slot.confined.clone())
    }

    /// Ends their processes and connections.
    pub fn clear(&self, reason: &str) {
        self.jobs.end_all(reason);
        self.network.close();
        lock(&self.slots).clear();
    }

    /// The same if they are unused, which is asked while no request can take one.
    pub fn clear_if(&self, is_unused: impl FnOnce() -> bool) {
        let mut slots = lock(&self.slots);
        if !slots.is_empty() && is_unused() {
            self.network.close();
            slots.clear();
        }
    }

    /// The strongest tier that works here, up to the one asked for, with its sandbox.
    pub fn strongest(&self, executor: &Executor, needs: Needs<'_>) -> Result<(Tier, Arc<Confined>)> {
        loop {
            let (tier, reason) = executor.tier(needs);
            let minimum = needs.policy.settings().minimum_tier;
            if tier < minimum {
                return Err(Error::failed(format!(
                    "policy sets the minimum tier to {minimum}, and this would run on {tier}: {}. Nothing was run; \
                     `portero doctor` gives the fix.",
                    reason.unwrap_or_default()
                )));
            }
            match self.sandbox(executor, needs, host::confinement(tier)) {
                Ok(confined) => return Ok((tier, confined)),
                Err(error) if error.is_tier_unavailable() && tier != Tier::Landlock => {
                    let _ = executor.no_namespaces.set(error.to_string());
                }
                Err(error) => {
                    return Err(Error::failed(format!(
                        "{error}. Nothing was run; `portero doctor` gives the fix."
                    )));
                }
            }
        }
    }

    /// The note that commands run on a lower tier, the first time that they do.
    pub fn announce(&self, (tier, reason): (Tier, Option<String>)) -> Option<String> {
        let reason = reason.filter(|_| lock(&self.announced).replace(tier) != Some(tier))?;
        // Without this, a server on a port that the user has taken fails for no reason that a subagent can see.
        let differs = if tier == Tier::Landlock {
            ", where ports are shared with this machine and there is no UDP"
        } else {
            ""
        };
        Some(format!("running on the {tier} tier{differs}: {reason}"))
    }

    fn sandbox(
        &self,
        executor: &Executor,
        needs: Needs<'_>,
        tier: Confinement,
    ) -> portero_sandbox::Result<Arc<Confined>> {
        let git = needs.snapshot.secrets.git.as_ref().map(|git| &git.facts);
        let made_for = Basis {
            policy: needs.policy.hash().into(),
            skills: needs.skills.to_vec(),
            workspace: needs.snapshot.identity,
            mount: needs.snapshot.mount.clone(),
            borrowed: git.map(|git| git.borrowed.clone()).unwrap_or_default(),
        };
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots.get(&tier).filter(|slot| slot.made_for == made_for) {
            return Ok(slot.confined.clone());
        }
        let root = &needs.workspace.root;
        let mut shown =
            host::Skills { policy: needs.policy, env: needs.env, workspace: root, listed: needs.skills }
                .listed_paths();
        shown.extend(git.iter().flat_map(|git| &git.alternates).cloned());
        let linked = host::linked_dirs(needs.policy, root, needs.home);
        let mut exposure =
            host::exposure(needs.policy, root, needs.env, (&shown, &linked), &executor.exe, &executor.hidden);
        exposure.borrowed.extend(made_for.borrowed.iter().map(|(dir, _)| dir.clone()));
        let mut opened = host::opened_dirs(needs.policy, needs.env, &exposure.readable, root);
        opened.extend(linked);
        let fits = |slot: &Slot| {
            let spec = slot.confined.sandbox.spec();
            (spec.tier, &spec.workspace, &spec.exposure) == (tier, root, &exposure)
                && (slot.made_for.workspace, &slot.made_for.mount) == (made_for.workspace, &made_for.mount)
                && (&slot.made_for.borrowed, &slot.confined.opened) == (&made_for.borrowed, &opened)
        };
        // Most edits of a policy leave the sandbox as it is, and a server in it keeps its loopback.
        if slots.get(&tier).is_some_and(|slot| !fits(slot)) {
            self.jobs.end_all("what commands may see of this machine has changed");
        }
        let mut found = slots.remove(&tier).filter(fits);
        if found.is_none() {
            self.network.close();
        }
        if found.is_none() && needs.grant_dir.is_none() {
            let spare = lock(&executor.spare).take();
            found = spare
                .filter(|(slot, copied)| fits(slot) && *copied == configs(&exposure))
                .map(|(slot, _)| slot);
        }
        let slot = match found {
            Some(slot) => Slot { made_for, ..slot },
            None => {
                let scratch = needs.grant_dir.map(|dir| scratch_in(dir, tier)).unwrap_or_default();
                let spec = SandboxSpec { tier, workspace: root.clone(), scratch, exposure };
                executor.new_slot(spec, opened, made_for, needs.grant_dir.is_none())?
            }
        };
        Ok(slots.entry(tier).or_insert(slot).confined.clone())
    }
}
