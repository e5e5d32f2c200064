//! The part of a workspace that a worker may change.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;

use crate::glob::{Glob, SPECIAL, Segment, names};
use crate::{RelPath, encode, visible};

/// A list of globs, relative to the workspace.
///
/// `*` stays within a segment. An entry that ends in a plain name or a slash covers all beneath it.
#[derive(Clone, Debug, Default)]
pub struct Surface {
    /// Each alternative, with the entry that it came from.
    globs: Vec<(String, Glob)>,
    /// Indices into `globs`, by the text before the first wildcard. A lookup then tries only the few
    /// entries that start like its path, however many there are.
    by_start: BTreeMap<Vec<u8>, Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad glob `{}`: {reason}", visible(entry))]
pub struct SurfaceError {
    entry: String,
    reason: &'static str,
}

impl Surface {
    pub fn new(entries: &[String]) -> Result<Self, SurfaceError> {
        let mut globs = Vec::new();
        for entry in entries {
            for mut glob in
                Glob::parse(entry).map_err(|reason| SurfaceError { entry: entry.clone(), reason })?
            {
                let covers_beneath = match glob.segments.last() {
                    Some(Segment::Name(name)) => glob.folder || name.literal().is_some(),
                    Some(Segment::Any) => false,
                    None => true,
                };
                if covers_beneath {
                    glob.segments.push(Segment::Any);
                }
                globs.push((entry.clone(), glob));
            }
        }
        let mut by_start = BTreeMap::<_, Vec<_>>::new();
        for (at, (_, glob)) in globs.iter().enumerate() {
            by_start.entry(glob.literal_start()).or_default().push(at);
        }
        Ok(Self { globs, by_start })
    }

    /// Where a grant may delete. Here `old/**` takes in the directory `old` itself.
    pub fn of_deletions(entries: &[String]) -> Result<Self, SurfaceError> {
        let whole =
            |entry: &String| entry.strip_suffix("/**").map_or_else(|| entry.clone(), |dir| format!("{dir}/"));
        Self::new(&entries.iter().map(whole).collect::<Vec<_>>())
    }

    /// An entry that matches just `path` and what lies beneath it, whatever its characters.
    pub fn literal(path: &RelPath) -> String {
        let text = encode(path.as_os_str());
        let mut entry = String::new();
        if text.trim().is_empty() || text.starts_with(['~', '!', '-']) {
            entry.push_str("./");
        }
        for c in text.chars() {
            if c != ',' && SPECIAL.contains(&c) {
                entry.push('\\');
            }
            entry.push(c);
        }
        entry
    }

    pub fn is_empty(&self) -> bool {
        self.globs.is_empty()
    }

    pub fn covers(&self, path: &RelPath) -> bool {
        self.covering(path).next().is_some()
    }

    /// Whether some path beneath `folder` is covered.
    pub fn may_cover_beneath(&self, folder: &RelPath) -> bool {
        let names: Vec<_> = names(folder.as_bytes()).collect();
        let start = with_slash(folder);
        let mut candidates = self.starting_within(&start).chain(self.starting_beyond(&start));
        candidates.any(|(_, glob)| glob.may_match_beneath(&names))
    }

    /// An entry of each surface such that some path matches both. Workers may share a lock file.
    pub fn overlap(&self, other: &Self) -> Option<(String, String)> {
        self.globs.iter().filter(|(_, glob)| !is_lock_file(glob)).find_map(|(ours, glob)| {
            let start = glob.literal_start();
            let mut candidates = other.starting_within(&start).chain(other.starting_beyond(&start));
            let (theirs, _) =
                candidates.find(|(_, theirs)| glob.overlaps(theirs) && !is_lock_file(theirs))?;
            Some((ours.clone(), theirs.clone()))
        })
    }

    /// The literal prefix of every entry, with braces expanded.
    pub fn anchors(&self) -> Vec<RelPath> {
        self.globs.iter().map(|(_, glob)| anchor(glob)).collect()
    }

    /// The entries without a wildcard that cover `path`.
    pub fn literals_covering(&self, path: &RelPath) -> Vec<RelPath> {
        let start = with_slash(path);
        let plain = self.starting_within(&start).filter(|(entry, _)| !entry.replace("\\*", "").contains('*'));
        plain.map(|(_, glob)| anchor(glob)).filter(|literal| path.starts_with(literal)).collect()
    }

    fn covering<'a>(&'a self, path: &'a RelPath) -> impl Iterator<Item = &'a Glob> {
        let names: Vec<_> = names(path.as_bytes()).collect();
        let candidates: Vec<_> = self.starting_within(&with_slash(path)).collect();
        candidates.into_iter().map(|(_, glob)| glob).filter(move |glob| glob.matches(&names))
    }

    /// The entries whose literal start is a prefix of `text`.
    fn starting_within<'a>(&'a self, text: &[u8]) -> impl Iterator<Item = &'a (String, Glob)> {
        let found = (0..=text.len()).filter_map(move |end| self.by_start.get(&text[..end]));
        found.flatten().map(|&at| &self.globs[at])
    }

    /// The entries whose literal start is `text` and more.
    fn starting_beyond<'a>(&'a self, text: &[u8]) -> impl Iterator<Item = &'a (String, Glob)> {
        let later = self.by_start.range::<[u8], _>((Bound::Excluded(text), Bound::Unbounded));
        let found = later.take_while(move |(start, _)| start.starts_with(text));
        found.flat_map(|(_, indices)| indices).map(|&at| &self.globs[at])
    }
}

/// `path` with a slash after each name.
fn with_slash(path: &RelPath) -> Vec<u8> {
    names(path.as_bytes()).flat_map(|name| name.iter().chain(b"/")).copied().collect()
}

fn is_lock_file(glob: &Glob) -> bool {
    matches!(&glob.segments[..], [.., Segment::Name(name), Segment::Any]
        if name.literal().is_some_and(crate::managers::is_lock_file))
}

fn anchor(glob: &Glob) -> RelPath {
    glob.literal_prefix().fold(RelPath::default(), |path, name| path.child(OsStr::from_bytes(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn surface(entry: &str) -> Surface {
        Surface::new(&[entry.to_owned()]).unwrap()
    }

    fn path(text: &str) -> RelPath {
        RelPath::new(text).unwrap()
    }

    #[test]
    fn an_entry_covers_what_it_says_and_no_more() {
        for (entry, inside, outside) in [
            ("src/**/*.py", "src/a.py", "src/a.txt"),
            ("src/**/*.py", "src/x/y/a.py", "lib/src/a.py"),
            ("src/*.py", "src/a.py", "src/pkg/b.py"),
            ("src/*.py", "src/.a.py", "src/a.py/b.txt"),
            ("src/*", "src/a", "src/a/b"),
            ("src/*/", "src/a/b", "lib/a"),
            ("src/**", "src/a/b", "src"),
            ("./src", "src/a/b", "src2/a"),
            ("packages/*/src", "packages/a/src/b/c", "packages/a/b/src"),
            ("src/{a,b/{c,d}}.py", "src/b/d.py", "src/c.py"),
            ("app/[id]/page?.tsx", "app/[id]/page?.tsx", "app/i/page1.tsx"),
            ("{{name}}/a", "{{name}}/a", "name/a"),
            ("a*b*a", "aba", "ab"),
        ] {
            assert!(surface(entry).covers(&path(inside)), "{entry} {inside}");
            assert!(!surface(entry).covers(&path(outside)), "{entry} {outside}");
        }
        assert!(surface(".").covers(&path("a/b")) && surface("**").covers(&path("a")));
    }

    #[test]
    fn a_bad_entry_is_named() {
        for entry in ["/etc", "~/x", "../x", "a/../../x", "{a,/b}", "src/{a,b", "a}", "", "!a"] {
            let error = Surface::new(&[entry.to_owned()]).unwrap_err().to_string();
            assert!(error.contains(&format!("`{entry}`")), "{error}");
        }
        assert!(Surface::new(&["{a,b}".repeat(40)]).is_err());
    }

    #[test]
    fn a_new_folder_needs_something_to_match_beneath_it() {
        assert!(surface("src/**/*.py").may_cover_beneath(&path("src/new/deep")));
        assert!(surface("docs/api/x.md").may_cover_beneath(&path("docs")));
        assert!(!surface("src/*.py").may_cover_beneath(&path("src/new")));
    }

    #[test]
    fn overlap_is_exact() {
        for (a, b, expected) in [
            ("src/*.py", "src/*.rs", false),
            ("src/a*", "src/*.rs", true),
            ("src", "src/x/*.rs", true),
            ("**/*.py", "docs/*.md", false),
            ("**/*.py", "docs/", true),
            ("src/*.py", "src/x/*.py", false),
            ("web/package-lock.json", "web/package-lock.json", false),
            ("web/package.json", "web/package.json", true),
            ("a/**/b/*.c", "**/x/*/y.*", true),
        ] {
            assert_eq!(surface(a).overlap(&surface(b)).is_some(), expected, "{a} {b}");
            assert_eq!(surface(b).overlap(&surface(a)).is_some(), expected, "{b} {a}");
        }
    }

    #[test]
    fn a_literal_entry_matches_its_path_alone() {
        for name in ["a*b", "{a,b}", "a\\*", "a\\,b", "~", "!x", "a\\"] {
            let entry = surface(&Surface::literal(&path(name)));
            assert!(entry.covers(&path(name)) && !entry.covers(&path("ab")), "{name}");
            assert_eq!(entry.anchors(), [path(name)]);
        }
    }
}
