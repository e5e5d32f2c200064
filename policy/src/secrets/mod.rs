//! Which files and variables are secret, and what commands get in their place.

mod backups;
mod config;
mod content;
mod dotenv;
#[cfg(test)]
mod tests;
mod user_config;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use config::{without_credentials, without_url_credentials};
use content::{holds_login, holds_private_key, holds_url_password};
pub use dotenv::examples_of;
pub use user_config::user_config;

use crate::RelPath;
use crate::layers::{Entry, Layer};
use crate::path_set::{NameSet, PathSet, TailSet};
use crate::settings::{Lend, Settings};

/// Files that are named like a dotenv file, and have another syntax.
const OTHER_FORMATS: [&str; 18] = [
    "age", "cjs", "enc", "gpg", "js", "json", "keys", "me", "mjs", "php", "ps1", "py", "sh", "toml", "ts",
    "vault", "yaml", "yml",
];

/// What a file's path says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretName {
    No,
    Yes,
    /// See [`SecretRules::holds_secret`].
    ByContent,
}

/// The list that names a file, from the least secret to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Config,
    Dotenv,
    Key,
    Secret,
}

#[derive(Clone, Debug)]
pub struct SecretRules {
    merged: Lists,
    /// What the system layer hides and shows. No lower layer overrules it.
    system: Lists,
    /// Host paths, from the root and from the home folder.
    host: [PathSet; 2],
    public: NameSet,
    hash: String,
}

#[derive(Clone, Debug)]
struct Lists {
    hide: PathSet,
    show: PathSet,
    names: TailSet,
    key_names: TailSet,
    dotenv_names: TailSet,
    config_names: TailSet,
    example_names: TailSet,
    packages: PathSet,
    hidden_variables: NameSet,
    passed_variables: NameSet,
}

impl Lists {
    fn new(list: impl Fn([&str; 2]) -> Vec<String>) -> Self {
        let names = |name| TailSet::new(&list(["secrets", name]));
        let paths = |name| PathSet::new(&list(["secrets", name]));
        Self {
            hide: paths("hide"),
            show: paths("show"),
            names: names("names"),
            key_names: names("key_names"),
            dotenv_names: names("dotenv_names"),
            config_names: names("config_names"),
            example_names: names("example_names"),
            packages: paths("packages"),
            hidden_variables: variables(&list(["environment", "hide"])),
            passed_variables: variables(&list(["environment", "pass"])),
        }
    }

    fn kind_of_name(&self, path: &RelPath) -> Option<Kind> {
        let name = path.name().as_bytes();
        let has = |set: &TailSet| set.contains(path, name) && !self.example_names.contains(path, name);
        let is_own = || !self.packages.contains(path, false);
        if has(&self.names) || self.hide.contains(path, false) {
            Some(Kind::Secret)
        } else if self.key_names.contains(path, name) && is_own() {
            Some(Kind::Key)
        } else if has(&self.dotenv_names) && is_own() {
            Some(Kind::Dotenv)
        } else {
            (has(&self.config_names) && is_own()).then_some(Kind::Config)
        }
    }

    /// `others` are more names that the file goes by.
    fn kind(&self, path: &RelPath, others: &[RelPath]) -> Option<Kind> {
        let kind = others.iter().chain([path]).filter_map(|name| self.kind_of_name(name)).max();
        kind.filter(|_| !self.show.contains(path, false))
    }

    fn hides_variable(&self, upper: &[u8]) -> bool {
        self.hidden_variables.matches(upper) && !self.passed_variables.matches(upper)
    }
}

/// A copy is as secret as its original, and so is a name in other capitals.
fn other_spellings(path: &RelPath) -> Vec<RelPath> {
    let name = path.name().as_bytes();
    let lower = name.iter().any(u8::is_ascii_uppercase).then(|| name.to_ascii_lowercase());
    let others = backups::originals(name).into_iter().chain(lower.as_deref());
    others.map(|name| path.folder().unwrap_or_default().child(OsStr::from_bytes(name))).collect()
}

fn variables(names: &[String]) -> NameSet {
    names.iter().map(|name| name.to_ascii_uppercase()).collect()
}

impl SecretRules {
    /// `entries` are those that `settings` were merged from.
    pub(crate) fn new(settings: &Settings, entries: &[Entry]) -> Self {
        let of = |is_in: &dyn Fn(Layer) -> bool, key: [&str; 2]| -> Vec<String> {
            let found = entries.iter().filter(|entry| is_in(entry.origin.layer) && entry.key == key);
            found.filter_map(|entry| entry.value.as_str().map(str::to_owned)).collect()
        };
        let is_system = |key: [&str; 2], layer| {
            layer == Layer::System || layer == Layer::BuiltIn && key[1] == "example_names"
        };
        let host = ["/", "~/"].map(|top| {
            let entries = settings.paths.credentials.iter().chain(&settings.secrets.hide);
            let beneath: Vec<_> =
                entries.filter_map(|entry| Some(format!("./{}", entry.strip_prefix(top)?))).collect();
            PathSet::new(&beneath)
        });
        let mut hasher = blake3::Hasher::new();
        for Entry { key, value, origin, .. } in entries {
            if key[0] == "secrets" || *key == ["environment", "hide"] || *key == ["environment", "pass"] {
                hasher.update(format!("{} {key:?} {value}\n", origin.layer == Layer::System).as_bytes());
            }
        }
        Self {
            merged: Lists::new(|key| of(&|_| true, key)),
            system: Lists::new(|key| of(&|layer| is_system(key, layer), key)),
            host,
            public: variables(&settings.secrets.public),
            hash: hasher.finalize().to_hex()[..16].to_owned(),
        }
    }

    /// Changes only when an answer about a file could.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    fn kind(&self, path: &RelPath) -> Option<Kind> {
        let others = other_spellings(path);
        self.merged.kind(path, &others).max(self.system.kind(path, &others))
    }

    pub(crate) fn file(&self, path: &RelPath) -> SecretName {
        match self.kind(path) {
            None => SecretName::No,
            Some(Kind::Secret) => SecretName::Yes,
            Some(_) => SecretName::ByContent,
        }
    }

    /// Whether a file at `path` that starts with `head` is secret.
    pub fn holds_secret(&self, path: &RelPath, head: &[u8]) -> bool {
        match self.kind(path) {
            None => false,
            Some(Kind::Secret) => true,
            Some(Kind::Key) => holds_private_key(head) || holds_login(head),
            // A swap file, or text in UTF-16, cannot be read line by line.
            Some(_) if head.contains(&0) => true,
            Some(Kind::Dotenv) => !self.values_in(head).is_empty(),
            Some(Kind::Config) => config::holds_credential(head) || holds_private_key(head),
        }
    }

    /// The secret file at `path` without its credentials, if it is also configuration and they can be taken out.
    pub fn config_stand_in(&self, path: &RelPath, content: &[u8]) -> Option<Vec<u8>> {
        let is_lines =
            !content.contains(&0) && !config::has_long_credential(content) && !holds_private_key(content);
        (self.is_config(path) && is_lines).then(|| without_credentials(content))
    }

    /// Whether a file of this name is configuration that may have credentials in it.
    pub fn is_config(&self, path: &RelPath) -> bool {
        self.kind(path) == Some(Kind::Config)
    }

    /// The dotenv file that `path` is, or is a backup of.
    pub fn dotenv_behind(&self, path: &RelPath) -> Option<RelPath> {
        [path.clone()].into_iter().chain(other_spellings(path)).find(|name| self.is_dotenv(name))
    }

    /// Whether `path` lies among installed packages.
    pub fn is_in_packages(&self, path: &RelPath) -> bool {
        self.merged.packages.contains(path, false)
    }

    /// Whether programs load a file of this name as a dotenv file, which they do with no backup of one.
    pub fn is_dotenv(&self, path: &RelPath) -> bool {
        self.merged.dotenv_names.contains(path, path.name().as_bytes())
            && self.kind(path).is_some()
            && backups::originals(path.name().as_bytes()).is_empty()
            && !path.extension().is_some_and(|ending| OTHER_FORMATS.iter().any(|other| ending == *other))
    }

    /// Whether [`examples_of`] may give this path.
    pub fn is_example(&self, path: &RelPath) -> bool {
        let name = path.name().to_string_lossy();
        dotenv::EXAMPLE_MARKS.iter().any(|mark| name.starts_with(mark) || name.ends_with(mark))
    }

    /// What programs load in place of the dotenv file `real`.
    pub fn dotenv_stand_in(&self, real: &[u8], example: Option<&[u8]>) -> String {
        let is_secret = |entry: &dotenv::Entry<'_>| self.variable(entry.key, entry.value());
        let is_public = |entry: &dotenv::Entry<'_>| {
            self.public.matches(entry.key.to_ascii_uppercase().as_bytes()) && !is_secret(entry)
        };
        let example = example.map(String::from_utf8_lossy);
        dotenv::stand_in(&String::from_utf8_lossy(real), example.as_deref(), is_secret, is_public)
    }

    /// The values of a dotenv file's secret-looking entries.
    pub fn values_in(&self, dotenv: &[u8]) -> Vec<String> {
        let text = String::from_utf8_lossy(dotenv);
        let mut entries = dotenv::entries(&text);
        entries.retain(|entry| {
            let value = entry.value();
            !value.is_empty() && !value.starts_with("${") && self.variable(entry.key, value)
        });
        entries.iter().map(|entry| entry.value().to_owned()).collect()
    }

    /// A file or a variable of `lend` that the system layer hides.
    pub(crate) fn withheld_from(&self, lend: &Lend) -> Option<String> {
        let file = lend.files.iter().find(|path| self.system.kind(path, &other_spellings(path)).is_some());
        let is_hidden = |name: &&String| self.system.hides_variable(name.to_ascii_uppercase().as_bytes());
        file.map(ToString::to_string).or_else(|| lend.variables.iter().find(is_hidden).cloned())
    }

    pub(crate) fn on_host(&self, path: &Path, home: &Path) -> bool {
        let mut sets = self.host.iter().zip([Path::new("/"), home]);
        sets.any(|(set, top)| RelPath::within(top, path).is_some_and(|path| set.contains(&path, true)))
    }

    /// Whether the policy passes the variable on, whatever its value.
    pub fn passes_variable(&self, name: &str) -> bool {
        self.merged.passed_variables.matches(name.to_ascii_uppercase().as_bytes())
    }

    pub(crate) fn variable(&self, name: &str, value: &str) -> bool {
        let upper = name.to_ascii_uppercase().into_bytes();
        self.system.hides_variable(&upper)
            || !self.merged.passed_variables.matches(&upper)
                && (self.merged.hidden_variables.matches(&upper)
                    || holds_url_password(value)
                    || holds_private_key(value.as_bytes()))
    }
}
