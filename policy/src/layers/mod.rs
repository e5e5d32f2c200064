//! Policy files: reading each, and merging them from the built-in layer down to the project's.

mod file;
mod lint;
mod merge;
mod problem;

use std::fmt;
use std::sync::{Arc, LazyLock};

use file::File;
pub use file::{schema, text_of};
pub(crate) use lint::{failed_examples, idle_rules, literal_globs};
pub(crate) use merge::Merged;
pub use problem::{Problem, Severity};
use serde::{Deserialize, Serialize};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$((concat!("builtin/", $name, ".toml"), include_str!(concat!("../../builtin/", $name, ".toml")))),*]
    };
}

static BUILT_IN: LazyLock<Vec<File>> = LazyLock::new(|| {
    let files = built_in!("roles", "commands", "paths", "secrets", "host", "network", "agents").map(
        |(name, text)| {
            File::read(&Source { layer: Layer::BuiltIn, name: name.into(), text: text.into(), trusted: true })
                .unwrap_or_else(|problems| panic!("the built-in policy is broken: {}", problems[0]))
        },
    );
    files.into()
});

/// From the first to be read to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    BuiltIn,
    System,
    User,
    Project,
}

/// One policy file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub layer: Layer,
    /// Its path, for origins and problems.
    pub name: String,
    /// As [`text_of`] gives it.
    pub text: Arc<str>,
    /// It may loosen. Only a project's file can be untrusted.
    pub trusted: bool,
}

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub layer: Layer,
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One value of the merged policy: a setting, an item of a list, or a rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entry {
    pub key: Vec<String>,
    pub value: serde_json::Value,
    /// The key holds a list, and this is one of its items.
    pub in_list: bool,
    pub origin: Origin,
}

impl Entry {
    fn path(&self) -> Vec<&str> {
        self.key.iter().map(String::as_str).collect()
    }

    fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }
}

pub(crate) fn merge(sources: &[Source]) -> Result<Merged, Vec<Problem>> {
    let files = sources.iter().map(File::read).collect::<Result<Vec<_>, _>>()?;
    Merged::of(BUILT_IN.iter().chain(&files))
}

#[cfg(test)]
mod tests;
