//! What a command did to its private git directories, all of which is thrown away.
//!
//! Most of it does no harm. But a command that commits believes that its commit exists, and one that resets has
//! overwritten uncommitted work in the view.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use portero_policy::{ChangeKind, RelPath};
use portero_tree::{ChangeSet, Objection, PathChange, Root, Rule};

use super::Rules;
use crate::git::{Objects, packed_refs};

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
        Self {
            found,
            tree: (!found.git.is_empty() || !found.changes.is_empty())
                .then(|| Root::open(tree).ok())
                .flatten(),
            rules,
        }
    }

    /// Each touched path, with its rest beneath the `.git` or `.jj`.
    fn touched(&self) -> impl Iterator<Item = (&'a RelPath, &'a Path)> {
        let secrets = &self.rules.snapshot.secrets;
        self.found.git.iter().filter_map(|path| Some((path, path.strip_prefix(secrets.git_top(path)?).ok()?)))
    }

    fn after(&self, path: &RelPath) -> Option<Vec<u8>> {
        read(self.tree.as_ref()?, path)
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
        let counts = |name: &[u8]| {
            !["refs/jj/", "refs/remotes/", "refs/prefetch/"]
                .iter()
                .any(|own| name.starts_with(own.as_bytes()))
        };
        let (before, after) = (|| self.before(path), || self.after(path));
        if rest.file_name().is_none() {
            true
        } else if name == Path::new("packed-refs") {
            let texts = [before(), after()].map(Option::unwrap_or_default);
            let [old, new] =
                texts.each_ref().map(|text| packed_refs(text).into_iter().filter(|(name, _)| counts(name)));
            old.ne(new)
        } else if ["HEAD", "refs", "reftable"].iter().any(|refs| name.starts_with(refs))
            && counts(name.as_os_str().as_bytes())
        {
            // A ref that was moved and moved back is now a file, and was packed before.
            let packed = path
                .ancestors()
                .nth(name.iter().count())
                .and_then(|dir| self.before(&dir.join("packed-refs")));
            let was = || {
                packed_refs(packed.as_ref()?)
                    .get(name.as_os_str().as_bytes())
                    .map(|id| [id, &b"\n"[..]].concat())
            };
            after().map_or_else(|| before().is_some(), |now| Some(now) != before().or_else(was))
        } else {
            false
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

    /// The tracked files that went back to a version that git has. If git has rewritten its index, as `reset --hard`
    /// and `checkout .` do, any counts. If not, only one with uncommitted work that is not `is_own`.
    pub fn discards(&self, mut is_own: impl FnMut(&RelPath) -> bool) -> Vec<Objection> {
        let (rules, root, cache) = (self.rules, &self.rules.workspace.root, &self.rules.workspace.git_cache);
        let rewritten: BTreeSet<_> =
            self.touched().filter(|(_, rest)| *rest == Path::new("index")).map(|(path, _)| path).collect();
        let (mut ignores, mut opened) = (rules.ignores(), BTreeMap::new());
        let mut is_discarded = |change: &PathChange| {
            let top = change
                .path
                .ancestors()
                .skip(1)
                .find(|dir| rules.snapshot.secrets.git_top(&dir.join(".git")).is_some())?;
            let (repository, objects) = opened
                .entry(top.to_owned())
                .or_insert_with(|| {
                    let repository = cache
                        .repository_around(&root.join(top).components().collect::<PathBuf>(), rules.git)?;
                    let objects =
                        Objects::open(&repository, &*cache.config(&repository, rules.git).ok()?).ok()?;
                    Some((repository, objects))
                })
                .as_ref()?;
            let is_in_git =
                |content: Vec<u8>| objects.has_version(&content) || repository.has_lfs_file(&content);
            let was_uncommitted =
                || read(&rules.snapshot.root, &change.path).is_some_and(|old| !is_in_git(old));
            Some(
                ignores.is_tracked(&change.path).unwrap_or(true)
                    && is_in_git(self.after(&change.path)?)
                    && (rewritten.iter().any(|index| ***index == top.join(".git/index"))
                        || was_uncommitted() && !is_own(&change.path)),
            )
        };
        let reason = "would go back to a version that git has, which can discard uncommitted work";
        let files = self
            .found
            .changes
            .iter()
            .filter(|change| change.new.content().is_some() && change.kind() != ChangeKind::Mode);
        let discarded = files.filter(|change| is_discarded(change) == Some(true));
        discarded.map(|change| Objection::new(Rule::Discard, &change.path, reason)).collect()
    }
}

fn read(tree: &Root, path: &RelPath) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    tree.open_file(path).ok()?.take(LARGEST).read_to_end(&mut content).ok().map(|_| content)
}
