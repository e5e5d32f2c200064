//! Everything that a policy sets, rules and roles aside. The comments double as the JSON Schema's.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RelPath, Tier};

/// Declares the sections of a policy file: every key is optional, and an unknown one is an error.
macro_rules! sections {
    ($($section:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $section
    )*};
}

/// The merged settings of all layers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub mode: Mode,
    pub minimum_tier: Tier,
    pub limits: Limits,
    pub paths: Paths,
    pub secrets: Secrets,
    pub environment: Environment,
    #[serde(default)]
    pub lend: Vec<Lend>,
    pub ledger: LedgerSettings,
    pub network: Network,
    pub agents: Agents,
    pub tools: Tools,
    #[serde(default)]
    pub models: BTreeMap<String, Models>,
}

sections! {
    /// What one command, or the daemon, may use.
    pub struct Limits {
        /// The longest that a command may run. 0 is no limit.
        pub timeout_seconds: u64,
        /// The memory of one command.
        pub memory_mb: u64,
        /// The processes of one command.
        pub processes: u64,
        /// The disk space of one view, and of the contents kept for `undo`. 0 is no limit.
        pub disk_mb: u64,
        /// How long `diff` and `undo` work after a grant is closed. 0 is no limit.
        pub keep_days: u64,
        /// The size of a command's text.
        pub request_bytes: u64,
        /// How deeply a command's text may nest.
        pub nesting: u32,
        /// Connections to the daemon at one time.
        pub connections: u32,
        /// How long an unused grant lasts. 0 is no limit.
        pub idle_hours: u64,
        /// Corrections that a failing check earns.
        pub corrections: u32,
        /// How often an unsupported handoff is sent back.
        pub handoff_retries: u32,
        /// A `completed` handoff is proved by itself if its checks took no longer than this. 0 is never.
        pub prove_seconds: u64,
    }

    /// Paths on the host (absolute, or starting with `~/`) and in the workspace (globs).
    pub struct Paths {
        /// Host paths that commands may read.
        pub readable: Vec<String>,
        /// Host folders that each grant may write to, in a private view.
        pub caches: Vec<String>,
        /// Host folders of skills. Read tools reach them all, and commands the skills that a task names.
        pub skills: Vec<String>,
        /// Host globs that stay hidden, even inside a readable folder.
        pub credentials: Vec<String>,
        /// Workspace paths that never land, whatever the surface.
        pub protected: Vec<String>,
        /// Workspace paths that run, or steer an agent, outside the gate. They are held unless the surface names them.
        pub steering: Vec<String>,
        /// Untracked workspace paths that stay private, as if git ignored them.
        pub by_products: Vec<String>,
        /// Logs and reports. Outside a surface, new ones are by-products.
        pub reports: Vec<String>,
        /// By-products whose edits are not worth announcing.
        pub build_caches: Vec<String>,
        /// Workspace paths that hold tests.
        pub tests: Vec<String>,
    }

    /// Files that no command may read.
    pub struct Secrets {
        /// Workspace globs, or host paths, that are secret.
        pub hide: Vec<String>,
        /// Workspace globs that are not secret after all.
        pub show: Vec<String>,
        /// File names that are secret at any depth. A name may come with its nearest directories: `.aws/credentials`.
        pub names: Vec<String>,
        /// File names that are secret when the file holds a private key, or a login in JSON.
        pub key_names: Vec<String>,
        /// Dotenv files, which get a stand-in. One that `names` lacks is secret if git ignores it or it holds a secret.
        pub dotenv_names: Vec<String>,
        /// Configuration files, which are shown without their credentials.
        pub config_names: Vec<String>,
        /// File names that `names`, `dotenv_names` and `config_names` do not apply to.
        pub example_names: Vec<String>,
        /// Workspace globs of installed packages, where only `names` and `hide` apply.
        pub packages: Vec<String>,
        /// Keys of dotenv files whose real values a stand-in may have.
        pub public: Vec<String>,
    }

    /// The variables that commands get. Names may hold `*`, and their case is ignored.
    pub struct Environment {
        /// Variables that are passed on although they look secret.
        pub pass: Vec<String>,
        /// Variables that are secret.
        pub hide: Vec<String>,
        /// Variables that every command gets.
        pub set: BTreeMap<String, String>,
    }

    /// Secrets that some commands may read. So may the code that they run.
    pub struct Lend {
        /// One exact check, as a grant spells it.
        pub check: String,
        /// Lend to every command of a grant that has `check`.
        pub whole_grant: bool,
        /// Patterns of commands.
        pub commands: Vec<String>,
        /// Lend only to these roles. Without `check` and `commands`, to every command of theirs.
        pub roles: Vec<String>,
        /// Secret files, relative to the workspace.
        #[schemars(with = "Vec<String>")]
        pub files: Vec<RelPath>,
        /// The names of secret variables.
        pub variables: Vec<String>,
    }

    /// Rotation and retention of the ledger. 0 is no limit. A project's file cannot set these.
    pub struct LedgerSettings {
        /// Start a new file at this size.
        pub rotate_mb: u64,
        /// Start a new file at this age.
        pub rotate_days: u64,
        /// Drop the oldest files beyond this total size.
        pub keep_mb: u64,
        /// Drop files older than this.
        pub keep_days: u64,
        /// Also send each record to journald.
        pub journald: bool,
    }

    /// What commands may reach outside their sandbox.
    pub struct Network {
        /// Hosts or groups that every grant may reach.
        pub allow: Vec<String>,
        /// Names for lists of hosts.
        pub groups: BTreeMap<String, Vec<String>>,
        /// Names that may resolve to a private address.
        pub private: Vec<String>,
        /// Unix sockets of the host that a grant may name.
        pub sockets: Vec<String>,
        /// Fixed addresses, used in place of the resolver.
        pub hosts: BTreeMap<String, IpAddr>,
        /// Connections of one grant at one time.
        pub connections: u32,
    }

    /// The roles of a runtime's subagents.
    pub struct Agents {
        /// The role for each agent name.
        pub roles: BTreeMap<String, String>,
        /// The role for any other agent.
        pub default_role: String,
    }

    /// A runtime's own tools, other than its shell and its file tools.
    pub struct Tools {
        /// Tools that subagents may call.
        pub allow: Vec<String>,
        /// Tools that subagents may not call.
        pub deny: Vec<String>,
        /// More web and MCP tools, which some roles leave to the runtime's own permissions.
        pub external: Vec<String>,
        /// What happens to any other tool.
        pub unknown: UnknownTools,
    }

    /// The models that one runtime gives each role.
    pub struct Models {
        /// The preset in use.
        pub preset: Option<String>,
        /// For each preset, the model of each role.
        pub presets: BTreeMap<String, BTreeMap<String, Model>>,
        /// Models that override the preset's.
        pub roles: BTreeMap<String, Model>,
    }

    pub struct Model {
        /// The model's name, as the runtime spells it.
        pub model: String,
        /// The reasoning effort, as the runtime spells it.
        pub effort: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UnknownTools {
    Allow,
    #[default]
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// A worker runs only what its grant authorizes.
    Strict,
    /// Workers and verifiers run anything that no rule stops, and are judged by its effect.
    Relaxed,
}

impl Agents {
    /// The role of an agent type, else of the one that it stands for. `None` if policy knows neither.
    pub fn known_role(&self, name: &str, canonical: Option<&str>) -> Option<&str> {
        self.roles.get(name).or_else(|| self.roles.get(canonical?)).map(String::as_str)
    }
}

impl Limits {
    /// `disk_mb` in bytes. With no limit it is one that nothing reaches, and that a size can be added to.
    pub fn disk_bytes(&self) -> u64 {
        const NONE: u64 = u64::MAX / 2;
        if self.disk_mb == 0 { NONE } else { self.disk_mb.saturating_mul(1 << 20).min(NONE) }
    }
}
