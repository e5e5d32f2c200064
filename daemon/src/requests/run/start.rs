//! Runs the command on the strongest tier that works, and notes how it ended.

use std::sync::atomic::Ordering;
use std::time::Duration;

use portero_policy::delegation::history::CheckRun;
use portero_policy::{Judgement, RelPath, Tier, Verdict};
use portero_protocol::{Connection, Mode};
use portero_store::GrantState;
use portero_tree::PathChange;

use super::record::RunRecord;
use super::{RunRequest, baseline, confines, network, obstacle, screen};
use crate::error::{Context, Result};
use crate::exec::{Cut, Ended, Launch, Leftover, Loan, MOST_JOBS, editor};
use crate::requests::context::RequestContext;
use crate::requests::jobs;
use crate::view::Session;
use crate::words::{excerpt, list};
use crate::workspace::Feed;

pub struct Finished {
    /// Has to end before the session does.
    pub leftover: Option<Leftover>,
    pub session: Box<dyn Session>,
    /// What others have changed since before the view was made.
    pub feed: Feed,
    /// How a verifier's copy differed from the workspace before the command.
    pub before: Vec<PathChange>,
    /// The secret files that the policy lent it.
    pub lent: Vec<RelPath>,
    pub cut: Option<Cut>,
}

pub fn run_confined(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    record: &mut RunRecord,
    client: &mut Connection,
) -> Result<Finished> {
    let loan = Loan::of(&judgement.lends, &context.policy, context.root(), request.caller);
    let feed = context.grant.workspace.subscribe();
    // Each failure to mount lowers the tier, so this ends.
    let (mut session, before, mut ended) = loop {
        if let Some(ran) = attempt(context, request, judgement, &loan, record, client)? {
            break ran;
        }
    };
    record.tree = session.tree().to_owned();
    let leftover = ended.leftover.take();
    record.has_leftover = leftover.is_some();
    note_losses(context, &mut *session, record.facts.on_baseline);
    if ended.exit.stragglers && ended.cut.is_none() {
        let why = why_no_job(context, request);
        context.notes.extend(
            why.map(|why| format!("processes left in the background were ended with the command: {why}")),
        );
    }
    let cut = note_end(context, record, judgement, &loan, ended);
    Ok(Finished { leftover, session, feed, before, lent: loan.files, cut })
}

/// Why what the command leaves in the background cannot live on, if it cannot.
fn why_no_job(context: &RequestContext<'_>, request: &RunRequest<'_>) -> Option<String> {
    let why = if !context.grant.is_lasting() {
        "its grant lasts for one command. Use `portero grant`, or start a server and its client in one command"
    } else if request.mode != Mode::Current {
        "a run on the baseline, or beside it, leaves no job"
    } else if context.grant.resources.sandboxes.jobs.count_running() >= MOST_JOBS {
        return Some(format!("the grant has {MOST_JOBS} jobs, which is the limit; `kill` one first"));
    } else {
        return None;
    };
    Some(why.into())
}

type Ran = (Box<dyn Session>, Vec<PathChange>, Ended);

/// `None` if the tier turned out not to work, and nothing has run.
fn attempt(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    judgement: &Judgement,
    loan: &Loan,
    record: &mut RunRecord,
    client: &mut Connection,
) -> Result<Option<Ran>> {
    let (gate, grant) = (context.gate, context.grant.clone());
    let sandboxes = &grant.resources.sandboxes;
    let (tier, confined) = sandboxes.strongest(&gate.executor, context.needs())?;
    context.notes.extend(sandboxes.announce(gate.executor.tier(context.needs())));
    record.tier = tier;
    if tier == Tier::Landlock {
        grant.resources.published.give_way();
        network::prepare_caches(context, judgement, &confined.sandbox)
            .cannot("make the private package caches")?;
    }
    let view = context.view(tier, record.facts.on_baseline);
    context.stock_view(&*view, client)?;
    let seconds = context.policy.settings().limits.timeout_seconds;
    let longest = Duration::from_secs(if seconds == 0 { u32::MAX.into() } else { seconds });
    let entry = record.entry(context);
    let interruption = || match grant.state() {
        GrantState::Closed | GrantState::Ended => Some("its grant was ended"),
        GrantState::Open | GrantState::Once => {
            context.cancel.is_stopping().then_some("the daemon was stopped")
        }
    };
    let screened = screen::on_host(context, &confined, client)?;
    let launch = Launch {
        needs: context.needs(),
        tier,
        confined: &confined,
        exe: &gate.executor.exe,
        caller: request.caller,
        cwd: &context.cwd,
        text: &request.text,
        helper: request.tool.map(|_| editor::COMMAND),
        judgement: Some(judgement),
        loan,
        screened: &screened,
        stdio: &request.stdio,
        timeout: request.timeout_ms.map_or(longest, |asked| Duration::from_millis(asked).min(longest)),
        is_live: record.is_on_workspace(),
        may_leave_job: why_no_job(context, request).is_none(),
        is_relayed: request.is_relayed,
        network: &sandboxes.network,
        reach: network::access(context, &entry),
        upkeep: &|| jobs::collect(context),
        interruption: &interruption,
    };
    if record.facts.on_baseline {
        let Some(commit) = baseline::prepare(context, view.clone(), &launch, client)? else {
            return Ok(None);
        };
        record.facts.baseline_commit = Some(commit);
    }
    let secrets = &context.snapshot.secrets;
    let secrets = if loan.files.is_empty() { secrets.clone() } else { secrets.without(&loan.files) };
    let mut session = view.clone().open(&context.snapshot, &secrets).cannot("make the view")?;
    let before = view.edits();
    let Some(ended) = launch.run(&mut *session, client)? else { return Ok(None) };
    record.confines = ended.has_failed().then(|| confines::of(&confined.sandbox, &ended.checks));
    Ok(Some((session, before, ended)))
}

pub fn note_losses(context: &mut RequestContext<'_>, session: &mut dyn Session, on_baseline: bool) {
    let losses = session.take_losses();
    if !losses.dropped.is_empty() {
        let dropped = list(losses.dropped);
        context.notes.push(format!(
            "your private {dropped} went with an earlier command that changed it and did not land"
        ));
    }
    if context.grant.resources.has_lost_view.swap(false, Ordering::Relaxed) {
        context
            .notes
            .push("the daemon was restarted or its disk was full, and this grant's earlier private changes are gone".into());
    }
    if !losses.outdated.is_empty() && !on_baseline {
        let outdated = list(losses.outdated);
        context
            .notes
            .push(format!("the workspace has changed {outdated}, so it wins over your private version"));
    }
}

/// Gives why the command was cut short, if it was.
fn note_end(
    context: &mut RequestContext<'_>,
    record: &mut RunRecord,
    judgement: &Judgement,
    loan: &Loan,
    ended: Ended,
) -> Option<Cut> {
    record.facts.connected = ended.traffic.as_ref().is_some_and(|traffic| traffic.connected);
    let has_failed = ended.has_failed();
    let mut notes = network::notes(context, record, judgement, ended.traffic, ended.exit.code);
    // A focused run is plainly something else, but an added variable or another directory is easily overlooked.
    let is_overlooked =
        |run: &&CheckRun| !run.exact && run.exit_code == 0 && run.check.ends_with(&run.command);
    notes.extend(ended.checks.iter().find(is_overlooked).map(|run| {
        format!(
            "this run does not count as the check `{}`, which counts only as written, with nothing added",
            excerpt(&run.check)
        )
    }));
    if has_failed && !judgement.is_plain() {
        notes.extend(note_stand_ins(context, judgement, loan));
    }
    if !ended.outside.is_empty() {
        let outside = list(ended.outside.iter().map(|path| portero_policy::visible(path)));
        notes.push(format!(
            "written outside the workspace, so only your grant sees it and it never lands: {outside}"
        ));
    }
    context.notes.append(&mut notes);
    context.remains.extend(ended.remains);
    record.exit = ended.exit.code as u8;
    record.facts.verdict = Verdict::Ran;
    record.facts.exit_code = Some(ended.exit.code);
    record.facts.checks = ended.checks;
    record.outside = ended.outside;
    obstacle::note(context, record, loan, ended.withheld);
    ended.cut
}

/// Tells a failing command that it may have loaded placeholders.
fn note_stand_ins(context: &RequestContext<'_>, judgement: &Judgement, loan: &Loan) -> Option<String> {
    let view = context.grant.resources.used_view();
    let is_replaced = |path: &RelPath| {
        loan.files.contains(path)
            || judgement.made_dotenvs.contains(path)
            || view.as_ref().is_some_and(|view| view.keeps(path))
    };
    let stand_ins = context.snapshot.secrets.stand_ins().iter();
    let mut paths =
        stand_ins.filter(|(path, one)| one.is_dotenv && !is_replaced(path)).map(|(path, _)| path).peekable();
    paths.peek()?;
    Some(format!(
        "programs get a stand-in for {}, with placeholders for its secrets. If that is why this failed, copy its \
         example to that name and set test values there, which stays private. For the real values, the user must lend \
         the file with [[lend]] in the policy.",
        list(paths)
    ))
}
