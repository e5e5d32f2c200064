//! Codex CLI.

mod rules;
mod setup;

use std::path::{Path, PathBuf};

use portero_protocol::agent::ToolClass::{Delegating, External, Harmless};
use portero_protocol::agent::{Origin, Task, ToolClass};
use serde_json::{Value, json};

use super::adapter::agent_files::{AgentFile, RoleText};
use super::adapter::commands::Ruling;
use super::adapter::findings::Findings;
use super::adapter::paths::Site;
use super::adapter::payload::{Payload, first_of};
use super::adapter::plan::Plan;
use super::adapter::settings::{self, items};
use super::adapter::table::{Tool, Tools};
use super::adapter::{Launching, PlanTrust, Profile, Runtime, Setup, named, plain_launch};

pub struct Codex;

/// A tool's namespace may stand before its name, hence the leading `*`.
const TOOLS: Tools = Tools(&[
    ("Bash", Tool::Shell { own_commands: &["apply_patch"] }),
    ("apply_patch", Tool::Patch("command")),
    ("view_image", Tool::Read { path: &["path"], by_lines: false }),
    ("*spawn_agent", Tool::Launch),
    ("collaborationsend_message", Tool::OtherBy(class_of_message)),
    (
        "update_plan tool_search request_user_input collaborationwait_agent collaborationlist_agents",
        Tool::Other(Harmless),
    ),
    ("web_search webrun list_mcp_* read_mcp_*", Tool::Other(External)),
    ("*followup_task *resume_agent *send_input", Tool::Other(Delegating)),
]);

const PROFILE: Profile = Profile {
    name: "codex",
    title: "Codex",
    versions: &[[[0, 177, 0], [0, 177, 3]]],
    tools: TOOLS,
    stock_agent: "default",
    is_plugin: false,
    can_ask: false,
    rewrite_needs_allow: true,
    rules_follow_folder: true,
    effort_key: Some("model_reasoning_effort"),
    role_extension: "toml",
};

/// Codex can encrypt a task, which the gate then cannot read.
const REGISTER: &str = " If spawn_agent takes a task_name, first run: portero grant --name TASK_NAME --role";

/// A message to any other agent would steer it.
fn class_of_message(input: &Value) -> ToolClass {
    if input["target"] == "/root" { Harmless } else { ToolClass::Unknown }
}

impl Runtime for Codex {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn user_folders(&self) -> Vec<PathBuf> {
        Vec::from_iter(setup::user_folder())
    }

    fn launch(&self, payload: &Payload, input: &Value) -> Result<Launching, String> {
        let task = match (first_of(input, &["task_name"]), first_of(input, &["message"])) {
            (Some(name), _) => Task::Named(name.into()),
            (_, Some(text)) => Task::Text(text.into()),
            _ => Task::Text(
                Vec::from_iter(items(&input["items"]).iter().filter_map(|item| item["text"].as_str()))
                    .join("\n"),
            ),
        };
        let agent_type = named(first_of(input, &["agent_type"]).unwrap_or(PROFILE.stock_agent));
        Ok(Launching::Starts(plain_launch(payload, agent_type, task)))
    }

    fn launches_detached(&self) -> bool {
        true
    }

    fn origin(&self, payload: &Payload) -> Origin {
        let transcript = payload.agent_transcript_path.as_ref().or(payload.transcript_path.as_ref());
        let transcript = Path::new(transcript.map_or("", String::as_str));
        let header = settings::records(transcript).next().unwrap_or_default();
        let path = header["payload"]["source"]["subagent"]["thread_spawn"]["agent_path"].as_str();
        let turns = settings::lines(transcript)
            .filter(|line| line.contains("\"turn_context\""))
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
            .filter(|record| record["type"] == "turn_context");
        Origin {
            agent_type: named(payload.agent_type()),
            task_name: path.and_then(|path| Some(path.rsplit_once('/')?.1.into())),
            is_read_only: turns
                .last()
                .is_some_and(|turn| turn["payload"]["sandbox_policy"]["type"] == "read-only"),
            ..Origin::default()
        }
    }

    fn rule_on(&self, payload: &Payload, script: &str) -> Result<Ruling, String> {
        rules::rule_on(Path::new(payload.cwd()?), setup::user_folder(), script)
    }

    fn attach(&self, plan: &mut Plan, setup: &Setup) -> Result<(), String> {
        setup::attach(plan, setup)
    }

    fn trust(&self) -> Option<PlanTrust> {
        Some(setup::trust)
    }

    fn role_file(&self, text: &RoleText) -> String {
        let &RoleText { role, name, description, body, settings } = text;
        let description = json!(match role {
            "worker" =>
                format!("{description}{REGISTER} worker --surface 'GLOB' --check 'COMMAND' [--doc FILE]"),
            "verifier" => format!("{description}{REGISTER} verifier --check 'COMMAND' [--doc FILE]"),
            _ => description.into(),
        });
        format!(
            "name = \"{name}\"\ndescription = {description}\n{settings}developer_instructions = '''\n{body}'''\n"
        )
    }

    fn agents(&self, site: &Site) -> Vec<AgentFile> {
        let mut agents = Vec::new();
        for folder in site.folders().map(|folder| self.project_folder(folder)).chain(setup::user_folder()) {
            for file in settings::files_in(&folder.join("agents"), "toml") {
                let agent = settings::toml(&file).unwrap_or_default();
                let text = |key| agent.get(key).and_then(|value| value.as_str());
                agents.extend(
                    text("name").map(|name| AgentFile::new(name, text("sandbox_mode") != Some("read-only"))),
                );
            }
            let file = folder.join("config.toml");
            let config = settings::toml(&file).unwrap_or_default();
            let declared = config
                .get("agents")
                .and_then(|agents| agents.as_table_like())
                .into_iter()
                .flat_map(|agents| agents.iter());
            agents.extend(
                declared
                    .filter(|(_, agent)| agent.is_table_like())
                    .map(|(name, _)| AgentFile::new(name, true)),
            );
        }
        agents
    }

    fn examine(&self, site: &Site, findings: &mut Findings) -> Result<(), String> {
        setup::examine(site, findings)
    }
}
