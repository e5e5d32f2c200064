//! What one grant may read: its view of the workspace, its temporary files and its skills, without secrets.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use portero_policy::delegation::doc;
use portero_policy::{Policy, RelPath, SecretName};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::tree::{Entry, Folder};
use crate::error::Context;
use crate::git;
use crate::grant::CompiledGrant;
use crate::requests::context::RequestContext;
use crate::requests::own_files::{self, TemporaryDirs};
use crate::view::Private;
use crate::workspace::{Secrets, Workspace};

const MAX_LINKS: usize = 40;
/// The most that is read of a file that must be filtered as a whole.
const MAX_FILTERED: u64 = 16 << 20;

pub struct ReadScope {
    pub workspace: Arc<Workspace>,
    pub policy: Arc<Policy>,
    pub git: git::Environment,
    /// What the grant's view keeps.
    pub private: Option<Arc<Private>>,
    temporary: TemporaryDirs,
    secrets: Arc<Secrets>,
    grant: Arc<CompiledGrant>,
    /// The gate's own folders, which no skill opens.
    gate: Vec<PathBuf>,
    /// The feature document and its inode, if the role stops at its log.
    cut_at_log: Option<(RelPath, Option<u64>)>,
    git_config: Option<u64>,
    secret_inodes: OnceLock<Vec<u64>>,
}

/// Why a path cannot be read.
#[derive(Debug)]
pub enum Unseen {
    Secret,
    Outside,
    Io(io::Error),
}

impl<E: Into<io::Error>> From<E> for Unseen {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

/// Where a path led.
pub struct Found {
    /// The folder that the paths below start from, if that is not the workspace: a skill's, or a temporary one.
    pub skill: Option<PathBuf>,
    pub folder: Arc<Folder>,
    /// A file in `folder`. Without it, the path led to `folder` itself.
    pub file: Option<Entry>,
}

/// A file's content as the grant may read it.
pub enum Content {
    Whole(File),
    Filtered(Vec<u8>),
}

impl Content {
    pub fn reader(self) -> Box<dyn Read> {
        match self {
            Self::Whole(file) => Box::new(file),
            Self::Filtered(bytes) => Box::new(io::Cursor::new(bytes)),
        }
    }
}

impl ReadScope {
    pub fn of(context: &RequestContext) -> crate::error::Result<Self> {
        own_files::catch_up(context);
        let inode = |path: PathBuf| Some(path.metadata().ok()?.ino());
        let private =
            context.grant.resources.used_view().map(|view| view.private(&context.snapshot)).transpose();
        let doc = context.compiled.authority().doc.as_ref().filter(|_| !context.role.reads_log);
        let home = &context.gate.home;
        Ok(Self {
            workspace: context.grant.workspace.clone(),
            policy: context.policy.clone(),
            git: context.compiled.git.clone(),
            private: private.cannot("look at the grant's private files")?.flatten().map(Arc::new),
            temporary: TemporaryDirs::of(context),
            secrets: context.snapshot.secrets.clone(),
            grant: context.compiled.clone(),
            gate: [&home.state, &home.audit].iter().filter_map(|dir| dir.canonicalize().ok()).collect(),
            cut_at_log: doc.map(|doc| (doc.clone(), inode(context.root().join(doc)))),
            git_config: git::Repository::at(context.root()).and_then(|git| inode(git.common.join("config"))),
            secret_inodes: OnceLock::new(),
        })
    }

    /// Follows an absolute path, links included, one name at a time.
    pub fn find(&self, path: &Path) -> Result<Found, Unseen> {
        let mut path = path.to_owned();
        'from_the_top: for _ in 0..MAX_LINKS {
            let (skill, rest) = self.place_of(&path)?;
            let root = skill.as_ref().unwrap_or(&self.workspace.root);
            let mut above = Vec::new();
            let mut folder = Arc::new(Folder::top(root, self.private.as_ref().filter(|_| skill.is_none()))?);
            let mut names = rest.components();
            while let Some(component) = names.next() {
                let Component::Normal(name) = component else {
                    if component == Component::ParentDir {
                        let Some(outer) = above.pop() else {
                            path = root.parent().unwrap_or(root).join(names.as_path());
                            continue 'from_the_top;
                        };
                        folder = outer;
                    }
                    continue;
                };
                let absent = || {
                    if self.is_temporary(skill.as_deref()) { Unseen::Outside } else { Errno::NOENT.into() }
                };
                let entry = folder.entry(name)?.ok_or_else(absent)?;
                if self.hides(skill.as_deref(), &entry) {
                    return Err(Unseen::Secret);
                }
                match entry.kind {
                    FileType::Directory => {
                        let inner = Arc::new(folder.enter(&entry)?);
                        above.push(std::mem::replace(&mut folder, inner));
                    }
                    FileType::Symlink => {
                        path = root.join(&folder.path).join(folder.link_target(&entry)?);
                        path.extend(names);
                        continue 'from_the_top;
                    }
                    _ if names.next().is_some() => return Err(Errno::NOTDIR.into()),
                    FileType::RegularFile => return Ok(Found { skill, folder, file: Some(entry) }),
                    _ => return Err(io::Error::other("not a regular file").into()),
                }
            }
            return Ok(Found { skill, folder, file: None });
        }
        Err(Errno::LOOP.into())
    }

    pub fn is_temporary(&self, top: Option<&Path>) -> bool {
        top.is_some_and(|top| self.temporary.is_stored_at(top))
    }

    /// The skill's or temporary folder, if any, and the rest of the path. What is absent outside is refused like
    /// what exists.
    fn place_of(&self, path: &Path) -> Result<(Option<PathBuf>, PathBuf), Unseen> {
        let own = self.temporary.locate(path);
        match (self.place_on_host(path), own.filter(|(stored_at, _)| stored_at.is_dir())) {
            (Err(Unseen::Outside), Some((stored_at, rest))) => {
                Ok((Some(stored_at.to_owned()), rest.to_owned()))
            }
            (place, _) => place,
        }
    }

    fn place_on_host(&self, path: &Path) -> Result<(Option<PathBuf>, PathBuf), Unseen> {
        if let Ok(rest) = path.strip_prefix(&self.workspace.root) {
            return Ok((None, rest.to_owned()));
        }
        // The way in may lead through a link, and on to a file that only the view has.
        let outer: Vec<_> = path.ancestors().collect();
        if let Some(entrance) = outer
            .iter()
            .rev()
            .find(|entrance| entrance.canonicalize().is_ok_and(|real| real == self.workspace.root))
        {
            return Ok((None, path.strip_prefix(entrance).unwrap_or(path).to_owned()));
        }
        let real = path.canonicalize().map_err(|_| Unseen::Outside)?;
        if let Ok(rest) = real.strip_prefix(&self.workspace.root) {
            return Ok((None, rest.to_owned()));
        }
        let skill = self
            .grant
            .skills(&self.policy, &self.workspace.root)
            .around(path, &real)
            .ok_or(Unseen::Outside)?;
        let name = RelPath::default().child(path.file_name().unwrap_or_default());
        if real.is_file() && self.policy.secret_name(&name) == SecretName::Yes {
            return Err(Unseen::Secret);
        }
        let top = skill.parent().filter(|_| !skill.is_dir()).unwrap_or(&skill);
        Ok((Some(top.to_owned()), real.strip_prefix(top).unwrap_or(&real).to_owned()))
    }

    /// Whether the entry is a secret, given that the folder around it is none.
    pub fn hides(&self, skill: Option<&Path>, entry: &Entry) -> bool {
        // The name counts beside the index, which knows neither `.git` nor what was written a moment ago.
        let is_named =
            || entry.kind != FileType::Directory && self.policy.secret_name(&entry.path) == SecretName::Yes;
        match skill {
            None if self.secrets.sanitized(&entry.path).is_some() => false,
            None if entry.private && self.policy.secrets().is_dotenv(&entry.path) => false,
            None => self.secrets.paths().contains(&entry.path) || (!entry.private && is_named()),
            Some(_) if self.is_temporary(skill) => false,
            Some(top) => {
                let full = top.join(&entry.path);
                is_named()
                    || self.gate.iter().any(|gate| full.starts_with(gate))
                    || RelPath::within(&self.workspace.root, &full)
                        .is_some_and(|inside| self.secrets.hides(&inside))
                    || self.secret_inodes().contains(&entry.inode)
            }
        }
    }

    /// The secrets that could have another name where the index does not look.
    fn secret_inodes(&self) -> &[u64] {
        self.secret_inodes.get_or_init(|| {
            let inside = self.secrets.paths().iter().map(|path| self.workspace.root.join(path));
            let files = inside.chain(crate::host::credential_files(&self.policy, &self.git.home));
            files.filter_map(|file| Some(file.metadata().ok()?.ino())).collect()
        })
    }

    pub fn content(&self, skill: Option<&Path>, folder: &Folder, entry: &Entry) -> Result<Content, Unseen> {
        if skill.is_none() && !entry.private {
            if let Some(content) = self.secrets.sanitized(&entry.path) {
                return Ok(Content::Filtered(content.into()));
            } else if self.secrets.is_git_store(&entry.path) {
                return Err(Unseen::Secret);
            }
        }
        let mut file = folder.open(entry)?;
        if self.is_temporary(skill) {
            return Ok(Content::Whole(file));
        }
        let in_git = folder.path.iter().any(|name| name.as_bytes().ends_with(b".git"));
        if in_git && self.secret_inodes().contains(&entry.inode) {
            return Err(Unseen::Secret);
        }
        if !entry.private && self.policy.secret_name(&entry.path) == SecretName::ByContent {
            if self.policy.secrets().holds_secret(&entry.path, &head(&file)?) {
                return Err(Unseen::Secret);
            }
            file.rewind()?;
        }
        if in_git || Some(entry.inode) == self.git_config {
            // Remote URLs and extra headers carry passwords, in `config`, `FETCH_HEAD` and the logs.
            let bytes = head(&file)?;
            let text = String::from_utf8_lossy(&bytes);
            let redacted = match portero_ledger::redact(&text) {
                Cow::Owned(redacted) if redacted != text => Some(redacted.into_bytes()),
                _ => None,
            };
            return Ok(Content::Filtered(redacted.unwrap_or(bytes)));
        }
        let is_doc = |(path, inode): &(RelPath, _)| {
            (skill.is_none() && entry.path == *path) || Some(entry.inode) == *inode
        };
        if self.cut_at_log.as_ref().is_some_and(is_doc) {
            return Ok(Content::Filtered(doc::before_log(&head(&file)?).to_vec()));
        }
        Ok(Content::Whole(file))
    }

    /// Whether what was found is the grant's own, so that the same path means another file to everybody else.
    pub fn is_own(&self, found: &Found) -> bool {
        let path = found.file.as_ref().map_or(&found.folder.path, |file| &file.path);
        self.is_temporary(found.skill.as_deref()) || found.skill.is_none() && self.keeps(path)
    }

    pub fn keeps(&self, path: &Path) -> bool {
        self.private.as_ref().is_some_and(|private| private.holds(path))
    }

    /// The content of the file at an absolute path.
    pub fn open(&self, path: &Path) -> Result<Content, Unseen> {
        let found = self.find(path)?;
        self.content(found.skill.as_deref(), &found.folder, found.file.as_ref().ok_or(Errno::ISDIR)?)
    }
}

fn head(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILTERED).read_to_end(&mut bytes)?;
    Ok(bytes)
}
