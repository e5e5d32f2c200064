//! One request under one grant: the policy, the authority and the workspace as they are at its arrival.

mod access;
mod edits;
mod refusal;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::corrections;
use portero_policy::delegation::history::{self, Event};
use portero_policy::{Judgement, Place, Policy, Role, Verdict, judge};
use portero_protocol::{Access, Caller, Done, Report, exit};

use crate::change::Rules;
use crate::clock;
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::grant::{Grant, State, Terms};
use crate::workspace::Moment;
pub use refusal::{Denial, teach_hold};

pub struct Call<'g> {
    pub gate: &'g Gate,
    pub grant: Arc<Grant>,
    pub terms: Arc<Terms>,
    pub policy: Arc<Policy>,
    pub role: Role,
    pub now: Moment,
    /// The caller's folder; the workspace's top if that lies outside it.
    pub cwd: PathBuf,
    /// The caller's `PORTERO_TIER`, else the parent's.
    pub asked_tier: Option<portero_policy::Tier>,
    /// Counts toward the grant's limit on requests, until the answer is ready.
    pub busy: Option<crate::tally::Counted>,
    /// For the caller's stderr.
    pub notes: Vec<String>,
    /// Commands that have ended, whose views are unmounted only after the reply.
    pub remains: Vec<portero_sandbox::Running>,
}

impl Gate {
    /// Admits a request that carries a token or grant flags.
    pub fn admit(&self, access: Access, caller: &Caller) -> Result<Call<'_>> {
        match access {
            Access::Token(token) => self.call(self.grants.by_token(&token)?, caller, Vec::new()),
            Access::Once(spec) => {
                let opened = self.draft_grant(*spec, caller, State::Once)?;
                self.call(opened.grant, caller, opened.notes)
            }
        }
    }

    /// Admits a subagent's request under `grant`, which must be open.
    pub fn call(&self, grant: Arc<Grant>, caller: &Caller, notes: Vec<String>) -> Result<Call<'_>> {
        match grant.state() {
            State::Open | State::Once => {}
            State::Ended => {
                return Err(Error::usage(format!("the grant {} ended with its subagent", grant.id)));
            }
            State::Closed => return Err(Error::usage(format!("the grant {} was closed", grant.id))),
        }
        let mut call = self.look(grant, notes)?;
        call.asked_tier = caller.tier.or(call.asked_tier);
        let most = (call.policy.settings().limits.connections / 2).max(1);
        if call.grant.busy.count() > most {
            return Err(Error::failed(format!(
                "this grant already has {most} requests running, half the limit on connections; wait for one to end"
            )));
        }
        match caller.folder().canonicalize() {
            Ok(cwd) if cwd.starts_with(&call.cwd) => call.cwd = cwd,
            _ if caller.workspace.is_some() || caller.cwd.is_empty() => {}
            _ => call
                .notes
                .push(format!("you are outside the workspace, so this starts in {}", call.cwd.display())),
        }
        Ok(call)
    }

    /// The same for the parent, who may look at a grant in any state.
    pub fn look(&self, grant: Arc<Grant>, mut notes: Vec<String>) -> Result<Call<'_>> {
        let terms = grant.terms();
        let policy = self.policy(Some(&grant.workspace.root), &mut notes)?;
        let role = policy.role(&terms.authority().role).map_err(Error::failed)?.clone();
        let now = grant.workspace.refresh(&policy, &terms.home)?;
        let busy = Some(grant.busy.add());
        let (cwd, asked_tier) = (grant.workspace.root.clone(), terms.record.tier);
        Ok(Call {
            gate: self,
            cwd,
            asked_tier,
            busy,
            grant,
            terms,
            policy,
            role,
            now,
            notes,
            remains: Vec::new(),
        })
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.grant.touch();
    }
}

impl Call<'_> {
    pub fn root(&self) -> &Path {
        &self.grant.workspace.root
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules {
            workspace: &self.grant.workspace,
            policy: &self.policy,
            role: &self.role,
            authority: self.terms.authority(),
            surface: &self.terms.surface,
            outputs: &self.terms.outputs,
            secrets: &self.now.secrets,
            home: &self.terms.home,
        }
    }

    /// The one judgement of a command's text, for `run` and `explain` alike.
    pub fn judge(&self, text: &str) -> Judgement {
        let is_secret = |path: &portero_policy::RelPath| self.now.secrets.hides(path);
        let place =
            Place { workspace: self.root(), cwd: &self.cwd, home: &self.terms.home, is_secret: &is_secret };
        // The protocol spells a byte that is not UTF-8 with a NUL. The stand-in keeps every offset.
        judge(&self.policy, self.terms.authority(), &place, &text.replace('\0', "_"))
    }

    /// The check whose corrections are spent, so that no further edit lands.
    pub fn spent_check(&self) -> Result<Option<String>> {
        let authority = self.terms.authority();
        if authority.checks.is_empty() {
            return Ok(None);
        }
        let limit = self.policy.settings().limits.corrections;
        Ok(corrections::spent(authority, &self.grant.history()?, limit, &|path| {
            self.policy.is_test_file(path)
        }))
    }

    /// The facts of a new request, with its id. `command` is the text, or a tool's arguments.
    pub fn begin(&self, command: &str) -> Result<history::Request> {
        let command = portero_ledger::redact(&portero_policy::decode(command).to_string_lossy()).into_owned();
        Ok(history::Request {
            id: self.gate.next_request()?,
            at: clock::now_ms(),
            command,
            ..Default::default()
        })
    }

    /// The report that `facts` make.
    pub fn report(&self, facts: &history::Request) -> Report {
        let record = &self.terms.record;
        Report {
            id: facts.id.clone(),
            verdict: facts.verdict,
            exit_code: facts.exit_code,
            rule: facts.rule.clone(),
            tier: Some(self.tier().0),
            role: record.authority.role.clone(),
            command: facts.command.clone(),
            changes: facts.changes.clone(),
            private: facts.private.clone(),
            grant: record.id.clone(),
            mutated: facts.mutated.clone(),
            edited_copy: facts.edited_copy.clone(),
            connected: facts.connected,
            ..Report::default()
        }
    }

    /// The ledger's record of a request. `tool` is `None` for the shell.
    pub fn entry(&self, report: &Report, tool: Option<&str>) -> Entry {
        Entry {
            id: Some(report.id.clone()),
            verdict: Some(report.verdict),
            exit_code: report.exit_code,
            rule: report.rule.clone(),
            tier: report.tier,
            command: Some(report.command.clone()),
            changes: report.changes.clone(),
            private: report.private.clone(),
            reason: report.reason.clone(),
            tool: tool.map(Into::into),
            cwd: Some(self.cwd.to_string_lossy().into()),
            policy: Some(self.policy.hash().into()),
            ..self.grant.entry(Kind::Request)
        }
    }

    /// Records that a tool was used and changed nothing.
    pub fn record_use(&self, tool: &str, command: &str) -> Result<()> {
        let facts = history::Request { verdict: Verdict::Ran, exit_code: Some(0), ..self.begin(command)? };
        self.gate.record(self.entry(&self.report(&facts), Some(tool)))
    }

    /// Records a denial, and gives the answer that teaches.
    pub fn deny(&mut self, tool: Option<&str>, command: &str, denial: &Denial) -> Result<Done> {
        let (rule, needs_decision) = (Some(denial.rule.clone()), denial.needs_decision());
        let facts =
            history::Request { verdict: Verdict::Denied, rule, needs_decision, ..self.begin(command)? };
        let report = Report { reason: Some(denial.what.clone()), ..self.report(&facts) };
        self.gate.record(self.entry(&report, tool))?;
        self.grant.remember(Event::Request(facts))?;
        self.notes.push(denial.teach(Some(&report.id), &self.grant));
        Ok(self.done(exit::REFUSED, Some(report)))
    }

    /// An answer that carries the notes so far.
    pub fn done(&mut self, exit: u8, report: Option<Report>) -> Done {
        Done { exit, report, notes: std::mem::take(&mut self.notes), ..Done::default() }
    }
}
