//! `amend`: the parent widens a grant.

use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::Authority;
use portero_policy::delegation::history::Event;
use portero_protocol::{Caller, Done, GrantSpec};
use portero_store::GrantRecord;
use portero_tree::{clock, lock};

use super::context::RequestContext;
use super::grant::{read_spec, refuse_overlap, vet};
use super::private;
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::grant::{CompiledGrant, Grant};
use crate::words::paths;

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
    let more = widen(gate, &grant, spec, corrections, caller, &mut notes)?;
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

/// Adds `spec` to the grant's authority, on the record with `corrections`. Gives what was added.
fn widen(
    gate: &Gate,
    grant: &Grant,
    mut spec: GrantSpec,
    corrections: u32,
    caller: &Caller,
    notes: &mut Vec<String>,
) -> Result<Authority> {
    let mut record = grant.compiled().record.clone();
    if !spec.authority.role.is_empty() && spec.authority.role != record.authority.role {
        return Err(Error::usage("a grant keeps its role; make a new grant for another"));
    }
    spec.authority.role.clone_from(&record.authority.role);
    let policy = gate.policy(Some(&grant.workspace.root), notes)?;
    let name = spec.name.clone();
    let more = read_spec(spec, caller, &grant.workspace.root, &policy, notes)?;
    record.authority.widen(more.clone());
    vet(gate, &policy, &record.authority, record.tier)?;
    let _admission = lock(&grant.workspace.admission);
    refuse_overlap(gate, grant, &CompiledGrant::new(GrantRecord { authority: more.clone(), ..record })?)?;
    let mut entry = Entry { authority: Some(more.clone()), ..grant.entry(Kind::Amend) };
    entry.detail.extend((corrections > 0).then(|| ("corrections".into(), corrections.into())));
    gate.record(entry)?;
    grant.update(|record| {
        record.authority.widen(more.clone());
        record.name = name.or(record.name.take());
    })?;
    Ok(more)
}
