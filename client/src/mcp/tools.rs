//! The tools, and the request that each call stands for. `tools.json` is what the model reads about them.

use portero_protocol::agent::{Intent, Replacement};
use portero_protocol::{Access, Caller, Command, Envelope, Mode, Request, Run, Search, Tool, text_of};
use rmcp::model::JsonObject;
use serde::Deserialize;

use super::grant::Grant;
use super::own;
use crate::failure::Failure;
use crate::shim;

pub fn list() -> Vec<rmcp::model::Tool> {
    serde_json::from_str(include_str!("tools.json")).expect("tools.json lists tools")
}

/// An unknown argument is refused, since ignoring it would answer another question. Any optional one may be null.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    Run { command: String, timeout: Option<f64> },
    Read { path: String, offset: Option<usize>, limit: Option<usize> },
    Grep(Grep),
    Glob { pattern: String },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String, replace_all: Option<bool> },
    Revert { paths: Option<Vec<String>>, path: Option<String> },
    Handoff { text: Option<String> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Grep {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    ignore_case: Option<bool>,
    fixed: Option<bool>,
    files: Option<bool>,
    context: Option<usize>,
}

impl From<Grep> for Search {
    fn from(grep: Grep) -> Self {
        let plain = Self { pattern: grep.pattern, path: grep.path, glob: grep.glob, ..Self::default() };
        Self {
            ignore_case: grep.ignore_case.unwrap_or(plain.ignore_case),
            fixed: grep.fixed.unwrap_or(plain.fixed),
            files: grep.files.unwrap_or(plain.files),
            context: grep.context.unwrap_or(plain.context),
            ..plain
        }
    }
}

pub fn envelope(tool: &str, arguments: JsonObject, grant: &Grant) -> Result<Envelope, Failure> {
    let wrong = |why: &str| Failure::usage(format!("wrong arguments for `{tool}`: {why}"));
    let call = JsonObject::from_iter([(tool.to_owned(), arguments.into())]);
    let call = serde_json::from_value(call.into()).map_err(|error| wrong(&error.to_string()))?;
    let (token, access) = (Some(grant.token.clone()), Access::Token(grant.token.clone()));
    let request = match call {
        Call::Run { command, timeout } => {
            return run(command, timeout.map(shim::to_milliseconds).transpose().map_err(wrong)?, grant);
        }
        Call::Read { path, offset, limit } => {
            Request::Tool { grant: access, tool: Tool::Read { path, offset, limit } }
        }
        Call::Grep(grep) => Request::Tool { grant: access, tool: Tool::Grep(grep.into()) },
        Call::Glob { pattern } => Request::Tool { grant: access, tool: Tool::Glob { pattern } },
        Call::Write { path, content } => {
            Request::Write { grant: access, path, intent: Intent::Write(content) }
        }
        Call::Edit { old, .. } if old.is_empty() => {
            return Err(wrong("`old` is empty; `write` makes a new file"));
        }
        Call::Edit { path, old, new, replace_all } => {
            let replacement = Replacement { old, new, all: replace_all.unwrap_or_default() };
            Request::Write { grant: access, path, intent: Intent::Replace(vec![replacement]) }
        }
        Call::Revert { paths, path } => match Vec::from_iter(paths.into_iter().flatten().chain(path)) {
            paths if paths.is_empty() => {
                return Err(wrong("give `paths`, or one `path`; `.` is all of your changes"));
            }
            paths => Request::Revert { grant: token, paths },
        },
        Call::Handoff { text } => {
            Request::Handoff { grant: token, text: text.filter(|text| !text.is_empty()) }
        }
    };
    Ok(Envelope::new(grant.caller.clone(), request))
}

/// A command, or the request of a lone `portero` command that is the subagent's own.
fn run(command: String, timeout_ms: Option<u64>, grant: &Grant) -> Result<Envelope, Failure> {
    let own = shim::own_command(&command, &grant.token)
        .map(|(dir, words)| (grant.caller.folder().join(dir), words))
        .filter(|(dir, _)| dir.is_dir());
    let Some((dir, words)) = own else {
        let (access, command) = (Access::Token(grant.token.clone()), Command::Script(command));
        let run = Run { grant: access, command, timeout_ms, mode: Mode::Current, relayed: false };
        return Ok(Envelope::new(grant.caller.clone(), Request::Run(run)));
    };
    let request = match own::request(words)? {
        Request::Run(run) => Request::Run(Run { timeout_ms, ..run }),
        other => other,
    };
    Ok(Envelope::new(Caller { cwd: text_of(dir), ..grant.caller.clone() }, request))
}
