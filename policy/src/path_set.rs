//! The path lists of a policy, which read like a `.gitignore`.

use std::collections::BTreeSet;

use crate::RelPath;
use crate::glob::{Glob, Segment, Wildcard, names};

/// Patterns for single names.
#[derive(Clone, Debug, Default)]
pub(crate) struct NameSet {
    exact: BTreeSet<Vec<u8>>,
    wild: Vec<Wildcard>,
    sieve: Sieve,
}

impl NameSet {
    fn insert(&mut self, pattern: Wildcard) {
        self.sieve.add(&pattern);
        match pattern.literal() {
            Some(name) => drop(self.exact.insert(name.to_vec())),
            None => self.wild.push(pattern),
        }
    }

    fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wild.is_empty()
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.sieve.passes(name)
            && (self.exact.contains(name) || self.wild.iter().any(|pattern| pattern.matches(name)))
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

/// Patterns for a file's name, or for its last few names: `.aws/credentials` matches at any depth.
#[derive(Clone, Debug, Default)]
pub(crate) struct TailSet {
    names: NameSet,
    /// Each has the file's own name first.
    tails: Vec<Vec<Wildcard>>,
    /// For the names in both.
    sieve: Sieve,
}

/// Rules out most names by their first and last bytes, since every file of a tree is tried against many patterns.
#[derive(Clone, Debug, Default)]
struct Sieve {
    starts: [u64; 4],
    ends: [u64; 32],
    passes_all: bool,
}

impl Sieve {
    fn end_bit(name: &[u8]) -> Option<usize> {
        name.last_chunk()
            .map(|&[a, b, c]| (u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> 21) as usize)
    }

    fn add(&mut self, pattern: &Wildcard) {
        match (Self::end_bit(pattern.last()), pattern.first().first()) {
            (Some(bit), _) => self.ends[bit / 64] |= 1 << (bit % 64),
            (None, Some(&byte)) => self.starts[usize::from(byte / 64)] |= 1 << (byte % 64),
            (None, None) => self.passes_all = true,
        }
    }

    fn passes(&self, name: &[u8]) -> bool {
        self.passes_all
            || name.first().is_some_and(|&byte| self.starts[usize::from(byte / 64)] >> (byte % 64) & 1 == 1)
            || Self::end_bit(name).is_some_and(|bit| self.ends[bit / 64] >> (bit % 64) & 1 == 1)
    }
}

impl TailSet {
    pub fn new(patterns: &[String]) -> Self {
        let mut set = Self::default();
        for text in patterns.iter().flat_map(|text| crate::glob::expand_braces(text)).flatten() {
            let mut tail: Vec<_> = text.rsplit('/').map(Wildcard::new).collect();
            set.sieve.add(&tail[0]);
            if tail.len() == 1 { set.names.insert(tail.remove(0)) } else { set.tails.push(tail) }
        }
        set
    }

    /// `name` is the last one of `path`.
    pub fn contains(&self, path: &RelPath, name: &[u8]) -> bool {
        let has_tail = |tail: &Vec<Wildcard>| {
            let mut names = path.as_bytes().rsplit(|&byte| byte == b'/');
            tail.iter().all(|pattern| names.next().is_some_and(|name| pattern.matches(name)))
        };
        self.sieve.passes(name) && (self.names.matches(name) || self.tails.iter().any(has_tail))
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
        if self.names.is_empty() && self.folder_names.is_empty() && self.anchored.is_empty() {
            return false;
        }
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
