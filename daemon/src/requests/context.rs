//! One request under one grant: the policy, the authority and the workspace as they are at its arrival.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use portero_ledger::{Entry, Kind, bare_reason};
use portero_policy::delegation::corrections;
use portero_policy::delegation::history::{self, Event, Revision};
use portero_policy::{HandoffKind, Judgement, Place, Policy, RelPath, Role, Tier, Verdict, Writes, judge};
use portero_protocol::{Caller, Connection, Done, Reply, Report, exit};
use portero_store::{GrantState, RequestId};
use portero_tree::{clock, disk};

use super::notice;
use super::refusal::Denial;
use crate::cancel::Cancel;
use crate::changes::{Rules, others};
use crate::error::{Context, Error, Result};
use crate::exec::Needs;
use crate::gate::Gate;
use crate::grant::{CompiledGrant, Grant};
use crate::view::View;
use crate::workspace::{Secrets, Workspace, WorkspaceSnapshot};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub struct RequestContext<'g> {
    pub gate: &'g Gate,
    pub grant: Arc<Grant>,
    pub compiled: Arc<CompiledGrant>,
    pub policy: Arc<Policy>,
    pub role: Role,
    pub snapshot: WorkspaceSnapshot,
    pub cancel: Cancel,
    /// The caller's folder; the workspace's top if that lies outside it.
    pub cwd: PathBuf,
    /// The caller's `PORTERO_TIER`, else the parent's.
    pub asked_tier: Option<Tier>,
    /// Counts toward the grant's limit on requests, until the answer is ready.
    pub busy: Option<crate::tally::Counted>,
    /// For the caller's stderr.
    pub notes: Vec<String>,
    /// The `warn` rules that its command matched, for the ledger alone.
    pub warned: Vec<String>,
    /// Commands that have ended, whose views are unmounted only after the reply.
    pub remains: Vec<portero_sandbox::Running>,
}

impl<'g> RequestContext<'g> {
    /// Admits a subagent's request under `grant`, which must be open.
    pub fn for_subagent(
        gate: &'g Gate,
        grant: Arc<Grant>,
        caller: &Caller,
        notes: Vec<String>,
    ) -> Result<Self> {
        match grant.state() {
            GrantState::Open | GrantState::Once => {}
            GrantState::Ended => {
                return Err(Error::usage(format!("the grant {} ended with its subagent", grant.id)));
            }
            GrantState::Closed => return Err(Error::usage(format!("the grant {} was closed", grant.id))),
        }
        let mut context = Self::for_parent(gate, grant, notes)?;
        context.asked_tier = caller.tier.or(context.asked_tier);
        let most = (context.policy.settings().limits.connections / 2).max(1);
        if context.grant.busy.count() > most {
            return Err(Error::failed(format!(
                "this grant already has {most} requests running, half the limit on connections; wait for one to end"
            )));
        }
        match caller.folder().canonicalize() {
            Ok(cwd) if cwd.starts_with(&context.cwd) => context.cwd = cwd,
            _ if caller.workspace.is_some() || caller.cwd.is_empty() => {}
            _ => context
                .notes
                .push(format!("you are outside the workspace, so this starts in {}", context.cwd.display())),
        }
        Ok(context)
    }

    /// The same for the parent, who may look at a grant in any state.
    pub fn for_parent(gate: &'g Gate, grant: Arc<Grant>, mut notes: Vec<String>) -> Result<Self> {
        let policy = gate.policy(Some(&grant.workspace.root), &mut notes)?;
        Self::under(policy, gate, grant, notes)
    }

    /// Asking for the policy uses up what is said only once about it, so work that nobody sees brings its own.
    pub fn under(policy: Arc<Policy>, gate: &'g Gate, grant: Arc<Grant>, notes: Vec<String>) -> Result<Self> {
        let compiled = grant.compiled();
        let role = policy.role(&compiled.authority().role).map_err(Error::failed)?.clone();
        let snapshot = grant.workspace.refresh(&policy, &compiled.git)?;
        gate.ledger.redact_with(&grant.workspace.root, &snapshot.secrets.redactor);
        let busy = Some(grant.busy.add());
        let (cwd, asked_tier) = (grant.workspace.root.clone(), compiled.record.tier);
        Ok(Self {
            gate,
            cancel: Cancel::default(),
            cwd,
            asked_tier,
            busy,
            grant,
            compiled,
            policy,
            role,
            snapshot,
            notes,
            warned: Vec::new(),
            remains: Vec::new(),
        })
    }
}

impl Drop for RequestContext<'_> {
    fn drop(&mut self) {
        self.grant.touch();
    }
}

impl RequestContext<'_> {
    pub fn root(&self) -> &Path {
        &self.grant.workspace.root
    }

    /// Catches up with what has changed since the request arrived, its own landing included.
    pub fn refresh(&mut self) -> Result<()> {
        self.snapshot = self.grant.workspace.refresh(&self.policy, &self.compiled.git)?;
        Ok(())
    }

    /// Adds the private git directories to the snapshot, which only a command needs.
    pub fn prepare_git(&mut self, client: Option<&Connection>) -> Result<()> {
        if self.snapshot.secrets.git.is_none() {
            self.snapshot.secrets = self.with_git(&self.grant.workspace, &self.snapshot.secrets, client)?;
            self.notes.extend(self.snapshot.secrets.git.iter().flat_map(|git| &git.facts.problems).cloned());
        }
        Ok(())
    }

    /// Tells `client` how a long search is going. That goes on if the client leaves, so that its next try is shorter.
    pub fn with_git(
        &self,
        workspace: &Workspace,
        secrets: &Arc<Secrets>,
        client: Option<&Connection>,
    ) -> Result<Arc<Secrets>> {
        let mut told_at = Instant::now();
        let mut tick = |is_waiting: bool| {
            if let Some(client) = client.filter(|_| told_at.elapsed() >= PROGRESS_EVERY) {
                let [done, total] =
                    [&workspace.progress.done, &workspace.progress.total].map(|n| n.load(Ordering::Relaxed));
                let text = format!(
                    "searching git's history for secrets, which is done once: {done} of {total} commits"
                );
                let _ = client.send(&Reply::Notice(text), &[]);
                told_at = Instant::now();
            }
            if is_waiting || self.cancel.is_stopping() { self.cancel.check() } else { Ok(()) }
        };
        let shared = (&self.gate.histories, &self.gate.scratch);
        workspace
            .with_git(secrets, &self.policy, &self.compiled.git, shared, &mut tick)
            .cannot("make the private git directory")
    }

    pub fn needs(&self) -> Needs<'_> {
        Needs {
            policy: &self.policy,
            workspace: &self.grant.workspace,
            snapshot: &self.snapshot,
            env: &self.compiled.env,
            home: &self.compiled.home,
            skills: &self.compiled.authority().skills,
            grant_dir: self.grant.is_lasting().then_some(&self.grant.dir),
            asked_tier: self.asked_tier,
        }
    }

    /// The tier that a command would try.
    pub fn tier(&self) -> Tier {
        self.gate.executor.tier(self.needs()).0
    }

    pub fn view(&self, tier: Tier, is_baseline: bool) -> Arc<dyn View> {
        self.grant.resources.view(
            tier,
            is_baseline,
            &self.grant.workspace,
            &self.gate.scratch,
            &self.gate.spares,
        )
    }

    /// Tells `client` how a long copy is going. That goes on if the client leaves, so that its next try is shorter.
    pub fn stock_view(&mut self, view: &dyn View, client: &Connection) -> Result<()> {
        let mut told_at = Instant::now();
        let mut progress = |done: u64, total: u64| {
            if told_at.elapsed() >= PROGRESS_EVERY {
                let text = format!(
                    "copying the workspace, since this machine gives no overlay: {done} of {total} files"
                );
                let _ = client.send(&Reply::Notice(text), &[]);
                told_at = Instant::now();
            }
            if self.cancel.is_stopping() { self.cancel.check() } else { Ok(()) }
        };
        if view.stock(&self.snapshot.secrets, &mut progress).cannot("copy the workspace")? {
            // A secret may have appeared meanwhile.
            self.snapshot = self.grant.workspace.refresh(&self.policy, &self.compiled.git)?;
            self.snapshot.secrets =
                self.with_git(&self.grant.workspace, &self.snapshot.secrets, Some(client))?;
        }
        Ok(())
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules {
            workspace: &self.grant.workspace,
            policy: &self.policy,
            role: &self.role,
            authority: self.compiled.authority(),
            surface: &self.compiled.surface,
            outputs: &self.compiled.outputs,
            deletions: &self.compiled.deletions,
            all_but: (self.role.whole_workspace && self.compiled.authority().whole_workspace).then(|| {
                let others = self.gate.grants.open_beside(&self.grant);
                others.iter().map(|other| (other.id, other.compiled().surface.clone())).collect()
            }),
            snapshot: &self.snapshot,
            git: &self.compiled.git,
            made_dotenvs: &[],
        }
    }

    /// The one judgement of a command's text, for `run` and `explain` alike.
    pub fn judge(&self, text: &str) -> Judgement {
        let secrets = &self.snapshot.secrets;
        let is_secret = |path: &RelPath| secrets.hides(path) && secrets.sanitized(path).is_none();
        let is_private =
            |path: &RelPath| self.grant.resources.used_view().is_some_and(|view| view.keeps(path));
        let package_script = |dir: &RelPath, name: &str| {
            let file = self.snapshot.root.locate(&dir.child("package.json")).ok()?;
            let manifest: serde_json::Value = serde_json::from_slice(&disk::read_small(&file.path)?).ok()?;
            manifest["scripts"][name].as_str().map(str::to_owned)
        };
        let place = Place {
            package_script: &package_script,
            workspace: self.root(),
            cwd: &self.cwd,
            home: &self.compiled.home,
            is_secret: &is_secret,
            is_private: &is_private,
        };
        // The protocol spells a byte that is not UTF-8 with a NUL. The stand-in keeps every offset.
        judge(&self.policy, self.compiled.authority(), &place, &text.replace('\0', "_"))
    }

    /// The check whose corrections are spent, so that no further edit lands.
    pub fn spent_check(&self) -> Result<Option<String>> {
        let authority = self.compiled.authority();
        if authority.checks.is_empty() || self.role.handoff == HandoffKind::None {
            return Ok(None);
        }
        let limit = self.policy.settings().limits.corrections;
        Ok(corrections::spent(authority, &self.grant.history()?, limit, &|path| {
            self.policy.is_test_file(path)
        }))
    }

    /// What anybody but this grant has changed since `revision`.
    pub fn changed_since(&self, revision: Revision) -> Vec<(RelPath, Revision)> {
        // Without its operations, the grant's own changes count as somebody else's.
        let own = self.gate.store.operations(self.grant.id).unwrap_or_default();
        others::changed_since(revision, &self.rules(), &own)
    }

    /// The id and the first facts of a new request. `command` is the text, or a tool's arguments.
    pub fn begin(&self, command: &str) -> Result<(RequestId, history::Request)> {
        let command = portero_ledger::redact(&portero_policy::decode(command).to_string_lossy()).into_owned();
        let id = self.gate.next_request()?;
        Ok((id, history::Request { id: id.to_string(), at: clock::now_ms(), command, ..Default::default() }))
    }

    /// The report that `facts` make.
    pub fn report(&self, facts: &history::Request) -> Report {
        let record = &self.compiled.record;
        Report {
            id: facts.id.clone(),
            verdict: facts.verdict,
            exit_code: facts.exit_code,
            rule: facts.rule.clone(),
            tier: Some(self.tier()),
            role: record.authority.role.clone(),
            command: facts.command.clone(),
            changes: facts.changes.clone(),
            private: facts.private.clone(),
            grant: record.id.to_string(),
            mutated: facts.mutated.clone(),
            edited_copy: facts.edited_copy.clone(),
            connected: facts.connected,
            baseline_commit: facts.baseline_commit.clone(),
            ..Report::default()
        }
    }

    pub fn conceal(&self, text: &str) -> String {
        self.snapshot.secrets.conceal(text)
    }

    /// The ledger's record of a request. `tool` is `None` for the shell.
    ///
    /// Jobs show its command, and recovery may write it before the secrets are known, so it is concealed here too.
    pub fn entry(&self, report: &Report, tool: Option<&str>) -> Entry {
        let is_in_copy = self.role.writes == Writes::Copy && !report.changes.is_empty();
        Entry {
            id: Some(report.id.clone()),
            verdict: Some(report.verdict),
            exit_code: report.exit_code,
            rule: report.rule.clone(),
            tier: report.tier,
            command: Some(self.conceal(&report.command)),
            changes: report.changes.clone(),
            private: report.private.clone(),
            reason: report.reason.as_deref().map(|reason| self.conceal(reason)),
            warned: self.warned.clone(),
            detail: is_in_copy.then(|| ("in_copy".into(), true.into())).into_iter().collect(),
            tool: tool.map(Into::into),
            cwd: Some(self.cwd.to_string_lossy().into()),
            policy: Some(self.policy.hash().into()),
            ..self.grant.entry(Kind::Request)
        }
    }

    /// Records that a tool was used and changed nothing.
    pub fn record_use(&self, tool: &str, command: &str) -> Result<()> {
        let facts = history::Request { verdict: Verdict::Ran, exit_code: Some(0), ..self.begin(command)?.1 };
        self.gate.record(self.entry(&self.report(&facts), Some(tool)))
    }

    /// Records a denial, and gives the answer that teaches.
    pub fn deny(&mut self, tool: Option<&str>, command: &str, denial: &Denial) -> Result<Done> {
        let (rule, needs_decision) = (Some(denial.rule.clone()), denial.needs_decision());
        let offer = denial.offer().cloned().map(Box::new);
        let facts = history::Request {
            verdict: Verdict::Denied,
            rule,
            needs_decision,
            reason: offer.is_some().then(|| bare_reason(&denial.what, command).into()),
            offer,
            ..self.begin(command)?.1
        };
        let report = Report { reason: Some(denial.what.clone()), ..self.report(&facts) };
        let mut entry = self.entry(&report, tool);
        entry.detail.extend(denial.program.clone().map(|program| ("program".into(), program.into())));
        let patterns =
            denial.offer().map(|offer| offer.allow.clone()).filter(|patterns| !patterns.is_empty());
        entry.detail.extend(patterns.map(|patterns| ("wanted".into(), patterns.into())));
        self.gate.record(entry)?;
        notice::tell_of_reader(self.gate, &self.grant, &self.policy, &facts);
        self.grant.remember(&Event::Request(facts))?;
        self.notes.push(denial.teach(Some(&report.id), self));
        Ok(self.done(exit::REFUSED, Some(report)))
    }

    /// An answer that carries the notes so far.
    pub fn done(&mut self, exit: u8, report: Option<Report>) -> Done {
        Done { exit, report, notes: std::mem::take(&mut self.notes), ..Done::default() }
    }
}
