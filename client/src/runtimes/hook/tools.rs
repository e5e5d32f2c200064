//! What each of the runtimes' tools would do.

use std::path::{Component, Path, PathBuf};

use portero_policy::shell;
use portero_protocol::agent::{Launch, Purpose, Task};
use portero_protocol::{Search, text_of};
use serde_json::Value;

use super::payload::{field, malformed};
use super::{Hook, intent};
use crate::runtimes::Runtime;
use crate::runtimes::settings::items;

pub fn is_shell(tool: &str) -> bool {
    matches!(tool, "Bash" | "Monitor" | "bash")
}

pub fn launches(tool: &str) -> bool {
    matches!(tool, "Agent" | "Task" | "task" | "subagent" | "subagent_run") || tool.ends_with("spawn_agent")
}

fn patches(tool: &str) -> bool {
    matches!(tool, "apply_patch" | "patch")
}

pub fn edits(tool: &str) -> bool {
    patches(tool)
        || matches!(tool, "Write" | "Edit" | "MultiEdit" | "NotebookEdit" | "write" | "edit" | "multiedit")
}

/// The parent's launch. `None` if it resumes a subagent, which keeps its grant.
pub fn launch(hook: &Hook) -> Result<Option<Launch>, String> {
    let input = hook.payload.input()?;
    let first =
        |names: &[&str]| names.iter().find_map(|&name| input[name].as_str().filter(|text| !text.is_empty()));
    if first(&["task_id", "resume"]).is_some() {
        return Ok(None);
    }
    let task = match (first(&["task_name"]), first(&["prompt", "message", "task"])) {
        (Some(name), _) if hook.runtime == Runtime::Codex => Task::Named(name.into()),
        (_, Some(text)) => Task::Text(text.into()),
        _ => Task::Text(
            Vec::from_iter(items(&input["items"]).iter().filter_map(|item| item["text"].as_str())).join("\n"),
        ),
    };
    let stock_agent = match hook.runtime {
        Runtime::Claude => "general-purpose",
        Runtime::Codex => "default",
        Runtime::Opencode | Runtime::Pi => "",
    };
    Ok(Some(Launch {
        call: hook.payload.tool_use_id.clone(),
        agent_type: first(&["subagent_type", "agent_type", "agent"]).unwrap_or(stock_agent).into(),
        task,
        concurrent: input["isolation"] != "worktree" && input["in_turn"] != true,
    }))
}

/// What a subagent's call would do.
pub fn purpose(hook: &Hook, tool: &str, input: &Value) -> Result<Purpose, String> {
    let refused = |rule: &str, reason: &str| Purpose::Refused {
        subject: tool.into(),
        rule: rule.into(),
        reason: reason.into(),
    };
    let file = || {
        let name = match (hook.runtime, tool) {
            (_, "NotebookEdit") => "notebook_path",
            (Runtime::Claude, _) => "file_path",
            (Runtime::Opencode, _) => "filePath",
            (Runtime::Codex | Runtime::Pi, _) => "path",
        };
        locate(hook, field(input, name)?)
    };
    let folder = || if input["path"].is_null() { Ok(".") } else { field(input, "path") };

    Ok(match tool {
        _ if hook.payload.tool_target_is_remote => {
            refused("remote", "the gate cannot see another machine's files")
        }
        _ if launches(tool) => refused("delegation", "only the parent starts agents"),
        _ if is_shell(tool)
            && hook.runtime == Runtime::Codex
            && runs_apply_patch(field(input, "command")?) =>
        {
            let reason =
                "the shell has no apply_patch; use the tool of that name, or `patch`, `sed` or a heredoc";
            refused("patch", reason)
        }
        _ if is_shell(tool) => Purpose::Shell {},
        _ if patches(tool) => {
            let name = if hook.runtime == Runtime::Codex { "command" } else { "patchText" };
            patch(hook, field(input, name)?)?
        }
        _ if edits(tool) => {
            Purpose::Edit { paths: vec![file()?], intents: vec![intent::of(hook.runtime, tool, input)] }
        }
        "Read" | "read" | "view_image" => Purpose::Read { path: file()? },
        "ls" | "list" => Purpose::List { path: locate(hook, folder()?)? },
        "Glob" | "glob" | "find" => {
            // A pattern can name a folder of its own.
            let pattern = Path::new(field(input, "pattern")?);
            let is_literal = |part: &Component| {
                !part.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
            };
            let start: PathBuf = pattern.components().take_while(is_literal).collect();
            let leaves = start.is_absolute() || start.components().any(|part| part == Component::ParentDir);
            let root = if leaves { Path::new(folder()?).join(start) } else { folder()?.into() };
            Purpose::List { path: locate(hook, &root.to_string_lossy())? }
        }
        "Grep" | "grep" => Purpose::Search {
            search: Search {
                pattern: field(input, "pattern")?.into(),
                path: Some(locate(hook, folder()?)?),
                ignore_case: input["ignoreCase"] == true,
                fixed: input["literal"] == true,
                files: false,
                context: input["context"].as_u64().unwrap_or(0) as usize,
                glob: input["glob"].as_str().or(input["include"].as_str()).map(str::to_owned),
            },
            can_exclude: hook.runtime == Runtime::Claude,
        },
        _ => Purpose::Other {},
    })
}

/// Codex serves that command itself, but not inside the shim, so no grant could make it work.
fn runs_apply_patch(script: &str) -> bool {
    const NAME: &str = "apply_patch";
    let commands = script.contains(NAME).then(|| shell::simple_commands(script)).flatten();
    commands.into_iter().flatten().any(|words| words.first().is_some_and(|name| name == NAME))
}

/// Any line that the runtime could take for a header counts as one.
fn patch(hook: &Hook, text: &str) -> Result<Purpose, String> {
    let (mut paths, mut intents) = (Vec::new(), Vec::new());
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let Some((header, path)) = line.trim().strip_prefix("*** ").and_then(|rest| rest.split_once(':'))
        else {
            continue;
        };
        let (rule, reason) = match header {
            "Add File" | "Update File" => {
                paths.push(locate(hook, path.trim())?);
                intents.push(intent::of_patched_file(text, header == "Add File", lines.clone()));
                continue;
            }
            "Delete File" | "Move to" => (
                "deletion",
                "a patch may not delete or move a file; use `rm`, `mv` or `portero revert` in the shell",
            ),
            _ if !line.starts_with('*') => continue,
            _ => ("patch", "the gate does not know this header"),
        };
        return Ok(Purpose::Refused {
            subject: line.trim().into(),
            rule: rule.into(),
            reason: reason.into(),
        });
    }
    if paths.is_empty() {
        return Err(malformed("the patch names no file"));
    }
    Ok(Purpose::Edit { paths, intents })
}

/// The absolute path that the runtime will open. A spelling that could mean two files is an error.
fn locate(hook: &Hook, written: &str) -> Result<String, String> {
    let unclear = || format!("the path {written:?} is ambiguous; write it as a plain absolute path");
    let mut name = written.to_owned();
    if hook.runtime == Runtime::Pi {
        let is_space =
            |c| matches!(c, '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}');
        name = written.strip_prefix('@').unwrap_or(written).replace(is_space, " ");
    }
    if name.trim() != name || name.contains(['\0', '\u{feff}']) || name.starts_with("file://") {
        return Err(unclear());
    }
    let joined = match (Path::new(&name).strip_prefix("~"), hook.runtime) {
        (Ok(rest), Runtime::Claude | Runtime::Pi) => std::env::home_dir().ok_or_else(unclear)?.join(rest),
        (Ok(_), _) => return Err(unclear()),
        (Err(_), _) => Path::new(hook.cwd()?).join(&name),
    };
    let mut path = PathBuf::new();
    for part in joined.components() {
        match part {
            // Some tools fold `link/..` away, and others leave it to the kernel.
            Component::ParentDir if path.is_symlink() => return Err(unclear()),
            Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
    }
    Ok(text_of(path))
}
