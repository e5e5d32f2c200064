//! Which deletions and creations a diff shows as one rename.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use portero_policy::RelPath;
use portero_tree::{Node, PathChange};

use super::Sources;
use crate::changes::moves::{self, substance};

/// The share of its lines that an edited file must keep in order to count as renamed. Git has the same.
const LEAST_LIKENESS: f32 = 0.5;
/// Where names give no hint, each of this many deleted files is compared with each of as many new ones.
const MOST_CANDIDATES: usize = 50;
const COMPARED_LINES: usize = 2000;

#[derive(Default)]
pub struct Renames<'a> {
    /// For each new name, the deletion of the old one.
    pub origins: HashMap<&'a RelPath, &'a PathChange>,
    /// The paths whose changes a rename shows: old names, and the directories that moved with their files.
    pub covered: HashSet<RelPath>,
    /// The changes to paths that changed only once.
    by_path: HashMap<&'a RelPath, &'a PathChange>,
}

impl<'a> Renames<'a> {
    pub fn among(changes: &'a [PathChange], sources: &Sources<'_>) -> Self {
        let only_once = changes.chunk_by(|a, b| a.path == b.path).filter(|same| same.len() == 1).flatten();
        let deleted = only_once.clone().filter(|change| !change.new.exists());
        let by_path = only_once.clone().map(|change| (&change.path, change)).collect();
        let mut renames = Self { by_path, ..Self::default() };
        let lines = |change: &PathChange, node: &Node| line_hashes(sources, &change.path, node);
        for (new, old) in moves::old_names(deleted.clone(), changes) {
            let Some((&from, &to)) = renames.by_path.get(old).zip(renames.by_path.get(new)) else { continue };
            let is_alike = || likeness(&lines(from, &from.old), &lines(to, &to.new)) >= LEAST_LIKENESS;
            if !to.old.exists() && (substance(&from.old) == substance(&to.new) || is_alike()) {
                renames.add(from, to);
            }
        }

        let gone =
            deleted.filter(|from| from.old.content().is_some() && !renames.covered.contains(&from.path));
        let mut gone = Vec::from_iter(gone.take(MOST_CANDIDATES).map(|from| (from, lines(from, &from.old))));
        let is_new_file = |to: &&PathChange| !to.old.exists() && to.new.content().is_some();
        let come = only_once.filter(is_new_file).filter(|to| !renames.origins.contains_key(&to.path));
        for to in Vec::from_iter(come.take(if gone.is_empty() { 0 } else { MOST_CANDIDATES })) {
            let new = lines(to, &to.new);
            let scores = gone.iter().map(|(_, old)| likeness(old, &new)).enumerate();
            let best =
                scores.filter(|(_, score)| *score >= LEAST_LIKENESS).max_by(|a, b| a.1.total_cmp(&b.1));
            if let Some((at, _)) = best {
                renames.add(gone.remove(at).0, to);
            }
        }
        renames
    }

    fn add(&mut self, from: &'a PathChange, to: &'a PathChange) {
        self.origins.insert(&to.path, from);
        self.covered.insert(from.path.clone());
        let parents = |path: &RelPath| {
            let parents = std::iter::successors(path.folder(), RelPath::folder);
            parents.map_while(|dir| self.by_path.get(&dir).copied())
        };
        for (gone, come) in parents(&from.path).zip(parents(&to.path)) {
            if !gone.new.exists() && !come.old.exists() && gone.old == come.new {
                self.covered.extend([gone.path.clone(), come.path.clone()]);
            }
        }
    }
}

/// Sorted. What is no file, or cannot be shown, has none.
fn line_hashes(sources: &Sources<'_>, path: &RelPath, node: &Node) -> Vec<u64> {
    let is_shown = node.content().is_some() && !(sources.is_secret)(path);
    let text = is_shown.then(|| sources.text(path, node).ok()).flatten().unwrap_or_default();
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let mut hashes = Vec::from_iter(text.lines().take(COMPARED_LINES).map(|line| hasher.hash_one(line)));
    hashes.sort_unstable();
    hashes
}

/// The share of all their lines that the two have in common.
fn likeness(old: &[u64], new: &[u64]) -> f32 {
    let mut rest = new.iter().peekable();
    let is_common = |line: &&u64| {
        while rest.next_if(|other| other < line).is_some() {}
        rest.next_if_eq(line).is_some()
    };
    (2 * old.iter().filter(is_common).count()) as f32 / (old.len() + new.len()).max(1) as f32
}
