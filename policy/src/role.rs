//! What a role may do before a grant adds anything.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::visible;

/// A key that is left out takes its strictest value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    /// Which commands it runs.
    pub runs: Runs,
    /// Where its changes go.
    pub writes: Writes,
    /// It reads the feature document past `## Log`.
    pub reads_log: bool,
    /// The form of its handoff.
    pub handoff: HandoffKind,
    /// Command patterns that each of its grants allows.
    pub allow: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runs {
    /// No commands: only `read`, `grep` and `glob`.
    #[default]
    Nothing,
    /// Inspection commands.
    Inspection,
    /// Also what its grant authorizes.
    Authorized,
    /// Anything that no rule forbids or reserves.
    Probes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Writes {
    /// It changes nothing.
    #[default]
    Never,
    /// Changes inside its surface land.
    Surface,
    /// Changes stay in its temporary copy.
    Copy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HandoffKind {
    /// A status, with the files changed and the checks run.
    Worker,
    /// A verdict for each spec item.
    Verifier,
    /// A map with evidence.
    #[default]
    Explorer,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown role `{}`: the roles are {}", visible(name), known.join(", "))]
pub struct UnknownRole {
    pub(crate) name: String,
    pub(crate) known: Vec<String>,
}
