//! Claude Code.

mod agents;
mod file_rules;
mod named_files;
mod process;
mod rules;
mod setup;
mod sources;
mod tools;

use std::path::PathBuf;

use portero_protocol::agent::{AgentType, Origin};
use serde_json::Value;

use super::adapter::agent_files::{AgentFile, RoleText};
use super::adapter::commands::Ruling;
use super::adapter::findings::Findings;
use super::adapter::paths::{Site, with_home};
use super::adapter::payload::{Payload, Permission};
use super::adapter::plan::Plan;
use super::adapter::{Launching, Profile, Runtime, Sender, Setup};
use sources::Sources;

pub struct Claude;

const PROFILE: Profile = Profile {
    name: "claude",
    title: "Claude Code",
    // Before the oldest, a call runs when its hook fails.
    versions: &[[[2, 1, 295], [2, 1, 358]]],
    tools: tools::TABLE,
    stock_agent: agents::STOCK,
    is_plugin: false,
    can_ask: true,
    rewrite_needs_allow: false,
    rules_follow_folder: false,
    effort_key: Some("effort"),
    role_extension: "md",
};

impl Runtime for Claude {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn user_folders(&self) -> Vec<PathBuf> {
        Vec::from_iter(sources::user_folder())
    }

    /// A teammate in a pane of its own has no `agent_id`, and only its command line tells it from a person's session.
    fn sender(&self, payload: &Payload) -> Sender {
        if payload.agent_id.is_some() {
            return Sender::Subagent;
        }
        match process::arguments() {
            Some(arguments) if arguments.value("--agent-id").is_some() => Sender::Standalone {
                parent: arguments.value("--parent-session-id").unwrap_or(&payload.session_id).into(),
            },
            None if payload.agent_type.is_some() => Sender::Unsure,
            _ => Sender::Parent,
        }
    }

    fn launch(&self, payload: &Payload, input: &Value) -> Result<Launching, String> {
        agents::launch(payload, input)
    }

    fn origin(&self, payload: &Payload) -> Origin {
        agents::origin(payload)
    }

    fn rule_on(&self, payload: &Payload, script: &str) -> Result<Ruling, String> {
        rules::rule_on(&Sources::in_force(payload)?, payload, script)
    }

    fn rule_on_file(&self, payload: &Payload, edits: bool, file: &str) -> Result<Option<Permission>, String> {
        Ok(file_rules::restriction(&Sources::in_force(payload)?, edits, file.as_ref()))
    }

    fn unreadable(&self, payload: &Payload) -> Result<Vec<String>, String> {
        Ok(file_rules::unreadable(&Sources::in_force(payload)?))
    }

    fn path_of(&self, written: &str) -> Option<PathBuf> {
        with_home(written)
    }

    fn saved_output(&self, payload: &Payload) -> Vec<String> {
        tools::saved_output(payload)
    }

    fn attach(&self, plan: &mut Plan, setup: &Setup) -> Result<(), String> {
        setup::attach(plan, setup)
    }

    fn role_file(&self, role: &RoleText) -> String {
        role.markdown(&format!("name: {}", role.name))
    }

    fn agents(&self, site: &Site) -> Vec<AgentFile> {
        agents::defined(site)
    }

    fn agent_type(&self, name: &str, _: &[AgentFile]) -> AgentType {
        agents::agent_type(name, name)
    }

    fn examine(&self, site: &Site, findings: &mut Findings) -> Result<(), String> {
        setup::examine(site, findings)
    }
}
