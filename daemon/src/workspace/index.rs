//! Finds a workspace's secrets once, and then looks only at what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use portero_policy::{Policy, RelPath, SecretName, holds_private_key};

use super::watch::{Changed, Watch};
use portero_tree::disk;
use portero_tree::is_staging_name;

/// A directory with a longer path is hidden, because a view could not name what is in it within `PATH_MAX`.
const LONGEST_DIR: usize = 3300;

/// What an index has found.
#[derive(Clone, Default, PartialEq)]
pub struct Found {
    /// The secrets, and folders that could not be searched for any.
    pub hidden: BTreeSet<RelPath>,
    /// Files elsewhere that a link with a secret's name points at.
    pub outside: Vec<PathBuf>,
    /// Links through which a runtime or the gate reads its settings.
    pub protected_links: BTreeSet<RelPath>,
}

#[derive(Default)]
pub struct Index {
    /// Files and links whose name makes them secret, or may.
    named: BTreeSet<RelPath>,
    unreadable: BTreeSet<RelPath>,
    protected_links: BTreeSet<RelPath>,
    /// The secrets that have several names, by device and inode, with the number of their names.
    shared: BTreeMap<(u64, u64), u64>,
    aliases: BTreeSet<RelPath>,
    /// Some link has a secret's name, so any new path may be its target.
    has_links: bool,
    /// The last `Found` may be outdated, and so may `aliases`.
    stale: bool,
    stale_aliases: bool,
}

/// Removes `top` and all beneath it from `set`. Returns whether there was any.
fn remove_under(set: &mut BTreeSet<RelPath>, top: &RelPath) -> bool {
    let under: Vec<_> =
        set.range::<RelPath, _>(top..).take_while(|path| path.starts_with(top)).cloned().collect();
    under.iter().filter(|path| set.remove(*path)).count() > 0
}

/// Whether settings are read through a link at `path`, even if only those beneath it.
pub fn carries_settings(policy: &Policy, path: &RelPath) -> bool {
    policy.is_protected(path) || policy.is_protected(&path.child("settings.json"))
}

/// Whether the file at `full`, which goes by the name `path`, is a secret.
pub fn is_secret_file(policy: &Policy, path: &RelPath, full: &Path) -> bool {
    match policy.secret_name(path) {
        SecretName::No => false,
        SecretName::Yes => true,
        SecretName::IfPrivateKey => {
            let mut head = Vec::new();
            let read = disk::open_regular(full).and_then(|file| file.take(1 << 20).read_to_end(&mut head));
            read.is_err() || holds_private_key(&head)
        }
    }
}

impl Index {
    /// Takes note of `changed`. With `unknown` in it, that is a scan of the whole tree.
    pub fn update(&mut self, root: &Path, policy: &Policy, changed: &Changed, mut watch: Option<&mut Watch>) {
        if changed.unknown {
            *self = Self { stale: true, ..Self::default() };
            return self.scan(root, policy, RelPath::default(), watch);
        }
        let unlocked: Vec<_> = changed.folders.intersection(&self.unreadable).cloned().collect();
        for path in changed.paths.iter().filter(|path| !changed.is_above(path)).chain(&unlocked) {
            for set in [&mut self.named, &mut self.unreadable, &mut self.protected_links] {
                self.stale |= remove_under(set, path);
            }
            self.stale_aliases |= remove_under(&mut self.aliases, path);
            self.stale |= self.has_links;
            match fs::symlink_metadata(root.join(path)) {
                Ok(meta) if meta.is_dir() => {
                    // A file in it may be a new name of a secret.
                    self.stale = true;
                    self.scan(root, policy, path.clone(), watch.as_deref_mut());
                }
                Ok(meta) => {
                    self.stale |= meta.nlink() > 1;
                    self.note(policy, path.clone(), meta.is_symlink(), meta.ino());
                }
                Err(_) => {}
            }
        }
    }

    fn scan(&mut self, root: &Path, policy: &Policy, top: RelPath, mut watch: Option<&mut Watch>) {
        let enter = |full: &Path, folder: &RelPath| {
            // Watching comes first, so that no file slips in between.
            if let Some(watch) = watch.as_deref_mut() {
                watch.add(full, folder);
            }
        };
        let unreadable =
            each_file(root, top, enter, |path, is_link, inode| self.note(policy, path, is_link, inode));
        self.unreadable.extend(unreadable);
    }

    fn note(&mut self, policy: &Policy, path: RelPath, is_link: bool, inode: u64) {
        self.stale_aliases |= self.shared.keys().any(|&(_, shared)| shared == inode);
        if is_link && carries_settings(policy, &path) {
            self.stale |= self.protected_links.insert(path.clone());
        }
        if policy.secret_name(&path) != SecretName::No {
            self.stale |= self.named.insert(path);
        }
    }

    /// The secrets as they are now, or `None` if nothing since the last call could have changed them.
    pub fn resolve(&mut self, root: &Path, policy: &Policy, home: &Path) -> Option<Found> {
        if !std::mem::take(&mut self.stale) && !self.stale_aliases {
            return None;
        }
        let mut found = Found { protected_links: self.protected_links.clone(), ..Found::default() };
        let mut files = crate::host::credential_files(policy, home);
        self.has_links = false;
        for path in &self.named {
            let full = root.join(path);
            self.has_links |= full.is_symlink();
            let Ok(target) = full.canonicalize() else { continue };
            if target.is_file() && is_secret_file(policy, path, &target) {
                found.hidden.insert(path.clone());
                match RelPath::within(root, &target) {
                    Some(inside) => drop(found.hidden.insert(inside)),
                    None => found.outside.push(target.clone()),
                }
                files.push(target);
            }
        }
        let several_names =
            files.iter().filter_map(|file| file.metadata().ok()).filter(|m| m.is_file() && m.nlink() > 1);
        let shared = several_names.map(|meta| ((meta.dev(), meta.ino()), meta.nlink())).collect();
        if std::mem::take(&mut self.stale_aliases) || shared != self.shared {
            self.aliases = aliases_of(root, &shared);
            self.shared = shared;
        }
        found.hidden.extend(self.aliases.iter().chain(&self.unreadable).cloned());
        Some(found)
    }
}

fn aliases_of(root: &Path, shared: &BTreeMap<(u64, u64), u64>) -> BTreeSet<RelPath> {
    let inodes: BTreeSet<u64> = shared.keys().map(|&(_, inode)| inode).collect();
    let mut aliases = BTreeSet::new();
    if !inodes.is_empty() {
        each_file(
            root,
            RelPath::default(),
            |_, _| (),
            |path, _, inode| {
                let is_shared = |meta: fs::Metadata| shared.contains_key(&(meta.dev(), meta.ino()));
                if inodes.contains(&inode) && root.join(&path).symlink_metadata().is_ok_and(is_shared) {
                    aliases.insert(path);
                }
            },
        );
    }
    aliases
}

/// Visits every entry but folders and those in the workspace's `.git`, with whether it is a link and its inode, and
/// calls `stat` on none. Gives the directories that it did not search, which are to be hidden.
fn each_file(
    root: &Path,
    top: RelPath,
    mut enter: impl FnMut(&Path, &RelPath),
    mut visit: impl FnMut(RelPath, bool, u64),
) -> Vec<RelPath> {
    let (mut waiting, mut unreadable) = (vec![top], Vec::new());
    while let Some(folder) = waiting.pop() {
        if folder.as_os_str() == ".git" {
            continue;
        }
        if folder.as_bytes().len() > LONGEST_DIR || is_staging_name(folder.name()) {
            unreadable.push(folder);
            continue;
        }
        let full = root.join(&folder);
        enter(&full, &folder);
        let listed = fs::read_dir(&full).and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                let Ok(kind) = entry.file_type() else { continue };
                let path = folder.child(entry.file_name());
                if kind.is_dir() { waiting.push(path) } else { visit(path, kind.is_symlink(), entry.ino()) }
            }
            Ok(())
        });
        if listed.is_err_and(|error| !disk::is_absent(&error)) {
            unreadable.push(folder);
        }
    }
    unreadable
}
