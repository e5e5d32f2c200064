//! Turns the policy's entries into paths of this host.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use portero_policy::{RELOCATIONS, expand_braces};
use portero_tree::resolve;

/// For a caller with no usable `HOME`, as in a container that runs under an arbitrary user id.
const STAND_IN_HOME: &str = "/home/portero";

/// Whether a variable says where a tool keeps its files.
pub fn is_relocation(name: &OsStr) -> bool {
    RELOCATIONS.iter().any(|(variable, _)| name == *variable)
}

pub struct Places<'a> {
    env: &'a [(OsString, OsString)],
    /// Free of symlinks.
    pub home: PathBuf,
}

impl<'a> Places<'a> {
    pub fn new(env: &'a [(OsString, OsString)]) -> Self {
        let mut places = Self { env, home: STAND_IN_HOME.into() };
        if let Some(home) =
            places.path("HOME").map(|home| resolve(home).path).filter(|home| home != Path::new("/"))
        {
            places.home = home;
        }
        places
    }

    pub fn variable(&self, name: &str) -> Option<&'a OsStr> {
        self.env.iter().find(|(candidate, _)| candidate == name).map(|(_, value)| value.as_os_str())
    }

    /// A variable's value, if that is an absolute path.
    pub fn path(&self, name: &str) -> Option<&'a Path> {
        self.variable(name).map(Path::new).filter(|path| path.is_absolute())
    }

    /// The paths that entries stand for. An entry that is neither absolute nor under `~` stands for none.
    pub fn expand(&self, entries: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<PathBuf> {
        let moves: Vec<_> =
            RELOCATIONS.iter().filter_map(|(name, usual)| Some((self.path(name)?, usual))).collect();
        let mut paths = Vec::new();
        for entry in entries.into_iter().flat_map(|entry| expand_braces(entry.as_ref()).unwrap_or_default()) {
            if let Some(in_home) = entry.strip_prefix("~/").map(Path::new) {
                paths.push(self.home.join(in_home));
                paths.extend(
                    moves.iter().filter_map(|(to, usual)| Some(to.join(in_home.strip_prefix(usual).ok()?))),
                );
            } else if entry.starts_with('/') {
                paths.push(entry.into());
            }
        }
        // Drops trailing slashes.
        paths.iter().map(|path| path.components().collect()).collect()
    }
}
