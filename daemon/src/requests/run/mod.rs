//! One command's transaction: judge the text, run it confined on a view, land or hold what it changed.

mod baseline;
mod cells;
mod checks;
mod launch;
mod lend;
mod settle;
mod wait;

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::history::{self, Event};
use portero_policy::{Judgement, Tier, Verdict, Writes, shell};
use portero_protocol::{Caller, Command, Connection, Done, Mode, Reply, Report, exit};

use crate::call::Call;
use crate::clock;
use crate::error::{Context, Error, Result};
use crate::words::list;
pub use baseline::Ready;
pub use cells::{Cells, SpareCell};
use launch::{Ended, Launch};
use lend::Loan;

/// A request as the shim sent it.
pub struct Order<'a> {
    pub caller: &'a Caller,
    pub text: String,
    pub timeout_ms: Option<u64>,
    pub mode: Mode,
    pub stdio: [OwnedFd; 3],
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

pub fn serve(call: &mut Call<'_>, order: &Order<'_>, client: &mut Connection) -> Result<Done> {
    if order.mode != Mode::Current && call.role.writes != Writes::Copy {
        return Err(Error::usage("--on-baseline and --compare are for a verifier"));
    }
    let mut judgement = call.judge(&order.text);
    if let Some(refusal) = judgement.refusal.take() {
        return call.deny(None, &order.text, &refusal.into());
    }
    call.gate.settle_edits(&call.grant, false)?;
    let (exit, mut report, here) = transact(call, order, &judgement, order.mode == Mode::Baseline, client)?;
    if order.mode == Mode::Compare && here.verdict == Verdict::Ran {
        call.notes.push("the same on the baseline:".into());
        let _ = client.send(&Reply::Notice(std::mem::take(&mut call.notes).join("\n")), &[]);
        let (their_exit, _, there) = transact(call, order, &judgement, true, client)?;
        let Some((word, sentence)) = baseline::compare(&here, &there) else {
            return Ok(call.done(their_exit, Some(report)));
        };
        (report.comparison, report.baseline_exit_code) = (Some(word.into()), baseline::outcome(&there));
        call.notes.push(sentence);
    }
    Ok(call.done(exit, Some(report)))
}

/// One run of an allowed text, from its first record to its last.
struct Run<'r, 'g> {
    call: &'r mut Call<'g>,
    judgement: &'r Judgement,
    facts: history::Request,
    tier: Tier,
    reason: Option<String>,
    /// What the shim exits with.
    exit: u8,
    /// A landing has written the result to the ledger and the history.
    is_recorded: bool,
}

fn transact(
    call: &mut Call<'_>,
    order: &Order<'_>,
    judgement: &Judgement,
    on_baseline: bool,
    client: &mut Connection,
) -> Result<(u8, Report, history::Request)> {
    let parts =
        judgement.commands.iter().map(|command| portero_ledger::redact(&command.text).into()).collect();
    let facts =
        history::Request { parts, own_exit: judgement.own_exit, on_baseline, ..call.begin(&order.text)? };
    let tier = call.tier().0;
    let mut run = Run { call, judgement, facts, tier, reason: None, exit: exit::FAILED, is_recorded: false };
    let start = Entry { event: Kind::Start, verdict: None, ..run.entry() };
    run.call
        .gate
        .record(start)
        .map_err(|error| Error::failed(format!("{error}. Nothing runs unrecorded.")))?;
    if let Err(error) = run.execute(order, client) {
        (run.facts.verdict, run.exit) = (Verdict::Error, error.kind.exit_code());
        run.facts.changes.clear();
        run.call.notes.push(format!(
            "error {}: {error}\nnothing was changed; if it stays so, return status: blocked.",
            run.facts.id
        ));
        run.reason = Some(error.message);
    }
    if !run.is_recorded {
        run.call.gate.record(run.entry())?;
        run.call.grant.remember(Event::Request(run.facts.clone()))?;
    }
    Ok((run.exit, run.report(), run.facts))
}

impl Run<'_, '_> {
    fn report(&self) -> Report {
        Report { tier: Some(self.tier), reason: self.reason.clone(), ..self.call.report(&self.facts) }
    }

    fn entry(&self) -> Entry {
        let mut entry = self.call.entry(&self.report(), None);
        entry.duration_ms = Some(clock::now_ms().saturating_sub(self.facts.at));
        if self.facts.on_baseline {
            entry.detail.insert("on_baseline".into(), true.into());
        }
        entry
    }

    fn execute(&mut self, order: &Order<'_>, client: &mut Connection) -> Result<()> {
        // Each failure to mount lowers the tier, so this ends.
        while !self.attempt(order, client)? {}
        Ok(())
    }

    /// Returns false if the tier turned out not to work, and nothing has run.
    fn attempt(&mut self, order: &Order<'_>, client: &mut Connection) -> Result<bool> {
        let (tier, cell) = self.call.confinement()?;
        self.tier = tier;
        let (grant, limits) = (self.call.grant.clone(), self.call.policy.settings().limits.clone());
        let most = Duration::from_secs(if limits.timeout_seconds == 0 {
            u32::MAX.into()
        } else {
            limits.timeout_seconds
        });
        let (loan, entry) = (Loan::for_command(self.call, self.judgement, order.caller), self.entry());
        let launch = Launch {
            caller: order.caller,
            text: &order.text,
            judgement: Some(self.judgement),
            loan: &loan,
            stdio: &order.stdio,
            timeout: order.timeout_ms.map_or(most, |asked| Duration::from_millis(asked).min(most)),
            tier,
            cell: &cell,
            entry: &entry,
        };
        let view = grant.view(tier, self.facts.on_baseline, &self.call.gate.trash);
        // Subscribed before the view is made, so that no edit falls between the two.
        let feed = grant.workspace.subscribe();
        if self.facts.on_baseline && !baseline::prepare(self.call, &view, &launch, client)? {
            return Ok(false);
        }
        let secrets = &self.call.now.secrets;
        let secrets = if loan.files.is_empty() { secrets.clone() } else { secrets.without(&loan.files) };
        let mut session = view.open(&secrets, self.call.now.time).cannot("make the view")?;
        let before = view.edits();
        let Some(mut ended) = launch.run(self.call, &session, client)? else { return Ok(false) };
        session.set_mount(ended.remains.take_mount());
        let dropped = view.take_dropped();
        if !dropped.is_empty() {
            self.call.notes.push(format!(
                "your private {} went with an earlier command that changed it and did not land",
                list(dropped)
            ));
        }
        let lost = std::mem::take(&mut session.lost);
        let is_cut = self.take_in(ended, &lost, &loan);
        let keeps_edits = self.call.role.writes == Writes::Copy;
        if is_cut && !keeps_edits {
            return Ok(true);
        }
        let _landing = (!keeps_edits).then(|| grant.workspace.lock_landing());
        // `close` may have had the lock first, and nothing could undo a landing after it.
        if grant.state() == crate::grant::State::Closed {
            self.note_cut(wait::Cut::Stopped("interrupted", "its grant was ended".into()));
            return Ok(true);
        }
        let Some(mut sorted) =
            session.sort(&self.call.rules(), launch::bytes(limits.disk_mb)).cannot("read the changes")?
        else {
            self.note_cut(wait::disk_limit(limits.disk_mb));
            return Ok(true);
        };
        // Taking a lent file back is no change of the command's.
        sorted.unchanged.retain(|path| !loan.files.contains(path));
        if !sorted.steps.is_empty() {
            grant.workspace.poll();
        }
        if keeps_edits {
            self.keep_in_copy(session, sorted, &before, &feed.take());
            return Ok(true);
        }
        self.land_or_hold(session, sorted, &feed.take()).map(|()| true)
    }

    /// Notes how the command ended. Returns whether it was cut short.
    fn take_in(&mut self, mut ended: Ended, lost: &[portero_policy::RelPath], loan: &Loan) -> bool {
        let notes = &mut self.call.notes;
        if self.call.grant.lost_view.swap(false, Ordering::Relaxed) {
            notes.push("the daemon was restarted, and this grant's earlier private changes are gone".into());
        }
        if !lost.is_empty() && !self.facts.on_baseline {
            notes.push(format!(
                "the workspace has changed {}, so it wins over your private version",
                list(lost)
            ));
        }
        notes.append(&mut ended.notes);
        if ended.exit.stragglers && ended.cut.is_none() {
            notes.push(
                "processes left in the background were ended with the command: \
                 start a server and its client in one command"
                    .into(),
            );
        }
        let files = self.call.now.secrets.paths().iter().filter(|path| !loan.files.contains(path));
        let mut withheld = files.map(ToString::to_string).chain(ended.withheld).peekable();
        if ended.checks.iter().any(|check| check.exit_code != 0) && withheld.peek().is_some() {
            notes.push(format!("withheld from this check as secrets: {}", list(withheld)));
        }
        self.call.remains.push(ended.remains);
        self.exit = ended.exit.code as u8;
        (self.facts.verdict, self.facts.exit_code) = (Verdict::Ran, Some(ended.exit.code));
        (self.facts.checks, self.facts.connected) = (ended.checks, ended.connected);
        ended.cut.map(|cut| self.note_cut(cut)).is_some()
    }
}
