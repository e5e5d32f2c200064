//! The parent's decisions: approve, decline, amend, undo and close.

use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Surface, visible};
use portero_protocol::{Caller, Done, GrantSpec};

use crate::change::{self, Cleared, Node, Root, Source, Step};
use crate::clock::now_ms;
use crate::disk::Unlocked;
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::{Effects, Grant, Held, State};
use crate::words::{OUTSIDE_EFFECTS, list};
use crate::workspace::Changed;

fn paths(steps: &[Step]) -> String {
    list(steps.iter().map(|step| &step.path))
}

fn nothing_changed(error: Error) -> Error {
    Error { message: format!("{error}. Nothing was changed."), ..error }
}

fn held_by(gate: &Gate, id: &str) -> Result<Arc<Grant>> {
    let Held { grant, .. } = gate.holds.get(id)?;
    gate.grants
        .by_id(&grant)
        .ok_or_else(|| Error::failed(format!("the grant {grant} cannot be read; see the daemon's log")))
}

pub fn approve(gate: &Gate, id: &str) -> Result<Done> {
    let mut call = gate.look(held_by(gate, id)?, Vec::new())?;
    let grant = call.grant.clone();
    let _landing = grant.workspace.lock_landing();
    // Read under the lock, so that of two decisions only one counts.
    let Held { mut steps, objections, .. } = gate.holds.get(id)?;
    // A new folder that somebody has made since is no edit to overwrite.
    let root = Root::open(call.root()).cannot("open the workspace")?;
    steps.retain(|step| step.old.exists() || !step.new.is_folder() || !root.is_folder(&step.path));
    let barred = objections.iter().find(|objection| !objection.can_be_approved()).cloned();
    let protected = || {
        steps
            .iter()
            .find_map(|step| call.rules().object_to_write(&step.path).filter(|one| one.rule == "protected"))
    };
    if let Some(first) = barred.or_else(|| protected().filter(|one| !call.root().join(&one.path).is_dir())) {
        return Err(Error::refused(format!(
            "{id} cannot be approved: {} {} (rule {}). Nothing was changed. Make that change yourself if it is \
             wanted, and drop this one with `portero decline {id}`.",
            first.path, first.reason, first.rule
        )));
    }
    // A folder as an entry would cover all beneath it, so only an empty new one joins.
    let is_leaf = |at: usize| !steps.get(at + 1).is_some_and(|next| next.path.starts_with(&steps[at].path));
    let joins = |&(at, step): &(usize, &Step)| {
        let is_plain = !step.old.is_folder() && (!step.new.is_folder() || is_leaf(at));
        is_plain && !call.terms.surface.covers(&step.path) && !call.terms.outputs.covers(&step.path)
    };
    let surface =
        steps.iter().enumerate().filter(joins).map(|(_, step)| Surface::literal(&step.path)).collect();
    let more = Authority { role: call.terms.authority().role.clone(), surface, ..Authority::default() };
    let shared = Surface::new(&more.surface).map_err(Error::failed)?;
    for other in gate.grants.all().iter().filter(|other| other.id != grant.id && other.state() == State::Open)
    {
        if let Some((path, _)) =
            shared.overlap(&other.terms().surface).filter(|_| other.workspace.root == grant.workspace.root)
        {
            call.notes.push(format!(
                "{} is also in the surface of {}: both can now edit it",
                visible(&path),
                other.id
            ));
        }
    }
    let event = Event::Approved { id: id.into(), at: now_ms(), changes: change::changes(&steps) };
    let rule = objections.first().map(|first| first.rule.clone());
    let entry =
        Entry { id: Some(id.into()), rule, authority: Some(more.clone()), ..grant.entry(Kind::Approve) };
    let effects = Effects { grant: grant.id.clone(), event, steps: steps.clone(), widen: Some(more) };
    gate.land(&grant, Cleared::by_parent(&steps), Source::Blobs(&gate.holds.blobs(id)), entry, effects)
        .map_err(nothing_changed)?;
    for step in steps
        .iter()
        .filter(|step| !step.new.exists() && call.root().join(&step.path).is_dir())
        .collect::<Vec<_>>()
    {
        call.notes.push(format!("{} stays: it holds files that the command did not delete", step.path));
    }
    Ok(Done { text: format!("approved {id}: landed {}\n", paths(&steps)), ..call.done(0, None) })
}

pub fn decline(gate: &Gate, id: &str) -> Result<Done> {
    let grant = held_by(gate, id)?;
    let _landing = grant.workspace.lock_landing();
    let Held { steps, .. } = gate.holds.get(id)?;
    gate.record(Entry {
        id: Some(id.into()),
        changes: change::changes(&steps),
        ..grant.entry(Kind::Decline)
    })?;
    gate.holds.remove(id)?;
    grant.remember(Event::Declined { id: id.into(), at: now_ms() })?;
    gate.tidy(&grant)?;
    Ok(Done::text(format!("declined {id}: dropped the changes to {}\n", paths(&steps))))
}

pub fn amend(
    gate: &Gate,
    grant: Arc<Grant>,
    spec: GrantSpec,
    mut corrections: u32,
    caller: &Caller,
) -> Result<Done> {
    if !grant.is_lasting() {
        return Err(Error::usage(format!("the grant {} was closed", grant.id)));
    }
    let mut notes = Vec::new();
    let more = gate.widen_grant(&grant, spec, corrections, caller, &mut notes)?;
    let mut call = gate.look(grant.clone(), notes)?;
    // Naming a check again is also a way to say "try once more".
    if corrections == 0 && call.spent_check()?.is_some_and(|spent| more.checks.contains(&spent)) {
        corrections = 1;
    }
    let id = gate.next_request()?;
    let amended = |changes| Event::Amended { id: id.clone(), at: now_ms(), corrections, changes };
    let mut text = format!("amended {}\n", grant.id);
    let view = grant.used_view().filter(|_| !more.outputs.is_empty() || !more.surface.is_empty());
    let private =
        view.as_ref().map(|view| view.private(call.now.time)).transpose().cannot("read the private files")?;
    let (Some(view), Some(private), true) = (view, private.flatten(), call.rules().lands()) else {
        return grant.remember(amended(Vec::new())).map(|()| Done { text, ..call.done(0, None) });
    };
    let (_landing, mut unlocked) = (grant.workspace.lock_landing(), Unlocked::default());
    let steps = private.sort(&call.rules(), &mut unlocked).cannot("read the private files")?.steps;
    let judged = call.rules().judge(&steps, &private.dir, (&Changed::default(), call.now.time));
    match judged {
        Ok(cleared) if !steps.is_empty() => {
            let event = amended(change::changes(&steps));
            let effects = Effects { grant: grant.id.clone(), event, steps: steps.clone(), widen: None };
            let entry = Entry { reason: Some("private files landed".into()), ..grant.entry(Kind::Amend) };
            gate.land(&grant, cleared, Source::Tree(&private.dir), entry, effects)?;
            drop((unlocked, private));
            view.release(&steps).cannot("let go of the landed files")?;
            text += &format!("landed {}\n", paths(&steps));
        }
        other => {
            let first = other.err().and_then(|objections| objections.into_iter().next());
            call.notes.extend(first.map(|one| {
                format!("the private files stay private: {} {} (rule {})", one.path, one.reason, one.rule)
            }));
            grant.remember(amended(Vec::new()))?;
        }
    }
    Ok(Done { text, ..call.done(0, None) })
}

pub fn undo(gate: &Gate, grant: &Grant) -> Result<Done> {
    gate.settle_edits(grant, false)?;
    let _landing = grant.workspace.lock_landing();
    let landed = grant.landed()?;
    let root = Root::open(&grant.workspace.root).cannot("open the workspace")?;
    let (mut steps, mut edited) = (Vec::new(), Vec::new());
    for Step { path, old, new } in landed.steps {
        match root.node(&path).cannot(format_args!("read {path}"))? {
            now if now == old => {}
            now @ Node::Folder { .. } if new.is_folder() && !old.exists() => {
                steps.push(Step { path, old: now, new: old })
            }
            now if now != new || landed.interleaved.contains(&path) => edited.push(path),
            _ => steps.push(Step { path, old: new, new: old }),
        }
    }
    if !edited.is_empty() {
        return Err(Error::refused(format!(
            "cannot undo {}: someone else has since changed {}, and nothing overwrites a later edit. Nothing was changed.",
            grant.id,
            list(edited)
        )));
    }
    let connected =
        grant.history()?.iter().any(|event| matches!(event, Event::Request(facts) if facts.connected));
    let notes = connected.then(|| OUTSIDE_EFFECTS.into()).into_iter().collect();
    if steps.is_empty() {
        return Ok(Done { notes, ..Done::text(format!("{} has landed nothing to undo\n", grant.id)) });
    }
    let event = Event::Undone { id: gate.next_request()?, at: now_ms() };
    let effects = Effects { grant: grant.id.clone(), event, steps: Vec::new(), widen: None };
    gate.land(
        grant,
        Cleared::by_parent(&steps),
        Source::Blobs(&grant.blobs()),
        grant.entry(Kind::Undo),
        effects,
    )
    .map_err(nothing_changed)?;
    Ok(Done { notes, ..Done::text(format!("undid {}: {}\n", grant.id, paths(&steps))) })
}

pub fn close(gate: &Gate, grant: &Grant) -> Result<Done> {
    gate.settle_edits(grant, true)?;
    let landing = grant.workspace.lock_landing();
    gate.record(grant.entry(Kind::Close))?;
    let held = gate.free(grant)?;
    drop(landing);
    gate.trash.flush();
    portero_sandbox::release_memory();
    let waiting =
        (!held.is_empty()).then(|| format!("still held, until you approve or decline: {}", list(held)));
    Ok(Done { notes: waiting.into_iter().collect(), ..Done::text(format!("closed {}\n", grant.id)) })
}
