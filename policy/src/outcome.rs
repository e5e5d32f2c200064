//! The words in which reports, the ledger and handoffs describe a request.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RelPath;

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ran,
    Denied,
    Held,
    Timeout,
    #[default]
    Error,
}

/// How a command is confined, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Landlock,
    Copy,
    Overlay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
    /// Only the permission bits differ.
    Mode,
    /// The type differs: a file became a folder, say.
    Replaced,
}

/// One path that a request changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: RelPath,
    pub kind: ChangeKind,
    /// The path is a folder, or was one before its deletion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub folder: bool,
}

/// Prints a variant as it is spelled in JSON.
macro_rules! display_as_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}
display_as_json!(Verdict, Tier, ChangeKind);

impl FromStr for Tier {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "overlay" => Ok(Self::Overlay),
            "copy" => Ok(Self::Copy),
            "landlock" => Ok(Self::Landlock),
            _ => Err(format!("unknown tier {name:?}: the tiers are overlay, copy and landlock")),
        }
    }
}
