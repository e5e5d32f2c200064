//! What a runtime's hook asks of the daemon, in words that are the same for every runtime.
//!
//! The caller's folder is the agent's, and paths are absolute. The answer is a [`Decision`] in `Done::data`.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Home, Search};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentRequest {
    /// Keeps one runtime's ids apart from another's, and goes on the record. No decision depends on it.
    pub runtime: String,
    /// The parent's session.
    pub session: String,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The parent is about to start a subagent.
    Launch(Launch),
    /// The parent wants to start an agent where no gate is in its path, and the person is asked.
    UngatedLaunch {
        agent_type: String,
        reason: String,
    },
    /// This session works as an agent of this type. If it is a subagent, the answer is `ChildOf`.
    Identify(AgentType),
    /// The launching call has started the subagent `agent`, which runs on.
    Launched {
        call: String,
        agent: String,
    },
    /// The launching call has failed, or its subagent has ended.
    LaunchOver {
        call: String,
    },
    /// The parent has left, and its subagents with it.
    SessionEnd {},
    Subagent {
        agent: Box<Agent>,
        act: Act,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentType {
    /// As the runtime spelled it.
    #[serde(rename = "agent_type")]
    pub name: String,
    /// What an alias or a qualified name stands for. It counts where policy does not know `name`.
    #[serde(default)]
    pub canonical: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The id of the tool call.
    pub call: String,
    #[serde(flatten)]
    pub agent_type: AgentType,
    pub task: Task,
    /// It works beside the workspace's other workers: neither in a tree of its own, nor after them.
    pub concurrent: bool,
    /// It gets a work tree of its own, so the parent's is never its workspace.
    #[serde(default)]
    pub has_own_tree: bool,
    /// It may run as a program of its own, in a session of its own.
    #[serde(default)]
    pub may_stand_alone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Text(String),
    /// The text is encrypted, and the parent may have made a grant of this name.
    Named(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub id: String,
    pub agent_type: String,
    /// Reading this takes time, so a tool call comes without it until the daemon answers `NeedOrigin`.
    pub origin: Option<Origin>,
}

/// What the runtime knows of how a subagent was launched.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// Its type, which outranks the one in its events.
    pub agent_type: AgentType,
    /// The id of the launching call.
    pub call: Option<String>,
    /// The id that the launching call gave for it, if that is not its own.
    pub launched_as: Option<String>,
    /// The name of an encrypted task.
    pub task_name: Option<String>,
    /// The task, as its own transcript has it.
    pub prompt: Option<String>,
    /// The work tree that it has to itself.
    pub tree: Option<String>,
    /// The runtime's own sandbox lets it change nothing.
    pub is_read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// It starts or is resumed.
    Start { prompt: Option<String> },
    /// It calls one of the runtime's tools.
    Use { tool: String, call: String, purpose: Purpose },
    /// The call that was allowed to edit is over. If it `failed`, the runtime does not claim any change.
    Edited {
        call: String,
        #[serde(default)]
        failed: bool,
    },
    /// The runtime has saved the output of one of its calls in this file, which it may then read.
    Saved { path: String },
    /// It hands its report to the parent, and stops if `last`. The hook waits `seconds` for the answer.
    Report { text: String, last: bool, seconds: u64 },
    /// It is gone, with or without a report.
    End {},
}

/// What a tool call would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Shell {
        /// The runtime's rules were looked up from the call's folder, so they hold only inside the workspace.
        must_start_inside: bool,
        /// The command, if the answer should say what kind it is.
        classify: Option<String>,
    },
    Read {
        path: String,
    },
    /// Prints the names in a folder, and no content.
    List {
        path: String,
    },
    /// Prints content. If the runtime `can_exclude` files it is told which, and otherwise given the answer.
    Search {
        search: Box<Search>,
        can_exclude: bool,
        /// The answer leaves out this many lines, and has at most `limit`.
        skip: usize,
        limit: Option<usize>,
    },
    Edit {
        paths: Vec<String>,
        /// What it would do to each of the paths, where the call says so plainly.
        #[serde(default)]
        intents: Vec<Option<Intent>>,
    },
    /// Policy decides, by the tool's name and class.
    Other {
        class: ToolClass,
    },
    /// The hook refuses it, and the refusal belongs on the record.
    Refused {
        subject: String,
        rule: String,
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolClass {
    /// It reaches no file, process or network.
    Harmless,
    /// It reaches the web or an MCP server.
    External,
    /// It starts or steers other agents.
    Delegating,
    Unknown,
}

/// What a command's text shows that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandKind {
    Inspects,
    /// It inspects and edits files, and runs no code of the project's.
    Edits,
}

/// The result that an edit aims at, by which it can be told from somebody else's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// The whole new content.
    Write(String),
    /// Applied in order.
    Replace(Vec<Replacement>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacement {
    pub old: String,
    pub new: String,
    /// Every occurrence. Otherwise there must be just one.
    pub all: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Pass {},
    /// A call is refused, or a report goes back.
    Refuse {
        reason: String,
    },
    /// Run the command through the shim, under the grant of this id.
    Shim {
        grant: String,
        kind: Option<CommandKind>,
    },
    /// Ask again, with the subagent's origin.
    NeedOrigin {},
    /// The session is a subagent of this one.
    ChildOf {
        session: String,
    },
    /// Only so many lines of the file may be read.
    FirstLines {
        lines: usize,
    },
    /// The file is the subagent's own, so the call must use this copy of it.
    Redirect {
        path: String,
    },
    /// The search must leave out the files of these names.
    Exclude {
        names: Vec<String>,
    },
    /// The search's result, without what the subagent may not read.
    Answer {
        text: String,
    },
    /// The report goes to the parent, who should hear this too.
    Warn {
        text: String,
    },
}

impl Home {
    /// Where warnings wait for the next event of the parent in `session`.
    pub fn mailbox(&self, session: &str) -> PathBuf {
        self.state.join(format!("agents/{}.warnings", &blake3::hash(session.as_bytes()).to_hex()[..32]))
    }

    /// Adds `text` to what waits for the parent in `session`.
    pub fn leave_warning(&self, session: &str, text: &str) -> io::Result<()> {
        let mailbox = self.mailbox(session);
        DirBuilder::new().recursive(true).mode(0o700).create(mailbox.with_file_name(""))?;
        File::options()
            .create(true)
            .append(true)
            .open(mailbox)?
            .write_all(format!("portero: {text}\n").as_bytes())
    }

    /// Where the shim finds the token of a subagent's grant, which thus stays out of transcripts and `ps`.
    pub fn agent_token(&self, grant: &str) -> PathBuf {
        self.state.join("grants").join(grant).join("agent.token")
    }
}
