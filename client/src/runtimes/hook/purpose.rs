//! What a subagent's call would do, read from its input by the runtime's table of tools.

use std::path::{Component, Path, PathBuf};

use portero_protocol::agent::{Purpose, ToolClass};
use portero_protocol::{Search, text_of};
use serde_json::Value;

use super::context::Hook;
use crate::runtimes::adapter::payload::{field, malformed};
use crate::runtimes::adapter::table::{PathKeys, Tool};
use crate::runtimes::adapter::{commands, intent, search};

pub fn refused(subject: &str, rule: &str, reason: &str) -> Purpose {
    Purpose::Refused { subject: subject.into(), rule: rule.into(), reason: reason.into() }
}

pub fn of(hook: &Hook, input: &Value) -> Result<Purpose, String> {
    let (name, tool) = hook.tool()?;
    let file = |keys| file(hook, input, keys);
    let folder = |keys| Ok::<_, String>(written_path(input, keys)?.unwrap_or("."));
    Ok(match *tool {
        _ if hook.payload.tool_target_is_remote => {
            refused(name, "remote", "the gate cannot see another machine's files")
        }
        Tool::Launch => refused(name, "delegation", "only the parent starts agents"),
        Tool::Shell { own_commands } => {
            let script = field(input, "command")?;
            let runs = |own: &&&str| {
                script.contains(**own)
                    && commands::outline(script)
                        .iter()
                        .any(|command| command.words.first().is_some_and(|first| first == *own))
            };
            match own_commands.iter().find(runs) {
                // The runtime serves that command itself, but not inside the shim, so no grant could make it work.
                Some(own) => {
                    let reason = format!(
                        "the shell has no {own}; use the tool of that name, or `patch`, `sed` or a heredoc"
                    );
                    refused(name, "patch", &reason)
                }
                None => {
                    Purpose::Shell { must_start_inside: hook.profile().rules_follow_folder, classify: None }
                }
            }
        }
        Tool::Patch(key) => patch(hook, field(input, key)?)?,
        Tool::Write(keys) => Purpose::Edit {
            paths: vec![file(keys)?],
            intents: vec![input["content"].as_str().and_then(intent::write)],
        },
        Tool::Edit(keys, spelling) => {
            Purpose::Edit { paths: vec![file(keys)?], intents: vec![intent::edit(spelling, input)] }
        }
        Tool::Read { path, .. } => Purpose::Read { path: file(path)? },
        Tool::List(keys) => Purpose::List { path: locate(hook, folder(keys)?)? },
        Tool::Glob => {
            // A pattern can name a folder of its own.
            let (pattern, folder) = (Path::new(field(input, "pattern")?), Path::new(folder(&["path"])?));
            let is_literal = |part: &Component| {
                !part.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
            };
            let start: PathBuf = pattern.components().take_while(is_literal).collect();
            let leaves = start.is_absolute() || start.components().any(|part| part == Component::ParentDir);
            let root = if leaves { folder.join(start) } else { folder.into() };
            Purpose::List { path: locate(hook, &root.to_string_lossy())? }
        }
        Tool::Search(flags) => {
            let (pattern, path) = (field(input, "pattern")?.into(), Some(locate(hook, folder(&["path"])?)?));
            let more_globs =
                hook.runtime.unreadable(&hook.payload)?.iter().map(|glob| format!("!{glob}")).collect();
            search::purpose(Search { pattern, path, more_globs, ..Search::default() }, flags, input)?
        }
        Tool::Other(ToolClass::Unknown) if hook.payload.is_mcp_tool => {
            Purpose::Other { class: ToolClass::External }
        }
        Tool::Other(class) => Purpose::Other { class },
        Tool::OtherBy(class_of) => Purpose::Other { class: class_of(input) },
        Tool::Report => Purpose::Other { class: ToolClass::Harmless },
    })
}

/// The absolute path of the file that a call names.
pub fn file(hook: &Hook, input: &Value, keys: PathKeys) -> Result<String, String> {
    locate(hook, written_path(input, keys)?.ok_or_else(|| malformed("tool_input names no file"))?)
}

/// The tool would use one of its keys, so several must agree.
fn written_path(input: &Value, keys: PathKeys) -> Result<Option<&str>, String> {
    let mut paths: Vec<_> = keys
        .iter()
        .filter(|key| !input[key].is_null())
        .map(|key| field(input, key))
        .collect::<Result<_, _>>()?;
    paths.dedup();
    if paths.len() > 1 { Err(malformed("tool_input names two files")) } else { Ok(paths.pop()) }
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
        return Ok(refused(line.trim(), rule, reason));
    }
    if paths.is_empty() {
        return Err(malformed("the patch names no file"));
    }
    Ok(Purpose::Edit { paths, intents })
}

/// The absolute path that the runtime will open. A spelling that could mean two files is an error.
fn locate(hook: &Hook, written: &str) -> Result<String, String> {
    let unclear = || format!("the path {written:?} is ambiguous; write it as a plain absolute path");
    let named = hook.runtime.path_of(written).ok_or_else(unclear)?;
    let name = named.to_string_lossy();
    if name.trim() != name || name.contains(['\0', '\u{feff}']) || name.starts_with("file://") {
        return Err(unclear());
    }
    let joined = Path::new(hook.payload.cwd()?).join(&named);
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
