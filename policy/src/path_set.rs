//! The path lists of a policy, which read like a `.gitignore`.

use std::collections::BTreeSet;

use crate::RelPath;
use crate::glob::{Glob, Segment, Wildcard, names};

/// Patterns for single names.
#[derive(Clone, Debug, Default)]
pub(crate) struct NameSet {
    exact: BTreeSet<Vec<u8>>,
    wild: Vec<Wildcard>,
}

impl NameSet {
    fn insert(&mut self, pattern: Wildcard) {
        match pattern.literal() {
            Some(name) => drop(self.exact.insert(name.to_vec())),
            None => self.wild.push(pattern),
        }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.exact.contains(name) || self.wild.iter().any(|pattern| pattern.matches(name))
    }
}

impl<S: AsRef<str>> FromIterator<S> for NameSet {
    fn from_iter<I: IntoIterator<Item = S>>(patterns: I) -> Self {
        let mut set = Self::default();
        let expanded = patterns.into_iter().flat_map(|text| crate::glob::expand_braces(text.as_ref()));
        expanded.flatten().for_each(|text| set.insert(Wildcard::new(&text)));
        set
    }
}

/// An entry without a slash matches at any depth, one with a trailing slash matches only folders,
/// and a folder takes in everything beneath it.
#[derive(Clone, Debug, Default)]
pub(crate) struct PathSet {
    names: NameSet,
    folder_names: NameSet,
    anchored: Vec<Glob>,
}

impl PathSet {
    /// Entries that are no workspace globs, such as `~/.netrc`, match nothing here.
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a String>) -> Self {
        let mut set = Self::default();
        for glob in entries.into_iter().flat_map(|entry| Glob::parse(entry)).flatten() {
            match &glob.segments[..] {
                [Segment::Name(name)] if !glob.anchored => {
                    if glob.folder { &mut set.folder_names } else { &mut set.names }.insert(name.clone());
                }
                _ => set.anchored.push(glob),
            }
        }
        set
    }

    pub fn contains(&self, path: &RelPath, is_dir: bool) -> bool {
        let mut rest = names(path.as_bytes()).peekable();
        while let Some(name) = rest.next() {
            let is_dir = is_dir || rest.peek().is_some();
            if self.names.matches(name) || (is_dir && self.folder_names.matches(name)) {
                return true;
            }
        }
        if self.anchored.is_empty() {
            return false;
        }
        let names: Vec<_> = names(path.as_bytes()).collect();
        self.anchored.iter().any(|glob| {
            let whole = usize::from(is_dir || !glob.folder);
            (0..names.len() + whole).any(|depth| glob.matches(&names[..depth]))
        })
    }
}
