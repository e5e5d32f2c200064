//! What a command finds in place of a git directory: a copy of its small files, which borrows the objects.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use gix_hash::ObjectId;
use gix_object::bstr::ByteSlice;
use portero_policy::{RelPath, without_credentials, without_url_credentials};
use portero_tree::ContentId;

use super::{Index, Repository, Stamp, Subject, stamp};

/// The files that each work tree has for itself, and those that all share. Anything else stays out: a message in
/// the making, a patch or a recorded resolution may quote a secret.
const OWN: &[&str] = &[
    "HEAD",
    "AUTO_MERGE",
    "BISECT_LOG",
    "BISECT_START",
    "CHERRY_PICK_HEAD",
    "FETCH_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "ORIG_HEAD",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "index",
    "info/sparse-checkout",
    "logs/HEAD",
    "rebase-apply/applying",
    "rebase-apply/head-name",
    "rebase-apply/onto",
    "rebase-merge/done",
    "rebase-merge/git-rebase-todo",
    "rebase-merge/head-name",
    "rebase-merge/interactive",
    "rebase-merge/onto",
    "refs/bisect",
];
const SHARED: &[&str] = &[
    "description",
    "hooks",
    "info/attributes",
    "info/exclude",
    "logs/refs/heads",
    "logs/refs/stash",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
];

/// Whether commands get a copy of this path of a git directory.
pub fn is_copied(path: &Path) -> bool {
    path == Path::new("config") || OWN.iter().chain(SHARED).any(|name| path.starts_with(name))
}

/// One path of a private git directory.
#[derive(Clone)]
pub enum Item {
    Dir {
        mode: u32,
    },
    Copy {
        source: PathBuf,
        stamp: Stamp,
    },
    Symlink {
        target: PathBuf,
    },
    /// `content` is let go once it is written.
    Text {
        id: ContentId,
        content: Vec<u8>,
        mode: u32,
        modified: Option<SystemTime>,
    },
}

impl Item {
    fn text(content: Vec<u8>, mode: u32) -> Self {
        Self::Text { id: ContentId::of(&content), content, mode, modified: None }
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dir { .. }, Self::Dir { .. }) => true,
            (Self::Copy { stamp: ours, .. }, Self::Copy { stamp: theirs, .. }) => ours == theirs,
            (Self::Symlink { target: ours }, Self::Symlink { target: theirs }) => ours == theirs,
            (Self::Text { id: ours, .. }, Self::Text { id: theirs, .. }) => ours == theirs,
            _ => false,
        }
    }
}

/// Lists the files of one, by their paths in the workspace.
pub struct PrivateDir<'a> {
    pub items: BTreeMap<RelPath, Item>,
    /// Called on each real directory before it is read.
    pub watch: &'a mut dyn FnMut(&Path),
}

impl PrivateDir<'_> {
    /// Adds a git directory at `at`, as yet without objects. Gives where the files are that work trees share.
    pub fn add_git(&mut self, at: &RelPath, subject: &Subject<'_>) -> io::Result<RelPath> {
        let Repository { dir, common, .. } = subject.repository;
        // Two reftables cannot be laid over each other, as two trees of files can.
        let is_apart = dir != common && dir.join("reftable").exists();
        let shared = if is_apart { at.child("common") } else { at.clone() };
        for name in
            ["info", "logs", "objects", "objects/info", "objects/pack", "refs", "refs/heads", "refs/tags"]
        {
            self.items.insert(shared.child(name), Item::Dir { mode: 0o755 });
        }
        for (place, real, names) in [(&shared, common, SHARED), (at, dir, OWN)] {
            (self.watch)(&real.join("info"));
            self.items.insert(place.clone(), Item::Dir { mode: 0o755 });
            names
                .iter()
                .for_each(|name| self.add_tree(place.child(name), &real.join(name), *name == "hooks"));
        }
        if is_apart {
            self.add_tree(at.child("reftable"), &dir.join("reftable"), false);
            self.items.insert(at.child("commondir"), Item::text("common\n".into(), 0o644));
        }
        for entry in dir
            .read_dir()?
            .flatten()
            .filter(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex."))
        {
            self.add_tree(at.child(entry.file_name()), &entry.path(), false);
        }
        // Writing to these two fails, since it would seem to work and go nowhere. `git config` replaces its file.
        if let Item::Dir { mode } = self.items.entry(shared.child("hooks")).or_insert(Item::Dir { mode: 0 }) {
            *mode = 0o555;
        }
        self.items.insert(shared.child("config"), Item::text(config(at, subject), 0o444));
        self.pack_refs(&shared);
        // A log has the URL of each pull. And a head that was read later could name a commit that is not lent.
        let is_text = |path: &RelPath| {
            path.ancestors().any(|above| above.ends_with("logs")) || path.name().as_bytes().ends_with(b"HEAD")
        };
        let texts: Vec<_> = self
            .items
            .keys()
            .filter(|path| RelPath::within(at, path).is_some_and(|rest| is_text(&rest)))
            .cloned()
            .collect();
        texts.into_iter().for_each(|path| self.rewrite(path, without_url_credentials));
        Ok(shared)
    }

    /// Has git find its objects in `objects`, and print each secret's stand-in in its place.
    pub fn borrow(&mut self, shared: &RelPath, objects: &Path, replaced: &[(ObjectId, ObjectId)]) {
        let line = [objects.as_os_str().as_bytes(), b"\n"].concat();
        self.items.insert(shared.child("objects/info/alternates"), Item::text(line, 0o644));
        for (secret, stand_in) in replaced {
            let id = Item::text(format!("{stand_in}\n").into(), 0o644);
            self.items.insert(shared.child(format!("refs/replace/{secret}")), id);
        }
    }

    /// Has git take for unchanged the tracked files that are hidden, or that lie outside the workspace.
    pub fn trust(
        &mut self,
        at: &RelPath,
        subject: &Subject<'_>,
        index: Index,
        is_hidden: impl Fn(&RelPath) -> bool,
    ) -> io::Result<()> {
        let repository = subject.repository;
        let is_unseen =
            |path: &[u8]| repository.path_in(subject.workspace, path).is_none_or(|path| is_hidden(&path));
        let content = index.trusting(is_unseen)?;
        // Git compares files with the index's own time, to tell whether their recorded times can be trusted.
        let modified = repository.dir.join("index").metadata().and_then(|meta| meta.modified()).ok();
        self.items.insert(
            at.child("index"),
            Item::Text { id: ContentId::of(&content), content, mode: 0o644, modified },
        );
        Ok(())
    }

    /// Adds the `.jj` of the workspace `top` at `at`, with the repository `repo` in it. `git` leads from jj's store
    /// to the git directory.
    pub fn add_jj(&mut self, at: &RelPath, top: &Path, repo: &Path, git: &str) -> io::Result<()> {
        let (own_repo, store) = (at.child("repo"), at.child("repo").child("store"));
        for (place, real, skipped) in [
            (at, top.join(".jj"), "repo"),
            (&own_repo, repo.into(), "store"),
            (&store, repo.join("store"), "git"),
        ] {
            (self.watch)(&real);
            self.items.insert(place.clone(), Item::Dir { mode: 0o755 });
            for entry in real.read_dir()?.flatten().filter(|entry| entry.file_name() != skipped) {
                self.add_tree(place.child(entry.file_name()), &entry.path(), true);
            }
        }
        self.items.insert(store.child("git_target"), Item::text(git.into(), 0o644));
        self.rewrite(own_repo.child("config.toml"), without_credentials);
        Ok(())
    }

    /// Reads the file at `path` now, through `filter`.
    fn rewrite(&mut self, path: RelPath, filter: fn(&[u8]) -> Vec<u8>) {
        if let Some(Item::Copy { source, .. }) = self.items.get(&path) {
            let content = filter(&fs::read(source).unwrap_or_default());
            self.items.insert(path, Item::text(content, 0o644));
        }
    }

    /// Puts all refs but the symbolic ones into one file, since every file costs each view.
    fn pack_refs(&mut self, shared: &RelPath) {
        let (top, mut loose) = (shared.child("refs"), Vec::new());
        self.items.retain(|path, item| match item {
            Item::Copy { source, .. } if path.starts_with(&top) && !path.starts_with(top.join("bisect")) => {
                let id = fs::read(source).unwrap_or_default().trim_ascii().to_vec();
                let is_direct = ObjectId::from_hex(&id).is_ok();
                loose.extend(RelPath::within(shared, path).filter(|_| is_direct).map(|name| (name, id)));
                !is_direct
            }
            Item::Dir { .. } => {
                !path.starts_with(&top) || path.folder().is_some_and(|up| up == top || up == *shared)
            }
            _ => true,
        });
        // Packing writes this file and then removes loose ones, so this order misses no ref.
        let source = match self.items.remove(&shared.child("packed-refs")) {
            Some(Item::Copy { source, .. }) => fs::read(source).unwrap_or_default(),
            _ => Vec::new(),
        };
        let mut refs = packed_refs(&source);
        refs.extend(loose.iter().map(|(name, id)| (name.as_bytes(), &id[..])));
        let lines = refs.into_iter().flat_map(|(name, id)| [id, b" ", name, b"\n"]);
        let text =
            [&b"# pack-refs with: sorted \n"[..]].into_iter().chain(lines).collect::<Vec<_>>().concat();
        self.items.insert(shared.child("packed-refs"), Item::text(text, 0o644));
    }

    /// Some tools share git's files between work trees by symlinks, which are followed unless `keeps_link`.
    fn add_tree(&mut self, at: RelPath, real: &Path, keeps_link: bool) {
        let is_needless = match real.extension().map(OsStrExt::as_bytes) {
            Some(b"lock") => true,
            Some(b"sample") => real.parent().is_some_and(|dir| dir.ends_with("hooks")),
            _ => false,
        };
        let meta = if keeps_link { real.symlink_metadata() } else { real.metadata() };
        let Some(meta) = meta.ok().filter(|_| !is_needless) else { return };
        if meta.is_dir() {
            (self.watch)(real);
            for entry in real.read_dir().into_iter().flatten().flatten() {
                self.add_tree(at.child(entry.file_name()), &entry.path(), true);
            }
            self.items.insert(at, Item::Dir { mode: 0o755 });
        } else if meta.is_file() {
            self.items.insert(at, Item::Copy { source: real.to_owned(), stamp: stamp(real) });
        } else if let Ok(target) = fs::read_link(real) {
            self.items.insert(at, Item::Symlink { target });
        }
    }
}

/// Each ref's name and id.
pub fn packed_refs(text: &[u8]) -> BTreeMap<&[u8], &[u8]> {
    let lines = text.lines().filter(|line| !line.starts_with(b"#"));
    lines.filter_map(|line| line.split_once_str(" ")).map(|(id, name)| (name, id)).collect()
}

fn config(at: &RelPath, subject: &Subject<'_>) -> Vec<u8> {
    let mut own = format!("[core]\n\tbare = {}\n\tfsmonitor = false\n", at.name() != ".git");
    if let Some(below) =
        RelPath::within(&subject.repository.top, subject.workspace).filter(|path| !path.is_root())
    {
        own += &format!("\tworktree = ..{}\n", "/..".repeat(below.iter().count()));
    }
    [&subject.config.flattened, own.as_bytes(), b"[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"].concat()
}
