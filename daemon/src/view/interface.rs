//! What every kind of view does.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use portero_policy::RelPath;
use portero_sandbox::{Mount, Sandbox};
use portero_store::RequestId;
use portero_tree::clock::{self, FileTime};
use portero_tree::{ChangeSet, PathChange, Scratch};

use super::private::Private;
use crate::changes::Rules;
use crate::workspace::{Changed, Secrets, WorkspaceSnapshot};

/// Hears how many of how many files are copied, and can stop that with an error.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> io::Result<()>;

pub trait View: Send + Sync {
    /// Does the slow part of [`View::open`] ahead of it, if there is one. Says whether there was one.
    fn stock(&self, _secrets: &Arc<Secrets>, _progress: Progress<'_>) -> io::Result<bool> {
        Ok(false)
    }

    /// Gives one command the view, without `secrets`.
    fn open(
        self: Arc<Self>,
        snapshot: &WorkspaceSnapshot,
        secrets: &Arc<Secrets>,
    ) -> io::Result<Box<dyn Session>>;

    /// What the view keeps, if anything.
    fn private(&self, snapshot: &WorkspaceSnapshot) -> io::Result<Option<Private>>;

    fn keeps_anything(&self) -> bool;

    /// Whether `path` itself is kept.
    fn keeps(&self, path: &RelPath) -> bool;

    /// How a verifier's copy differs from the workspace.
    fn edits(&self) -> Vec<PathChange>;

    /// Gives up what is kept around `landed`.
    fn release(&self, landed: &[PathChange]) -> io::Result<()>;

    /// Keeps the by-products of the held request `id` after all. Gives those that nothing had outdated.
    fn unpark(&self, id: RequestId, snapshot: &WorkspaceSnapshot) -> io::Result<BTreeSet<RelPath>>;

    /// Keeps the file that `tree` has at `path`, which lies in a by-product.
    fn put(&self, tree: Scratch, path: &RelPath, snapshot: &WorkspaceSnapshot) -> io::Result<()>;

    /// Frees the by-products of the held request `id`.
    fn drop_parked(&self, id: RequestId);

    /// Gets ready for the next command, off the request's path.
    fn prepare(&self) {}

    /// Lets go of what is only kept ready for the next command.
    fn unmount(&self) {}

    /// Moves what is kept into `dir`, where it outlives the daemon, and gives its record. `None` if it cannot.
    fn save(&self, _dir: &Path) -> io::Result<Option<String>> {
        Ok(None)
    }
}

/// One command's use of a view. Whatever is not kept goes when the session is dropped.
pub trait Session: Send {
    /// Where the command's files are. [`Session::classify`] may change that.
    fn tree(&self) -> &Path;

    /// When the command last changed `path`, which is among those classed.
    fn written_at(&self, path: &RelPath) -> FileTime {
        changed_in(self.tree(), path)
    }

    /// Differs from one session to the next if the workspace changed in between.
    fn revision(&self) -> u64;

    fn take_losses(&mut self) -> Losses;

    /// The view, and its mount if that is left from an earlier command.
    fn for_sandbox(&self) -> io::Result<(portero_sandbox::View, Option<OwnedFd>)>;

    /// Takes the mount that the command runs on.
    fn set_mount(&mut self, _mount: Option<Mount>) {}

    /// Readable when [`Session::follow`] has work. That has to be called a few times a second all the same.
    fn wakeup(&self) -> Option<BorrowedFd<'_>>;

    /// Shows the running command what has changed in the workspace, and what the grant has come to keep. After an
    /// error it must not go on.
    fn follow(&mut self, sandbox: &Sandbox) -> io::Result<()>;

    /// The command has ended, and processes of it stay at work in the view. From here on, each
    /// [`Session::classify`] gives what was written since the one before.
    fn leave_to_job(&mut self);

    /// The files of which a job and the grant each have their own version, because the job has them open for writing.
    fn diverged(&self) -> Vec<RelPath>;

    /// About how long [`Session::exceeds`] takes before the command has written anything.
    fn time_to_measure(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether the view, with `elsewhere` more bytes, takes more than `limit`.
    fn exceeds(&self, limit: u64, elsewhere: u64) -> bool;

    /// Reads what the command left. Fails with `FileTooLarge` if that takes the view past `limit` bytes.
    fn classify(&mut self, rules: &Rules<'_>, limit: u64) -> io::Result<ChangeSet>;

    /// Makes the by-products in `found` older than a source that was changed at `edit`.
    fn backdate(&mut self, found: &ChangeSet, edit: FileTime) -> io::Result<()>;

    /// Keeps the by-products, and with `keeps_edits` all else too. `meanwhile` is what changed in the workspace
    /// since `snapshot`. Returns false if an overlapping command has taken the view over.
    fn keep(
        &mut self,
        found: &ChangeSet,
        keeps_edits: bool,
        meanwhile: &Changed,
        snapshot: &WorkspaceSnapshot,
    ) -> io::Result<bool>;

    /// Sets the by-products aside until the held request `id` is decided. Until then no command sees them,
    /// because build tools would trust output whose sources never landed.
    fn park(self: Box<Self>, id: RequestId, found: &ChangeSet, snapshot: &WorkspaceSnapshot);
}

/// Private paths that are gone, of which nobody has been told.
#[derive(Default)]
pub struct Losses {
    /// The workspace has changed them.
    pub outdated: Vec<RelPath>,
    /// They went with a command whose changes were not kept.
    pub dropped: Vec<RelPath>,
}

/// The change time of `path` in `tree` or, for a deletion, of the nearest directory above it.
pub(super) fn changed_in(tree: &Path, path: &RelPath) -> FileTime {
    let meta = path.ancestors().find_map(|above| tree.join(above).symlink_metadata().ok());
    meta.map_or(FileTime::MAX, |meta| clock::changed_at(&meta))
}
