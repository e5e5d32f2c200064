//! A subagent's calls that name its own files: those in its `/tmp`, and those that its view keeps.

use std::path::{Component, Path};

use portero_policy::{RelPath, Writes, visible};
use portero_protocol::agent::Decision;
use portero_protocol::text_of;

use crate::error::Result;
use crate::requests::context::RequestContext;
use crate::requests::own_files::{self, TemporaryDirs};
use crate::requests::refusal::Denial;
use crate::requests::tools::{Content, ReadScope, Unseen};

/// What a call wants with a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Read,
    Write,
    List,
}

/// `None` unless the path may mean another file to the subagent than to its runtime.
fn scope_for(context: &RequestContext<'_>, path: &Path) -> Result<Option<ReadScope>> {
    let resources = &context.grant.resources;
    let may_differ = match path.starts_with(context.root()) {
        true => resources.keeps_anything() || !resources.sandboxes.jobs.all().is_empty(),
        false => is_temporary(context, path),
    };
    let is_plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    (may_differ && is_plain).then(|| ReadScope::of(context)).transpose()
}

/// Through a link, a path in `/tmp` can be another name of the workspace, or a skill.
fn is_temporary(context: &RequestContext<'_>, path: &Path) -> bool {
    TemporaryDirs::of(context).locate(path).is_some()
        && !portero_tree::resolve(path).path.starts_with(context.root())
        && context.may_read(path).is_err()
}

/// Whether a search of `path` would find something else than the runtime's own does.
pub fn differs_beneath(context: &RequestContext<'_>, path: &Path) -> Result<bool> {
    let Some(scope) = scope_for(context, path)? else { return Ok(false) };
    let Some(inside) = RelPath::within(context.root(), path) else { return Ok(scope.find(path).is_ok()) };
    let edits = context.grant.resources.used_view().map(|view| view.edits()).unwrap_or_default();
    Ok(scope.keeps(&inside) || edits.iter().any(|change| change.path.starts_with(&inside)))
}

/// `None` if the path is not the subagent's own.
pub fn decide(
    context: &RequestContext<'_>,
    path: &Path,
    want: Want,
) -> Result<Option<Result<Decision, Denial>>> {
    let Some(scope) = scope_for(context, path)? else { return Ok(None) };
    let inside = RelPath::within(context.root(), path);
    let found = scope.find(path);
    let is_own = match (&inside, &found) {
        (Some(inside), _) if scope.keeps(inside) => want != Want::Write || may_write(context, inside),
        (_, Ok(found)) if want != Want::Write => scope.is_own(found) || inside.is_none(),
        _ => inside.is_none() && want == Want::Write && context.role.writes != Writes::Never,
    };
    if !is_own {
        return Ok(None);
    }
    let shown = visible(&path.to_string_lossy());
    let refuse = |rule, why: &str| Ok(Some(Err(Denial::blocked(rule, format!("{shown} {why}")))));
    let content = match found {
        Ok(found) => match &found.file {
            Some(file) if want != Want::List => {
                scope.content(found.skill.as_deref(), &found.folder, file).map(Some)
            }
            _ => {
                return refuse(
                    "private",
                    "is private to your grant, so this tool would show something else; use the shell",
                );
            }
        },
        Err(unseen) => Err(unseen),
    };
    let file = match content {
        Ok(Some(Content::Whole(file))) => Some(file),
        Ok(_) | Err(Unseen::Secret) => {
            return Ok(Some(Err(Denial::blocked("secret", format!("{shown} is a secret")))));
        }
        Err(_) if want == Want::Write => None,
        Err(_) => return refuse("private", "is not there in your view, or leads out of it"),
    };
    match own_files::copy_out(context, path, file) {
        Ok(copy) => {
            if want == Want::Write {
                own_files::expect_writes(context, path);
            }
            Ok(Some(Ok(Decision::Redirect { path: text_of(copy) })))
        }
        Err(error) => refuse("private", &format!("cannot be handed to this tool: {error}")),
    }
}

/// A verifier's edits of its copy are evidence, and so are made by commands alone.
fn may_write(context: &RequestContext<'_>, path: &RelPath) -> bool {
    let edits = context.grant.resources.used_view().map(|view| view.edits()).unwrap_or_default();
    context.role.writes != Writes::Never && !edits.iter().any(|change| path.starts_with(&change.path))
}
