//! Finds repositories, of git and of jj.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_discover::path::{from_gitdir_file, from_plain_file};
use portero_policy::RelPath;
use portero_tree::{ContentId, disk};

pub(super) const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Whether a file of this name holds a repository's own files, or points at them.
pub fn is_metadata_name(name: &OsStr) -> bool {
    name == ".git" || name == ".jj"
}

pub(super) fn tops_around<'a>(dir: &'a Path, home: &'a Path) -> impl Iterator<Item = &'a Path> {
    dir.ancestors().take_while(move |above| *above == dir || !home.starts_with(above))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// The git directory of this work tree.
    pub dir: PathBuf,
    /// The directory that linked work trees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository of which `top` is the work tree.
    pub fn at(top: &Path) -> Option<Self> {
        Self::open(top, &top.join(".git"))
    }

    /// The repository that git would find from `dir`. A home directory that is kept in git does not count.
    pub fn around(dir: &Path, home: &Path) -> Option<Self> {
        tops_around(dir, home).find_map(Self::at)
    }

    pub fn bare(dir: &Path) -> Option<Self> {
        Self::open(dir, dir)
    }

    /// For the jj workspace `top`: jj's own repository directory, and the git repository that stores its commits.
    pub fn of_jj(top: &Path) -> Option<(PathBuf, Self)> {
        let follow = |file: PathBuf| file.parent()?.join(from_plain_file(&file)?.ok()?).canonicalize().ok();
        let entry = top.join(".jj/repo");
        let repo = if entry.is_dir() { entry.canonicalize().ok() } else { follow(entry) }?;
        let git = Self::open(top, &follow(repo.join("store/git_target"))?)?;
        Some((repo, git))
    }

    fn open(top: &Path, entry: &Path) -> Option<Self> {
        let meta = entry.metadata().ok().filter(|meta| meta.is_dir() || meta.is_file())?;
        gix_discover::is_git(entry).ok()?;
        let dir = if meta.is_dir() { entry.to_owned() } else { from_gitdir_file(entry).ok()? };
        let common = dir.join(from_plain_file(&dir.join("commondir")).transpose().ok()?.unwrap_or_default());
        Some(Self { top: top.to_owned(), dir: dir.canonicalize().ok()?, common: common.canonicalize().ok()? })
    }

    /// The index files of all its work trees, which share their objects.
    pub fn indexes(&self) -> Vec<PathBuf> {
        let linked = self.common.join("worktrees").read_dir().into_iter().flatten().flatten();
        let dirs = linked.map(|entry| entry.path()).chain([self.common.clone()]);
        dirs.map(|dir| dir.join("index")).collect()
    }

    /// Its logs, which have URLs in them, and the repositories of submodules that are not checked out.
    pub fn unsearched(&self) -> Vec<PathBuf> {
        let (mut found, mut waiting) = (vec![self.common.join("logs")], vec![self.common.join("modules")]);
        while let Some(dir) = waiting.pop() {
            if !dir.join("HEAD").is_file() {
                waiting.extend(dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
                continue;
            }
            let config =
                gix_config::File::from_path_no_includes(dir.join("config"), gix_config::Source::Local);
            let top = config.ok().and_then(|config| config.string("core.worktree"));
            let is_checked_out =
                top.is_some_and(|top| dir.join(OsStr::from_bytes(&top)).join(".git").exists());
            found.extend((!is_checked_out).then_some(dir));
        }
        found
    }

    /// Whether Git LFS has stored a file with this content.
    pub fn has_lfs_file(&self, content: &[u8]) -> bool {
        self.common.join("lfs").exists() && {
            let mut hasher = gix_hash::hasher(gix_hash::Kind::Sha256);
            hasher.update(content);
            hasher.try_finalize().is_ok_and(|id| self.lfs_path(&id.to_string()).exists())
        }
    }

    fn lfs_path(&self, id: &str) -> PathBuf {
        self.common.join(format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]))
    }

    /// The file that `blob` stands for, if that is a pointer into Git LFS's store.
    pub(super) fn lfs_content(&self, blob: &[u8]) -> Option<Vec<u8>> {
        let text = str::from_utf8(blob.strip_prefix(LFS_POINTER)?).ok()?;
        let id =
            ContentId::from_hex(text.lines().find_map(|line| line.strip_prefix("oid sha256:"))?)?.to_string();
        disk::read_small(&self.lfs_path(&id))
    }

    /// The workspace's name for one of the repository's paths, if that lies in it.
    pub fn path_in(&self, workspace: &Path, path: &[u8]) -> Option<RelPath> {
        RelPath::within(workspace, &self.top.join(OsStr::from_bytes(path)))
    }
}
