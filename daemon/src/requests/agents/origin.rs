//! What a runtime's own files say about how a subagent was launched. Neither runtime's hooks say it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use portero_protocol::agent::Agent;
use serde_json::Value;

use portero_tree::disk;

/// Far more than the file beside a transcript ever holds.
const MAX_SIDECAR: u64 = 8 << 20;

#[derive(Default)]
pub struct Origin {
    /// The id of the launching call.
    pub call: Option<String>,
    /// The name of an encrypted task.
    pub name: Option<String>,
    /// The task, as its own transcript has it.
    pub prompt: Option<String>,
    /// The work tree that the subagent has to itself.
    pub tree: Option<String>,
}

pub fn of(runtime: &str, agent: &Agent) -> Origin {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    match (runtime, &agent.transcript) {
        ("claude", Some(transcript)) => {
            let folder = Path::new(transcript).with_extension("").join("subagents");
            let read = |file: File| serde_json::from_reader(BufReader::new(file.take(MAX_SIDECAR))).ok();
            let sidecar = disk::open_regular(&folder.join(format!("agent-{}.meta.json", agent.id)));
            let sidecar: Value = sidecar.ok().and_then(read).unwrap_or_default();
            // A workflow's subagents have no launching call, and each run has a folder of its own.
            let runs =
                fs::read_dir(folder.join("workflows")).into_iter().flatten().flatten().map(|run| run.path());
            let own = |folder: PathBuf| {
                text(&first_record(folder.join(format!("agent-{}.jsonl", agent.id)))["message"]["content"])
            };
            let prompt = [folder].into_iter().chain(runs).find_map(own);
            Origin {
                call: text(&sidecar["toolUseId"]),
                tree: text(&sidecar["worktreePath"]),
                prompt,
                name: None,
            }
        }
        ("codex", Some(transcript)) => {
            let header = first_record(transcript);
            let path = header["payload"]["source"]["subagent"]["thread_spawn"]["agent_path"].as_str();
            Origin { name: path.and_then(|path| Some(path.rsplit_once('/')?.1.into())), ..Origin::default() }
        }
        _ => Origin { call: agent.launch.clone(), ..Origin::default() },
    }
}

/// Whether Codex's own sandbox lets this subagent change nothing.
pub fn is_read_only(runtime: &str, agent: &Agent) -> bool {
    let Some(transcript) = agent.transcript.as_ref().filter(|_| runtime == "codex") else { return false };
    let records = lines(transcript).filter(|line| line.contains("\"turn_context\""));
    let turns = records
        .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
        .filter(|record| record["type"] == "turn_context");
    turns.last().is_some_and(|turn| turn["payload"]["sandbox_policy"]["type"] == "read-only")
}

fn first_record(path: impl AsRef<Path>) -> Value {
    lines(path).next().and_then(|line| serde_json::from_str(&line).ok()).unwrap_or_default()
}

fn lines(path: impl AsRef<Path>) -> impl Iterator<Item = String> {
    disk::open_regular(path.as_ref())
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
}
