//! The views and sandboxes that a grant keeps between its requests.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use portero_policy::Tier;
use portero_protocol::Caller;
use portero_tree::disk::FileStamp;
use portero_tree::{PathChange, ScratchDir, lock};

use crate::exec::Sandboxes;
use crate::git;
use crate::net::Published;
use crate::view::{self, Spares, View};
use crate::workspace::Workspace;

#[derive(Default)]
pub struct Resources {
    pub sandboxes: Sandboxes,
    pub published: Published,
    /// Set while the baseline's view holds the baseline commit, whose id this has too.
    pub baseline: Mutex<Option<(BaselineStamp, String)>>,
    /// Who last ran a check, so that the proof of its report runs in the same environment.
    pub check_caller: Mutex<Option<Caller>>,
    /// The rules under which the private files were last classed.
    pub classed_under: Mutex<Option<RulesStamp>>,
    /// The own files that a runtime's tool was let write, each with the last version of its copy that was taken in.
    pub drafts: Mutex<BTreeMap<PathBuf, Option<FileStamp>>>,
    /// What the next command's caller should hear.
    pub untold: Mutex<Vec<String>>,
    /// The daemon stopped without saving what this grant's view kept.
    pub has_lost_view: AtomicBool,
    /// The store knows that the view keeps something.
    pub(super) is_view_noted: AtomicBool,
    /// By tier, and by whether it is the baseline's.
    views: Mutex<HashMap<(Tier, bool), Arc<dyn View>>>,
}

/// What a baseline's view was made from.
#[derive(PartialEq)]
pub struct BaselineStamp {
    pub name: String,
    /// The git layer's directory, which a commit changes though it changes no file.
    pub git: Option<PathBuf>,
    pub view_revision: u64,
    pub probes: Vec<PathChange>,
}

/// The policy's hash, the workspace's ignore revision, and the stamps of git's exclude files.
pub type RulesStamp = (String, u64, Vec<git::Stamp>);

impl Resources {
    pub fn view(
        &self,
        tier: Tier,
        is_baseline: bool,
        workspace: &Arc<Workspace>,
        scratch: &ScratchDir,
        spares: &Spares,
    ) -> Arc<dyn View> {
        lock(&self.views)
            .entry((tier, is_baseline))
            .or_insert_with(|| view::new(tier, workspace, scratch, spares))
            .clone()
    }

    pub(super) fn restore_view(&self, (tier, view): (Tier, Arc<dyn View>)) {
        lock(&self.views).insert((tier, false), view);
    }

    /// The view that the grant's commands have used, on the strongest tier if on several.
    pub fn used_view(&self) -> Option<Arc<dyn View>> {
        let views = lock(&self.views);
        let own = views.iter().filter(|((_, is_baseline), _)| !is_baseline);
        own.max_by_key(|(key, _)| *key).map(|(_, view)| view.clone())
    }

    pub fn keeps_anything(&self) -> bool {
        self.used_view().is_some_and(|view| view.keeps_anything())
    }

    pub fn drop_views(&self) {
        self.sandboxes.jobs.clear("its grant ended");
        lock(&self.views).clear();
    }

    /// Ends the sandboxes' processes and connections, frees the ports, and unmounts. The next request makes them anew.
    pub fn release_processes(&self, reason: &str) {
        self.published.close();
        self.sandboxes.clear(reason);
        self.unmount();
    }

    pub fn unmount(&self) {
        let views: Vec<_> = lock(&self.views).values().cloned().collect();
        views.iter().for_each(|view| view.unmount());
    }
}
