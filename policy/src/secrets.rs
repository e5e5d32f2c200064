//! Which files and variables are secret.

use std::path::Path;

use crate::RelPath;
use crate::layers::{Entry, Layer};
use crate::path_set::{NameSet, PathSet};
use crate::settings::{Lend, Settings};

/// What a file's path says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretName {
    No,
    Yes,
    /// Its content decides: see [`holds_private_key`].
    IfPrivateKey,
}

#[derive(Clone, Debug)]
pub(crate) struct SecretRules {
    system: SystemRules,
    hide: PathSet,
    show: PathSet,
    /// Host paths, from the root and from the home folder.
    host: [PathSet; 2],
    names: NameSet,
    key_names: NameSet,
    example_names: NameSet,
    hidden_variables: NameSet,
    passed_variables: NameSet,
    pub hash: String,
}

/// What the system layer hides and shows. No lower layer overrules it.
#[derive(Clone, Debug)]
struct SystemRules {
    hide: PathSet,
    show: PathSet,
    names: NameSet,
    key_names: NameSet,
    example_names: NameSet,
    hidden_variables: NameSet,
    passed_variables: NameSet,
}

impl SecretRules {
    /// `entries` are those that `settings` were merged from.
    pub fn new(settings: &Settings, entries: &[Entry]) -> Self {
        let Settings { secrets, environment, .. } = settings;
        let variables = |names: &[String]| names.iter().map(|name| name.to_ascii_uppercase()).collect();
        let of = |layers: &[Layer], key: [&str; 2]| -> Vec<String> {
            let found =
                entries.iter().filter(|entry| layers.contains(&entry.origin.layer) && entry.key == key);
            found.filter_map(|entry| entry.value.as_str().map(str::to_owned)).collect()
        };
        let system = |key| of(&[Layer::System], key);
        let [hide, show, names, key_names] =
            ["hide", "show", "names", "key_names"].map(|name| system(["secrets", name]));
        let example_names = of(&[Layer::BuiltIn, Layer::System], ["secrets", "example_names"]);
        let host = ["/", "~/"].map(|top| {
            let entries = settings.paths.credentials.iter().chain(&secrets.hide);
            let beneath: Vec<_> =
                entries.filter_map(|entry| Some(format!("./{}", entry.strip_prefix(top)?))).collect();
            PathSet::new(&beneath)
        });
        let identity = format!("{secrets:?}{hide:?}{show:?}{names:?}{key_names:?}{example_names:?}");
        Self {
            system: SystemRules {
                hide: PathSet::new(&hide),
                show: PathSet::new(&show),
                names: names.iter().collect(),
                key_names: key_names.iter().collect(),
                example_names: example_names.iter().collect(),
                hidden_variables: variables(&system(["environment", "hide"])),
                passed_variables: variables(&system(["environment", "pass"])),
            },
            hide: PathSet::new(&secrets.hide),
            show: PathSet::new(&secrets.show),
            host,
            names: secrets.names.iter().collect(),
            key_names: secrets.key_names.iter().collect(),
            example_names: secrets.example_names.iter().collect(),
            hidden_variables: variables(&environment.hide),
            passed_variables: variables(&environment.pass),
            hash: blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned(),
        }
    }

    pub fn file(&self, path: &RelPath) -> SecretName {
        let name = name_of(path);
        let is_named = self.names.matches(name);
        let found = if is_named && !self.example_names.matches(name) || self.hide.contains(path, false) {
            SecretName::Yes
        } else if self.key_names.matches(name) {
            SecretName::IfPrivateKey
        } else if is_named {
            SecretName::No
        } else {
            // The system's entries are among those, so most files end here.
            return SecretName::No;
        };
        match self.system.file(path) {
            SecretName::Yes => SecretName::Yes,
            by_system if found == SecretName::No || self.show.contains(path, false) => by_system,
            _ => found,
        }
    }

    /// A file or a variable of `lend` that the system layer hides.
    pub fn withheld_from(&self, lend: &Lend) -> Option<String> {
        let file = lend.files.iter().find(|path| self.system.file(path) != SecretName::No);
        let variable = || lend.variables.iter().find(|name| self.system.variable(name)).cloned();
        file.map(ToString::to_string).or_else(variable)
    }

    pub fn on_host(&self, path: &Path, home: &Path) -> bool {
        let mut sets = self.host.iter().zip([Path::new("/"), home]);
        sets.any(|(set, top)| RelPath::within(top, path).is_some_and(|path| set.contains(&path, true)))
    }

    pub fn variable(&self, name: &str, value: &str) -> bool {
        let upper = name.to_ascii_uppercase().into_bytes();
        self.system.variable(name)
            || !self.passed_variables.matches(&upper)
                && (self.hidden_variables.matches(&upper)
                    || holds_url_password(value)
                    || holds_private_key(value.as_bytes()))
    }
}

impl SystemRules {
    fn file(&self, path: &RelPath) -> SecretName {
        let name = name_of(path);
        if self.show.contains(path, false) {
            SecretName::No
        } else if self.names.matches(name) && !self.example_names.matches(name)
            || self.hide.contains(path, false)
        {
            SecretName::Yes
        } else if self.key_names.matches(name) {
            SecretName::IfPrivateKey
        } else {
            SecretName::No
        }
    }

    fn variable(&self, name: &str) -> bool {
        let name = name.to_ascii_uppercase().into_bytes();
        self.hidden_variables.matches(&name) && !self.passed_variables.matches(&name)
    }
}

fn name_of(path: &RelPath) -> &[u8] {
    path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Whether the start of a file is that of a private key, in PEM, PuTTY, age or DER form.
pub fn holds_private_key(head: &[u8]) -> bool {
    const MARKS: [&[u8]; 5] = [
        b"PRIVATE KEY-----",
        b"PRIVATE KEY BLOCK-----",
        b"PRIVATE KEY ----",
        b"PuTTY-User-Key-File-",
        b"AGE-SECRET-KEY-",
    ];
    // In DER a private key is a sequence that starts with its version; certificates and public keys don't.
    let der = matches!(
        head,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, 0..=0x7f, 2, 1, 0 | 1, ..]
    );
    der || MARKS.iter().any(|mark| head.windows(mark.len()).any(|window| window == *mark))
}

/// `scheme://user:password@host`, or a connection string with `password=`.
fn holds_url_password(value: &str) -> bool {
    let in_authority = value.split("://").skip(1).any(|rest| {
        let url = rest.split_whitespace().next().unwrap_or_default();
        let Some((user, password)) = url.rsplit_once('@').and_then(|(login, _)| login.split_once(':')) else {
            return false;
        };
        // `host:8080/@scope` has a port and a path, not a password.
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        !password.is_empty() && !user.contains('/') && !is_port
    });
    in_authority
        || value
            .split(['?', '&', ';', ' '])
            .filter_map(|pair| pair.split_once('='))
            .any(|(key, value)| !value.is_empty() && key.eq_ignore_ascii_case("password"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    #[test]
    fn files_are_secret_by_name() {
        let policy =
            Policy::from_text("[secrets]\nhide = ['config/prod/**']\nshow = ['tests/*.pem']").unwrap();
        let name = |path| policy.secret_name(&RelPath::new(path).unwrap());
        for path in [".env", "a/b/.env.local", ".envrc", "id_ed25519", "config/prod/a/b.yml"] {
            assert_eq!(name(path), SecretName::Yes, "{path}");
        }
        for path in [".env.example", ".env.local.dist", ".env/bin/python", "env", "id_rsa.pub", "tests/a.pem"]
        {
            assert_eq!(name(path), SecretName::No, "{path}");
        }
        assert_eq!(name("deploy.key"), SecretName::IfPrivateKey);
    }

    #[test]
    fn a_certificate_is_no_private_key() {
        assert!(holds_private_key(b"junk\n-----BEGIN OPENSSH PRIVATE KEY-----\n"));
        assert!(holds_private_key(&[0x30, 0x82, 4, 0xbd, 2, 1, 0, 0x30]));
        assert!(!holds_private_key(b"-----BEGIN CERTIFICATE-----\n"));
        assert!(!holds_private_key(&[0x30, 0x82, 4, 0xbd, 0x30, 0x82, 3]));
    }

    #[test]
    fn variables_are_secret_by_name_or_value() {
        let policy = Policy::builtin();
        for name in
            ["DEMO_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "npm_config__authToken"]
        {
            assert!(policy.is_secret_variable(name, "x"), "{name}");
        }
        for name in ["PATH", "PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "KEYBOARD"] {
            assert!(!policy.is_secret_variable(name, "x"), "{name}");
        }
        assert!(!policy.is_secret_variable("COREPACK_INTEGRITY_KEYS", "0"));
        for value in ["postgres://app:pw@db/app", "redis://:p/w@db", "jdbc:x://db?user=a&password=b"] {
            assert!(policy.is_secret_variable("URL", value), "{value}");
        }
        for value in ["postgres://app@db/app", "http://mirror:8080/@scope/x", "ssh://git@host:22/x"] {
            assert!(!policy.is_secret_variable("URL", value), "{value}");
        }
    }
}
