//! What the daemon sends: any number of notices, then one final reply.

use jiff::Timestamp;
use portero_policy::delegation::evidence::{Comparison, Sameness};
use portero_policy::delegation::history::Handoff;
use portero_policy::{Authority, Change, RelPath, Tier, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Lines for the caller's stderr.
    Notice(String),
    Done(Box<Done>),
    Error {
        kind: ErrorKind,
        message: String,
    },
    /// The daemon is outdated and is leaving. Nothing was done: connect again.
    Restarting {},
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Usage,
    Refused,
    Failed,
}

impl ErrorKind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Usage => crate::exit::USAGE,
            Self::Refused => crate::exit::REFUSED,
            Self::Failed => crate::exit::FAILED,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    /// What the client exits with.
    pub exit: u8,
    /// For the caller's stdout.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// For the caller's stderr, after the command's own output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    /// After a command that failed: what it was kept from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confines: Option<Confines>,
    /// The answer for a program: what `--json` prints.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub data: serde_json::Value,
}

impl Done {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn data(data: &impl Serialize) -> Self {
        Self { data: serde_json::to_value(data).unwrap_or_default(), ..Self::default() }
    }
}

/// All that the client needs to tell from a failed command's errors whether the gate was the cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confines {
    /// The paths of the host that commands see.
    pub shown: Vec<String>,
    /// Those that are kept from them as credentials, as patterns.
    pub credentials: Vec<String>,
    /// Each private directory, and the host's path that it stands for.
    pub private_dirs: Vec<(String, String)>,
    /// What to say if it failed for lack of a network.
    pub no_network: Option<String>,
    /// The output of the checks that failed.
    pub check_output: String,
}

/// The outcome of one request, as `--report` writes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub id: String,
    pub verdict: Verdict,
    /// The command's own, if it ended by itself.
    pub exit_code: Option<i32>,
    pub rule: Option<String>,
    pub tier: Option<Tier>,
    pub role: String,
    pub command: String,
    pub changes: Vec<Change>,
    pub private: Vec<RelPath>,
    pub grant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Tracked files that a check changed in a verifier's copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mutated: Vec<RelPath>,
    /// Tracked files that earlier probes had edited in a verifier's copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edited_copy: Vec<RelPath>,
    /// The exit code on the baseline commit, after `--compare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_exit_code: Option<i32>,
    /// After `--compare`: `passes`, `fixed`, `new_failure`, `old_failure` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// After `--compare`: `same`, `similar`, `different` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Sameness>,
    /// The commit that `--on-baseline` or `--compare` used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_commit: Option<String>,
    /// What the command wrote outside the workspace, caches and temporary files aside. It stays private.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<String>,
    /// The command reached something outside the sandbox, whose effects nothing takes back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub connected: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub release: String,
    pub protocol: u32,
    pub grants: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub grants: Vec<GrantStatus>,
    pub held: Vec<Waiting>,
    #[serde(default)]
    pub denied: Vec<Waiting>,
}

/// A request that waits for the parent: a held one, or a denied one that offers an amendment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub id: String,
    pub grant: String,
    pub time: Option<Timestamp>,
    pub command: String,
    pub rule: String,
    pub reason: String,
    /// What an approval would land.
    pub changes: Vec<Change>,
    /// The amendment, as the flags of `amend`. A held request has none.
    pub offer: Vec<String>,
    /// If not, it can only be declined.
    pub can_approve: bool,
}

/// Who had a grant, what they were asked and what they answered, without secret values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    pub name: Option<String>,
    pub agent_type: Option<String>,
    pub role: String,
    pub state: String,
    pub workspace: String,
    pub task: Option<String>,
    pub handoff: Option<Handoff>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantStatus {
    pub id: String,
    pub name: Option<String>,
    pub agent_type: Option<String>,
    pub opened: Option<Timestamp>,
    /// When it last made a request.
    pub active: Option<Timestamp>,
    pub task: Option<String>,
    pub handoff: Option<Handoff>,
    /// `open`, `ended` (its subagent stopped) or `closed` (it is kept for what it holds).
    pub state: String,
    pub workspace: String,
    #[serde(flatten)]
    pub authority: Authority,
    pub landed: Vec<Change>,
    #[serde(default)]
    pub jobs: Vec<JobStatus>,
    /// Those of its published ports that show on the host now.
    #[serde(default)]
    pub ports: Vec<u16>,
}

/// The processes that the request `id` left in the background.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: String,
    pub command: String,
    /// As the grant's commands see them.
    pub pids: Vec<i32>,
    /// The TCP ports that they listen on.
    pub ports: Vec<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    pub workspace: String,
    /// How many files are hidden from commands.
    pub secrets: usize,
    /// Those of them that git tracks, so that `git show` can print them.
    pub tracked_secrets: Vec<RelPath>,
    /// False if the watches ran out, so that every request scans the tree.
    pub watched: bool,
}

/// How long ago, for a person. An age needs no time zone, which the daemon and its client may not share.
pub fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".into(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h {} min ago", minutes / 60, minutes % 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}
