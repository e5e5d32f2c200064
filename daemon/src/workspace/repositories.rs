//! Keeps a workspace's private git directories up to date. While no real one changes, that costs one read of an
//! empty event queue.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use portero_policy::RelPath;
use portero_tree::is_staging_name;

use super::Secrets;
use super::followed::{Followed, Inputs, Place};
use super::git_layer::{GitFacts, GitLayer, write_items};
use super::watch::{Changed, Watch};
use crate::git::Item;

#[derive(Default)]
pub struct Repositories {
    watch: Option<Watch>,
    each: BTreeMap<Place, Followed>,
    layer: Option<Arc<GitLayer>>,
    /// The secrets that the layer was made for, and the same with the layer.
    made: Option<(Arc<Secrets>, Arc<Secrets>)>,
}

impl Repositories {
    /// The workspace's secrets, together with its git layer.
    pub fn refresh(
        &mut self,
        inputs: &Inputs<'_>,
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<Arc<Secrets>> {
        let places = places(inputs);
        if self.watch.is_none() && !places.is_empty() {
            (self.watch, self.made) = (Watch::new(), None);
        }
        let mut changed = self.watch.as_mut().map_or_else(Changed::unknown, Watch::drain);
        changed
            .paths
            .retain(|path| !is_staging_name(path.name()) && path.extension().is_none_or(|end| end != "lock"));
        let touched: BTreeSet<_> = changed.paths.iter().filter_map(RelPath::folder).collect();
        let is_same_workspace =
            self.made.as_ref().is_some_and(|(basis, _)| Arc::ptr_eq(basis, inputs.secrets));

        let count = self.each.len();
        self.each.retain(|place, _| places.contains(place));
        let (mut differs, mut before) = (!is_same_workspace || self.each.len() != count, BTreeMap::new());
        for place in places {
            let followed = self.each.entry(place.clone()).or_default();
            let is_current = is_same_workspace
                && !changed.unknown
                && followed.watched.is_disjoint(&touched)
                && followed.config.as_ref().is_some_and(|config| config.is_current(inputs.environment));
            if !is_current {
                let (items, facts) =
                    (std::mem::take(&mut followed.items), std::mem::take(&mut followed.facts));
                followed.read(&place, inputs, self.watch.as_mut(), tick);
                differs |= (&items, &facts) != (&followed.items, &followed.facts);
                before.insert(place, items);
            }
        }
        if !before.is_empty() && !changed.unknown {
            // A search, or a large index, takes far more memory than is kept of it.
            portero_sandbox::release_memory();
        }
        match &self.made {
            Some((_, made)) if !differs => Ok(made.clone()),
            _ => self.make_layer(inputs, &before).inspect_err(|_| *self = Self::default()),
        }
    }

    /// `before` has what the last layer was made from, for the repositories that were read again.
    fn make_layer(
        &mut self,
        inputs: &Inputs<'_>,
        before: &BTreeMap<Place, BTreeMap<RelPath, Item>>,
    ) -> io::Result<Arc<Secrets>> {
        let mut layer = GitLayer { dir: inputs.scratch.make_dir()?.into(), facts: GitFacts::default() };
        for (place, followed) in &mut self.each {
            let is_same =
                |path: &RelPath, item: &Item| before.get(place).is_none_or(|old| old.get(path) == Some(item));
            let earlier = self.layer.as_ref().map(|layer| &**layer.dir);
            write_items(&layer.dir, inputs.root, &mut followed.items, earlier, is_same)?;
            layer.facts.add(&followed.facts);
        }
        let made = inputs.secrets.with_git(self.layer.insert(layer.into()).clone(), inputs.root);
        self.made = Some((inputs.secrets.clone(), made.clone()));
        Ok(made)
    }
}

fn places(inputs: &Inputs<'_>) -> BTreeSet<Place> {
    let found = &inputs.secrets.found;
    let is_top = [".git", ".jj"].iter().any(|name| found.metadata.contains(Path::new(name)));
    let around = (!is_top).then(|| inputs.cache.repository_around(inputs.root, inputs.environment)).flatten();
    let own = found.metadata.iter().cloned().map(Place::WorkTree);
    own.chain(found.bare.iter().cloned().map(Place::Bare))
        .chain(around.map(|found| Place::Around(found.top)))
        .collect()
}
