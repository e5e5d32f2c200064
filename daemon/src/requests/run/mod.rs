//! `run`: judge the text, run it confined on a view, and land or hold what it changed.

mod baseline;
mod confines;
mod install;
mod network;
mod obstacle;
mod record;
mod screen;
mod settle;
mod start;
mod transcript;
mod verifier;

use std::io;
use std::os::fd::OwnedFd;

use portero_policy::delegation::evidence::compare;
use portero_policy::delegation::history::{self, CheckRun};
use portero_policy::{Judgement, Next, Verdict, Writes, shell};
use portero_protocol::{Caller, Command, Connection, Done, Mode, Reply};
use portero_tree::{Objection, lock};

use super::context::RequestContext;
use super::{edits, jobs, own_files, private};
use crate::changes::{GitEffects, Rules};
use crate::error::{Context, Error, Result};
use crate::exec::{Cut, JobView, as_in_workspace};
use record::{Outcome, Purpose, RunRecord};
use start::Finished;
use transcript::Transcript;

/// A request as the shim sent it.
pub struct RunRequest<'a> {
    pub caller: &'a Caller,
    pub text: String,
    /// Set for `write` and `edit`. The gate's own editor then runs, and `text` is only recorded.
    pub tool: Option<&'static str>,
    pub timeout_ms: Option<u64>,
    pub mode: Mode,
    pub stdio: [OwnedFd; 3],
    /// The caller closes its output pipes after the reply.
    pub is_relayed: bool,
}

/// The text that is judged, recorded and run.
pub fn text_of(command: Command) -> Result<String> {
    let text = match command {
        Command::Script(script) => script,
        Command::Argv(argv) if argv.is_empty() => return Err(Error::usage("no command")),
        Command::Argv(argv) => shell::join(&argv),
    };
    if text.contains('\0') && portero_policy::decode(&text).as_encoded_bytes().contains(&0) {
        return Err(Error::usage("the command holds a NUL byte, which bash cannot take"));
    }
    Ok(text)
}

pub fn run(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    client: &mut Connection,
) -> Result<Done> {
    if request.mode != Mode::Current && context.role.writes == Writes::Never {
        return Err(Error::usage("--on-baseline and --compare are for a verifier or a worker"));
    }
    let mut judgement = context.judge(&request.text);
    context.warned = std::mem::take(&mut judgement.warned);
    if let Some(mut refusal) = judgement.refusal.take() {
        if let Next::Amend(offer) = &mut refusal.next {
            install::complete_offer(context, request, &judgement.installs, offer, client);
        }
        return context.deny(None, &request.text, &refusal.into());
    }
    run_allowed(context, request, &judgement, client)
}

/// All that follows the judgement.
pub fn run_allowed(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    client: &mut Connection,
) -> Result<Done> {
    edits::settle_finished(context.gate, &context.grant)?;
    context.prepare_git(Some(client))?;
    own_files::catch_up(context);
    // After a restart or a pause the ports are taken anew, and the command is still worth running without.
    context.notes.extend(context.grant.publish().err().map(|error| error.message));
    context.notes.append(&mut lock(&context.grant.resources.untold));
    if !judgement.checks.is_empty() {
        *lock(&context.grant.resources.check_caller) = Some(request.caller.clone());
    }
    let (here, printed) = match request.mode {
        Mode::Current => (run_recorded(context, request, judgement, Purpose::Work, client)?, None),
        Mode::Baseline => (run_recorded(context, request, judgement, Purpose::Baseline, client)?, None),
        Mode::Compare => run_transcribed(context, request, judgement, None, client)?,
    };
    if here.facts.verdict == Verdict::Ran {
        private::follow_ignore_rules(context);
    }
    let mut report = here.report(context);
    if let Some(printed) = printed {
        context.notes.push("the same on the baseline:".into());
        let _ = client.send(&Reply::Notice(std::mem::take(&mut context.notes).join("\n")), &[]);
        let (there, _) = run_transcribed(context, request, judgement, Some((&here.facts, &printed)), client)?;
        let Some(compared) = there.facts.compared else { return Ok(context.done(there.exit, Some(report))) };
        context.notes.push(compared.sentence());
        report.comparison = Some(compared.comparison);
        report.output = Some(compared.output);
        report.baseline_exit_code = Some(compared.exit_codes.1);
        report.baseline_commit = there.facts.baseline_commit;
    }
    Ok(Done { confines: here.confines, ..context.done(here.exit, Some(report)) })
}

/// Runs one of the grant's checks for a proof, whose `context` lands nothing and keeps no history. Gives what it
/// wrote outside the workspace too.
pub fn run_for_proof(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    name: &'static str,
    client: &mut Connection,
) -> Result<(history::Request, Vec<String>)> {
    let judgement = context.judge(&request.text);
    if let Some(refusal) = &judgement.refusal {
        return Err(Error::failed(format!(
            "the policy no longer lets a check run (rule {}): {}",
            refusal.rule, refusal.reason
        )));
    }
    context.prepare_git(Some(client))?;
    let record = run_recorded(context, request, &judgement, Purpose::Proof(name), client)?;
    match record.reason {
        Some(reason) if record.facts.rule.is_none() => Err(Error::failed(reason)),
        _ => Ok((record.facts, record.outside)),
    }
}

/// One run of an allowed text, from its first record to its last.
fn run_recorded(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    purpose: Purpose,
    client: &mut Connection,
) -> Result<RunRecord> {
    let mut record = RunRecord::start(context, request, judgement, purpose)?;
    let outcome = transact(context, request, judgement, &mut record, client);
    record.finish(context, outcome).map(|()| record)
}

/// The same for a half of `--compare`, with the whole text's exit code and output if it ran to its end. Given the
/// `first` half, this runs on the baseline and records the comparison.
fn run_transcribed(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    first: Option<(&history::Request, &CheckRun)>,
    client: &mut Connection,
) -> Result<(RunRecord, Option<CheckRun>)> {
    let (transcript, stdio) = Transcript::start(&request.stdio).cannot("keep the output")?;
    let request = RunRequest { text: request.text.clone(), stdio, ..*request };
    let purpose = if first.is_some() { Purpose::Baseline } else { Purpose::Work };
    let mut record = RunRecord::start(context, &request, judgement, purpose)?;
    let outcome = transact(context, &request, judgement, &mut record, client);
    drop(request);
    let whole =
        record.facts.exit_code.filter(|_| outcome.is_ok() && record.facts.verdict == Verdict::Ran).map(
            |exit_code| {
                let (output, truncated) =
                    transcript.finish(|text| as_in_workspace(text, &record.tree, context.root()));
                let command = record.facts.command.clone();
                CheckRun { command, exit_code, output, truncated, ..CheckRun::default() }
            },
        );
    let checks = &context.compiled.authority().checks;
    record.facts.compared =
        first.zip(whole.as_ref()).map(|(here, whole)| compare(here, (&record.facts, whole), checks));
    record.finish(context, outcome).map(|()| (record, whole))
}

fn transact(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    record: &mut RunRecord,
    client: &mut Connection,
) -> Result<Outcome> {
    let is_verifier = context.role.writes == Writes::Copy;
    let limits = context.policy.settings().limits.clone();

    // Run the command. Only a verifier keeps what is left on the baseline, or by a command that was cut short.
    let Finished { mut session, feed, before, lent, cut, leftover } =
        start::run_confined(context, request, judgement, record, client)?;
    if let Some(cut) = cut {
        record.note_cut(context, cut);
    }
    // An editor that failed may have left half a file.
    let is_failed_edit = request.tool.is_some() && record.exit != 0;
    if is_failed_edit || !is_verifier && (record.facts.verdict != Verdict::Ran || record.facts.on_baseline) {
        return Ok(Outcome::Unrecorded);
    }

    // Read what it left, and what others changed meanwhile.
    let rules = Rules { made_dotenvs: &judgement.made_dotenvs, ..context.rules() };
    let mut found = match session.classify(&rules, limits.disk_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            record.note_cut(context, Cut::disk_limit(limits.disk_mb));
            return Ok(Outcome::Unrecorded);
        }
        other => other.cannot("read the changes")?,
    };
    // Taking a lent file back is no change of the command's.
    found.unchanged.retain(|path| !lent.contains(path));
    context.grant.workspace.poll();
    let (mut meanwhile, since) = (feed.take(), context.snapshot.time);
    if leftover.is_some() {
        feed.add(&meanwhile);
    }
    settle::outdate_output(context, record.tier, &mut *session, &found, &meanwhile)
        .cannot("mark the command's output as outdated")?;
    meanwhile.paths.extend(found.stale.iter().cloned());
    let git = GitEffects::new(&found, session.tree(), &rules);
    let (moved_ref, lost_settings) = (git.moved_ref(), git.lost_settings());
    let discards = if is_verifier || judgement.is_plain() {
        Vec::new()
    } else {
        git.discards(settle::edited_by_grant(context))
    };
    context.notes.extend(settle::announce_lost_settings(&lost_settings));
    if let (true, Some(moved)) = (is_verifier, &moved_ref) {
        // Its files may stand for a stash or a branch that the next command would not find.
        context
            .notes
            .push(format!("{} {}. Your copy is as it was before this command.", moved.path, moved.reason));
        return Ok(Outcome::Unrecorded);
    }

    // Land all of a worker's changes, or hold them all.
    let mut outcome = Outcome::Unrecorded;
    if is_verifier {
        verifier::note_edits(context, record, judgement, &found, &before);
    } else {
        record.note_changes(&found, &*session);
        let overwritten = found.overwritten.iter().map(Objection::conflict);
        let known: Vec<_> = moved_ref.into_iter().chain(discards).chain(overwritten).collect();
        if !found.changes.is_empty() || !known.is_empty() {
            let objections = settle::land(context, record, &found, session.tree(), (&known, &meanwhile))?;
            if !objections.is_empty() {
                drop(leftover);
                settle::announce_private(context, &found, session.tree());
                return settle::hold(context, record, session, found, objections).map(|()| Outcome::Recorded);
            }
            outcome = Outcome::Recorded;
        }
        settle::announce_private(context, &found, session.tree());
    }

    // Keep what stays private, and what it left running.
    settle::keep(context, &mut *session, &found, &meanwhile);
    if let Some(leftover) = leftover {
        let (view, entry) =
            (JobView { session, feed, since, earliest_edit: None, told: Vec::new() }, record.entry(context));
        record.has_leftover = !jobs::start(context, leftover, view, entry);
    }
    Ok(outcome)
}

/// Gets ready for the grant's next command, whose own attempt reports any error.
pub fn prepare_next(context: &mut RequestContext<'_>) {
    if context.grant.is_lasting() && context.prepare_git(None).is_err() {
        return;
    }
    let (gate, resources) = (context.gate, &context.grant.resources);
    if !context.grant.is_lasting() {
        resources.drop_views();
        gate.executor.prepare_spare(&resources.sandboxes);
    } else if let Ok((tier, confined)) = resources.sandboxes.strongest(&gate.executor, context.needs()) {
        confined.sandbox.prepare();
        context.view(tier, false).prepare();
    }
}
