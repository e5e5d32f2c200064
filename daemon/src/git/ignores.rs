//! Which paths git ignores and which it tracks, by the rules in the real workspace.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use portero_policy::{Policy, RelPath};

use super::tracked::Tracked;
use crate::git;
use portero_tree::clock::{FileTime, changed_at};
use portero_tree::lock;

/// Compiled ignore files and parsed indexes, kept from one request to the next.
#[derive(Default)]
pub struct IgnoreCache {
    rules: Mutex<HashMap<(PathBuf, String), Arc<Gitignore>>>,
    indexes: Mutex<HashMap<PathBuf, (IndexStamp, Arc<Tracked>)>>,
}

type IndexStamp = Option<(u64, u64, FileTime)>;

impl IgnoreCache {
    fn rules(&self, base: &Path, file: &Path) -> Option<Arc<Gitignore>> {
        let key = (base.to_owned(), git::text_of(file)?);
        let mut known = lock(&self.rules);
        if known.len() > 512 {
            known.clear();
        }
        let compiled = known.entry(key).or_insert_with_key(|(base, text)| {
            let mut builder = GitignoreBuilder::new(base);
            for line in text.trim_start_matches('\u{feff}').lines() {
                // Git skips a bad pattern too.
                let _ = builder.add_line(None, line);
            }
            Arc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()))
        });
        Some(compiled.clone())
    }

    fn tracked(&self, git: &Path) -> io::Result<Arc<Tracked>> {
        let stamp = git.join("index").metadata().ok().map(|meta| (meta.ino(), meta.len(), changed_at(&meta)));
        let mut known = lock(&self.indexes);
        if let Some((_, tracked)) = known.get(git).filter(|(seen, _)| *seen == stamp) {
            return Ok(tracked.clone());
        }
        let tracked = Arc::new(Tracked::read(git)?);
        known.insert(git.to_owned(), (stamp, tracked.clone()));
        Ok(tracked)
    }
}

/// The rules in force inside one folder.
#[derive(Clone, Default)]
struct Scope {
    /// From the weakest to the strongest.
    rules: Vec<Arc<Gitignore>>,
    /// The innermost work tree's top, and its git folder.
    repository: Option<(PathBuf, PathBuf)>,
    /// The folder is ignored, and so is all in it.
    ignored: bool,
}

/// Answers for one request.
pub struct Ignores<'a> {
    root: &'a Path,
    cache: &'a IgnoreCache,
    policy: &'a Policy,
    home: &'a Path,
    scopes: HashMap<RelPath, Rc<Scope>>,
    indexes: HashMap<PathBuf, Arc<Tracked>>,
}

impl<'a> Ignores<'a> {
    pub fn new(root: &'a Path, cache: &'a IgnoreCache, policy: &'a Policy, home: &'a Path) -> Self {
        Self { root, cache, policy, home, scopes: HashMap::new(), indexes: HashMap::new() }
    }

    /// Whether git or the policy's list ignores `path` or a folder above it.
    pub fn is_ignored(&mut self, path: &RelPath, is_dir: bool) -> bool {
        let Some(folder) = path.folder() else { return false };
        let scope = self.scope(&folder);
        if scope.ignored || self.policy.is_by_product(path, is_dir) {
            return true;
        }
        let full = self.root.join(path);
        let mut matches = scope.rules.iter().rev().map(|rules| rules.matched(&full, is_dir));
        matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    /// Whether git tracks `path`, or anything beneath it.
    pub fn is_tracked(&mut self, path: &RelPath) -> io::Result<bool> {
        let scope = self.scope(&path.folder().unwrap_or_default());
        let Some((top, git)) = &scope.repository else { return Ok(false) };
        if !self.indexes.contains_key(git) {
            self.indexes.insert(git.clone(), self.cache.tracked(git)?);
        }
        let full = self.root.join(path);
        Ok(full.strip_prefix(top).is_ok_and(|inside| self.indexes[git].holds(inside.as_os_str().as_bytes())))
    }

    /// Differs after a change to the rules that are kept outside the work tree.
    pub fn exclude_stamps(&self) -> [Option<FileTime>; 2] {
        let Some(git) = self.root.ancestors().find_map(git::folder_of) else { return [None; 2] };
        self.exclude_files(&git).map(|file| file.metadata().ok().map(|meta| changed_at(&meta)))
    }

    fn exclude_files(&self, git: &Path) -> [PathBuf; 2] {
        let common = git::common_folder(git);
        [self.global_excludes(&common), common.join("info/exclude")]
    }

    fn scope(&mut self, folder: &RelPath) -> Rc<Scope> {
        if let Some(scope) = self.scopes.get(folder) {
            return scope.clone();
        }
        let full = self.root.join(folder);
        let mut scope = Scope::default();
        if let Some(above) = folder.folder() {
            scope = Scope { ignored: self.is_ignored(folder, true), ..Scope::clone(&self.scope(&above)) };
        } else if git::folder_of(&full).is_none() {
            // The workspace may be one folder of a larger work tree.
            let above: Vec<_> = full.ancestors().skip(1).take_while(|dir| *dir != self.home).collect();
            let top = above.iter().position(|dir| git::folder_of(dir).is_some()).map_or(0, |at| at + 1);
            above[..top].iter().rev().for_each(|dir| self.enter(&mut scope, dir));
        }
        if !scope.ignored {
            self.enter(&mut scope, &full);
        }
        self.scopes.entry(folder.clone()).or_insert(Rc::new(scope)).clone()
    }

    fn enter(&self, scope: &mut Scope, dir: &Path) {
        if let Some(git) = git::folder_of(dir) {
            let files = self.exclude_files(&git);
            scope.rules = files.iter().filter_map(|file| self.cache.rules(dir, file)).collect();
            scope.repository = Some((dir.to_owned(), git));
        }
        scope.rules.extend(self.cache.rules(dir, &dir.join(".gitignore")));
    }

    fn global_excludes(&self, common: &Path) -> PathBuf {
        let configs =
            [common.join("config"), self.home.join(".gitconfig"), self.home.join(".config/git/config")];
        let named = configs.iter().find_map(|config| git::setting(config, "excludesfile"));
        let named = named.as_deref().unwrap_or(".config/git/ignore");
        self.home.join(named.strip_prefix("~/").unwrap_or(named))
    }
}
