//! Claude Code's agents: their definitions, their launches, and the files that tie a subagent to its launch.

use std::fs;
use std::path::{Path, PathBuf};

use portero_protocol::agent::{AgentType, Launch, Origin, Task};
use serde_json::Value;

use super::{process, sources};
use crate::runtimes::adapter::agent_files::{AgentFile, FrontMatter};
use crate::runtimes::adapter::paths::Site;
use crate::runtimes::adapter::payload::{Payload, first_of};
use crate::runtimes::adapter::{Launching, plain_launch, settings};

pub const STOCK: &str = "general-purpose";
const REMOTE: &str = "would run on another machine";

pub fn defined(site: &Site) -> Vec<AgentFile> {
    let projects = site.folders().map(PathBuf::from).chain(sources::main_tree(site));
    let folders = projects.map(|folder| folder.join(".claude")).chain(sources::user_folder());
    let heads = folders.flat_map(|folder| FrontMatter::all_in(&folder.join("agents")));
    given_as_option().into_iter().chain(heads.map(|head| read(&head))).collect()
}

/// The agents of `--agents`, which outrank those in files.
fn given_as_option() -> Vec<AgentFile> {
    let texts = process::arguments().into_iter().flat_map(|arguments| arguments.values("--agents"));
    let agents = texts.flat_map(serde_json::from_str::<serde_json::Map<_, _>>).flatten();
    agents
        .map(|(name, agent)| isolated(&name, true, agent["isolation"].as_str().unwrap_or_default()))
        .collect()
}

fn read(head: &FrontMatter) -> AgentFile {
    let edits = head.has_any(&["Write", "Edit", "MultiEdit", "NotebookEdit"], ["tools", "disallowedTools"]);
    isolated(&head.name(), edits, &head.text("isolation").unwrap_or_default())
}

fn isolated(name: &str, edits: bool, isolation: &str) -> AgentFile {
    AgentFile {
        has_own_tree: isolation == "worktree",
        ungated: (isolation == "remote").then(|| REMOTE.into()),
        ..AgentFile::new(name, edits)
    }
}

/// The definition of a plugin's agent, which is named `PLUGIN:AGENT`. Of several versions, a remote one counts.
fn of_plugin(site: &Site, name: &str) -> Option<AgentFile> {
    let ((plugin, _), (_, agent)) = name.split_once(':').zip(name.rsplit_once(':'))?;
    let entries =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let markets = sources::user_folder().into_iter().flat_map(|user| entries(user.join("plugins/cache")));
    let given = process::arguments().into_iter().flat_map(|arguments| arguments.values("--plugin-dir"));
    let versions = markets
        .flat_map(|market| entries(market.join(plugin)))
        .chain(given.map(|folder| site.start.join(folder)));
    let heads = versions.flat_map(|version| FrontMatter::all_in(&version.join("agents")));
    let agents = heads
        .filter(|head| is_same(&head.name(), agent))
        .map(|head| AgentFile { name: name.into(), ..read(&head) });
    agents.max_by_key(|agent| (agent.ungated.is_some(), agent.has_own_tree))
}

/// Claude Code takes these for one name.
fn is_same(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
    letters(one) == letters(other)
}

/// `defined_as` is the name in the agent's definition.
pub fn agent_type(name: &str, defined_as: &str) -> AgentType {
    let is_stock = [STOCK, "claude", "fork"].iter().any(|stock| is_same(defined_as, stock));
    let canonical = if is_stock { Some(STOCK) } else { defined_as.rsplit(':').next() };
    AgentType { name: name.into(), canonical: canonical.map(str::to_owned) }
}

pub fn launch(payload: &Payload, input: &Value) -> Result<Launching, String> {
    let ungated = |agent_type: &str, reason: &str| Launching::Ungated {
        agent_type: agent_type.into(),
        reason: reason.into(),
    };
    let site = sources::site_of(payload)?;
    match payload.tool()? {
        "RemoteTrigger" if !matches!(input["action"].as_str(), Some("list" | "get")) => {
            return Ok(ungated("A scheduled agent", REMOTE));
        }
        "Workflow" if starts_remote_agent(&site, input) => {
            return Ok(ungated("An agent of this workflow", REMOTE));
        }
        "RemoteTrigger" | "Workflow" => return Ok(Launching::Nothing),
        _ => {}
    }
    let name = first_of(input, &["subagent_type"]).unwrap_or(STOCK);
    let mut agents = defined(&site);
    let found = agents
        .iter()
        .position(|agent| agent.name == name)
        .or_else(|| agents.iter().position(|agent| is_same(&agent.name, name)));
    let definition = found.map(|at| agents.swap_remove(at)).or_else(|| of_plugin(&site, name));
    let has_own_tree = match (first_of(input, &["isolation"]), &definition) {
        (Some("worktree"), _) => true,
        (Some("remote"), _) => return Ok(ungated(name, REMOTE)),
        (Some(other), _) => return Ok(ungated(name, &format!("would run under the isolation {other:?}"))),
        (None, Some(AgentFile { ungated: Some(reason), .. })) => return Ok(ungated(name, reason)),
        (None, definition) => definition.as_ref().is_some_and(|agent| agent.has_own_tree),
    };
    if first_of(input, &["resume"]).is_some() {
        return Ok(Launching::Nothing);
    }
    let agent_type = agent_type(name, definition.as_ref().map_or(name, |agent| &agent.name));
    let task = Task::Text(first_of(input, &["prompt"]).unwrap_or_default().into());
    Ok(Launching::Starts(Launch {
        concurrent: !has_own_tree,
        has_own_tree,
        may_stand_alone: first_of(input, &["name"]).is_some(),
        ..plain_launch(payload, agent_type, task)
    }))
}

/// A workflow is a script, so this can only go by its words.
fn starts_remote_agent(site: &Site, input: &Value) -> bool {
    let file =
        first_of(input, &["scriptPath"]).and_then(|path| fs::read_to_string(site.start.join(path)).ok());
    let script = file.as_deref().or(input["script"].as_str()).unwrap_or_default();
    let is_quoted =
        |word: &str| ['"', '\'', '`'].iter().any(|quote| script.contains(&format!("{quote}{word}{quote}")));
    script.contains("isolation") && is_quoted("remote")
        || defined(site).iter().any(|agent| agent.ungated.is_some() && is_quoted(&agent.name))
}

/// No hook says how a subagent was launched. A file beside its transcript does, or a teammate's command line.
pub fn origin(payload: &Payload) -> Origin {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let id = payload.agent_id.as_deref().unwrap_or_default();
    let folder = Path::new(payload.transcript_path.as_deref().unwrap_or_default())
        .with_extension("")
        .join("subagents");
    let sidecar = settings::json(&folder.join(format!("agent-{id}.meta.json"))).unwrap_or_default();
    // A workflow's subagents have no launching call, and each run has a folder of its own.
    let runs = fs::read_dir(folder.join("workflows")).into_iter().flatten().flatten().map(|run| run.path());
    let prompt_in = |folder: PathBuf| {
        text(&settings::records(&folder.join(format!("agent-{id}.jsonl"))).next()?["message"]["content"])
    };
    let launched_as = process::arguments().and_then(|arguments| arguments.value("--agent-id"));
    let name = match &payload.agent_type {
        // In its events, such a teammate has the name that the model gave it in place of its type.
        _ if sidecar["taskKind"] == "in_process_teammate" => {
            sidecar["customAgentType"].as_str().unwrap_or(STOCK)
        }
        None if launched_as.is_some() => STOCK,
        _ => payload.agent_type(),
    };
    Origin {
        agent_type: agent_type(name, name),
        call: text(&sidecar["toolUseId"]),
        launched_as: launched_as.map(str::to_owned),
        tree: text(&sidecar["worktreePath"]),
        prompt: [folder].into_iter().chain(runs).find_map(prompt_in),
        ..Origin::default()
    }
}
