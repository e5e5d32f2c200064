//! The merged policy.

use std::collections::BTreeMap;

use crate::path_set::PathSet;
use crate::secrets::SecretRules;
use crate::{RelPath, Role, SecretName, Settings, UnknownRole};

const BUILTIN: [&str; 6] = [
    include_str!("../builtin/roles.toml"),
    include_str!("../builtin/paths.toml"),
    include_str!("../builtin/secrets.toml"),
    include_str!("../builtin/host.toml"),
    include_str!("../builtin/network.toml"),
    include_str!("../builtin/agents.toml"),
];

/// Every layer, merged and ready to answer.
#[derive(Clone, Debug)]
pub struct Policy {
    hash: String,
    settings: Settings,
    roles: BTreeMap<String, Role>,
    secrets: SecretRules,
    protected: PathSet,
    by_products: PathSet,
    build_caches: PathSet,
    tests: PathSet,
}

fn merge(into: &mut toml::Table, from: toml::Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(old)), toml::Value::Table(new)) => merge(old, new),
            (Some(toml::Value::Array(old)), toml::Value::Array(new)) => old.extend(new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

impl Policy {
    /// The built-in layer alone.
    pub fn builtin() -> Self {
        Self::from_text("").expect("the built-in policy is valid")
    }

    /// The built-in layer, with `text` as the user's.
    pub fn from_text(text: &str) -> Result<Self, String> {
        let mut tree = toml::Table::new();
        for text in BUILTIN.into_iter().chain([text]) {
            merge(&mut tree, toml::from_str(text).map_err(|error| error.to_string())?);
        }
        let roles = tree["roles"].clone().try_into().map_err(|error| error.to_string())?;
        let settings: Settings = tree.try_into().map_err(|error| error.to_string())?;
        Ok(Self {
            hash: blake3::hash(text.as_bytes()).to_hex()[..16].to_owned(),
            roles,
            secrets: SecretRules::new(&settings, &|_| Vec::new()),
            protected: PathSet::new(&settings.paths.protected),
            by_products: PathSet::new(&settings.paths.by_products),
            build_caches: PathSet::new(&settings.paths.build_caches),
            tests: PathSet::new(&settings.paths.tests),
            settings,
        })
    }

    /// Names what the policy says, whatever the layout of its files.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn role(&self, name: &str) -> Result<&Role, UnknownRole> {
        let unknown = || UnknownRole { name: name.to_owned(), known: self.roles.keys().cloned().collect() };
        self.roles.get(name).ok_or_else(unknown)
    }

    /// Every role, by name.
    pub fn roles(&self) -> &BTreeMap<String, Role> {
        &self.roles
    }

    /// Whether a file or a symlink at `path` is secret.
    pub fn secret_name(&self, path: &RelPath) -> SecretName {
        self.secrets.file(path)
    }

    /// Changes only when the answers of [`Self::secret_name`] could.
    pub fn secrets_hash(&self) -> &str {
        &self.secrets.hash
    }

    pub fn is_secret_variable(&self, name: &str, value: &str) -> bool {
        self.secrets.variable(name, value)
    }

    /// Whether no surface reaches `path`. Secrets and the feature document are protected too.
    pub fn is_protected(&self, path: &RelPath) -> bool {
        self.protected.contains(path, true)
    }

    /// Whether `path`, if untracked, is a by-product even where git does not ignore it.
    pub fn is_by_product(&self, path: &RelPath, is_dir: bool) -> bool {
        self.by_products.contains(path, is_dir)
    }

    pub fn is_build_cache(&self, path: &RelPath) -> bool {
        self.build_caches.contains(path, true) || self.by_products.contains(path, true)
    }

    pub fn is_test_file(&self, path: &RelPath) -> bool {
        self.tests.contains(path, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::new(text).unwrap()
    }

    #[test]
    fn the_gate_and_the_runtimes_are_protected() {
        let policy = Policy::builtin();
        for name in [".git", "a/.git/hooks/x", "portero.toml", ".claude/settings.local.json", "a/.codex/x"] {
            assert!(policy.is_protected(&path(name)), "{name}");
        }
        for name in [".gitignore", ".github/x.yml", ".claude", "CLAUDE.md", "src/settings.json"] {
            assert!(!policy.is_protected(&path(name)), "{name}");
        }
    }

    #[test]
    fn by_products_and_tests_are_known_by_path() {
        let policy = Policy::builtin();
        assert!(policy.is_by_product(&path("a/__pycache__/b.pyc"), false));
        assert!(policy.is_by_product(&path("target"), true) && !policy.is_by_product(&path("target"), false));
        assert!(!policy.is_by_product(&path("src/target/mod.rs"), false));
        assert!(policy.is_build_cache(&path("web/dist/a.js")) && !policy.is_build_cache(&path("notes.txt")));
        assert!(policy.is_test_file(&path("a/b.test.ts")) && !policy.is_test_file(&path("src/latest.py")));
    }

    #[test]
    fn an_unknown_role_lists_the_known_ones() {
        let error = Policy::builtin().role("wroker").unwrap_err().to_string();
        assert_eq!(error, "unknown role `wroker`: the roles are explorer, reader, verifier, worker");
    }
}
