//! A real workspace: its secrets, what changes in it, and what git makes of its paths.

mod feed;
mod followed;
mod git_layer;
mod index;
mod locate;
mod mounts;
mod repositories;
mod secrets;
mod watch;

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::Duration;
use std::{io, thread};

use portero_policy::Policy;
use portero_tree::clock::{self, FileTime};
use portero_tree::{Root, ScratchDir, lock};
use rustix::event::{PollFd, PollFlags, poll};

use crate::error::{Context, Error, Result};
use crate::git::{self, Histories, Ignores, Progress};
pub use feed::Feed;
use feed::Feeds;
use followed::Inputs;
use index::Index;
pub use index::{carries, example_of, is_secret_file};
pub use locate::locate;
use mounts::Mounts;
use repositories::Repositories;
pub use secrets::Secrets;
pub use watch::Changed;
use watch::Watch;

pub struct Workspace {
    pub root: PathBuf,
    state: Mutex<Option<State>>,
    feeds: Feeds,
    pub git_cache: git::Cache,
    repositories: Mutex<Repositories>,
    /// Of the search of a history, while one runs.
    pub progress: Progress,
    landing: Mutex<()>,
    /// Held while the surfaces of its grants are compared and given out.
    pub admission: Mutex<()>,
    /// Counts the times that a `.gitignore` may have changed.
    ignore_revision: AtomicU64,
    used_at: AtomicU64,
    /// The inotify instance that watches a view while one file is pushed into it. A user may have only a few.
    pub view_events: Mutex<Option<OwnedFd>>,
    /// Why overlayfs could not be mounted here.
    pub overlay_refused: Mutex<Option<String>>,
}

/// What is known once the tree has been scanned.
struct State {
    /// Those of the latest request.
    policy: Arc<Policy>,
    git: git::Environment,
    index: Index,
    watch: Option<Watch>,
    mounts: Mounts,
    secrets: Arc<Secrets>,
    identity: Identity,
    is_watched: bool,
    /// Closing this ends the thread that keeps the event queue short.
    _listener: Option<io::PipeWriter>,
}

/// Changes when the directory itself is replaced, which a sandbox made earlier would miss.
pub type Identity = (u64, u64);

/// The workspace as a request finds it.
pub struct WorkspaceSnapshot {
    /// Stays this directory, whatever is put at its path later.
    pub root: Root,
    pub secrets: Arc<Secrets>,
    pub identity: Identity,
    /// The first mount inside it.
    pub mount: Option<PathBuf>,
    pub watched: bool,
    /// Whatever changes after this moment has this time or a later one.
    pub time: FileTime,
    /// Whatever has this time or a later one changed after this moment.
    pub exact_time: FileTime,
}

impl Workspace {
    /// Reads nothing yet.
    pub fn new(root: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            root,
            state: Mutex::default(),
            feeds: Feeds::default(),
            git_cache: git::Cache::default(),
            repositories: Mutex::default(),
            progress: Progress::default(),
            landing: Mutex::default(),
            admission: Mutex::default(),
            ignore_revision: AtomicU64::new(0),
            used_at: clock::now_ms().into(),
            view_events: Mutex::default(),
            overlay_refused: Mutex::default(),
        })
    }

    /// Catches up with everything that was written before this call.
    pub fn refresh(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        git: &git::Environment,
    ) -> Result<WorkspaceSnapshot> {
        self.used_at.store(clock::now_ms(), Ordering::Relaxed);
        let unopened = format_args!("open the workspace {}", self.root.display());
        if !self.root.symlink_metadata().cannot(unopened)?.is_dir() {
            return Err(Error::failed(format!(
                "the workspace {} is no longer a folder",
                self.root.display()
            )));
        }
        let root = Root::open(&self.root).cannot(unopened)?;
        let meta = root.metadata().cannot(unopened)?;
        let identity = (meta.dev(), meta.ino());
        let mut state = lock(&self.state);
        let mut anew = state.is_none();
        let state = state.get_or_insert_with(|| self.start(policy, git));
        anew |= state.mounts.have_changed(&self.root)
            || state.identity != identity
            || state.policy.secrets().hash() != policy.secrets().hash()
            || state.policy.settings().paths != policy.settings().paths;
        state.policy = policy.clone();
        state.git.clone_from(git);
        if let Some(watch) = state.watch.as_mut().filter(|_| anew) {
            state.mounts.inside.iter().chain([&self.root]).for_each(|dir| watch.require_local(dir));
        }
        // Without events, only times tell an earlier change from a later one.
        let time = if anew || state.is_watched { clock::file_time() } else { clock::next_tick() };
        let exact_time = clock::exact_time();
        self.catch_up(state, anew);
        if let Some(found) =
            state.index.resolve(&self.root, policy, &git.home, &mut self.ignores(policy, git))
            && found != state.secrets.found
        {
            state.secrets = Secrets::new(found);
        }
        let watched = state.watch.as_ref().is_some_and(|watch| watch.complete);
        let time = if anew && !watched { clock::next_tick() } else { time };
        let mount = state.mounts.inside.first().cloned();
        state.identity = identity;
        state.is_watched = watched;
        if state.secrets.hides(Path::new("")) {
            return Err(Error::failed(format!("cannot list the workspace {}", self.root.display())));
        }
        Ok(WorkspaceSnapshot {
            root,
            secrets: state.secrets.clone(),
            identity,
            mount,
            watched,
            time,
            exact_time,
        })
    }

    /// What the latest request gave to [`Workspace::refresh`], for one who has to call that between requests.
    pub fn latest_settings(&self) -> Option<(Arc<Policy>, git::Environment)> {
        lock(&self.state).as_ref().map(|state| (state.policy.clone(), state.git.clone()))
    }

    /// `secrets` with the private git directories, as they are now. The first call searches each history, and
    /// calls `tick` meanwhile. So does one that has to wait for another, with `true`.
    pub fn with_git(
        &self,
        secrets: &Arc<Secrets>,
        policy: &Policy,
        environment: &git::Environment,
        (histories, scratch): (&Histories, &ScratchDir),
        tick: &mut dyn FnMut(bool) -> io::Result<()>,
    ) -> io::Result<Arc<Secrets>> {
        let mut repositories = loop {
            match self.repositories.try_lock() {
                Ok(locked) => break locked,
                Err(TryLockError::WouldBlock) => {
                    tick(true).map(|()| thread::sleep(Duration::from_micros(200)))?
                }
                Err(TryLockError::Poisoned(half_done)) => {
                    *half_done.into_inner() = Repositories::default();
                    self.repositories.clear_poison();
                }
            }
        };
        let (root, cache, progress) = (&self.root, &self.git_cache, &self.progress);
        let inputs = Inputs { root, policy, environment, secrets, cache, histories, scratch, progress };
        repositories.refresh(&inputs, &mut || tick(false))
    }

    /// Brings the feeds up to date, for one who does not need the secrets.
    pub fn poll(&self) {
        if let Some(state) = lock(&self.state).as_mut() {
            if state.is_watched {
                self.catch_up(state, false)
            } else {
                self.notify_feeds(&Changed::unknown())
            }
        }
    }

    fn catch_up(&self, state: &mut State, anew: bool) {
        let mut changed = state.watch.as_mut().map_or_else(Changed::unknown, Watch::drain);
        changed.unknown |= anew;
        if changed.is_empty() {
            return;
        }
        state.index.update(&self.root, &state.policy, &changed, state.watch.as_mut());
        // The mask and the git layer repeat the modes of the directories above what they cover.
        let found = &state.secrets.found;
        let is_above_secret = |path| {
            [&found.hidden, &found.metadata].iter().any(|covered| {
                covered
                    .range::<portero_policy::RelPath, _>(path..)
                    .next()
                    .is_some_and(|next| next.starts_with(path))
            })
        };
        if changed.unknown || changed.folders.iter().chain(&changed.paths).any(is_above_secret) {
            state.secrets = Secrets::new(state.secrets.found.clone());
        }
        self.notify_feeds(&changed);
    }

    fn notify_feeds(&self, changed: &Changed) {
        if changed.unknown || changed.paths.iter().any(|path| path.name() == ".gitignore") {
            self.ignore_revision.fetch_add(1, Ordering::Relaxed);
        }
        self.feeds.notify(changed);
    }

    fn start(self: &Arc<Self>, policy: &Arc<Policy>, git: &git::Environment) -> State {
        let watch = Watch::new();
        State {
            policy: policy.clone(),
            git: git.clone(),
            index: Index::default(),
            _listener: watch
                .as_ref()
                .and_then(|watch| listen(Arc::downgrade(self), watch.events.clone()).ok()),
            watch,
            mounts: Mounts::new(&self.root),
            secrets: Arc::default(),
            identity: Identity::default(),
            is_watched: true,
        }
    }

    pub fn subscribe(&self) -> Feed {
        self.feeds.subscribe()
    }

    pub fn ignores<'a>(&'a self, policy: &'a Policy, git: &'a git::Environment) -> Ignores<'a> {
        Ignores::new(&self.root, &self.git_cache, policy, git)
    }

    /// Where `copy`, a copy of the workspace at another path, has the work trees that git's `safe.directory` names.
    pub fn trusted_by_git(&self, secrets: &Secrets, git: &git::Environment, copy: &Path) -> Vec<PathBuf> {
        let Some(layer) = &secrets.git else { return Vec::new() };
        let inner =
            layer.facts.tops.iter().filter_map(|top| top.parent()).filter(|dir| *dir != Path::new(""));
        let inner = inner.map(|dir| (self.root.join(dir), copy.join(dir)));
        // The copy has its git directory at its own top, or as far above that as the workspace has.
        let around = self.root.ancestors().zip(copy.ancestors()).nth(layer.facts.place.iter().count());
        let trusts = |top: &Path| {
            let config =
                self.git_cache.repository(top).and_then(|found| self.git_cache.config(&found, git).ok());
            config.is_some_and(|config| config.trusts(top))
        };
        let all = around.map(|(top, twin)| (top.to_owned(), twin.to_owned())).into_iter().chain(inner);
        all.filter(|(top, _)| trusts(top)).map(|(_, twin)| twin).collect()
    }

    pub fn ignore_revision(&self) -> u64 {
        self.ignore_revision.load(Ordering::Relaxed)
    }

    /// Held from a landing's first rename until it is committed or taken back.
    pub fn lock_landing(&self) -> MutexGuard<'_, ()> {
        lock(&self.landing)
    }

    pub fn is_awake(&self) -> bool {
        lock(&self.state).is_some()
    }

    /// Gives the watches and the index back if no request has come since `time`, in milliseconds.
    pub fn release_if_unused_since(&self, time: u64) {
        if self.used_at.load(Ordering::Relaxed) < time && lock(&self.state).take().is_some() {
            self.notify_feeds(&Changed::unknown());
            self.git_cache.clear();
            lock(&self.view_events).take();
            if let Ok(mut repositories) = self.repositories.try_lock() {
                *repositories = Repositories::default();
            }
        }
    }
}

/// Reads events in batches while no request does, for running commands and so that a build does not overflow the queue.
fn listen(workspace: Weak<Workspace>, events: Arc<OwnedFd>) -> io::Result<io::PipeWriter> {
    let (stop, keep) = io::pipe()?;
    thread::Builder::new().name("watch".into()).spawn(move || {
        loop {
            let mut watched = [PollFd::new(&events, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
            let _ = poll(&mut watched, None);
            if !watched[1].revents().is_empty() {
                return;
            }
            let Some(workspace) = workspace.upgrade() else { return };
            if let Some(state) = lock(&workspace.state).as_mut() {
                workspace.catch_up(state, false);
            }
            drop(workspace);
            thread::sleep(Duration::from_millis(20));
        }
    })?;
    Ok(keep)
}
