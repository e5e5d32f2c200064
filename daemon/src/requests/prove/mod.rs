//! `prove`: runs a worker's checks on the workspace, on its old tests, and without its code. Nothing lands.

mod rerun;
mod trial;
mod versions;

use std::time::Instant;

use portero_ledger::{Entry, Kind};
use portero_policy::Writes;
use portero_policy::delegation::history::Event;
use portero_policy::delegation::proof::{self, Proof, Runs, Verdict};
use portero_protocol::{Caller, Connection, Done};
use portero_tree::clock;
use serde_json::json;

use super::context::RequestContext;
use super::edits;
use crate::error::{Context, Error, Result};
use crate::words::list;
use trial::Trial;
use versions::Versions;

pub fn serve(context: &mut RequestContext<'_>, caller: &Caller, client: &mut Connection) -> Result<Done> {
    let id = context.grant.id;
    if !context.grant.is_lasting() {
        return Err(Error::usage(format!("the grant {id} was closed, so its checks can no longer run")));
    } else if context.role.writes != Writes::Surface {
        let role = &context.compiled.authority().role;
        return Err(Error::usage(format!(
            "{id} has the role {role}, which changes nothing; name a worker with --grant"
        )));
    }
    edits::settle_finished(context.gate, &context.grant)?;
    let proof = prove(context, caller, client, None)?;
    let data = json!({
        "grant": id,
        "verdict": proof.verdict,
        "reason": proof.reason,
        "checks": proof.checks,
        "expectations": proof.expectations,
    });
    Ok(Done {
        text: proof.to_string(),
        data,
        ..context.done(u8::from(proof.verdict != Verdict::Proved), None)
    })
}

/// Makes the proof, and puts it on the record. A check that is still running at `deadline` is stopped.
pub fn prove(
    context: &mut RequestContext<'_>,
    caller: &Caller,
    client: &mut Connection,
    deadline: Option<Instant>,
) -> Result<Proof> {
    let start = clock::now_ms();
    let feed = context.grant.workspace.subscribe();
    context.refresh()?;
    feed.take();
    let (revision, compiled) = (context.snapshot.exact_time, context.compiled.clone());
    let authority = compiled.authority();
    if authority.checks.is_empty() {
        let remedy = format!("portero amend --grant {} --check COMMAND", context.grant.id);
        return Ok(Proof::inconclusive(
            revision,
            format!("the grant has no check to run. Give it one: {remedy}"),
        ));
    }

    let mut trial = Trial::new(context, caller, deadline)?;
    let mut runs = Runs { workspace: trial.run_checks("in the workspace", client)?, ..Runs::default() };
    let mut writer = context.gate.store.content_writer();
    let (mut versions, plan) = Versions::of(context, &mut writer)?;
    if let (true, Ok(plan)) = (proof::passes(authority, &runs.workspace), &plan) {
        // In this order the worker's code is built only once.
        for (name, takes, results) in [
            ("with the old tests", &plan.old_tests, &mut runs.old_tests),
            ("without the code", &plan.without_code, &mut runs.without_code),
        ] {
            if !takes.is_empty() {
                trial.start_over(|tree| versions.write(tree, takes, context))?;
                *results = trial.run_checks(name, client)?;
            }
        }
    }
    let mut proof = Proof::new(revision, authority, &plan, &runs);

    context.grant.workspace.poll();
    let changed = if feed.take().is_empty() { Vec::new() } else { context.changed_since(revision) };
    if !changed.is_empty() {
        let paths = list(changed.iter().map(|(path, _)| path));
        proof.verdict = Verdict::Inconclusive;
        proof.reason = format!("somebody changed {paths} while the checks ran. Prove it again");
    } else if proof.verdict == Verdict::Failed {
        proof.reason.extend(private_files(context));
    }
    context.cancel.check().cannot("finish the proof")?;
    context.gate.record(Entry {
        reason: Some(proof.reason.clone()),
        duration_ms: Some(clock::now_ms().saturating_sub(start)),
        detail: [("verdict".into(), json!(proof.verdict))].into_iter().collect(),
        ..context.grant.entry(Kind::Proof)
    })?;
    context.grant.remember(&Event::Proved(proof.clone()))?;
    Ok(proof)
}

/// What the worker's own runs had and the proof's had not.
fn private_files(context: &RequestContext<'_>) -> Option<String> {
    let private = context.grant.resources.used_view()?.private(&context.snapshot).ok()??;
    let tops = list(
        private
            .tops
            .iter()
            .filter(|top| !top.name().to_string_lossy().contains("_cache") && top.name() != "__pycache__"),
    );
    let remedy = format!("portero amend --grant {} --output PATH", context.grant.id);
    (!tops.is_empty()).then(|| {
        format!(". The worker's own runs saw its private {tops}. Look at them first; if they belong in the workspace, the parent lands them with: {remedy}")
    })
}
