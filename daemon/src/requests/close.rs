//! The ends of a grant: `close`, expiry, and the pause while its subagent is stopped.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use portero_ledger::{Entry, Kind};
use portero_protocol::Done;
use portero_store::GrantState;
use portero_tree::clock;

use super::context::RequestContext;
use super::{edits, private};
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::list;

const HOUR_MS: u64 = 3_600_000;

pub fn close(gate: &Gate, grant: &Arc<Grant>) -> Result<Done> {
    let mut notes = end(gate, grant, None)?;
    gate.scratch.flush();
    // The disk may have had no room for the record until now.
    gate.store.send_outbox_or_warn();
    gate.store.release_memory();
    portero_sandbox::release_memory();
    let holds = gate.store.hold_ids().cannot("list the held changes")?;
    let held = list(holds.iter().filter(|(_, holder)| *holder == grant.id).map(|(id, _)| id));
    notes.extend((!held.is_empty()).then(|| format!("still held, until you approve or decline: {held}")));
    Ok(Done { notes, ..Done::text(format!("closed {}\n", grant.id)) })
}

/// Closes the grant, unless it is closed. Gives notes for the parent.
pub fn end(gate: &Gate, grant: &Arc<Grant>, reason: Option<String>) -> Result<Vec<String>> {
    if !grant.is_lasting() {
        return Ok(Vec::new());
    }
    let mut notes: Vec<_> =
        edits::settle_all(gate, grant).err().map(|error| error.message).into_iter().collect();
    if grant.resources.keeps_anything()
        && let Ok(mut context) = RequestContext::for_parent(gate, grant.clone(), Vec::new())
    {
        private::follow_ignore_rules(&mut context);
        notes.append(&mut context.notes);
    }
    if grant.resources.has_lost_view.load(Ordering::Relaxed) {
        notes.push(format!(
            "the private changes of {} were lost earlier, when the daemon stopped or its disk was full",
            grant.id
        ));
    }
    gate.grants.close(grant, &gate.with_policy(Entry { reason, ..grant.entry(Kind::Close) }))?;
    Ok(notes)
}

/// Its subagent has stopped: its surface is free for others, and it runs nothing until it is reopened.
pub fn suspend(gate: &Gate, grant: &Grant) -> Result<()> {
    if grant.state() == GrantState::Open {
        edits::settle_all(gate, grant)?;
        grant.update(|record| record.state = GrantState::Ended)?;
        grant.resources.release_processes("its grant ended");
    }
    Ok(())
}

/// Closes the grants that have been idle for longer than their policy allows.
pub fn expire_idle(gate: &Gate) {
    let hours_ago = |hours: u64| clock::now_ms().saturating_sub(hours.saturating_mul(HOUR_MS));
    for grant in gate.grants.all().iter().filter(|grant| grant.is_idle_since(hours_ago(1))) {
        let Ok(policy) = gate.policy(Some(&grant.workspace.root), &mut Vec::new()) else { continue };
        let hours = policy.settings().limits.idle_hours;
        if hours > 0
            && grant.is_idle_since(hours_ago(hours))
            && let Err(error) = end(gate, grant, Some(format!("idle for {hours} hours")))
        {
            tracing::warn!("cannot expire {}: {error}", grant.id);
        }
    }
}
