//! Named Unix sockets, which neither a network namespace nor a read-only mount keeps out of reach.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mounts::{self, READ_ONLY};
use crate::access::ABI_SOCKETS;
use crate::error::{Context, Result};
use crate::files;
use crate::message::Blueprint;
use crate::spec::TEMPORARY;

/// Finds the host's sockets in the trees that a sandbox shows, so that they can be hidden.
///
/// Those in the workspace need no hiding: an overlay does not lead to them, and a copy has none.
#[derive(Debug)]
pub(crate) struct HostSockets {
    trees: Vec<PathBuf>,
}

impl HostSockets {
    pub fn unless_landlock_covers(blueprint: &Blueprint) -> Option<Self> {
        let spec = &blueprint.spec;
        // Commands may reach each other's sockets in /tmp, and Landlock extends that to all beneath it.
        let is_open = |tree: &PathBuf| {
            blueprint.landlock_abi < ABI_SOCKETS
                || TEMPORARY.iter().any(|(folder, _)| tree.starts_with(folder))
        };
        let shown = spec.exposure.readable.iter().chain(&spec.exposure.caches).cloned();
        let trees: Vec<_> = shown.filter(is_open).collect();
        (spec.tier == crate::Confinement::Namespaces && !trees.is_empty()).then_some(Self { trees })
    }

    pub fn list(&self) -> Result<Vec<PathBuf>> {
        let table = fs::read("/proc/self/net/unix").cannot("list the host's sockets")?;
        let mut names: Vec<_> = table.split(|&byte| byte == b'\n').filter_map(bound_path).collect();
        names.sort_unstable();
        names.dedup();
        let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
        Ok(names
            .into_iter()
            .filter_map(|name| Path::new(name).canonicalize().ok())
            .filter(|path| self.trees.iter().any(|tree| path.starts_with(tree)) && is_socket(path))
            .collect())
    }
}

/// The absolute path that ends a line of `/proc/net/unix`. No field before it holds a slash or an `@`.
fn bound_path(line: &[u8]) -> Option<&OsStr> {
    let start = line.iter().position(|byte| b"/@".contains(byte))?;
    line[..=start].ends_with(b" /").then(|| OsStr::from_bytes(&line[start..]))
}

/// Shows one of the daemon's sockets to this command.
pub(super) fn lend(root: &OwnedFd, socket: &Path, seen_at: &Path) -> Result<OwnedFd> {
    let mount = || -> io::Result<OwnedFd> {
        mounts::set_read_only(root, false)?;
        let point = files::make_mount_point(root, &without_links(root, seen_at))?;
        mounts::set_read_only(root, true)?;
        mounts::bind(socket, point, READ_ONLY)
    };
    mount().cannot(format_args!("offer the socket {}", seen_at.display()))
}

/// Follows the links that the root shares with the host, such as `/var/run`.
fn without_links(root: &OwnedFd, path: &Path) -> PathBuf {
    let is_link = |folder: &Path| rustix::fs::readlinkat(root, files::relative(folder), Vec::new()).is_ok();
    let link = path.ancestors().skip(1).filter(|folder| is_link(folder)).last();
    link.and_then(|link| Some(link.canonicalize().ok()?.join(path.strip_prefix(link).ok()?)))
        .unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_names_are_paths() {
        let path = |name: &str| {
            bound_path(format!("0000: 00000002 0 0 0001 01 77 {name}").as_bytes()).map(OsStr::to_owned)
        };
        assert_eq!(path("/opt/my tool/s"), Some("/opt/my tool/s".into()));
        assert_eq!(path("@/tmp/.X11-unix/X0"), None);
        assert_eq!(path("run/s"), None);
    }
}
