//! Which paths git ignores and which it tracks, by the rules in the real workspace.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use gix_glob::pattern::Case;
use gix_ignore::Search;
use portero_policy::{Policy, RelPath};

use super::index::Tracked;
use super::{Cache, Environment, Repository, Stamp, stamp};

/// The rules in force inside one directory.
#[derive(Clone, Default)]
struct Scope {
    /// From the weakest to the strongest, each with the directory that its patterns start from.
    rules: Vec<(PathBuf, Arc<Search>)>,
    /// The innermost one.
    repository: Option<Rc<Repository>>,
    case: Case,
    /// The directory is ignored, and so is all in it.
    ignored: bool,
}

/// Answers for one request.
pub struct Ignores<'a> {
    root: &'a Path,
    cache: &'a Cache,
    policy: &'a Policy,
    environment: &'a Environment,
    scopes: HashMap<RelPath, Rc<Scope>>,
    indexes: HashMap<PathBuf, Arc<Tracked>>,
}

impl<'a> Ignores<'a> {
    pub fn new(root: &'a Path, cache: &'a Cache, policy: &'a Policy, environment: &'a Environment) -> Self {
        Self { root, cache, policy, environment, scopes: HashMap::new(), indexes: HashMap::new() }
    }

    /// Whether git or the policy's list ignores `path` or a directory above it.
    pub fn is_ignored(&mut self, path: &RelPath, is_dir: bool) -> bool {
        let Some(folder) = path.folder() else { return false };
        let scope = self.scope(&folder);
        if scope.ignored || self.policy.is_by_product(path, is_dir) {
            return true;
        }
        let full = self.root.join(path);
        let mut matches = scope.rules.iter().rev().filter_map(|(base, rules)| {
            let rest = full.strip_prefix(base).ok()?.as_os_str().as_bytes();
            rules.pattern_matching_relative_path(rest.into(), Some(is_dir), scope.case)
        });
        matches.next().is_some_and(|found| !found.pattern.is_negative())
    }

    /// Whether `path` is ignored, and known not to be tracked.
    pub fn is_ignored_and_untracked(&mut self, path: &RelPath, is_dir: bool) -> bool {
        self.is_ignored(path, is_dir) && !self.is_tracked(path).unwrap_or(true)
    }

    /// Whether git tracks `path`, or anything beneath it.
    pub fn is_tracked(&mut self, path: &RelPath) -> io::Result<bool> {
        let scope = self.scope(&path.folder().unwrap_or_default());
        let Some(repository) = &scope.repository else { return Ok(false) };
        if !self.indexes.contains_key(&repository.dir) {
            self.indexes.insert(repository.dir.clone(), self.cache.tracked(repository, self.environment)?);
        }
        let full = self.root.join(path);
        let inside = full.strip_prefix(&repository.top);
        Ok(inside.is_ok_and(|inside| self.indexes[&repository.dir].holds(inside.as_os_str().as_bytes())))
    }

    /// Differs after a change to the rules that are kept outside the work tree.
    pub fn exclude_stamps(&self) -> Vec<Stamp> {
        let repository = self.cache.repository_around(self.root, self.environment);
        repository
            .iter()
            .flat_map(|repository| self.exclude_files(repository))
            .map(|file| stamp(&file))
            .collect()
    }

    fn exclude_files(&self, repository: &Repository) -> impl Iterator<Item = PathBuf> + use<> {
        let global =
            self.cache.config(repository, self.environment).ok().map(|config| config.excludes.clone());
        global.into_iter().chain([repository.common.join("info/exclude")])
    }

    fn scope(&mut self, folder: &RelPath) -> Rc<Scope> {
        if let Some(scope) = self.scopes.get(folder) {
            return scope.clone();
        }
        let full = self.root.join(folder);
        let mut scope = Scope::default();
        if let Some(above) = folder.folder() {
            scope = Scope { ignored: self.is_ignored(folder, true), ..Scope::clone(&self.scope(&above)) };
        } else if let Some(Repository { top, .. }) = self.cache.repository_around(self.root, self.environment)
        {
            // The workspace may be one directory of a larger work tree.
            let above: Vec<_> =
                self.root.ancestors().skip(1).take_while(|dir| dir.starts_with(&top)).collect();
            above.iter().rev().for_each(|dir| self.enter(&mut scope, dir));
        }
        if !scope.ignored {
            self.enter(&mut scope, &full);
        }
        self.scopes.entry(folder.clone()).or_insert(Rc::new(scope)).clone()
    }

    fn enter(&self, scope: &mut Scope, dir: &Path) {
        let rules = |file: PathBuf| Some((dir.to_owned(), self.cache.rules(&file)?));
        if let Some(repository) = self.cache.repository(dir).or_else(|| Some(Repository::of_jj(dir)?.1)) {
            scope.rules = self.exclude_files(&repository).filter_map(rules).collect();
            scope.case = self
                .cache
                .config(&repository, self.environment)
                .map_or(Case::Sensitive, |config| config.case);
            scope.repository = Some(repository.into());
        }
        // Git follows no symlink to this file.
        scope.rules.extend(Some(dir.join(".gitignore")).filter(|file| !file.is_symlink()).and_then(rules));
    }
}
