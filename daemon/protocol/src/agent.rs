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
        agent: Agent,
        act: Act,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The id of the tool call.
    pub call: String,
    pub agent_type: String,
    pub task: Task,
    /// It works beside the workspace's other workers: neither in a tree of its own, nor after them.
    pub concurrent: bool,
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
    /// The id of the call that launched it, where the runtime tells.
    pub launch: Option<String>,
    /// The runtime's transcript, in or beside which the launch is on record.
    pub transcript: Option<String>,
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
    /// It hands its report to the parent, and stops if `last`.
    Report { text: String, last: bool },
    /// It is gone, with or without a report.
    End {},
}

/// What a tool call would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Shell {},
    Read {
        path: String,
    },
    /// Prints the names in a folder, and no content.
    List {
        path: String,
    },
    /// Prints content. If the runtime `can_exclude` files it is told which, and otherwise given the answer.
    Search {
        search: Search,
        can_exclude: bool,
    },
    Edit {
        paths: Vec<String>,
        /// What it would do to each of the paths, where the call says so plainly.
        #[serde(default)]
        intents: Vec<Option<Intent>>,
    },
    /// Policy decides by the tool's name.
    Other {},
    /// The hook refuses it, and the refusal belongs on the record.
    Refused {
        subject: String,
        rule: String,
        reason: String,
    },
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
    },
    /// Only so many lines of the file may be read.
    FirstLines {
        lines: usize,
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
