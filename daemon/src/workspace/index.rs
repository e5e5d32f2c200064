//! Finds a workspace's secrets once, and then looks only at what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use portero_policy::{Policy, RelPath, SecretName, examples_of};

use super::watch::{Changed, Watch};
use crate::git::{Ignores, is_metadata_name};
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
    /// What commands get in place of some of the secrets.
    pub stand_ins: BTreeMap<RelPath, StandIn>,
    /// The secret values in dotenv files.
    pub values: Vec<String>,
    /// Links through which a runtime, an editor or the gate reads its settings.
    pub setting_links: BTreeSet<RelPath>,
    /// Each `.git` and `.jj`.
    pub metadata: BTreeSet<RelPath>,
    /// Git directories of any other name.
    pub bare: BTreeSet<RelPath>,
}

#[derive(Clone, PartialEq)]
pub struct StandIn {
    pub content: Vec<u8>,
    /// If not, it is the real configuration without its credentials.
    pub is_dotenv: bool,
}

#[derive(Default)]
pub struct Index {
    /// Files and links whose name makes them secret, or may.
    named: BTreeSet<RelPath>,
    unreadable: BTreeSet<RelPath>,
    setting_links: BTreeSet<RelPath>,
    /// Each `.git` and `.jj`, and each `HEAD`, which may be a bare repository's.
    of_git: BTreeSet<RelPath>,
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

/// Whether a link at `path` would give some file a name for which `is_telling` holds.
pub fn carries(path: &RelPath, is_telling: impl Fn(&RelPath) -> bool) -> bool {
    is_telling(path)
        || ["settings.json", "hooks", "workspace.xml"].iter().any(|name| is_telling(&path.child(name)))
}

/// Whether the file at `full`, which goes by the name `path`, is a secret.
pub fn is_secret_file(policy: &Policy, path: &RelPath, full: &Path) -> bool {
    match policy.secret_name(path) {
        SecretName::No => false,
        SecretName::Yes => true,
        SecretName::ByContent => head(full).is_none_or(|head| policy.secrets().holds_secret(path, &head)),
    }
}

fn head(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    disk::open_regular(file).and_then(|file| file.take(1 << 20).read_to_end(&mut head)).ok().map(|_| head)
}

/// The content of a dotenv file's example, by a path with no symlink in its last name.
pub fn example_of(root: &Path, path: &RelPath, is_hidden: impl Fn(&RelPath) -> bool) -> Option<Vec<u8>> {
    examples_of(path)
        .iter()
        .filter(|example| !is_hidden(example))
        .find_map(|example| head(&root.join(example)))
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
            for set in [&mut self.named, &mut self.unreadable, &mut self.setting_links, &mut self.of_git] {
                self.stale |= remove_under(set, path);
            }
            self.stale_aliases |= remove_under(&mut self.aliases, path);
            self.stale |= self.has_links || policy.secrets().is_example(path) || path.name() == ".gitignore";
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
        if is_link && carries(&path, |name| policy.is_protected(name) || policy.is_steering(name)) {
            self.stale |= self.setting_links.insert(path.clone());
        }
        if is_metadata_name(path.name()) || path.name() == "HEAD" {
            self.stale |= self.of_git.insert(path.clone());
        } else if path.name() == "config" {
            // It may be that of a bare repository.
            self.stale |= !self.of_git.is_empty();
        }
        if policy.secret_name(&path) != SecretName::No {
            self.stale |= self.named.insert(path);
        }
    }

    /// The secrets as they are now, or `None` if nothing since the last call could have changed them.
    pub fn resolve(
        &mut self,
        root: &Path,
        policy: &Policy,
        home: &Path,
        ignores: &mut Ignores<'_>,
    ) -> Option<Found> {
        if !std::mem::take(&mut self.stale) && !self.stale_aliases {
            return None;
        }
        let mut found = Found { setting_links: self.setting_links.clone(), ..Found::default() };
        for path in &self.of_git {
            if is_metadata_name(path.name()) {
                found.metadata.insert(path.clone());
            } else {
                found.bare.extend(path.folder().filter(|dir| root.join(dir).join("objects").is_dir()));
            }
        }
        let mut files = crate::host::credential_files(policy, home);
        self.has_links = false;
        for path in &self.named {
            let full = root.join(path);
            self.has_links |= full.is_symlink();
            let Ok(target) = full.canonicalize() else { continue };
            // Nobody has git ignore a dotenv file that is meant for all to see.
            let mut is_kept_private = || {
                let dotenv = policy.secrets().dotenv_behind(path);
                dotenv.is_some_and(|file| {
                    ignores.is_ignored(&file, false) && !ignores.is_tracked(&file).unwrap_or(false)
                })
            };
            if target.is_file() && (is_secret_file(policy, path, &target) || is_kept_private()) {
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
        found.add_stand_ins(root, policy);
        Some(found)
    }
}

impl Found {
    fn add_stand_ins(&mut self, root: &Path, policy: &Policy) {
        let (rules, real) = (policy.secrets(), |path: &RelPath| head(&root.join(path).canonicalize().ok()?));
        for path in self.hidden.iter().filter(|path| rules.is_dotenv(path) || rules.is_config(path)) {
            let Some(real) = real(path) else { continue };
            let is_dotenv = rules.is_dotenv(path);
            let content = if is_dotenv {
                self.values.extend(rules.values_in(&real));
                let example = example_of(root, path, |example| self.hidden.contains(example));
                Some(rules.dotenv_stand_in(&real, example.as_deref()).into())
            } else {
                // A link of this name may lead to any secret at all.
                rules.config_stand_in(path, &real).filter(|_| self.may_sanitize(root, path, policy))
            };
            self.stand_ins.extend(content.map(|content| (path.clone(), StandIn { content, is_dotenv })));
        }
        for path in self.bare.iter().map(|dir| dir.child("config")) {
            let Some(real) = head(&root.join(&path)) else { continue };
            let content = portero_policy::without_credentials(&real);
            if content != real && self.hidden.insert(path.clone()) {
                self.stand_ins.insert(path, StandIn { content, is_dotenv: false });
            }
        }
    }

    fn may_sanitize(&self, root: &Path, path: &RelPath, policy: &Policy) -> bool {
        let Ok(target) = root.join(path).canonicalize() else { return false };
        let name = RelPath::within(root, &target);
        name.is_some_and(|name| policy.secret_name(&name) != SecretName::Yes)
            && target.metadata().is_ok_and(|meta| meta.nlink() == 1)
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

/// Visits every entry but directories, with whether it is a link and its inode, and calls `stat` on none. A `.git`
/// or `.jj` is visited and not entered. Gives the directories that it did not search, which are to be hidden.
fn each_file(
    root: &Path,
    top: RelPath,
    mut enter: impl FnMut(&Path, &RelPath),
    mut visit: impl FnMut(RelPath, bool, u64),
) -> Vec<RelPath> {
    let (mut waiting, mut unreadable) = (vec![top], Vec::new());
    while let Some(folder) = waiting.pop() {
        if is_metadata_name(folder.name()) {
            visit(folder, false, 0);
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
