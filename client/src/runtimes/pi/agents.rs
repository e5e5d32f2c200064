//! The agents of Pi's launchers, and their launches.

use std::path::PathBuf;

use portero_protocol::agent::{AgentType, Launch, Task};
use serde_json::Value;

use crate::runtimes::adapter::agent_files::{AgentFile, FrontMatter};
use crate::runtimes::adapter::paths::Site;
use crate::runtimes::adapter::payload::{Payload, first_of};
use crate::runtimes::adapter::{Launching, plain_launch};

const OTHER_PROGRAM: &str = "would run as another program";
const OTHER_MACHINE: &str = "would run on another machine";

/// What `pi-subagents` ships: each alias with its agent, and the agents that start another program.
const ALIASES: [(&str, &str); 5] = [
    ("coder", "worker"),
    ("develop", "worker"),
    ("developer", "worker"),
    ("implementer", "worker"),
    ("advisor", "oracle"),
];
const OTHER_PROGRAMS: [&str; 3] = ["claude-code", "codex-exec", "cursor-agent"];

pub fn defined(site: &Site, homes: Vec<PathBuf>) -> Vec<AgentFile> {
    let own = site.folders().flat_map(|folder| [folder.join(".pi/agents"), folder.join(".agents")]);
    let heads = own
        .chain(homes.iter().map(|home| home.join("agents")))
        .flat_map(|folder| FrontMatter::all_in(&folder));
    let read = |head: FrontMatter| {
        let is_foreign =
            head.words("runner").is_some_and(|words| words.iter().any(|word| word.starts_with("external-")));
        let is_remote = head.text("machine").is_some_and(|machine| machine != "false");
        AgentFile {
            aliases: head.words("aliases").unwrap_or_default().into_iter().map(str::to_owned).collect(),
            ungated: is_foreign
                .then_some(OTHER_PROGRAM)
                .or(is_remote.then_some(OTHER_MACHINE))
                .map(str::to_owned),
            ..AgentFile::new(&head.name(), head.has_any(&["edit", "write"], ["tools", "excludeTools"]))
        }
    };
    heads.filter(|head| !head.path.iter().any(|name| name == "skills")).map(read).collect()
}

/// An agent's own name outranks another's alias.
fn find<'a>(name: &str, agents: &'a [AgentFile]) -> Option<&'a AgentFile> {
    let by_alias = || agents.iter().find(|agent| agent.aliases.iter().any(|alias| alias == name));
    agents.iter().find(|agent| agent.name == name).or_else(by_alias)
}

pub fn agent_type(name: &str, agents: &[AgentFile]) -> AgentType {
    let shipped = || ALIASES.iter().find(|(alias, _)| *alias == name).map(|(_, agent)| *agent);
    // A package's agent is named `PACKAGE.AGENT`.
    let canonical =
        find(name, agents).map(|agent| &agent.name[..]).or_else(shipped).or(name.rsplit('.').next());
    AgentType { name: name.into(), canonical: canonical.map(str::to_owned) }
}

/// `input` is one task of the launcher's call, with the options that apply to it.
pub fn launch(payload: &Payload, input: &Value, site: &Site, homes: Vec<PathBuf>) -> Launching {
    let (name, agents) = (first_of(input, &["agent"]).unwrap_or_default(), defined(site, homes));
    let ungated = match find(name, &agents) {
        _ if first_of(input, &["machine"]).is_some() => Some(OTHER_MACHINE),
        Some(agent) => agent.ungated.as_deref(),
        None => OTHER_PROGRAMS.contains(&name.trim_end_matches("-writer")).then_some(OTHER_PROGRAM),
    };
    if let Some(reason) = ungated {
        return Launching::Ungated { agent_type: name.into(), reason: reason.into() };
    }
    let has_own_tree = input["worktree"] == true || input["isolation"] == "worktree";
    let task = Task::Text(first_of(input, &["task"]).unwrap_or_default().into());
    Launching::Starts(Launch {
        concurrent: !has_own_tree && input["in_turn"] != true,
        has_own_tree,
        ..plain_launch(payload, agent_type(name, &agents), task)
    })
}
