//! The format of `builtin/managers.toml`: which files each package manager writes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::programs::{base_name, unversioned};

static MANAGERS: LazyLock<Vec<Manager>> = LazyLock::new(|| {
    let text = include_str!("../builtin/managers.toml");
    toml::from_str::<BTreeMap<String, _>>(text)
        .expect("the table is valid")
        .into_values()
        .next()
        .unwrap_or_default()
});

/// The package managers of one language.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manager {
    /// Each with the lock file that it writes. One that has none changes no manifest either.
    pub programs: BTreeMap<String, String>,
    /// Programs that use the same registries, and write nothing into a project.
    runners: Vec<String>,
    /// The first is the one that a new project gets.
    pub manifests: Vec<String>,
    /// Other lock files, which are written only where they exist.
    pub locks: Vec<String>,
    /// Besides a lock file, these mark the top of a workspace of several packages.
    pub roots: Vec<String>,
    /// Where packages go: the first of these that exists, else the first.
    pub installs: Vec<String>,
    /// Each package of a workspace may get such a directory too.
    pub installs_in_members: bool,
    /// Subcommands that fill its caches, though they install nothing.
    pub downloads: Vec<String>,
    /// The variables that move those of its caches that lie outside `~/.cache`.
    pub caches: Vec<String>,
    /// The files of settings that it keeps in such a directory.
    pub cache_settings: Vec<String>,
    /// Bash that prints the URLs of the registries in use, at the project's top. `$program` is the manager.
    pub registries: String,
}

/// The entry for the program at `path`, and its name there. A version at the end, as in `pip3.12`, is ignored.
pub fn find(path: &str) -> Option<(&'static Manager, &str)> {
    let name = unversioned(base_name(path));
    let knows = |manager: &&Manager| {
        manager.programs.contains_key(name) || manager.runners.iter().any(|own| own == name)
    };
    Some((MANAGERS.iter().find(knows)?, name))
}

pub fn cache_variables() -> impl Iterator<Item = &'static str> {
    MANAGERS.iter().flat_map(|manager| &manager.caches).map(String::as_str)
}

pub(crate) fn is_lock_file(name: &[u8]) -> bool {
    let mut all = MANAGERS.iter().flat_map(|manager| manager.programs.values().chain(&manager.locks));
    all.any(|lock| lock.as_bytes() == name)
}
