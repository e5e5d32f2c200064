//! Builds a landing's new files in its staging directories.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use portero_policy::decode;
use portero_tree::{Node, PathChange, beneath, disk};
use rustix::fs::XattrFlags;

use super::landing::Landing;
use super::slots::path_in;
use super::{Source, Target, fault};

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";

pub struct Builder<'a> {
    target: Target<'a>,
    landing: &'a Landing<'a>,
    source: Source<'a>,
    flushes_each: bool,
}

/// What a file inherits from the directory in which it is made. Staging elsewhere must not lose that.
struct Inherited {
    dir: Metadata,
    default_acl: Option<Vec<u8>>,
}

impl<'a> Builder<'a> {
    pub fn new(target: Target<'a>, landing: &'a Landing<'a>, source: Source<'a>) -> Self {
        Self { target, landing, source, flushes_each: landing.changes.len() <= disk::FLUSH_EACH_UP_TO }
    }

    pub fn stage_all(&self) -> io::Result<()> {
        let stages: Vec<PathBuf> = self.landing.stages().collect();
        stages.iter().try_for_each(|stage| self.make_stage(stage))?;
        for (index, step) in self.landing.journal.moves.iter().enumerate().filter(|(_, step)| step.puts_new) {
            let dir = self.target.root.locate(&step.path)?.parent;
            let inherited = Inherited {
                dir: dir.metadata()?,
                default_acl: attribute(&dir.path(), DEFAULT_ACL.as_bytes()),
            };
            self.stage_tree(
                beneath(&self.landing.changes, &step.path),
                &self.landing.slots(index).new,
                &inherited,
            )?;
        }
        stages
            .iter()
            .filter(|_| !self.flushes_each)
            .try_for_each(|stage| Ok(rustix::fs::syncfs(File::open(stage)?)?))
    }

    fn make_stage(&self, stage: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(stage)?;
        // What the staged files inherit comes from their real directory alone.
        let _ = rustix::fs::removexattr(stage, DEFAULT_ACL);
        disk::set_mode(stage, 0o700)?;
        if stage.strip_prefix(self.target.path).is_ok_and(|inside| !inside.starts_with(".git")) {
            fs::write(stage.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    /// Builds the new side of `tree`, the changes at and beneath one path, at `slot`.
    fn stage_tree(&self, tree: &[PathChange], slot: &Path, inherited: &Inherited) -> io::Result<()> {
        let mut dirs = Vec::new();
        for change in tree.iter().filter(|change| change.new.exists()) {
            fault::step().and_then(|()| self.target.cancel.check())?;
            let at = path_in(slot, tree, change);
            let with_path =
                |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", change.path));
            match &change.new {
                Node::Dir { mode } => {
                    fs::create_dir(&at).and_then(|()| self.set_attributes(change, &at, inherited))?;
                    // The top gets its mode once it has been moved.
                    dirs.push((at, if change.path == tree[0].path { mode | 0o700 } else { *mode }));
                }
                Node::Symlink { target } => {
                    symlink(decode(target), &at).and_then(|()| self.set_attributes(change, &at, inherited))?
                }
                &Node::File { mode, hash } => {
                    let file = File::options().write(true).create_new(true).mode(0o600).open(&at)?;
                    match self.source {
                        Source::Tree(view) => {
                            view.open_file(&change.path).and_then(|from| hash.copy_verified(from, &file))
                        }
                        Source::Store => self.target.store.copy_content(hash, &file),
                    }
                    .map_err(with_path)?;
                    self.set_attributes(change, &at, inherited)?;
                    file.set_permissions(Permissions::from_mode(mode))?;
                    if self.flushes_each {
                        file.sync_all()?;
                    }
                }
                Node::Absent | Node::Special => return Err(with_path(io::Error::other("it cannot be made"))),
            }
        }
        dirs.iter().rev().try_for_each(|(dir, mode)| {
            let open = File::open(dir)?;
            open.set_permissions(Permissions::from_mode(*mode))?;
            if self.flushes_each { open.sync_all() } else { Ok(()) }
        })
    }

    /// An edited file keeps its owner, attributes and access list, and a new one inherits them. Capabilities
    /// end with an edit. What this user or file system cannot set is left out.
    fn set_attributes(&self, change: &PathChange, staged: &Path, inherited: &Inherited) -> io::Result<()> {
        let set =
            |name: &[u8], value: &[u8]| _ = rustix::fs::lsetxattr(staged, name, value, XattrFlags::empty());
        let old = if change.old.exists() { self.target.root.lstat(&change.path)? } else { None };
        match (&old, &inherited.default_acl) {
            (Some((old, meta)), _) if meta.is_file() && change.new.content().is_some() => {
                let mut names = [0; 4096];
                let size = rustix::fs::llistxattr(&old.path, &mut names[..]).unwrap_or(0);
                let is_kept = |name: &&[u8]| {
                    name.starts_with(b"user.")
                        || *name == ACCESS_ACL.as_bytes()
                        || *name == b"security.selinux"
                };
                for name in names[..size].split(|&byte| byte == 0).filter(is_kept) {
                    attribute(&old.path, name).inspect(|value| set(name, value));
                }
            }
            (_, Some(acl)) => [ACCESS_ACL, DEFAULT_ACL].iter().for_each(|name| set(name.as_bytes(), acl)),
            _ => {}
        }
        let owner = old.as_ref().map_or(&inherited.dir, |(_, meta)| meta);
        if disk::is_root() || old.is_some() || inherited.dir.mode() & 0o2000 != 0 {
            let _ = lchown(staged, disk::is_root().then(|| owner.uid()), Some(owner.gid()));
        }
        Ok(())
    }
}

fn attribute(file: &Path, name: &[u8]) -> Option<Vec<u8>> {
    let mut value = vec![0; rustix::fs::lgetxattr(file, name, &mut [0_u8; 0][..]).ok()?];
    rustix::fs::lgetxattr(file, name, &mut value[..]).ok().map(|_| value)
}
