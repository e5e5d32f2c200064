//! `diff`: what a grant has landed, or what one request landed or would land.

use std::sync::Arc;

use portero_policy::{RelPath, SecretName};
use portero_protocol::{Caller, DiffForm, Done};
use portero_store::RequestId;
use portero_tree::{PathChange, Root};

use super::context::RequestContext;
use super::{edits, target, undo};
use crate::changes::diff::{self, FileDiff, Sources};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::bounded;

/// The size of [`DiffForm::Excerpt`].
const EXCERPT_BYTES: usize = 48 << 10;

pub fn diff(
    gate: &Gate,
    wanted: Option<&str>,
    request: Option<&str>,
    form: DiffForm,
    caller: &Caller,
) -> Result<Done> {
    if let Some(id) = request.into_iter().chain(wanted).find_map(RequestId::parse) {
        let (grant, changes) = match gate.store.hold(id).cannot("read the held changes")? {
            Some(hold) => (hold.grant, hold.changes),
            None => {
                undo::find(gate, &id.to_string()).map(|operation| (operation.grant, operation.changes))?
            }
        };
        return Ok(Done::text(show(gate, &*gate.grants.stored(grant)?, &changes, None, form)?));
    }
    let (grants, mut done) = (target::shown(gate, request.or(wanted), caller)?, Done::default());
    for grant in &grants {
        match of_grant(gate, grant, form) {
            Ok(text) if form == DiffForm::Stat && grants.len() > 1 && !text.is_empty() => {
                done.text += &format!("{}\n{text}", grant.id);
            }
            Ok(text) => done.text += &text,
            // One grant's trouble does not hide the others.
            Err(error) if grants.len() > 1 => {
                done.exit = error.kind.exit_code();
                done.notes.push(format!("{}: {error}", grant.id));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(done)
}

fn of_grant(gate: &Gate, grant: &Arc<Grant>, form: DiffForm) -> Result<String> {
    edits::settle_finished(gate, grant)?;
    let Some(view) = grant.resources.used_view().filter(|view| !view.edits().is_empty()) else {
        return show(gate, grant, &Vec::from_iter(grant.edits()?.into_values().flatten()), None, form);
    };
    let context = RequestContext::for_parent(gate, grant.clone(), Vec::new())?;
    let private = view.private(&context.snapshot).cannot("read the copy")?;
    let copy =
        private.as_ref().map(|private| Root::open(&private.dir)).transpose().cannot("read the copy")?;
    show(gate, grant, &view.edits(), copy.as_ref(), form)
}

/// Works from the store alone if the workspace is gone.
fn show(
    gate: &Gate,
    grant: &Grant,
    changes: &[PathChange],
    copy: Option<&Root>,
    form: DiffForm,
) -> Result<String> {
    let policy = gate.policy(Some(&grant.workspace.root), &mut Vec::new())?;
    let snapshot = grant.workspace.refresh(&policy, &grant.compiled().git).ok();
    let trees = snapshot.iter().map(|snapshot| &snapshot.root).chain(copy).collect();
    let is_secret = |path: &RelPath| match (&snapshot, policy.secret_name(path)) {
        (_, SecretName::Yes) | (None, SecretName::ByContent) => true,
        (snapshot, _) => snapshot.as_ref().is_some_and(|snapshot| snapshot.secrets.hides(path)),
    };
    let redactor = snapshot.as_ref().map(|snapshot| snapshot.secrets.redactor.clone()).unwrap_or_default();
    let redactor = (form == DiffForm::Excerpt).then_some(&redactor);
    let sources = Sources { store: &gate.store, trees, is_secret: &is_secret, redactor };
    let files = diff::files(changes, &sources);
    Ok(match form {
        DiffForm::Whole => files.map(|file| file.text).collect(),
        DiffForm::Stat => diff::stat(files),
        DiffForm::Excerpt => excerpt(files),
    })
}

/// No one file may take all the room.
fn excerpt(files: impl Iterator<Item = FileDiff>) -> String {
    let mut text = String::new();
    for file in files {
        if text.len() >= EXCERPT_BYTES {
            return text + "(further files are left out: `portero diff` shows all)\n";
        }
        text += &bounded(&file.text, EXCERPT_BYTES / 3);
    }
    text
}
