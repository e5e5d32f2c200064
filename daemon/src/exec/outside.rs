//! Notices files that a command wrote outside the workspace. They read back as written, and reach nobody.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use portero_sandbox::Sandbox;
use portero_tree::disk::FileStamp;

/// How many entries are looked at under each top-level directory, nearest first, and in all.
const MOST_PER_DIR: usize = 200;
const MOST: usize = 2000;

/// Where tools keep downloads and bookkeeping, beside whatever has "cache" in its name.
const TOOL_STATE: [&str; 20] = [
    ".bun/install",
    ".cargo/git",
    ".cargo/registry",
    ".config/configstore",
    ".config/go/telemetry",
    ".dotnet",
    ".gradle",
    ".java",
    ".local/share/pnpm",
    ".local/share/uv",
    ".local/state",
    ".m2",
    ".node-gyp",
    ".npm",
    ".nuget",
    ".pnpm-store",
    ".python_history",
    ".rustup",
    ".yarn",
    "go/pkg",
];

type Files = HashMap<PathBuf, FileStamp>;

pub struct OutsideWrites {
    /// Each directory as commands see it, and where its files really are.
    places: Vec<(PathBuf, PathBuf)>,
    home: PathBuf,
    /// As commands see them.
    skipped: Vec<PathBuf>,
    seen: Files,
}

impl OutsideWrites {
    pub fn new(sandbox: &Sandbox) -> Self {
        let spec = sandbox.spec();
        let (home, mut places) = (&spec.exposure.home, sandbox.private_dirs());
        // The rest of a temporary directory is the command's scratch space.
        places.retain_mut(|(seen_at, stored_at)| {
            let around =
                spec.workspace.parent().and_then(|parent| parent.strip_prefix(&seen_at).ok()?.iter().next());
            if let Some(name) = around.filter(|_| seen_at != home) {
                seen_at.push(name);
                stored_at.push(name);
            }
            around.is_some() || seen_at == home
        });
        let tool_state = TOOL_STATE.iter().map(|name| home.join(name));
        let skipped = tool_state.chain(spec.exposure.caches.iter().cloned()).collect();
        let mut writes = Self { places, home: home.clone(), skipped, seen: Files::new() };
        writes.seen = writes.scan();
        writes
    }

    /// The files that are new or changed since the last call.
    pub fn take(&mut self) -> Vec<String> {
        let now = self.scan();
        let written = now.iter().filter(|(path, stamp)| self.seen.get(*path) != Some(stamp));
        let mut written: Vec<_> = written.map(|(path, _)| path.to_string_lossy().into_owned()).collect();
        written.sort();
        self.seen = now;
        written
    }

    fn scan(&self) -> Files {
        let mut files = Files::new();
        for (seen_at, stored_at) in &self.places {
            for top in self.list(seen_at, stored_at, MOST) {
                let (mut waiting, mut left) = (VecDeque::from([top]), MOST_PER_DIR);
                while let Some((path, entry)) = waiting.pop_front().filter(|_| files.len() < MOST) {
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        let children = self.list(&path, &entry.path(), left);
                        left -= children.len();
                        waiting.extend(children);
                    } else if let Ok(meta) = entry.metadata() {
                        files.insert(path, FileStamp::of(&meta));
                    }
                }
            }
        }
        files
    }

    fn list(&self, seen_at: &Path, stored_at: &Path, most: usize) -> Vec<(PathBuf, DirEntry)> {
        let entries = fs::read_dir(stored_at).into_iter().flatten().flatten();
        // A cache is hidden, or lies in a hidden directory. `cache_notes.md` is none.
        let is_cache = |path: &Path, entry: &DirEntry| {
            let in_home = path.strip_prefix(&self.home).map(|rest| rest.as_os_str().as_encoded_bytes());
            let is_named_so = entry.file_name().to_string_lossy().to_lowercase().contains("cache");
            is_named_so
                && (in_home.is_ok_and(|rest| rest.starts_with(b".")) || entry.file_name() == "__pycache__")
                || self.skipped.iter().any(|skipped| skipped == path)
        };
        let named = entries.take(most).map(|entry| (seen_at.join(entry.file_name()), entry));
        named.filter(|(path, entry)| !is_cache(path, entry)).collect()
    }
}
