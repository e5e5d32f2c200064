//! Which files and variables are secret.

use std::path::Path;

use crate::RelPath;
use crate::path_set::{NameSet, PathSet};
use crate::settings::Settings;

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
    /// What the system layer hides and shows. No lower layer overrules it.
    system: (PathSet, PathSet),
    hide: PathSet,
    show: PathSet,
    /// Host paths, from the root and from the home folder.
    host: [PathSet; 2],
    names: NameSet,
    key_names: NameSet,
    example_names: NameSet,
    system_variables: (NameSet, NameSet),
    hidden_variables: NameSet,
    passed_variables: NameSet,
    pub hash: String,
}

impl SecretRules {
    /// `system` gives the system layer's entries for a key.
    pub fn new(settings: &Settings, system: &dyn Fn(&str) -> Vec<String>) -> Self {
        let Settings { secrets, environment, .. } = settings;
        let variables = |names: &[String]| names.iter().map(|name| name.to_ascii_uppercase()).collect();
        let (system_hide, system_show) = (system("secrets.hide"), system("secrets.show"));
        let host = ["/", "~/"].map(|top| {
            let entries = settings.paths.credentials.iter().chain(&secrets.hide);
            let beneath: Vec<_> =
                entries.filter_map(|entry| Some(format!("./{}", entry.strip_prefix(top)?))).collect();
            PathSet::new(&beneath)
        });
        let identity = format!("{secrets:?}{system_hide:?}{system_show:?}");
        Self {
            system: (PathSet::new(&system_hide), PathSet::new(&system_show)),
            hide: PathSet::new(&secrets.hide),
            show: PathSet::new(&secrets.show),
            host,
            names: secrets.names.iter().collect(),
            key_names: secrets.key_names.iter().collect(),
            example_names: secrets.example_names.iter().collect(),
            system_variables: (
                variables(&system("environment.hide")),
                variables(&system("environment.pass")),
            ),
            hidden_variables: variables(&environment.hide),
            passed_variables: variables(&environment.pass),
            hash: blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned(),
        }
    }

    pub fn file(&self, path: &RelPath) -> SecretName {
        let name = path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let by_name = self.names.matches(name) && !self.example_names.matches(name);
        let found = if by_name || self.hide.contains(path, false) {
            SecretName::Yes
        } else if self.key_names.matches(name) {
            SecretName::IfPrivateKey
        } else {
            return SecretName::No;
        };
        let (system_hide, system_show) = &self.system;
        let show = if system_hide.contains(path, false) { system_show } else { &self.show };
        if show.contains(path, false) { SecretName::No } else { found }
    }

    pub fn on_host(&self, path: &Path, home: &Path) -> bool {
        let mut sets = self.host.iter().zip([Path::new("/"), home]);
        sets.any(|(set, top)| RelPath::within(top, path).is_some_and(|path| set.contains(&path, true)))
    }

    pub fn variable(&self, name: &str, value: &str) -> bool {
        let name = name.to_ascii_uppercase().into_bytes();
        let (system_hide, system_pass) = &self.system_variables;
        let pass = if system_hide.matches(&name) { system_pass } else { &self.passed_variables };
        !pass.matches(&name)
            && (self.hidden_variables.matches(&name)
                || holds_url_password(value)
                || holds_private_key(value.as_bytes()))
    }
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
        for value in ["postgres://app:pw@db/app", "redis://:p/w@db", "jdbc:x://db?user=a&password=b"] {
            assert!(policy.is_secret_variable("URL", value), "{value}");
        }
        for value in ["postgres://app@db/app", "http://mirror:8080/@scope/x", "ssh://git@host:22/x"] {
            assert!(!policy.is_secret_variable("URL", value), "{value}");
        }
    }
}
