//! One policy file on disk, and who could have written it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::unistd::{Gid, Group, Uid, User};
use portero_policy::layers::{Layer, text_of};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const MAX_BYTES: u64 = 8 << 20;

/// No file system keeps coarser times than this.
const CLOCK_TICK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyFile {
    pub layer: Layer,
    pub path: PathBuf,
}

impl PolicyFile {
    pub fn of_project(workspace: &Path) -> Self {
        Self { layer: Layer::Project, path: workspace.join("portero.toml") }
    }

    /// Its text, or `None` if there is no such file. The error does not repeat the path.
    pub fn read(&self) -> Result<Option<String>, String> {
        // A link could lead into a surface, where a worker would edit its own policy.
        let no_links = if self.layer == Layer::Project { OFlags::NOFOLLOW } else { OFlags::empty() };
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY | no_links;
        let file = match rustix::fs::open(&self.path, flags, Mode::empty()) {
            Ok(descriptor) => File::from(descriptor),
            Err(Errno::NOENT) if self.path.is_symlink() => return Err("it is a symlink to nothing".into()),
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            Err(Errno::LOOP) if self.layer == Layer::Project => {
                return Err("a project's policy cannot be a symlink".into());
            }
            Err(error) => return Err(io::Error::from(error).to_string()),
        };
        self.vet(&file.metadata().map_err(|error| error.to_string())?)?;
        read_text(file).map(Some)
    }

    /// `opened` is from the descriptor, so it describes the file that is read.
    fn vet(&self, opened: &Metadata) -> Result<(), String> {
        let folder = self.path.parent().and_then(|folder| fs::metadata(folder).ok());
        let is_ours = opened.uid() == Uid::effective().as_raw();
        let (is_rightly_owned, rightful) = match self.layer {
            Layer::BuiltIn | Layer::System => (false, "root"),
            Layer::User => (is_ours, "you or root"),
            // Whoever owns the workspace can replace the file anyway, and it loosens nothing until trusted.
            Layer::Project => (
                is_ours || folder.as_ref().is_some_and(|folder| folder.uid() == opened.uid()),
                "you, root or the workspace's owner",
            ),
        };
        if !opened.is_file() {
            Err("it is not a regular file".into())
        } else if !is_rightly_owned && opened.uid() != 0 {
            Err(format!("it is owned by user {}, and must be owned by {rightful}", opened.uid()))
        } else if others_can_write(opened) {
            Err(format!("it is writable by others (mode {:o}); run chmod go-w on it", opened.mode() & 0o777))
        } else if self.layer != Layer::Project && folder.is_some_and(|folder| folder.mode() & 0o1002 == 0o002)
        {
            Err("its folder is writable by others; run chmod o-w on the folder".into())
        } else {
            Ok(())
        }
    }
}

/// The text of a policy, whoever could have written it: that of a draft, say.
pub fn read_text(source: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is larger than {} MB", MAX_BYTES >> 20));
    }
    text_of(&bytes)
}

/// Many systems give each user a group of their own and make files writable by it. That adds nobody.
fn others_can_write(file: &Metadata) -> bool {
    let is_own_group = || {
        let user = User::from_uid(Uid::from_raw(file.uid())).ok()??;
        let group = Group::from_gid(Gid::from_raw(file.gid())).ok()??;
        Some(
            !user.uid.is_root()
                && user.gid == group.gid
                && user.name == group.name
                && group.mem.iter().all(|name| *name == user.name),
        )
    };
    file.mode() & 0o002 != 0 || (file.mode() & 0o020 != 0 && is_own_group() != Some(true))
}

/// What one `stat` says about a path: enough to tell that nothing changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stamp {
    Failed(io::ErrorKind),
    Found { inode: (u64, u64), size: u64, changed: Duration },
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        fs::metadata(path).map_or_else(
            |error| Self::Failed(error.kind()),
            |found| Self::Found {
                inode: (found.dev(), found.ino()),
                size: found.size(),
                changed: Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32),
            },
        )
    }

    /// A file that changed within the last clock tick could change again and keep its stamp.
    pub fn is_settled(self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        !matches!(self, Self::Found { changed, .. } if now.saturating_sub(changed) < CLOCK_TICK)
    }
}
