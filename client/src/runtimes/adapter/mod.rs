//! What an adapter must say about its runtime, and the parts that adapters are built from.

pub mod agent_files;
pub mod commands;
pub mod findings;
pub mod hook_settings;
pub mod intent;
pub mod paths;
pub mod payload;
pub mod plan;
pub mod plugin;
pub mod search;
pub mod settings;
pub mod shim;
pub mod stamp;
pub mod table;

use std::path::{Path, PathBuf};

use portero_protocol::agent::{AgentType, Launch, Origin, Task};
use serde_json::Value;

use agent_files::{AgentFile, RoleText};
use commands::Ruling;
use findings::Findings;
use paths::Site;
use payload::{Payload, Permission};
use plan::Plan;
use table::Tools;

/// The facts about a runtime that need no code.
pub struct Profile {
    /// Its name in commands and in the ledger.
    pub name: &'static str,
    pub title: &'static str,
    /// For each major version that the adapter knows, the oldest release that works and the newest that is tested.
    pub versions: &'static [[[u32; 3]; 2]],
    pub tools: Tools,
    /// The agent that a launch without a type starts.
    pub stock_agent: &'static str,
    /// A plugin can replace a tool's result and add to a report, and cannot speak to the parent otherwise. With hooks
    /// it is the reverse.
    pub is_plugin: bool,
    /// The gate's answer can make it ask the person.
    pub can_ask: bool,
    /// It takes a rewrite only with `allow`, which there lifts neither a sandbox nor an approval.
    pub rewrite_needs_allow: bool,
    /// The model picks the folder of each shell call, and the runtime's rules depend on that folder.
    pub rules_follow_folder: bool,
    /// The key for a role's reasoning effort. `None` if roles get no model from `init`.
    pub effort_key: Option<&'static str>,
    /// Of a role's file.
    pub role_extension: &'static str,
}

/// Whose event this is.
pub enum Sender {
    Parent,
    /// A subagent that shares its parent's session.
    Subagent,
    /// A subagent in a session of its own.
    Standalone {
        parent: String,
    },
    /// Either that, or a session that a person started as an agent.
    Unsure,
}

/// What the parent's call to a launching tool would do.
pub enum Launching {
    Starts(Launch),
    /// It starts an agent with no gate in its path, for this reason.
    Ungated {
        agent_type: String,
        reason: String,
    },
    /// It starts none, or resumes one, which keeps its grant.
    Nothing,
}

/// What `init` asks of an adapter.
pub struct Setup<'a> {
    pub site: &'a Site,
    /// The runtime's folder: the project's, or with `for_user` the user's.
    pub folder: &'a Path,
    pub for_user: bool,
    /// This program. Without it, the gate is to be taken out.
    pub program: Option<&'a str>,
    /// The program that hooks run, if `program` is set.
    pub hook: Option<&'a str>,
    pub no_prompts: bool,
    /// What a parent needs to know about the roles, where its launcher shows it no descriptions.
    pub guide: &'a str,
}

/// Plans the changes that make a runtime trust the gate's hooks in a project.
pub type PlanTrust = fn(&Path) -> Result<Plan, String>;

pub trait Runtime: Sync {
    fn profile(&self) -> &'static Profile;

    /// The folders of its settings for all projects. There is at least one, unless the user has no home folder.
    fn user_folders(&self) -> Vec<PathBuf>;

    /// The names that its client is installed under.
    fn programs(&self) -> Vec<&'static str> {
        vec![self.profile().name]
    }

    fn project_folder(&self, project: &Path) -> PathBuf {
        project.join(format!(".{}", self.profile().name))
    }

    fn sender(&self, payload: &Payload) -> Sender {
        if payload.agent_id.is_some() || payload.agent_type.is_some() {
            Sender::Subagent
        } else {
            Sender::Parent
        }
    }

    fn launch(&self, payload: &Payload, input: &Value) -> Result<Launching, String>;

    /// Whether its launching call returns at once, so that the call's end says nothing about the subagent.
    fn launches_detached(&self) -> bool {
        false
    }

    /// May read files, so it is asked only when the daemon needs it.
    fn origin(&self, payload: &Payload) -> Origin {
        Origin { agent_type: named(payload.agent_type()), ..Origin::default() }
    }

    /// What its own permission rules say to `script`, which the rewrite will hide from them.
    fn rule_on(&self, _payload: &Payload, _script: &str) -> Result<Ruling, String> {
        Ok(Ruling::Unruled)
    }

    /// What its own rules say against reading `file`, or with `edits` against changing it.
    fn rule_on_file(
        &self,
        _payload: &Payload,
        _edits: bool,
        _file: &str,
    ) -> Result<Option<Permission>, String> {
        Ok(None)
    }

    /// The globs, from the top of the project, of the files that its own rules keep from searches.
    fn unreadable(&self, _payload: &Payload) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    /// The path that its file tools make of `written`, if that is certain. It may be relative.
    fn path_of(&self, written: &str) -> Option<PathBuf> {
        (!Path::new(written).starts_with("~")).then(|| written.into())
    }

    /// The files in which it has saved the output of the call that just ended.
    fn saved_output(&self, payload: &Payload) -> Vec<String> {
        payload.saved_output.iter().cloned().collect()
    }

    /// Plans the changes that attach the gate, or take it out. The role files are not among them.
    fn attach(&self, plan: &mut Plan, setup: &Setup) -> Result<(), String>;

    /// If it skips hooks until they are trusted, the way to record that trust.
    fn trust(&self) -> Option<PlanTrust> {
        None
    }

    fn role_file(&self, role: &RoleText) -> String;

    /// The agents that the project and the user have defined, in the order in which a name is looked up.
    fn agents(&self, site: &Site) -> Vec<AgentFile>;

    /// What a name stands for, if it is an alias or a qualified name.
    fn agent_type(&self, name: &str, _agents: &[AgentFile]) -> AgentType {
        named(name)
    }

    /// Finds the attachments that it would load if it started at `site`, and what keeps them from working.
    fn examine(&self, site: &Site, findings: &mut Findings) -> Result<(), String>;
}

pub fn named(name: &str) -> AgentType {
    AgentType { name: name.into(), canonical: None }
}

/// The launch of a subagent that works beside the others, in the parent's tree and session.
pub fn plain_launch(payload: &Payload, agent_type: AgentType, task: Task) -> Launch {
    let call = payload.tool_use_id.clone();
    Launch { call, agent_type, task, concurrent: true, has_own_tree: false, may_stand_alone: false }
}
