//! The work tree as the model sees it: paths, and files made of unique lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

pub type Paths = BTreeSet<String>;
pub type Lines = BTreeSet<String>;

/// The first word of each line that the person writes.
pub const PERSON: &str = "person";

/// Everything but `.git`. A directory has no text.
#[derive(Clone, Debug, Default)]
pub struct Tree(BTreeMap<String, Option<String>>);

/// An empty `top` is the root.
pub fn is_at_or_under(path: &str, top: &str) -> bool {
    top.is_empty() || path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn overlap(one: &str, other: &str) -> bool {
    is_at_or_under(one, other) || is_at_or_under(other, one)
}

impl Tree {
    pub fn read(root: &Path) -> Self {
        let mut tree = Self::default();
        let mut directories = vec![root.to_owned()];
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
                let path = entry.path();
                let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
                if entry.file_type().unwrap().is_file() {
                    tree.0.insert(name, Some(fs::read_to_string(path).unwrap()));
                } else if name != ".git" {
                    tree.0.insert(name, None);
                    directories.push(path);
                }
            }
        }
        tree
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.0.get(path)?.as_deref()
    }

    /// Nothing, if `path` is no file.
    pub fn lines(&self, path: &str) -> impl Iterator<Item = &str> {
        self.text(path).unwrap_or_default().lines()
    }

    pub fn has_line(&self, path: &str, line: &str) -> bool {
        self.lines(path).any(|found| found == line)
    }

    /// The files at or under `top`.
    pub fn files(&self, top: &str) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .filter(move |(path, text)| text.is_some() && is_at_or_under(path, top))
            .map(|(path, _)| path)
    }

    /// The person's lines at or under `top`.
    pub fn persons_lines(&self, top: &str) -> Lines {
        let lines = self.files(top).flat_map(|path| self.lines(path));
        lines.filter(|line| line.starts_with(PERSON)).map(Into::into).collect()
    }

    pub fn differences(&self, other: &Self) -> Paths {
        let paths = self.paths().chain(other.paths());
        paths.filter(|&path| self.0.get(path) != other.0.get(path)).cloned().collect()
    }
}
