//! `write`: gives one file a new content, or replaces text in it.
//!
//! The gate's own editor takes the place of a command, so its change is classed, decided and landed as any other.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use portero_policy::{
    Judgement, Next, READER, RelPath, Verdict, Writes, decode, general_role, shell, visible,
};
use portero_protocol::agent::Intent;
use portero_protocol::{Caller, Connection, Done, Mode};
use rustix::fs::{MemfdFlags, memfd_create};

use super::context::RequestContext;
use super::refusal::Denial;
use super::run::{self, RunRequest};
use super::tools::{Content, ReadScope, Unseen};
use crate::error::{Context, Error, Result};
use crate::words::excerpt;

/// The most that is read of the editor's complaint.
const MAX_COMPLAINT: u64 = 4096;

pub fn write(
    context: &mut RequestContext<'_>,
    caller: &Caller,
    path: &str,
    intent: &Intent,
    client: &mut Connection,
) -> Result<Done> {
    let tool = if matches!(intent, Intent::Write(_)) { "write" } else { "edit" };
    let (text, named) = (format!("{tool} {}", shell::quote(path)), decode(path));
    if matches!(named.as_encoded_bytes().last(), None | Some(b'/')) || named.as_encoded_bytes().contains(&0) {
        return Err(Error::usage(format!("`{}` is not the path of a file", excerpt(path))));
    }
    let target = match target(context, &ReadScope::of(context)?, Path::new(&named)) {
        Ok(target) => target,
        Err(denial) => return context.deny(Some(tool), &text, &denial),
    };

    let (input, mut output) = streams(&target, intent).cannot("pass on the edit")?;
    let copy = || output.try_clone().map(Into::into).cannot("pass on the edit");
    let stdio = [input.into(), copy()?, copy()?];
    let request = RunRequest {
        caller,
        text,
        tool: Some(tool),
        timeout_ms: None,
        mode: Mode::Current,
        stdio,
        is_relayed: false,
    };
    context.cwd = context.root().to_owned();
    let mut done = run::run_allowed(context, &request, &Judgement::default(), client)?;
    done.confines = None;

    let Some(report) = done.report.as_ref().filter(|report| report.verdict == Verdict::Ran) else {
        return Ok(done);
    };
    let id = &report.id;
    if done.exit != 0 {
        let mut why = String::new();
        output.rewind().and_then(|()| output.take(MAX_COMPLAINT).read_to_string(&mut why)).cannot(tool)?;
        let why = why.trim().trim_start_matches("portero: ");
        done.notes.push(format!("cannot {tool} {target}: {why}. Nothing was changed."));
    } else if context.role.writes == Writes::Copy {
        done.text = format!("{target} is written in your copy, and never lands\n");
    } else if let Some(file) = report.changes.iter().find(|change| !change.folder) {
        done.text = format!("landed {} as {id}\n", file.path);
    } else if report.private.is_empty() {
        done.text = format!("{target} is unchanged in the workspace, which has that content already\n");
    } else {
        done.text = format!("{target} is written, and is private to your grant\n");
    }
    Ok(done)
}

/// The file that `path` leads to in the grant's view. No denial depends on what the edit would match.
fn target(context: &RequestContext<'_>, scope: &ReadScope, path: &Path) -> Result<RelPath, Denial> {
    let (role, shown) = (&context.compiled.authority().role, visible(&path.to_string_lossy()));
    if context.role.writes == Writes::Never {
        let what = format!("{shown} would change, and the role {role} changes nothing");
        let next = if role == READER { general_role(&context.policy) } else { Next::AskParent };
        return Err(Denial::new("role", what, next));
    }
    let named = context.cwd.join(path);
    let content = scope.open(&named);
    if matches!(content, Err(Unseen::Secret)) {
        return Err(Denial::blocked("secret", format!("{shown} is a secret")));
    }
    let in_workspace = context.write_target(path)?;
    let in_view = scope.find(&named).ok().filter(|found| found.skill.is_none()).and_then(|found| found.file);
    let is_own_dotenv =
        in_view.as_ref().is_some_and(|file| file.private && context.policy.secrets().is_dotenv(&file.path));
    let target = in_view.map_or(in_workspace, |file| file.path);
    if let Some(objection) = context.rules().object_to_name(&target).filter(|_| !is_own_dotenv) {
        return Err(objection.into());
    }
    match content {
        Ok(Content::Filtered(_)) => {
            Err(Denial::blocked("secret", format!("{shown} holds something that you may not read")))
        }
        Err(Unseen::Outside) => {
            Err(Denial::blocked("workspace", format!("{shown} leads outside the workspace")))
        }
        _ => Ok(target),
    }
}

/// The editor's input, and a file for its output.
fn streams(target: &RelPath, intent: &Intent) -> io::Result<(File, File)> {
    let in_memory = || memfd_create("edit", MemfdFlags::CLOEXEC).map(File::from);
    let mut input = in_memory()?;
    input.write_all(&serde_json::to_vec(&(target, intent))?)?;
    input.rewind()?;
    Ok((input, in_memory()?))
}
