//! Drafts and checks a grant's handoff from its history, and proves a worker's `completed` if that is quick.

mod cited;

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use portero_policy::HandoffKind;
use portero_policy::delegation::doc;
use portero_policy::delegation::handoff::{self, Facts, Finding, Severity};
use portero_policy::delegation::proof::{self, Proof, State};
use portero_protocol::{Caller, Connection, Done};
use portero_tree::disk;
use serde_json::json;

use super::context::RequestContext;
use super::{edits, prove, story};
use crate::error::{Context, Error, Result};
use cited::Cited;

/// A proof makes three runs, and the first has none of the worker's build caches.
const PROOF_FACTOR: u32 = 4;

pub struct Request<'a> {
    /// `None` asks for the draft.
    pub text: Option<&'a str>,
    pub caller: &'a Caller,
    /// How long the caller can wait for a proof.
    pub patience: Option<Duration>,
}

/// A check's answer has `proof` among its data, if there is anything to say of one.
pub fn serve(
    context: &mut RequestContext<'_>,
    request: &Request<'_>,
    client: &mut Connection,
) -> Result<Done> {
    if !context.grant.is_lasting() {
        return Err(Error::usage(format!(
            "the grant {} was closed, and its history with it",
            context.grant.id
        )));
    }
    let answered = answer(context, request, client);
    if let Some(text) = request.text {
        let (is_supported, findings) = match &answered {
            Ok(done) => (done.exit == 0, done.text.clone()),
            Err(error) => (false, format!("It was not checked: {error}")),
        };
        // Where no form is owed, passing the check says nothing.
        let is_telling = !is_supported || context.role.handoff != HandoffKind::None;
        story::keep_handoff(
            context.gate,
            &context.grant,
            text,
            is_telling.then_some((is_supported, &findings)),
        );
    }
    answered
}

fn answer(context: &mut RequestContext<'_>, request: &Request<'_>, client: &mut Connection) -> Result<Done> {
    let id = context.grant.id;
    edits::settle_finished(context.gate, &context.grant)?;
    let limit = Duration::from_secs(context.policy.settings().limits.prove_seconds);
    let is_completed = request.text.is_none_or(handoff::claims_completed);
    let answer = |facts: &Facts, may_prove: bool| {
        let proof = match if is_completed { proof::state(facts) } else { State::Nothing } {
            State::Due { check_ms, connects: false }
                if may_prove && Duration::from_millis(check_ms) < limit =>
            {
                return None;
            }
            State::Due { .. } => {
                Some(Err(format!("To see whether its tests test the change: portero prove --grant {id}\n")))
            }
            State::Current(proof) => Some(Ok(proof)),
            State::Nothing => None,
        };
        Some(
            request
                .text
                .map_or_else(|| Done::text(handoff::draft(facts)), |text| checked(facts, text, proof)),
        )
    };
    let mut done = with_facts(context, |facts| answer(facts, true))?;
    if done.is_none() {
        let longest = limit
            .saturating_mul(PROOF_FACTOR)
            .min(request.patience.unwrap_or(Duration::from_secs(u32::MAX.into())));
        let proved = prove::prove(context, request.caller, client, Some(Instant::now() + longest));
        context.notes.extend(proved.err().map(|error| format!("the handoff was not proved: {error}")));
        done = with_facts(context, |facts| answer(facts, false))?;
    }
    Ok(Done { notes: std::mem::take(&mut context.notes), ..done.unwrap_or_default() })
}

/// `proof` is the proof of the workspace as it is, or else the way to get one.
fn checked(facts: &Facts, text: &str, proof: Option<Result<Proof, String>>) -> Done {
    let findings = handoff::check(facts, text);
    let is_supported = findings.iter().all(|finding| finding.severity != Severity::Error);
    let mut lines: Vec<_> = findings.iter().map(Finding::to_string).collect();
    let verb = if is_supported { "supports" } else { "does not support" };
    lines.push(format!("The record of {} {verb} this handoff.\n", facts.grant));
    let mut data = json!({ "grant": facts.grant, "supported": is_supported, "findings": findings });
    let told = match &proof {
        Some(Ok(proof)) if proof.verdict == proof::Verdict::Inconclusive => {
            format!("{proof}To try again, with no time limit: portero prove --grant {}\n", facts.grant)
        }
        Some(Ok(proof)) => proof.to_string(),
        Some(Err(command)) => command.clone(),
        None => String::new(),
    };
    if let Some(proof) = proof {
        data["proof"] = json!({ "verdict": proof.ok().map(|proof| proof.verdict), "text": told });
    }
    Done { exit: u8::from(!is_supported), data, ..Done::text(lines.join("\n") + &told) }
}

fn with_facts<T>(context: &RequestContext, ask: impl FnOnce(&Facts) -> T) -> Result<T> {
    let (grant, authority) = (&context.grant, context.compiled.authority());
    let mut specs = authority.specs.clone();
    if let Some(path) =
        authority.doc.as_ref().filter(|_| specs.is_empty() && context.role.handoff == HandoffKind::Verifier)
    {
        // The real document, which no probe can have edited.
        let text = disk::read_small(&context.root().join(path))
            .map(|text| String::from_utf8_lossy(&text).into_owned());
        specs = doc::specs(
            &text.ok_or_else(|| Error::failed(format!("cannot read the feature document {path}")))?,
        );
    }
    let others_last = context
        .gate
        .store
        .last_operation_beside(&context.compiled.record)
        .cannot("read the operation log")?;
    let differing = grant.edits()?;
    let cited = Cited::new(context)?;
    // Each question about one history asks for the same revision.
    let changed = OnceCell::new();
    Ok(ask(&Facts {
        grant: &grant.id.to_string(),
        kind: context.role.handoff,
        authority,
        history: &grant.history()?,
        specs: &specs,
        others_last_edit: others_last.map(|(other, at)| (other.to_string(), at)),
        changed_since: &|revision| changed.get_or_init(|| context.changed_since(revision)).clone(),
        corrections: context.policy.settings().limits.corrections,
        is_test_file: &|path| context.policy.is_test_file(path),
        is_restored: &|path| !differing.contains_key(path),
        lines_of: &|path| cited.lines_of(path),
    }))
}
