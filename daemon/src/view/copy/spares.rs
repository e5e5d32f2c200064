//! The copies that ended grants have left, scrubbed, so that later grants need not wait for new ones.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread};

use portero_tree::lock;

use super::mirror::Mirror;
use super::room;
use crate::workspace::Workspace;

const MOST: usize = 4;
const LIFETIME: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    /// The oldest first.
    spares: Vec<Arc<Spare>>,
    is_closed: bool,
}

struct Spare {
    workspace: Arc<Workspace>,
    since: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
enum State {
    Used(Mirror),
    Scrubbed(Mirror),
    #[default]
    Gone,
}

impl State {
    fn scrub(&mut self) {
        *self = match mem::take(self) {
            Self::Used(mut copy) => match copy.scrub() {
                Ok(()) => Self::Scrubbed(copy),
                Err(error) => {
                    tracing::debug!("cannot scrub a copy for the next grant: {error}");
                    Self::Gone
                }
            },
            other => other,
        };
    }
}

impl Spares {
    /// No process of the grant that used `copy` may be left.
    pub(super) fn give(&self, workspace: &Arc<Workspace>, copy: Mirror) {
        let mut pool = lock(&self.0);
        let is_still_read = Arc::strong_count(&copy.holder) > 1;
        if pool.is_closed
            || is_still_read
            || copy.has_held_secret
            || room::is_scarce(&copy.dir)
            || !stamps_every_write(&copy.dir)
        {
            return;
        }
        let state = State::Used(copy).into();
        let spare = Arc::new(Spare { workspace: workspace.clone(), since: Instant::now(), state });
        if pool.spares.len() == MOST {
            pool.spares.remove(0);
        }
        pool.spares.push(spare.clone());
        // If there is no thread to be had, whoever takes the copy scrubs it.
        let _ = thread::Builder::new().name("scrub".into()).spawn(move || lock(&spare.state).scrub());
    }

    /// Waits for a copy that is being scrubbed, which is sooner than making one. Those that do not suit are freed.
    pub(super) fn take(&self, workspace: &Arc<Workspace>, suits: impl Fn(&Mirror) -> bool) -> Option<Mirror> {
        loop {
            let is_of_workspace = |spare: &mut Arc<Spare>| Arc::ptr_eq(&spare.workspace, workspace);
            let spare = lock(&self.0).spares.extract_if(.., is_of_workspace).next()?;
            let mut state = lock(&spare.state);
            state.scrub();
            if let State::Scrubbed(copy) = mem::take(&mut *state)
                && suits(&copy)
            {
                return Some(copy);
            }
        }
    }

    /// Frees those that have waited too long, or whose disk has filled up.
    pub fn expire(&self) {
        let is_in_the_way = |spare: &Spare| {
            spare
                .state
                .try_lock()
                .is_ok_and(|state| matches!(&*state, State::Scrubbed(copy) if room::is_scarce(&copy.dir)))
        };
        lock(&self.0).spares.retain(|spare| spare.since.elapsed() < LIFETIME && !is_in_the_way(spare));
    }

    /// Returns once nothing works in any of them.
    pub(super) fn clear(&self) {
        let spares = mem::take(&mut lock(&self.0).spares);
        spares.iter().for_each(|spare| *lock(&spare.state) = State::Gone);
    }

    /// Keeps none from now on.
    pub fn close(&self) {
        lock(&self.0).is_closed = true;
        self.clear();
    }
}

/// On tmpfs and some others, a write through a mapping can leave a file's times as they were, and no scrub would find it.
fn stamps_every_write(dir: &Path) -> bool {
    /// ext4, XFS, Btrfs, F2FS, and overlayfs as in a container.
    const KNOWN: [u32; 5] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x794c_7630];
    rustix::fs::statfs(dir).is_ok_and(|disk| KNOWN.contains(&(disk.f_type as u32)))
}
