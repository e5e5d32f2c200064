//! What a command did to its private git directories, all of which is thrown away.
//!
//! Most of it does no harm. But a command that commits believes that its commit exists, and one that resets has
//! overwritten uncommitted work in the view.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use portero_policy::{ChangeKind, RelPath};
use portero_tree::{ChangeSet, Objection, PathChange, Root, Rule};

use super::Rules;
use crate::git::{Objects, Repository};

/// A larger file is not compared with git's objects.
const LARGEST: u64 = 64 << 20;
/// How jj describes the operations that even `jj status` makes.
const JJ_ROUTINE: [&str; 3] = ["snapshot working copy", "import git refs", "import git head"];

pub struct GitEffects<'a> {
    found: &'a ChangeSet,
    tree: Option<Root>,
    rules: &'a Rules<'a>,
}

impl<'a> GitEffects<'a> {
    pub fn new(found: &'a ChangeSet, tree: &Path, rules: &'a Rules<'a>) -> Self {
        Self { found, tree: (!found.git.is_empty()).then(|| Root::open(tree).ok()).flatten(), rules }
    }

    /// Each touched path, with its rest beneath the `.git` or `.jj`.
    fn touched(&self) -> impl Iterator<Item = (&'a RelPath, &'a Path)> {
        let secrets = &self.rules.snapshot.secrets;
        self.found.git.iter().filter_map(|path| Some((path, path.strip_prefix(secrets.git_top(path)?).ok()?)))
    }

    fn after(&self, path: &RelPath) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.tree.as_ref()?.open_file(path).ok()?.take(LARGEST).read_to_end(&mut content).ok()?;
        Some(content)
    }

    fn before(&self, path: &Path) -> Option<Vec<u8>> {
        std::fs::read(self.rules.snapshot.secrets.git.as_ref()?.dir.join(path)).ok()
    }

    /// The first ref that the command moved, made or deleted.
    pub fn moved_ref(&self) -> Option<Objection> {
        let (path, _) = self.touched().find(|(path, rest)| self.is_moved(path, rest))?;
        let reason = "was changed in a throw-away copy of the repository, so the commit, branch, tag or stash went nowhere";
        Some(Objection::new(Rule::Protected, path, reason))
    }

    fn is_moved(&self, path: &RelPath, rest: &Path) -> bool {
        if rest.starts_with("repo/op_store/operations") {
            let has = |text: &[u8], words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
            return self.before(path).is_none()
                && self
                    .after(path)
                    .is_some_and(|operation| !JJ_ROUTINE.iter().any(|words| has(&operation, words)));
        }
        let name = ["repo/store/git", "common"]
            .iter()
            .find_map(|inner| rest.strip_prefix(inner).ok())
            .unwrap_or(rest);
        let is_ref = ["HEAD", "packed-refs", "refs", "reftable"].iter().any(|refs| name.starts_with(refs))
            && !["refs/jj", "refs/remotes", "refs/prefetch"].iter().any(|own| name.starts_with(own));
        // A ref that was moved and moved back is now a file, even if it was packed before.
        let was_packed_as = |id: &[u8]| {
            let packed = path
                .ancestors()
                .nth(name.iter().count())
                .and_then(|dir| self.before(&dir.join("packed-refs")));
            let line = [id.trim_ascii(), b" ", name.as_os_str().as_bytes(), b"\n"].concat();
            packed.is_some_and(|packed| memchr::memmem::find(&packed, &line).is_some())
        };
        rest.file_name().is_none()
            || is_ref
                && match (self.before(path), self.after(path)) {
                    (None, Some(id)) => !was_packed_as(&id),
                    (before, after) => before != after,
                }
    }

    /// Settings and hooks that the command believes it has changed.
    pub fn lost_settings(&self) -> Vec<RelPath> {
        let is_setting = |rest: &Path| {
            ["config", "hooks", "info", "repo/config.toml"].iter().any(|name| rest.starts_with(name))
        };
        // Git LFS notes its version in a repository that it first sees.
        let own = |text: Option<Vec<u8>>| {
            let text = String::from_utf8_lossy(&text.unwrap_or_default()).into_owned();
            text.replace("[lfs]\n\trepositoryformatversion = 0\n", "")
        };
        let changed = self
            .touched()
            .filter(|(path, rest)| is_setting(rest) && own(self.before(path)) != own(self.after(path)));
        changed.map(|(path, _)| path.clone()).collect()
    }

    /// The tracked files that git put back to a version of its own, as `reset --hard` and `checkout .` do. Those
    /// also rewrite the index.
    pub fn discards(&self) -> Vec<Objection> {
        let (rules, root) = (self.rules, &self.rules.workspace.root);
        let rewritten = self.touched().filter(|(_, rest)| *rest == Path::new("index"));
        let work_trees = rewritten.filter_map(|(path, _)| path.folder()?.folder());
        let mut objections = Vec::new();
        for top in work_trees {
            let Some(repository) = Repository::around(&root.join(&top), &rules.git.home) else { continue };
            let config = rules.workspace.git_cache.config(&repository, rules.git);
            let Ok(objects) = config.and_then(|config| Objects::open(&repository, &config)) else { continue };
            let mut ignores = rules.ignores();
            let is_from_git = |change: &&PathChange| {
                change.kind() != ChangeKind::Mode
                    && ignores.is_tracked(&change.path).unwrap_or(true)
                    && self.after(&change.path).is_some_and(|content| objects.has_version(&content))
            };
            objections.extend(
                portero_tree::beneath(&self.found.changes, &top).iter().filter(is_from_git).map(|change| {
                    Objection::new(
                        Rule::Discard,
                        &change.path,
                        "would go back to a version from git, which discards uncommitted work",
                    )
                }),
            );
        }
        objections
    }
}
