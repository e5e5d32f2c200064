//! Classes what a command touched as real changes, by-products, and files that are as they were.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::io;
use std::path::Path;

use portero_policy::{RelPath, SecretName, Surface, Writes, decode, encode};
use portero_tree::{ChangeSet, ContentId, Next, Node, PathChange, Root, disk, walk};

use super::renames::Deleted;
use super::{Rules, journals};
use crate::git::Ignores;
use crate::workspace::example_of;

/// Judging a path takes time for each folder above it, and only a runaway program goes this deep.
const DEEPEST: usize = 128;

/// A by-product that holds some path.
#[derive(Clone)]
struct ByProduct {
    top: RelPath,
    is_cache: bool,
}

pub struct Classifier<'a> {
    rules: &'a Rules<'a>,
    ignores: Ignores<'a>,
    workspace: &'a Root,
    /// Where the view's own files are.
    tree: &'a Path,
    /// The ignored paths that the parent named.
    named: Option<Surface>,
    folders: HashMap<RelPath, Option<ByProduct>>,
    changes: BTreeMap<RelPath, PathChange>,
    /// The journals that were filled or removed, which are by-products unless their database changes.
    journals: Vec<RelPath>,
    found: ChangeSet,
    /// How many more bytes may be read. Past that, classing fails with `FileTooLarge`.
    pub room: u64,
}

impl<'a> Classifier<'a> {
    pub fn new(rules: &'a Rules<'a>, tree: &'a Path) -> Self {
        Self {
            rules,
            ignores: rules.ignores(),
            workspace: &rules.snapshot.root,
            tree,
            named: None,
            folders: HashMap::new(),
            changes: BTreeMap::new(),
            journals: Vec::new(),
            found: ChangeSet::default(),
            room: u64::MAX,
        }
    }

    /// `is_kept` tells the paths that the view held as its own before the command.
    pub fn finish(mut self, is_kept: impl Fn(&RelPath) -> bool) -> io::Result<ChangeSet> {
        self.keep_own_dotenvs(&is_kept);
        self.found.reports.retain(|path| !is_kept(path));
        self.add_journals()?;
        self.add_renamed_by_products()?;
        self.add_missing_folders()?;
        if self.rules.role.writes != Writes::Copy {
            self.keep_holders(is_kept);
        }
        self.found.changes = self.changes.into_values().collect();
        self.found.unchanged.retain(|path| !self.found.private.contains(path));
        Ok(self.found)
    }

    /// A dotenv file that was made from its example is the grant's own, and stays so whatever is added to it.
    fn keep_own_dotenvs(&mut self, is_kept: impl Fn(&RelPath) -> bool) {
        let Rules { policy, snapshot, workspace, made_dotenvs, .. } = self.rules;
        let is_own = |path: &RelPath, change: &mut PathChange| {
            let is_secret = || policy.secret_name(path) == SecretName::Yes || snapshot.secrets.hides(path);
            let example = || example_of(&workspace.root, path, |example| snapshot.secrets.hides(example));
            change.new.content().is_some_and(|content| {
                policy.secrets().is_dotenv(path)
                    && is_secret()
                    && (made_dotenvs.contains(path)
                        || is_kept(path)
                        || example().is_some_and(|text| ContentId::of(&text) == content))
            })
        };
        self.found.private.extend(self.changes.extract_if(.., is_own).map(|(path, _)| path));
    }

    /// A database that changes takes its journals along. Otherwise the commits in them stay private, which is said.
    fn add_journals(&mut self) -> io::Result<()> {
        for path in std::mem::take(&mut self.journals) {
            let Some(database) = journals::database_of(&path) else { continue };
            let own = disk::lstat(&self.tree.join(&path))?.filter(Metadata::is_file);
            if self.changes.get(&database).is_some_and(|change| !change.old.is_dir() && !change.new.is_dir())
            {
                let new = own.map_or(Ok(Node::Absent), |meta| self.read_own(&path, &meta))?;
                let old = self.workspace.node(&path)?;
                self.found.private.remove(&path);
                self.found.generated.remove(&path);
                self.found.shadowed.retain(|shadowed| *shadowed != path);
                self.changes.extend((old != new).then(|| (path.clone(), PathChange { path, old, new })));
            } else if own.is_some()
                && self.workspace.lstat(&database)?.is_some()
                && !self.is_by_product(&database)?
            {
                self.found.shadowed.push(path);
            }
        }
        Ok(())
    }

    fn note_journal(&mut self, path: &RelPath, private: &ByProduct) {
        if private.top == *path && !journals::is_index(path) && journals::database_of(path).is_some() {
            self.journals.push(path.clone());
        }
    }

    /// A rename into or among ignored paths deletes the old names, so the new ones must land with it.
    fn add_renamed_by_products(&mut self) -> io::Result<()> {
        let Some(deleted) = Deleted::of(&self.changes, self.rules) else { return Ok(()) };
        for top in self.found.private.clone() {
            // Caches of one name are all over a tree, so only one in a new directory counts as moved by its name.
            let is_in_new_dir =
                self.changes.get(&top.folder().unwrap_or_default()).is_some_and(PathChange::is_new_dir);
            let moved =
                deleted.moved_into(&top, self.tree, is_in_new_dir || self.found.generated.contains(&top))?;
            for moved in moved {
                self.found.private.remove(&moved);
                self.found.generated.remove(&moved);
                walk(&self.tree.join(&moved), |rest, _, meta| {
                    let path = moved.descendant(rest);
                    let new = self.read_own(&path, meta)?;
                    self.changes.insert(path.clone(), PathChange { path, old: Node::Absent, new });
                    Ok(Next::Enter)
                })?;
            }
        }
        Ok(())
    }

    /// What the view has at `path`.
    fn read_own(&mut self, path: &RelPath, meta: &Metadata) -> io::Result<Node> {
        // A sparse file takes no room in the view, and all of its length once it is copied.
        self.room = self.room.checked_sub(meta.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        let mut node = Node::read(&self.tree.join(path), meta)?;
        // On the landlock tier the command knows the workspace by its copy's path.
        if let Node::Symlink { target } = &mut node
            && let Ok(rest) = Path::new(&decode(target)).strip_prefix(self.tree)
        {
            *target = encode(self.rules.workspace.root.join(rest).as_os_str());
        }
        Ok(node)
    }

    /// A copy does not report a private folder that gained a file, and that file cannot land without it.
    fn add_missing_folders(&mut self) -> io::Result<()> {
        let created = self.changes.values().filter(|change| !change.old.exists());
        let above: BTreeSet<_> = created.filter_map(|change| change.path.folder()).collect();
        for path in above.iter().flat_map(RelPath::descent) {
            if !self.changes.contains_key(&path) && self.workspace.lstat(&path)?.is_none() {
                let full = self.tree.join(&path);
                let new = Node::read(&full, &full.symlink_metadata()?)?;
                self.changes.insert(path.clone(), PathChange { path, old: Node::Absent, new });
            }
        }
        Ok(())
    }

    /// A new folder that only holds by-products is one too, unless it may land. Git does not show it either.
    fn keep_holders(&mut self, is_kept: impl Fn(&RelPath) -> bool) {
        let new = self.changes.values().filter(|change| change.is_new_dir());
        let stray = new.filter(|change| self.rules.object_to_place(&change.path, true).is_some());
        for folder in stray.map(|change| change.path.clone()).rev().collect::<Vec<_>>() {
            let is_inside = |path: &&RelPath| path.starts_with(&folder);
            let mut later = self.changes.range::<RelPath, _>(&folder..).skip(1).map(|(path, _)| path);
            let private = self.found.private.range::<RelPath, _>(&folder..);
            let held: Vec<_> = private.take_while(is_inside).cloned().collect();
            if later.next().filter(is_inside).is_none() && (!held.is_empty() || is_kept(&folder)) {
                for path in &held {
                    self.found.private.remove(path);
                }
                self.changes.remove(&folder);
                self.found.private.insert(folder);
            }
        }
    }

    /// The view has `meta` at `path`. Returns whether what lies beneath it matters.
    pub fn present(&mut self, path: &RelPath, meta: &Metadata) -> io::Result<bool> {
        let secrets = &self.rules.snapshot.secrets;
        if let Some(top) = secrets.git_top(path) {
            self.found.git.extend((!meta.is_dir()).then(|| path.clone()));
            return Ok(meta.is_dir() && **path != top.join("objects"));
        }
        if let Some(stand_in) = secrets.stand_ins().get(path)
            && meta.is_file()
            && meta.len() == stand_in.content.len() as u64
            && Node::read(&self.tree.join(path), meta)?.content() == Some(ContentId::of(&stand_in.content))
        {
            return Ok(false);
        }
        let private = self.by_product(path, meta.is_dir())?;
        let there = self.workspace.lstat(path)?;
        if let Some(private) =
            private.as_ref().filter(|_| meta.is_file() && (meta.len() > 0 || there.is_some()))
        {
            self.note_journal(path, private);
        }
        if let Some(private) = private.clone().filter(|private| private.is_cache || there.is_none()) {
            self.keep_private(private);
            return Ok(false);
        }
        if there.is_none() && path.iter().count() > DEEPEST {
            let top = path.descent().nth(2).unwrap_or_default();
            return Err(io::Error::other(format!(
                "the folders in {top} nest more than {DEEPEST} levels deep"
            )));
        }
        let new = self.read_own(path, meta)?;
        let old = there.map_or(Ok(Node::Absent), |(found, meta)| Node::read(&found.path, &meta))?;
        let change = PathChange { path: path.clone(), old, new };
        match private {
            // What is written over a secret is a change even if equal, or the answer would confirm a guess.
            _ if change.old == change.new && !self.rules.snapshot.secrets.hides(path) => {
                if !meta.is_dir() || private.is_some() {
                    self.found.unchanged.insert(private.map_or(change.path, |private| private.top));
                }
            }
            Some(private) => {
                self.found.shadowed.push(change.path);
                self.keep_private(private);
            }
            None => {
                if change.old.is_dir() && !meta.is_dir() {
                    self.delete_children(path)?;
                }
                self.changes.insert(path.clone(), change);
            }
        }
        Ok(meta.is_dir())
    }

    /// The view has nothing at `path`.
    pub fn gone(&mut self, path: &RelPath) -> io::Result<()> {
        if self.rules.snapshot.secrets.git_top(path).is_some() {
            self.found.git.push(path.clone());
            return Ok(());
        }
        let Some((_, meta)) =
            self.workspace.lstat(path)?.filter(|_| !self.rules.snapshot.secrets.hides(path))
        else {
            self.found.unchanged.insert(path.clone());
            return Ok(());
        };
        match self.by_product(path, meta.is_dir())? {
            Some(private) => {
                if meta.is_file() {
                    self.note_journal(path, &private);
                }
                self.found.shadowed.extend((!private.is_cache).then(|| path.clone()));
                self.keep_private(private);
                Ok(())
            }
            None => self.delete(path),
        }
    }

    /// The view's `folder` was made anew: of the workspace's entries, only those that it has are left.
    pub fn remade(&mut self, folder: &RelPath) -> io::Result<()> {
        for child in self.workspace.children(folder)? {
            if disk::lstat(&self.tree.join(&child))?.is_none() {
                self.gone(&child)?;
            }
        }
        Ok(())
    }

    fn delete(&mut self, path: &RelPath) -> io::Result<()> {
        // The command never saw a secret, so it did not delete one.
        if !self.rules.snapshot.secrets.hides(path) {
            let old = self.workspace.node(path)?;
            self.changes.insert(path.clone(), PathChange { path: path.clone(), old, new: Node::Absent });
            self.delete_children(path)?;
        }
        Ok(())
    }

    fn delete_children(&mut self, folder: &RelPath) -> io::Result<()> {
        self.workspace.children(folder)?.iter().try_for_each(|child| self.delete(child))
    }

    fn keep_private(&mut self, private: ByProduct) {
        if !private.is_cache {
            self.found.generated.insert(private.top.clone());
        }
        self.found.private.insert(private.top);
    }

    /// The command changed `path`, and the view may no longer show that.
    pub fn overwritten(&mut self, path: &RelPath) -> io::Result<()> {
        if !self.is_by_product(path)? {
            self.found.overwritten.push(path.clone());
        }
        Ok(())
    }

    /// Whether a file at `path` would stay private.
    pub fn is_by_product(&mut self, path: &RelPath) -> io::Result<bool> {
        Ok(self.by_product(path, false)?.is_some())
    }

    /// The topmost by-product that is `path` or holds it.
    fn by_product(&mut self, path: &RelPath, is_dir: bool) -> io::Result<Option<ByProduct>> {
        let Some(folder) = path.folder() else { return Ok(None) };
        if !self.folders.contains_key(&folder) {
            let found = self.by_product(&folder, true)?;
            self.folders.insert(folder.clone(), found);
        }
        if let Some(above) = &self.folders[&folder] {
            // Writing over a secret is held wherever it lies, build caches aside.
            return Ok((above.is_cache || !self.rules.snapshot.secrets.hides(path)).then(|| above.clone()));
        }
        let is_tagged = is_dir && self.is_tagged_cache(path);
        let is_ignored = is_tagged || self.ignores.is_ignored(path, is_dir);
        let is_report = !is_ignored && self.is_stray_report(path, is_dir)?;
        if !(is_ignored || is_report) || self.ignores.is_tracked(path)? {
            return Ok(None);
        }
        // Packages ship their authors' editor tasks and agents' instructions, which must not hold up an install.
        let is_shipped =
            self.rules.policy.secrets().is_in_packages(path) && self.rules.policy.is_steering(path);
        let stays = if is_shipped && !self.rules.surface.literals_covering(path).contains(path) {
            true
        } else if self.rules.is_protected(path, (!is_dir).then(|| self.tree.join(path)).as_deref()) {
            self.ignores.is_ignored(&folder, true) && self.workspace.lstat(path)?.is_none()
        } else {
            let named = self.named();
            !(named.covers(path) || is_dir && named.may_cover_beneath(path))
        };
        self.found.reports.extend((stays && is_report).then(|| path.clone()));
        let is_cache = is_tagged || self.rules.policy.is_build_cache(path);
        Ok(stays.then(|| ByProduct { top: path.clone(), is_cache }))
    }

    /// Whether `path` is a new log or report, or in an untracked directory of them, that would otherwise be held.
    fn is_stray_report(&mut self, path: &RelPath, is_dir: bool) -> io::Result<bool> {
        let policy = self.rules.policy;
        if !policy.is_report(path, is_dir) || self.rules.object_to_place(path, is_dir).is_none() {
            return Ok(false);
        }
        match path.descent().find(|above| (is_dir || above != path) && policy.is_report(above, true)) {
            Some(dir) => Ok(!self.ignores.is_tracked(&dir)?),
            None => Ok(self.workspace.lstat(path)?.is_none()),
        }
    }

    /// A cache marks itself with this file. A command cannot turn a folder of the user's into one.
    fn is_tagged_cache(&self, folder: &RelPath) -> bool {
        let tag = folder.child("CACHEDIR.TAG");
        let home = if self.workspace.is_dir(folder) { &self.rules.workspace.root } else { self.tree };
        home.join(tag).symlink_metadata().is_ok()
    }

    fn named(&mut self) -> &Surface {
        self.named.get_or_insert_with(|| {
            let authority = self.rules.authority;
            let ignored = authority.surface.iter().filter(|entry| names_ignored(&mut self.ignores, entry));
            let entries: Vec<_> = ignored.chain(&authority.outputs).cloned().collect();
            Surface::new(if self.rules.lands() { &entries } else { &[] }).unwrap_or_default()
        })
    }
}

/// Whether a surface entry is itself ignored, as `dist/`, `dist/**` and `src/*.gen.ts` may be.
fn names_ignored(ignores: &mut Ignores<'_>, entry: &String) -> bool {
    let anchors = Surface::new(std::slice::from_ref(entry)).map(|alone| alone.anchors()).unwrap_or_default();
    let spelled = RelPath::new(entry).filter(|path| path.name() != "*" && path.name() != "**");
    spelled.is_some_and(|path| ignores.is_ignored(&path, false))
        || anchors.iter().any(|anchor| ignores.is_ignored_and_untracked(anchor, true))
}
