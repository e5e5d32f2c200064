//! Claude Code's tools.

use std::path::Path;

use portero_protocol::agent::ToolClass::{self, Delegating, External, Harmless, Unknown};
use portero_protocol::text_of;
use serde_json::Value;

use crate::runtimes::adapter::intent::EditKeys;
use crate::runtimes::adapter::payload::{Payload, parsed};
use crate::runtimes::adapter::search::Flag;
use crate::runtimes::adapter::table::{Tool, Tools};

const EDIT: EditKeys =
    EditKeys { old: "old_string", new: "new_string", all: Some("replace_all"), at_once: false };

const GREP: &[(&str, Flag)] = &[
    ("glob", Flag::Globs),
    ("type", Flag::Type),
    ("output_mode", Flag::Mode),
    ("-i", Flag::IgnoreCase),
    ("-n", Flag::LineNumbers),
    ("-o", Flag::OnlyMatching),
    ("-A", Flag::After),
    ("-B", Flag::Before),
    ("-C", Flag::Context),
    ("context", Flag::Context),
    ("multiline", Flag::Multiline),
    ("offset", Flag::Skip),
    ("head_limit", Flag::Lines),
];

pub const TABLE: Tools = Tools(&[
    ("Bash Monitor", Tool::SHELL),
    ("Read", Tool::Read { path: &["file_path"], by_lines: true }),
    ("Write", Tool::Write(&["file_path"])),
    ("Edit MultiEdit", Tool::Edit(&["file_path"], &EDIT)),
    ("NotebookEdit", Tool::Edit(&["notebook_path"], &EDIT)),
    ("Grep", Tool::Search(GREP)),
    ("Glob", Tool::Glob),
    ("LSP", Tool::List(&["filePath"])),
    ("Agent Task Workflow RemoteTrigger", Tool::Launch),
    ("SubagentHandback", Tool::Report),
    ("SendMessage", Tool::OtherBy(class_of_message)),
    (
        "Skill ToolSearch WaitForMcpServers ListAgents AskUserQuestion StructuredOutput ReportFindings",
        Tool::Other(Harmless),
    ),
    (
        "TodoWrite TaskCreate TaskGet TaskList TaskUpdate BashOutput KillShell TaskOutput TaskStop",
        Tool::Other(Harmless),
    ),
    ("WebFetch WebSearch ListMcpResources* ReadMcpResource*", Tool::Other(External)),
    ("CronCreate ScheduleWakeup", Tool::Other(Delegating)),
]);

/// A message to any other agent would steer it, and may resume it.
fn class_of_message(input: &Value) -> ToolClass {
    let recipient = input["to"].as_str().or(input["recipient"].as_str());
    if matches!(recipient, Some("main" | "team-lead")) { Harmless } else { Unknown }
}

/// All the agents of a session share the folders that these files lie in, so only a call's result says whose they are.
pub fn saved_output(payload: &Payload) -> Vec<String> {
    /// No result is saved below this size.
    const LARGE: usize = 10_000;
    let results = Path::new(payload.transcript_path.as_deref().unwrap_or_default())
        .with_extension("")
        .join("tool-results");
    let response = parsed(&payload.tool_response).unwrap_or_default();
    let mut files = Vec::new();
    match (payload.tool_name.as_deref(), &response) {
        (Some("Bash"), _) => {
            files.extend(
                ["persistedOutputPath", "backgroundOutputPath"]
                    .iter()
                    .filter_map(|key| response[key].as_str())
                    .map(str::to_owned),
            );
        }
        // An MCP server wrote the rest of this text, so the file must be one of that tool's.
        (Some(tool), Value::String(text)) => {
            let start = text_of(results.join(tool.replace("__", "-") + "-"));
            let rest = text.split_once(&start).and_then(|(_, rest)| rest.split_once(".txt"));
            files.extend(
                rest.filter(|(name, _)| !name.contains('/')).map(|(name, _)| format!("{start}{name}.txt")),
            );
        }
        _ => {}
    }
    if files.is_empty() && payload.tool_response.as_ref().is_some_and(|raw| raw.get().len() > LARGE) {
        files.push(text_of(results.join(format!("{}.txt", payload.tool_use_id))));
    }
    files
}
