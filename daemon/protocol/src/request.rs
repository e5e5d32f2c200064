//! What a client sends.
//!
//! Paths, arguments and variables travel as `portero_policy::encode` spells them.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use portero_policy::{Authority, Tier, decode, encode};
use serde::{Deserialize, Serialize};

use crate::agent::{AgentRequest, Intent};
use crate::home::{Home, Places};
use crate::{RELEASE, Search, VERSION};

/// The first line of a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub v: u32,
    /// The client's release, so that an older daemon can tell that it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    #[serde(default)]
    pub caller: Caller,
    /// Where the client expects the policy and the state to be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub places: Option<Places>,
    pub request: Request,
}

impl Envelope {
    pub fn new(caller: Caller, request: Request) -> Self {
        // Whoever names the socket has chosen that daemon, wherever it keeps its files.
        let is_chosen = std::env::var_os("PORTERO_SOCKET").is_some_and(|path| !path.is_empty());
        let places = Home::from_env().ok().filter(|_| !is_chosen).map(|home| home.places());
        Self { v: VERSION, release: Some(RELEASE.into()), caller, places, request }
    }
}

/// The calling process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Caller {
    pub cwd: String,
    pub env: Vec<(String, String)>,
    pub umask: Option<u32>,
    /// The value of `PORTERO_TIER`.
    pub tier: Option<Tier>,
    /// The value of `--workspace`.
    pub workspace: Option<String>,
}

impl Caller {
    /// This process's folder, environment and tier.
    pub fn current() -> Result<Self, String> {
        let cwd = std::env::current_dir().map_err(|error| format!("the current folder: {error}"))?;
        let tier = std::env::var("PORTERO_TIER").ok().filter(|name| !name.is_empty());
        Ok(Self {
            cwd: text_of(cwd),
            env: std::env::vars_os().map(|(name, value)| (encode(&name), encode(&value))).collect(),
            tier: tier.map(|name| name.parse()).transpose().map_err(|why| format!("PORTERO_TIER: {why}"))?,
            ..Self::default()
        })
    }

    pub fn folder(&self) -> PathBuf {
        decode(&self.cwd).into()
    }

    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.env.iter().map(|(name, value)| (decode(name), decode(value))).collect()
    }

    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.env.iter().find(|(key, _)| key == name).map(|(_, value)| decode(value))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Comes with three descriptors: stdin, stdout and stderr.
    Run(Run),
    /// Comes with one descriptor, for the output.
    Tool {
        grant: Access,
        tool: Tool,
    },
    /// Gives one file a new content, or replaces text in it. The change lands or is held as a command's is.
    Write {
        grant: Access,
        path: String,
        intent: Intent,
    },
    Explain {
        grant: Access,
        command: Command,
    },
    /// Drafts the handoff, or checks `text`. The gate socket takes only a token for `grant`.
    Handoff {
        grant: Option<String>,
        text: Option<String>,
    },
    /// Takes back the grant's own changes to these paths. The gate socket takes only a token for `grant`.
    Revert {
        grant: Option<String>,
        paths: Vec<String>,
    },
    /// Runs a worker's checks with its code and without it. Notices tell the progress.
    Prove {
        grant: Option<String>,
    },
    /// Opens a private or temporary file of the grant. Its descriptor comes with a notice.
    Copy {
        grant: Option<String>,
        path: String,
    },
    Grant(Box<GrantSpec>),
    Amend {
        grant: Option<String>,
        spec: Box<GrantSpec>,
        #[serde(default)]
        corrections: u32,
    },
    /// `grant` is a token, an id or a name. Without it, the caller's workspace decides.
    Status {
        grant: Option<String>,
    },
    /// `request` names a held request, or one that landed.
    Diff {
        grant: Option<String>,
        request: Option<String>,
        #[serde(default)]
        form: DiffForm,
    },
    /// What waits for a decision in any workspace, but for the requests with these ids.
    Waiting {
        #[serde(default)]
        except: Vec<String>,
    },
    /// `grant` is an id.
    Story {
        grant: String,
    },
    /// `request` names the one landing, approval or undo to take back.
    Undo {
        grant: Option<String>,
        request: Option<String>,
    },
    /// The grant's subagent has stopped. Its surface is free, and its record stays until it is closed.
    End {
        grant: String,
    },
    Close {
        grant: Option<String>,
    },
    Approve {
        id: String,
    },
    Decline {
        id: String,
    },
    /// What `doctor` needs to know about the caller's workspace.
    Inspect {},
    Agent(Box<AgentRequest>),
    Ping {},
    Stop {},
    /// Follows a `run` on the same connection: pass this signal to the command.
    Signal {
        number: i32,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub grant: Access,
    pub command: Command,
    #[serde(default)]
    pub timeout_ms: Option<u64>,
    #[serde(default)]
    pub mode: Mode,
    /// The caller made the output pipes for this request, and closes them after the reply.
    #[serde(default)]
    pub relayed: bool,
}

/// Whose authority a request uses.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Token(String),
    /// A grant that lasts for this request. Control socket only.
    Once(Box<GrantSpec>),
}

/// The grant flags.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GrantSpec {
    pub authority: Authority,
    /// The parent's task text, which adds to `authority`.
    pub task: Option<String>,
    /// The feature document, from the caller's folder.
    pub doc: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiffForm {
    #[default]
    Whole,
    /// A line for each file.
    Stat,
    /// Only its start, and without secret values.
    Excerpt,
}

/// Which tree a verifier's probe runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Current,
    Baseline,
    Compare,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    /// `offset` is the first line, from 1; `limit` counts lines.
    Read {
        path: String,
        offset: Option<usize>,
        limit: Option<usize>,
    },
    Grep(Search),
    Glob {
        pattern: String,
    },
}

/// Whether `text` has the form of a grant's token, as opposed to its id or name.
pub fn is_token(text: &str) -> bool {
    text.strip_prefix("pt_").is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// A path or an argument as the protocol spells it.
pub fn text_of(raw: impl AsRef<OsStr>) -> String {
    encode(raw.as_ref())
}
