//! Reads one of a workspace's repositories, and works out what commands get in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::{Policy, RelPath, SecretName};
use portero_sandbox::borrowed_path;
use portero_tree::ScratchDir;

use super::Secrets;
use super::git_layer::GitFacts;
use super::watch::Watch;
use crate::git::{
    self, Config, FilteredObjects, Histories, History, Item, Objects, PrivateDir, Progress, Repository,
    Subject,
};

/// A repository that changes while it is read, as under `git gc`, is read up to this many times.
const ATTEMPTS: usize = 3;

/// All that the private directories are made from.
pub struct Inputs<'a> {
    pub root: &'a Path,
    pub policy: &'a Policy,
    pub environment: &'a git::Environment,
    pub secrets: &'a Arc<Secrets>,
    pub cache: &'a git::Cache,
    pub histories: &'a Histories,
    pub scratch: &'a ScratchDir,
    pub progress: &'a Progress,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The `.git` or `.jj` at this path.
    WorkTree(RelPath),
    /// The workspace lies in the work tree with this top.
    Around(PathBuf),
    Bare(RelPath),
}

#[derive(Default)]
pub struct Followed {
    pub items: BTreeMap<RelPath, Item>,
    pub facts: GitFacts,
    /// The real directories that were read, without their leading slash.
    pub watched: BTreeSet<RelPath>,
    /// `None` until it has been read.
    pub config: Option<Arc<Config>>,
    history: Option<Arc<History>>,
    filtered: Option<FilteredObjects>,
}

impl Followed {
    /// What cannot be read is absent from views, and is tried again at the next request.
    pub fn read(
        &mut self,
        place: &Place,
        inputs: &Inputs<'_>,
        mut watch: Option<&mut Watch>,
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) {
        let top_of = |entry: &RelPath| {
            inputs.root.join(entry.folder().unwrap_or_default()).components().collect::<PathBuf>()
        };
        let (jj, repository) = match place {
            Place::WorkTree(entry) if entry.name() == ".jj" => Repository::of_jj(&top_of(entry)).unzip(),
            Place::WorkTree(entry) => (None, Repository::at(&top_of(entry))),
            Place::Around(top) => (None, Repository::at(top)),
            Place::Bare(dir) => (None, Repository::bare(&inputs.root.join(dir))),
        };
        self.config = None;
        let Some(repository) = repository else { return };
        watch.iter_mut().for_each(|watch| watch.require_local(&repository.common));
        let mut watched = BTreeSet::new();
        let mut watch = |dir: &Path| {
            let name = RelPath::within(Path::new("/"), dir).unwrap_or_default();
            watch.iter_mut().for_each(|watch| watch.add(dir, &name));
            watched.insert(name);
        };
        let mut attempt = || self.try_read(place, &repository, jj.as_deref(), inputs, &mut watch, tick);
        if let Err(error) = (1..ATTEMPTS).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt())) {
            let problem = format!("commands cannot use the repository {}: {error}", repository.dir.display());
            *self = Self::default();
            self.facts.problems.push(problem);
            self.facts.tainted.insert(repository.common);
        }
        self.watched = watched;
    }

    fn try_read(
        &mut self,
        place: &Place,
        repository: &Repository,
        jj: Option<&Path>,
        inputs: &Inputs<'_>,
        watch: &mut dyn FnMut(&Path),
        tick: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        repository.indexes().iter().filter_map(|index| index.parent()).for_each(&mut *watch);
        let config = self.config.insert(inputs.cache.config(repository, inputs.environment)?).clone();
        let mut private = PrivateDir { items: BTreeMap::new(), watch };
        let mut at = match place {
            Place::WorkTree(entry) => Some(entry.clone()),
            Place::Around(_) => RelPath::new(".git"),
            Place::Bare(_) => None,
        };
        self.facts = GitFacts { tops: at.iter().cloned().collect(), ..GitFacts::default() };
        if let Some((entry, repo)) = at.take_if(|_| jj.is_some()).zip(jj) {
            let is_colocated = Repository::at(&repository.top).as_ref() == Some(repository);
            private.add_jj(
                &entry,
                &repository.top,
                repo,
                if is_colocated { "../../../.git" } else { "git" },
            )?;
            if is_colocated {
                // The `.git` beside it is followed in its own right.
                self.items = private.items;
                return Ok(());
            }
            at = Some(entry.child("repo/store/git"));
        }

        // Search its history.
        let objects = Objects::open(repository, &config)?;
        let mut linked = inputs.secrets.paths().clone();
        linked.retain(|path| {
            let file = inputs.root.join(path);
            inputs.policy.secret_name(path) == SecretName::No
                && file.starts_with(&repository.top)
                && file.is_file()
        });
        let subject = Subject {
            repository,
            config: &config,
            objects: &objects,
            workspace: inputs.root,
            policy: inputs.policy,
            linked: &linked,
        };
        let shared = at.as_ref().map(|at| private.add_git(at, &subject)).transpose()?;
        let history = self.history.insert(inputs.histories.of(&subject));
        let mut search = || {
            let listing = objects.list(private.watch);
            history.catch_up(&subject, &listing, inputs.progress, tick)?;
            history.secrets(&subject, inputs.secrets.paths()).map(|found| (listing, found))
        };
        let (mut listing, (mut secrets, index)) = search()?;
        if !secrets.is_empty() && objects.list(&mut |_| ()) != listing {
            // Only what is listed is lent, and the index that was just read may name more.
            (listing, (secrets, _)) = search()?;
        }
        let own_configs = config.sources.iter().map(|(file, _)| file.clone());
        self.facts.configs.extend(
            own_configs
                .filter(|file| file.starts_with(&repository.common) || file.starts_with(&repository.top)),
        );
        self.facts.tainted.extend(repository.unsearched());
        if !secrets.is_empty() {
            self.facts.tainted.extend(objects.dirs.iter().cloned().chain([repository.common.clone()]));
        }
        let Some((at, shared)) = at.zip(shared) else { return Ok(()) };

        // Lend the private directory the real objects, or filtered ones.
        let (lfs, annex) = (repository.common.join("lfs"), repository.common.join("annex/objects"));
        let (mut borrowed, lender);
        if secrets.is_empty() {
            self.filtered = None;
            (borrowed, lender) = (objects.dirs.clone(), repository.common.clone());
            self.facts.alternates.extend(borrowed[1..].iter().cloned());
            private.borrow(&shared, &borrowed_path(&borrowed[0]), &[]);
        } else {
            let filtered = self.filtered.take().map_or_else(|| FilteredObjects::new(inputs.scratch), Ok)?;
            let filtered = self.filtered.insert(filtered);
            let replaced = filtered.update(&objects, &listing, &secrets, history)?;
            (borrowed, lender) = (vec![filtered.dir.join("objects")], filtered.dir.to_path_buf());
            private.borrow(&shared, &borrowed_path(&borrowed[0]), &replaced);
            let _ = symlink(&lfs, lender.join("lfs"));
        }
        // Git LFS looks for its store beside each alternate.
        (private.watch)(&lfs);
        borrowed.extend((!objects.has_lfs_pointer(&secrets)).then(|| lender.join("lfs/objects")));
        // The files of git-annex are symlinks into its store.
        let mut hidden = inputs.secrets.paths().iter().map(|path| inputs.root.join(path));
        if annex.is_dir()
            && !hidden.any(|file| file.canonicalize().is_ok_and(|real| real.starts_with(&annex)))
        {
            private
                .items
                .insert(shared.child("annex/objects"), Item::Symlink { target: borrowed_path(&annex) });
            borrowed.push(annex);
        }
        let with_inode = |dir: PathBuf| dir.metadata().ok().map(|meta| (dir, meta.ino()));
        self.facts.borrowed.extend(borrowed.into_iter().filter_map(with_inode));
        self.facts.place = RelPath::within(&repository.top, inputs.root).unwrap_or_default();
        index
            .map_or(Ok(()), |index| private.trust(&at, &subject, index, |path| inputs.secrets.hides(path)))?;
        self.items = private.items;
        Ok(())
    }
}
