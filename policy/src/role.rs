//! What a role may do before a grant adds anything.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::visible;

/// The role of a subagent whose type is unknown, and the one that a refusal offers it in exchange.
pub const READER: &str = "reader";
pub const GENERAL: &str = "general";

/// A key that is left out takes its strictest value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    /// Which commands it runs.
    pub runs: Runs,
    /// Where its changes go.
    pub writes: Writes,
    /// Where its task names no surface, it has the workspace, less the surfaces of open grants.
    pub whole_workspace: bool,
    /// Web and MCP tools, and those under `tools.external`, are left to the runtime's own permissions.
    pub external_tools: bool,
    /// It reads the feature document past `## Log`.
    pub reads_log: bool,
    /// The form of its handoff.
    pub handoff: HandoffKind,
    /// Command patterns that each of its grants allows.
    pub allow: Vec<String>,
}

/// From the strictest to the mildest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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
    /// The same, and deletions and git in its scratch space too. Their effect decides.
    Anything,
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
    /// It owes none.
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown role `{}`: the roles are {}", visible(name), known.join(", "))]
pub struct UnknownRole {
    pub(crate) name: String,
    pub(crate) known: Vec<String>,
}
