//! What is known about one run, as the ledger, the grant's history and the caller get it.

use std::path::PathBuf;

use portero_ledger::{Entry, Kind, redact};
use portero_policy::delegation::history::{self, CheckRun, Event};
use portero_policy::{Judgement, Tier, Verdict};
use portero_protocol::{Confines, Report, exit, text_of};
use portero_store::RequestId;
use portero_tree::{ChangeSet, clock, summaries};
use serde_json::json;

use super::RunRequest;
use crate::error::{Error, Result};
use crate::exec::Cut;
use crate::requests::context::RequestContext;
use crate::view::Session;
use crate::words;

/// A loop can run a check any number of times.
const RECORDED_CHECKS: usize = 32;

pub struct RunRecord {
    pub id: RequestId,
    pub facts: history::Request,
    /// `None` for the shell.
    tool: Option<&'static str>,
    /// Which of a proof's runs this is, if any.
    proof: Option<&'static str>,
    pub tier: Tier,
    /// Where its view had its files.
    pub tree: PathBuf,
    pub reason: Option<String>,
    /// What the command wrote outside the workspace.
    pub outside: Vec<String>,
    /// What a failed landing could not take back.
    pub aftermath: Vec<String>,
    /// Set if the command failed by itself.
    pub confines: Option<Confines>,
    /// The command left processes in the background, and they are no job yet.
    pub has_leftover: bool,
    /// What the shim exits with.
    pub exit: u8,
}

#[must_use]
pub enum Outcome {
    /// A landing or a hold has committed the result to the ledger and the history.
    Recorded,
    Unrecorded,
}

/// What a run is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Work,
    Baseline,
    /// One of a proof's runs, by its name.
    Proof(&'static str),
}

impl RunRecord {
    /// Writes the `start` record.
    pub fn start(
        context: &RequestContext<'_>,
        request: &RunRequest<'_>,
        judgement: &Judgement,
        purpose: Purpose,
    ) -> Result<Self> {
        let (id, facts) = context.begin(&request.text)?;
        let parts = judgement.commands.iter().map(|command| redact(&command.text).into()).collect();
        let record = Self {
            id,
            facts: history::Request {
                revision: Some(context.snapshot.exact_time),
                path: request.caller.variable("PATH").filter(|_| !judgement.checks.is_empty()).map(text_of),
                parts,
                own_exit: judgement.own_exit,
                edits_beside_checks: !judgement.only_checks_edit,
                on_baseline: matches!(purpose, Purpose::Baseline),
                ..facts
            },
            proof: if let Purpose::Proof(name) = purpose { Some(name) } else { None },
            tree: PathBuf::new(),
            tool: request.tool,
            tier: context.tier(),
            reason: None,
            outside: Vec::new(),
            aftermath: Vec::new(),
            confines: None,
            has_leftover: false,
            exit: exit::FAILED,
        };
        let start = Entry { event: Kind::Start, verdict: None, ..record.entry(context) };
        context
            .gate
            .record(start)
            .map_err(|error| Error::failed(format!("{error}. Nothing runs unrecorded.")))?;
        Ok(record)
    }

    /// If not, it runs on another version of the files, which has to stay as it is.
    pub fn is_on_workspace(&self) -> bool {
        !self.facts.on_baseline && self.proof.is_none()
    }

    pub fn report(&self, context: &RequestContext<'_>) -> Report {
        Report {
            tier: Some(self.tier),
            reason: self.reason.clone(),
            outside: self.outside.clone(),
            ..context.report(&self.facts)
        }
    }

    pub fn entry(&self, context: &RequestContext<'_>) -> Entry {
        let mut entry = context.entry(&self.report(context), self.tool);
        entry.duration_ms = Some(clock::now_ms().saturating_sub(self.facts.at));
        entry.detail.extend(self.facts.on_baseline.then(|| ("on_baseline".into(), true.into())));
        entry
            .detail
            .extend(self.facts.baseline_commit.clone().map(|commit| ("baseline".into(), commit.into())));
        entry.detail.extend(self.proof.map(|name| ("proof".into(), name.into())));
        entry.detail.extend(
            (!self.outside.is_empty()).then(|| ("outside".into(), words::list(&self.outside).into())),
        );
        let ran = |CheckRun { check, command, exit_code, exact, after_edits, .. }: &CheckRun| json!({ "step": check, "command": command, "exit_code": exit_code, "exact": exact, "after_edits": after_edits });
        let checks = Vec::from_iter(self.facts.checks.iter().take(RECORDED_CHECKS).map(ran));
        entry.detail.extend((!checks.is_empty()).then(|| ("checks".into(), checks.into())));
        entry
    }

    pub fn note_changes(&mut self, found: &ChangeSet, session: &dyn Session) {
        self.facts.changes = summaries(&found.changes);
        self.facts.private = found.private.iter().cloned().collect();
        self.facts.generated = found.generated.iter().cloned().collect();
        if self.facts.checks.iter().all(|check| check.after_edits) {
            return;
        }
        // The text could have edited after a check. The files' times tell whether it did.
        let files = found.changes.iter().filter(|change| !change.new.is_dir());
        let newest = files.map(|change| session.written_at(&change.path)).max();
        self.facts.checks.iter_mut().for_each(|check| check.after_edits |= newest < check.started_at);
    }

    /// Says why the command was cut short.
    pub fn note_cut(&mut self, context: &mut RequestContext<'_>, cut: Cut) {
        let (verdict, rule, exit) = match cut {
            Cut::Timeout(_) => (Verdict::Timeout, "timeout", exit::TIMEOUT),
            Cut::Limit(_) => (Verdict::Error, "limit", exit::FAILED),
            Cut::Interrupted(_) => (Verdict::Error, "interrupted", exit::FAILED),
            // A command may end cleanly on a signal, but exit 0 would say that its changes landed.
            Cut::Signal(number) if self.exit == 0 => (Verdict::Error, "interrupted", 128 | number as u8),
            Cut::Signal(_) => (Verdict::Error, "interrupted", self.exit),
        };
        self.facts.exit_code = matches!(cut, Cut::Signal(_)).then_some(exit.into());
        let why = match cut {
            Cut::Timeout(after) => format!("it timed out after {} s", after.as_secs_f64()),
            Cut::Signal(_) => "its caller got a signal".into(),
            Cut::Limit(why) => why,
            Cut::Interrupted(why) => why,
        };
        context.notes.push(format!("stopped {}: {why} (rule {rule}). Nothing landed.", self.id));
        self.exit = exit;
        self.facts.verdict = verdict;
        self.facts.rule = Some(rule.into());
        self.reason = Some(why);
    }

    /// Writes the result, unless a commit has.
    pub fn finish(&mut self, context: &mut RequestContext<'_>, outcome: Result<Outcome>) -> Result<()> {
        if self.has_leftover {
            context.notes.push(
                "processes left in the background were ended, because the command's changes were not kept"
                    .into(),
            );
        }
        match outcome {
            Ok(Outcome::Recorded) => return Ok(()),
            Ok(Outcome::Unrecorded) => {}
            Err(error) => {
                let left = if self.aftermath.is_empty() {
                    "nothing was changed;".into()
                } else {
                    words::aftermath(&self.aftermath)
                };
                context.notes.push(format!(
                    "error {}: {error}\n{left} if it stays so, return status: blocked.",
                    self.id
                ));
                self.exit = error.kind.exit_code();
                self.facts.verdict = Verdict::Error;
                self.facts.changes.clear();
                self.reason = Some(error.message);
            }
        }
        let recorded = context
            .gate
            .record(self.entry(context))
            .and_then(|()| context.grant.remember(&Event::Request(self.facts.clone())));
        // The notes may be all that tells the caller what became of the command.
        recorded.map_err(|error| {
            Error::failed(context.notes.drain(..).chain([error.message]).collect::<Vec<_>>().join("\n"))
        })
    }
}
