//! Which tier a command gets, and the sandbox that a grant keeps for it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use portero_policy::Tier;
use portero_sandbox::{Cell, CellSpec, Confinement, Exposure};

use crate::call::Call;
use crate::clock::{FileTime, changed_at};
use crate::disk::Scratch;
use crate::error::{Error, Result, lock};
use crate::host;

#[derive(Default)]
pub struct Cells {
    slots: Mutex<HashMap<Confinement, Slot>>,
    /// The lower tier of which the caller has been told.
    announced: Mutex<Option<Tier>>,
}

/// A cell that no command has used, for the next grant that lasts for one request.
#[derive(Default)]
pub struct SpareCell(Mutex<Option<(Slot, Configs)>>);

/// The configuration files that a cell copies when it is made, each with its inode and change time.
type Configs = Vec<(PathBuf, Option<(u64, FileTime)>)>;

fn configs(exposure: &Exposure) -> Configs {
    let stamp = |file: &PathBuf| file.metadata().ok().map(|meta| (meta.ino(), changed_at(&meta)));
    let files = exposure.configs.iter().flat_map(|pattern| portero_sandbox::expand(pattern));
    files.map(|file| (file.clone(), stamp(&file))).collect()
}

impl SpareCell {
    pub fn clear(&self) {
        lock(&self.0).take();
    }
}

struct Slot {
    cell: Arc<Cell>,
    made_for: Basis,
    /// The private folders of a grant that lasts for one request.
    _scratch: Option<Scratch>,
}

/// All that a cell's view of the host depends on.
#[derive(PartialEq)]
struct Basis {
    policy: String,
    skills: Vec<String>,
    workspace: (u64, u64, Option<u64>),
    mount: Option<PathBuf>,
}

impl Cells {
    pub fn clear(&self) {
        lock(&self.slots).clear();
    }
}

impl Call<'_> {
    /// The strongest tier that works here, up to the one asked for, with its cell. A lower one is announced once.
    pub fn confinement(&mut self) -> Result<(Tier, Arc<Cell>)> {
        let (tier, reason, cell) = self.find_confinement()?;
        if let Some(reason) = reason.filter(|_| lock(&self.grant.cells.announced).replace(tier) != Some(tier))
        {
            // Without this, a server or a process pool fails with a bare "Permission denied".
            let lacks = if tier == Tier::Landlock { ", which has no loopback, ptys or /dev/shm" } else { "" };
            self.notes.push(format!("running on the {tier} tier{lacks}: {reason}"));
        }
        Ok((tier, cell))
    }

    /// Gets ready for the grant's next command, whose own attempt reports any error.
    pub fn prepare(&self) {
        if !self.grant.is_lasting() {
            // If its command was held, its record stays, but nothing will run under it again.
            self.grant.drop_views();
            self.prepare_spare();
        } else if let Ok((tier, _, cell)) = self.find_confinement() {
            cell.prepare();
            self.grant.view(tier, false, &self.gate.trash).prepare();
        }
    }

    /// One command with grant flags is often followed by another, which gets a fresh cell like this one's.
    fn prepare_spare(&self) {
        let used = lock(&self.grant.cells.slots).drain().next();
        if let Some((_, Slot { cell, made_for, .. })) = used {
            let mut spare = lock(&self.gate.spare_cell.0);
            let copied = configs(&cell.spec().exposure);
            *spare = self.new_slot(cell.spec().clone(), made_for).ok().map(|slot| (slot, copied));
        }
    }

    fn find_confinement(&self) -> Result<(Tier, Option<String>, Arc<Cell>)> {
        loop {
            let (tier, reason) = self.tier();
            let minimum = self.policy.settings().minimum_tier;
            if tier < minimum {
                return Err(Error::failed(format!(
                    "policy sets the minimum tier to {minimum}, and this would run on {tier}: {}. Nothing was run; \
                     `portero doctor` gives the fix.",
                    reason.unwrap_or_default()
                )));
            }
            match self.cell(host::confinement(tier)) {
                Ok(cell) => return Ok((tier, reason, cell)),
                Err(error) if error.is_tier_unavailable() && tier != Tier::Landlock => {
                    let _ = self.gate.no_namespaces.set(error.to_string());
                }
                Err(error) => {
                    return Err(Error::failed(format!(
                        "{error}. Nothing was run; `portero doctor` gives the fix."
                    )));
                }
            }
        }
    }

    /// The tier to try, and why it is not the highest.
    pub fn tier(&self) -> (Tier, Option<String>) {
        let asked = self.asked_tier.filter(|tier| *tier != Tier::Overlay);
        let limits = [
            asked.map(|tier| (tier, "PORTERO_TIER asks for it".into())),
            self.gate.no_namespaces.get().map(|why| (Tier::Landlock, why.clone())),
            self.now
                .mount
                .as_ref()
                .map(|mount| (Tier::Copy, format!("{} is a mount inside the workspace", mount.display()))),
            lock(&self.grant.workspace.overlay_refused).clone().map(|why| (Tier::Copy, why)),
        ];
        limits
            .into_iter()
            .flatten()
            .min_by_key(|(tier, _)| *tier)
            .map_or((Tier::Overlay, None), |(tier, why)| (tier, Some(why)))
    }

    fn cell(&self, tier: Confinement) -> portero_sandbox::Result<Arc<Cell>> {
        let made_for = Basis {
            policy: self.policy.hash().into(),
            skills: self.terms.authority().skills.clone(),
            workspace: self.now.identity,
            mount: self.now.mount.clone(),
        };
        let mut slots = lock(&self.grant.cells.slots);
        if let Some(slot) = slots.get(&tier).filter(|slot| slot.made_for == made_for) {
            return Ok(slot.cell.clone());
        }
        let home = &self.gate.home;
        let own = [home.state.clone(), home.audit.clone(), home.sockets.clone()];
        let exposure = host::exposure(
            &self.policy,
            self.root(),
            &self.terms.env,
            &self.terms.skill_paths(),
            &self.gate.exe,
            &own,
        );
        let fits = |slot: &Slot| {
            let spec = slot.cell.spec();
            (spec.tier, spec.workspace.as_path(), &spec.exposure) == (tier, self.root(), &exposure)
                && (slot.made_for.workspace, &slot.made_for.mount) == (made_for.workspace, &made_for.mount)
        };
        // Most edits of a policy leave the sandbox as it is, and a server in it keeps its loopback.
        let mut found = slots.remove(&tier).filter(fits);
        if found.is_none() {
            self.grant.network.close();
        }
        if found.is_none() && !self.grant.is_lasting() {
            let spare = lock(&self.gate.spare_cell.0).take();
            found = spare
                .filter(|(slot, copied)| fits(slot) && *copied == configs(&exposure))
                .map(|(slot, _)| slot);
        }
        let slot = match found {
            Some(slot) => Slot { made_for, ..slot },
            None => {
                let name = if tier == Confinement::Landlock { "landlock-cell" } else { "cell" };
                let scratch = self.grant.dir.join(name);
                self.new_slot(CellSpec { tier, workspace: self.root().into(), scratch, exposure }, made_for)?
            }
        };
        Ok(slots.entry(tier).or_insert(slot).cell.clone())
    }

    fn new_slot(&self, mut spec: CellSpec, made_for: Basis) -> portero_sandbox::Result<Slot> {
        let once = (!self.grant.is_lasting()).then(|| self.gate.trash.reserve());
        spec.scratch = once.as_deref().map_or(spec.scratch, PathBuf::from);
        Ok(Slot { cell: self.gate.launcher.cell(spec)?.into(), made_for, _scratch: once })
    }
}
