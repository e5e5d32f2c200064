//! Pi, with the launchers that give it subagents, and Gentle Shell.

mod agents;
mod setup;

use std::path::PathBuf;

use portero_protocol::agent::ToolClass::{External, Harmless};
use portero_protocol::agent::{AgentType, Origin};
use serde_json::Value;

use super::adapter::agent_files::{AgentFile, RoleText};
use super::adapter::findings::Findings;
use super::adapter::intent::EditKeys;
use super::adapter::paths::{Site, with_home};
use super::adapter::payload::Payload;
use super::adapter::plan::Plan;
use super::adapter::search::Flag;
use super::adapter::table::{Tool, Tools};
use super::adapter::{Launching, Profile, Runtime, Setup};

pub struct Pi;

const EDIT: EditKeys = EditKeys { old: "oldText", new: "newText", all: None, at_once: true };
const GREP: &[(&str, Flag)] = &[
    ("glob", Flag::Glob),
    ("ignoreCase", Flag::IgnoreCase),
    ("literal", Flag::Literal),
    ("context", Flag::Context),
    ("limit", Flag::Matches),
];

const TOOLS: Tools = Tools(&[
    ("bash", Tool::SHELL),
    ("read", Tool::Read { path: &["path"], by_lines: true }),
    ("write", Tool::Write(&["path"])),
    ("edit", Tool::Edit(&["path"], &EDIT)),
    ("grep", Tool::Search(GREP)),
    ("find", Tool::Glob),
    ("ls", Tool::List(&["path"])),
    ("subagent subagent_run", Tool::Launch),
    // A `codemode` script reaches the world only through tools, each of which is judged.
    (
        "codemode tool_search todo contact_supervisor subagent_parent_message structured_output",
        Tool::Other(Harmless),
    ),
    (
        "web_search web_fetch fetch_content get_search_content source_check mcp list_mcp_* read_mcp_*",
        Tool::Other(External),
    ),
]);

const PROFILE: Profile = Profile {
    name: "pi",
    title: "Pi",
    versions: &[[[1, 2, 0], [1, 10, 0]]],
    tools: TOOLS,
    stock_agent: "delegate",
    is_plugin: true,
    can_ask: true,
    rewrite_needs_allow: false,
    rules_follow_folder: false,
    effort_key: None,
    role_extension: "md",
};

impl Runtime for Pi {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn user_folders(&self) -> Vec<PathBuf> {
        setup::homes()
    }

    fn launch(&self, payload: &Payload, input: &Value) -> Result<Launching, String> {
        Ok(agents::launch(payload, input, &Site::at(payload.cwd()?), setup::homes()))
    }

    fn origin(&self, payload: &Payload) -> Origin {
        let agents = self.agents(&Site::at(payload.cwd().unwrap_or("/")));
        Origin {
            agent_type: self.agent_type(payload.agent_type(), &agents),
            call: payload.launch_id.clone(),
            ..Origin::default()
        }
    }

    fn path_of(&self, written: &str) -> Option<PathBuf> {
        let is_space =
            |c| matches!(c, '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}');
        with_home(&written.strip_prefix('@').unwrap_or(written).replace(is_space, " "))
    }

    fn attach(&self, plan: &mut Plan, setup: &Setup) -> Result<(), String> {
        setup::attach(plan, setup)
    }

    fn role_file(&self, role: &RoleText) -> String {
        format!("{}\nportero-agent: {}\n", role.markdown(&format!("name: {}", role.name)), role.name)
    }

    fn agents(&self, site: &Site) -> Vec<AgentFile> {
        agents::defined(site, setup::homes())
    }

    fn agent_type(&self, name: &str, agents: &[AgentFile]) -> AgentType {
        agents::agent_type(name, agents)
    }

    fn examine(&self, site: &Site, findings: &mut Findings) -> Result<(), String> {
        setup::examine(site, findings)
    }
}
