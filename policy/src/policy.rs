//! The merged policy.

use std::collections::BTreeMap;
use std::path::Path;

use crate::layers::{self, Entry, Layer, Merged, Problem, Source};
use crate::path_set::PathSet;
use crate::rules::Rules;
use crate::secrets::SecretRules;
use crate::{RelPath, Role, SecretName, Settings, UnknownRole};

/// Every layer, merged and ready to answer.
#[derive(Clone, Debug)]
pub struct Policy {
    hash: String,
    entries: Vec<Entry>,
    ignored: Vec<Problem>,
    settings: Settings,
    roles: BTreeMap<String, Role>,
    rules: Rules,
    secrets: SecretRules,
    protected: PathSet,
    steering: PathSet,
    by_products: PathSet,
    reports: PathSet,
    build_caches: PathSet,
    tests: PathSet,
}

impl Policy {
    /// The built-in layer alone.
    pub fn builtin() -> Self {
        Self::load(&[]).expect("the built-in policy is valid")
    }

    /// The built-in layer, with `text` as the user's.
    pub fn from_text(text: &str) -> Result<Self, String> {
        let source =
            Source { layer: Layer::User, name: "policy.toml".into(), text: text.into(), trusted: true };
        Self::load(&[source]).map_err(|problems| problems[0].to_string())
    }

    /// The built-in layer, then `sources` in their order. A failure has at least one problem.
    pub fn load(sources: &[Source]) -> Result<Self, Vec<Problem>> {
        let Merged { mut entries, rules, mut settings, roles, mut ignored } = layers::merge(sources)?;
        let secrets = SecretRules::new(&settings, &entries);
        // The loans stand in the order of their entries.
        let mut loans = std::mem::take(&mut settings.lend).into_iter();
        entries.retain(|entry| {
            let Some(lend) = (entry.key == ["lend"]).then(|| loans.next()).flatten() else { return true };
            let withheld = secrets.withheld_from(&lend).filter(|_| entry.origin.layer > Layer::System);
            match &withheld {
                Some(name) => ignored.push(Problem::warning(
                    &entry.origin,
                    format!("`lend` is ignored: the system layer hides {name}, so only it can lend that"),
                )),
                None => settings.lend.push(lend),
            }
            withheld.is_none()
        });
        let mut hasher = blake3::Hasher::new();
        for Entry { key, value, origin, .. } in &entries {
            hasher.update(format!("{:?} {key:?} {value}\n", origin.layer).as_bytes());
        }
        let policy = Self {
            hash: hasher.finalize().to_hex()[..16].to_owned(),
            rules: Rules::new(rules),
            secrets,
            protected: PathSet::new(&settings.paths.protected),
            steering: PathSet::new(&settings.paths.steering),
            by_products: PathSet::new(&settings.paths.by_products),
            reports: PathSet::new(&settings.paths.reports),
            build_caches: PathSet::new(&settings.paths.build_caches),
            tests: PathSet::new(&settings.paths.tests),
            entries,
            ignored,
            settings,
            roles,
        };
        let failures = layers::failed_examples(&policy, Layer::System);
        if failures.is_empty() { Ok(policy) } else { Err(failures) }
    }

    /// All that it says, each value with its origin.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// What its files say but may not: loosening that is locked or untrusted.
    pub fn ignored(&self) -> &[Problem] {
        &self.ignored
    }

    /// Rules that can never apply, and doubtful globs. This compares every pair of rules, so
    /// it is not for a request's path.
    pub fn warnings(&self) -> Vec<Problem> {
        layers::idle_rules(self).into_iter().chain(layers::literal_globs(self)).collect()
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Whether the absolute `path` is a credential store of the host, or lies in one.
    pub(crate) fn is_credential(&self, path: &Path, home: &Path) -> bool {
        self.secrets.on_host(path, home)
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

    pub fn secrets(&self) -> &SecretRules {
        &self.secrets
    }

    pub fn is_secret_variable(&self, name: &str, value: &str) -> bool {
        self.secrets.variable(name, value)
    }

    /// Whether no surface reaches `path`. Secrets and the feature document are protected too.
    pub fn is_protected(&self, path: &RelPath) -> bool {
        self.protected.contains(path, true)
    }

    /// Whether `path` runs, or steers an agent, outside the gate.
    pub fn is_steering(&self, path: &RelPath) -> bool {
        self.steering.contains(path, true)
    }

    /// Whether `path`, if untracked, is a by-product even where git does not ignore it.
    pub fn is_by_product(&self, path: &RelPath, is_dir: bool) -> bool {
        self.by_products.contains(path, is_dir)
    }

    /// Whether `path` is a log or a report, or lies in a directory of them.
    pub fn is_report(&self, path: &RelPath, is_dir: bool) -> bool {
        self.reports.contains(path, is_dir)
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
    fn the_built_in_rules_pass_their_own_examples() {
        assert_eq!(layers::failed_examples(&Policy::builtin(), Layer::BuiltIn), []);
    }

    #[test]
    fn an_unknown_role_lists_the_known_ones() {
        let error = Policy::builtin().role("wroker").unwrap_err().to_string();
        assert_eq!(error, "unknown role `wroker`: the roles are explorer, general, reader, verifier, worker");
    }
}
