//! Finds the files of the host that must be hidden.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::spec::Exposure;

/// The paths that an absolute pattern may name now: `*` stays within a segment, and `**` spans any number.
///
/// Only folders under a wildcard are read, so a path in the result need not exist.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    if !has_wildcard(pattern.as_os_str()) {
        return vec![pattern.to_owned()];
    }
    let mut found = Vec::new();
    descend(PathBuf::new(), &pattern.iter().collect::<Vec<_>>(), &mut found);
    found
}

fn descend(path: PathBuf, segments: &[&OsStr], found: &mut Vec<PathBuf>) {
    let Some((&segment, rest)) = segments.split_first() else { return found.push(path) };
    if !has_wildcard(segment) {
        return descend(path.join(segment), rest, found);
    }
    if segment == "**" && rest.is_empty() {
        return found.push(path);
    }
    for entry in path.read_dir().into_iter().flatten().flatten() {
        if segment == "**" {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                descend(entry.path(), segments, found);
            }
        } else if matches(segment.as_bytes(), entry.file_name().as_bytes()) {
            descend(entry.path(), rest, found);
        }
    }
    if segment == "**" {
        descend(path, rest, found);
    }
}

fn has_wildcard(text: &OsStr) -> bool {
    text.as_bytes().contains(&b'*')
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match pattern.split_first() {
        None => name.is_empty(),
        Some((b'*', rest)) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        Some((byte, rest)) => name.first() == Some(byte) && matches(rest, &name[1..]),
    }
}

/// Whether the pattern could name something in the tree.
pub(crate) fn reaches(pattern: &Path, tree: &Path) -> bool {
    let mut segments = pattern.iter();
    for name in tree {
        match segments.next() {
            Some(segment) if segment == "**" => return true,
            Some(segment) if matches(segment.as_bytes(), name.as_bytes()) => {}
            _ => return false,
        }
    }
    true
}

/// The patterns to hide from each command: those that reach a visible tree, and for root what
/// only its ownership would let it read.
pub(crate) fn hidden_in(exposure: &Exposure) -> Vec<PathBuf> {
    let trees = || exposure.readable.iter().chain(&exposure.caches);
    let mut hidden: Vec<_> = exposure
        .hidden
        .iter()
        .filter(|pattern| trees().any(|tree| reaches(pattern, tree)))
        .cloned()
        .collect();
    if rustix::process::geteuid().is_root() {
        exposure.guarded.iter().for_each(|folder| find_restricted(folder, &mut hidden));
    }
    hidden.sort();
    hidden.dedup();
    hidden
}

fn find_restricted(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.mode() & libc::S_IROTH == 0 && metadata.len() > 0 {
            found.push(entry.path());
        } else if metadata.is_dir() {
            find_restricted(&entry.path(), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn wildcards_match_within_and_across_segments() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();
        for file in ["host_key", "host_key.pub", "a/b/deep_key"] {
            fs::write(root.path().join(file), "").unwrap();
        }
        let names = |pattern: &str| {
            let mut found = expand(&root.path().join(pattern));
            found.sort();
            found.iter().map(|path| path.strip_prefix(root.path()).unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(names("*_key"), [Path::new("host_key")]);
        assert_eq!(names("**/*_key"), [Path::new("a/b/deep_key"), Path::new("host_key")]);
        assert_eq!(names("a/**"), [Path::new("a")]);
    }

    #[test]
    fn a_pattern_reaches_only_the_trees_on_its_way() {
        let reaches = |pattern: &str, tree: &str| reaches(Path::new(pattern), Path::new(tree));
        assert!(reaches("/etc/ssh/*_key", "/etc"));
        assert!(reaches("/opt/*/token", "/opt/tool"));
        assert!(reaches("/home/**/token", "/home/a/b/c"));
        assert!(!reaches("/home/a/.ssh", "/home/a/.cargo/bin"));
    }
}
