//! `amend`: the parent widens a grant.

use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, READER};
use portero_protocol::{Caller, Done, GrantSpec};
use portero_store::{GrantRecord, GrantState};
use portero_tree::{clock, lock};

use super::context::RequestContext;
use super::grant::{read_spec, refuse_overlap, vet, vet_spec};
use super::{private, story};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::grant::{CompiledGrant, Grant};
use crate::words::paths;

pub fn amend(
    gate: &Gate,
    grant: Arc<Grant>,
    spec: GrantSpec,
    corrections: u32,
    caller: &Caller,
) -> Result<Done> {
    if !grant.is_lasting() {
        return Err(Error::usage(format!("the grant {} was closed", grant.id)));
    }
    let (mut notes, name) = (Vec::new(), spec.name.clone());
    let more = read_amendment(gate, &grant, spec, caller, &mut notes)?;
    {
        let _admission = lock(&grant.workspace.admission);
        let record = GrantRecord { authority: more.clone(), ..grant.compiled().record.clone() };
        refuse_overlap(gate, &grant, &CompiledGrant::new(record)?)?;
        let mut entry = grant.entry(Kind::Amend);
        entry.detail.extend((corrections > 0).then(|| ("corrections".into(), corrections.into())));
        let ports = grant.reserve_ports(&more)?;
        widen(gate, &grant, &more, name, entry)?;
        grant.serve_ports(ports)?;
    }
    follow_up(gate, grant, &more, corrections, notes)
}

/// Notes in the history that `more` was added, and lands the private files that it lets land.
pub fn follow_up(
    gate: &Gate,
    grant: Arc<Grant>,
    more: &Authority,
    mut corrections: u32,
    notes: Vec<String>,
) -> Result<Done> {
    let mut context = RequestContext::for_parent(gate, grant.clone(), notes)?;
    // Naming a check again is also a way to say "try once more".
    if corrections == 0 && context.spent_check()?.is_some_and(|spent| more.checks.contains(&spent)) {
        corrections = 1;
    }
    let id = gate.next_request()?;
    let amended =
        |_, changes| Event::Amended { id: id.to_string(), at: clock::now_ms(), corrections, changes };
    let may_land_more = !more.outputs.is_empty() || !more.surface.is_empty();
    let landed = if may_land_more { private::land(&mut context, || Ok(id), amended) } else { Ok(Vec::new()) };
    let mut text = format!("amended {}\n", grant.id);
    match landed {
        Ok(changes) if !changes.is_empty() => text += &format!("landed {} as {id}\n", paths(&changes)),
        other => {
            grant.remember(&amended(id, Vec::new()))?;
            let not_landed = |error: Error| {
                format!("{} is amended, but its private files did not land: {error}", grant.id)
            };
            other.map_err(|error| Error { kind: error.kind, message: not_landed(error) })?;
        }
    }
    Ok(Done { text, ..context.done(0, None) })
}

fn read_amendment(
    gate: &Gate,
    grant: &Grant,
    mut spec: GrantSpec,
    caller: &Caller,
    notes: &mut Vec<String>,
) -> Result<Authority> {
    let (compiled, root) = (grant.compiled(), &grant.workspace.root);
    let policy = gate.policy(Some(root), notes)?;
    if spec.authority.role.is_empty() {
        spec.authority.role.clone_from(&compiled.authority().role);
    }
    if spec.authority.role == compiled.authority().role {
        return Ok(read_spec(spec, caller, root, &policy, notes)?.authority);
    }
    vet_spec(gate, spec, caller, (root, &policy), GrantState::Open, notes)
}

/// Adds `more` to the grant's authority, on the record as `entry`.
pub fn widen(gate: &Gate, grant: &Grant, more: &Authority, name: Option<String>, entry: Entry) -> Result<()> {
    let mut record = grant.compiled().record.clone();
    let changes_role = !more.role.is_empty() && more.role != record.authority.role;
    if changes_role && (record.authority.role != READER || !grant.operations_in_effect()?.is_empty()) {
        return Err(Error::usage(
            "a grant keeps its role, unless it is a reader that has changed nothing; make a new grant for another",
        ));
    }
    record.authority.widen(more.clone());
    vet(gate, &*gate.policy(Some(&grant.workspace.root), &mut Vec::new())?, &record.authority)?;
    story::learn_secrets(gate, grant);
    gate.record(Entry { authority: Some(more.clone()), ..entry })?;
    grant.update(|record| {
        record.authority.widen(more.clone());
        record.name = name.or(record.name.take());
    })
}
