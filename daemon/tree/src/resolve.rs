//! Where a path leads, one name at a time.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As in the kernel.
const MOST_SYMLINKS: usize = 40;

pub struct Resolved {
    /// Its end need not exist.
    pub path: PathBuf,
    /// The symlinks that were followed, and their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The kernel would give up on this path, so `path` still has a symlink in it.
    pub is_loop: bool,
}

/// Follows the symlinks in an absolute path, as far as it exists.
pub fn resolve(path: &Path) -> Resolved {
    resolve_with(path, |at| at.read_link().ok())
}

/// The same in any tree. `target_at` is asked about each path on the way, and gives its target if it is a symlink.
pub fn resolve_with(path: &Path, mut target_at: impl FnMut(&Path) -> Option<PathBuf>) -> Resolved {
    let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let mut resolved = Resolved { path: "/".into(), links: Vec::new(), is_loop: false };
    while let Some(name) = rest.pop() {
        match Path::new(&name).components().next() {
            Some(Component::ParentDir) => drop(resolved.path.pop()),
            Some(Component::CurDir) | None => {}
            _ => resolved.path.push(name),
        }
        let Some(target) = target_at(&resolved.path) else { continue };
        resolved.is_loop |= resolved.links.len() == MOST_SYMLINKS;
        if !resolved.is_loop {
            rest.extend(target.iter().rev().map(Into::into));
            resolved.links.push((resolved.path.clone(), target));
            resolved.path.pop();
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_dot_applies_after_a_symlink_and_a_loop_ends() {
        let target_at = |at: &Path| match at.to_str()? {
            "/a/up" => Some("../b/c".into()),
            "/loop" => Some("/loop".into()),
            _ => None,
        };
        let resolved = resolve_with(Path::new("/a/up/../new"), target_at);
        assert_eq!(
            (resolved.path.to_str(), resolved.links.len(), resolved.is_loop),
            (Some("/b/new"), 1, false)
        );
        assert!(resolve_with(Path::new("/loop/x"), target_at).is_loop);
    }
}
