//! The throw-away view and sandbox in which a proof's checks run.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Instant;

use portero_policy::delegation::history::Request;
use portero_policy::{RelPath, Writes};
use portero_protocol::{Caller, Connection, Mode, Reply};
use portero_tree::{Node, PathChange};

use super::rerun::Rerun;
use crate::error::{Context, Error, Result};
use crate::requests::context::RequestContext;
use crate::requests::run::{self, RunRequest};
use crate::words::excerpt;
use crate::workspace::Changed;

pub struct Trial<'g> {
    /// Has the worker's authority, none of its private files, and a verifier's copy.
    context: RequestContext<'g>,
    reruns: Vec<Rerun>,
    /// The worker's runs may have had a dotenv file or downloads that these lack.
    lacks_supplies: bool,
    /// A check has written into the home directory.
    is_home_used: bool,
    deadline: Option<Instant>,
}

impl<'g> Trial<'g> {
    pub fn new(worker: &RequestContext<'g>, caller: &Caller, deadline: Option<Instant>) -> Result<Self> {
        let mut context = RequestContext::under(
            worker.policy.clone(),
            worker.gate,
            worker.grant.throw_away().into(),
            Vec::new(),
        )?;
        context.role.writes = Writes::Copy;
        context.cancel = worker.cancel.clone();
        context.asked_tier = caller.tier.or(worker.asked_tier);

        let (history, authority) = (worker.grant.history()?, worker.compiled.authority());
        let rerun = |check| Rerun::of(check, authority, &history, worker.root(), caller);
        let view = worker.grant.resources.used_view();
        let has_own_dotenv =
            view.is_some_and(|view| worker.snapshot.secrets.paths().iter().any(|path| view.keeps(path)));
        let lacks_supplies = has_own_dotenv || !authority.net.is_empty();
        Ok(Self {
            context,
            reruns: authority.checks.iter().map(rerun).collect(),
            lacks_supplies,
            is_home_used: false,
            deadline,
        })
    }

    /// Runs each check in turn, and each on what the one before it left.
    pub fn run_checks(&mut self, version: &'static str, client: &mut Connection) -> Result<Vec<Request>> {
        let compiled = self.context.compiled.clone();
        let mut requests = Vec::new();
        for (check, rerun) in compiled.authority().checks.iter().zip(&self.reruns) {
            self.context.cancel.check().cannot("finish the proof")?;
            let _ = client.send(
                &Reply::Notice(format!("proving {}: `{}` {version}", compiled.record.id, excerpt(check))),
                &[],
            );
            let nowhere = File::options().read(true).write(true).open("/dev/null");
            let stdio = nowhere
                .and_then(|file| Ok([file.try_clone()?, file.try_clone()?, file]))
                .cannot("open /dev/null")?;
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let request = RunRequest {
                caller: &rerun.caller,
                text: rerun.text.clone(),
                tool: None,
                timeout_ms: left.map(|left| left.as_millis().max(1) as u64),
                mode: Mode::Current,
                is_relayed: false,
                stdio: stdio.map(Into::into),
            };
            self.context.cwd.clone_from(&rerun.folder);
            let (mut facts, outside) = run::run_for_proof(&mut self.context, &request, version, client)?;
            self.is_home_used |= !outside.is_empty();
            let top = format!("{}/", self.context.root().display());
            for run in &mut facts.checks {
                run.output = run.output.replace(&top, "");
                // The gate is no obstacle to a check that has passed under it.
                run.obstacle.take_if(|_| rerun.has_passed && !self.lacks_supplies);
            }
            requests.push(facts);
        }
        Ok(requests)
    }

    /// Drops what the last run left, but for build caches, and has `write` put the next version's files in the view.
    pub fn start_over(&mut self, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        const PREPARE: &str = "prepare the next run of the proof";
        let context = &mut self.context;
        context.remains.clear();
        if std::mem::take(&mut self.is_home_used) {
            context.grant.resources.sandboxes.clear("the proof starts over");
        }
        let (tier, confined) =
            context.grant.resources.sandboxes.strongest(&context.gate.executor, context.needs())?;
        // The first is the home, whose caches go by content.
        for (_, temporary) in confined.sandbox.private_dirs().iter().skip(1) {
            let mut entries = fs::read_dir(temporary).into_iter().flatten().flatten();
            entries.try_for_each(|entry| context.gate.scratch.discard(&entry.path())).cannot(PREPARE)?;
        }
        let view = context.view(tier, false);
        let left = view.private(&context.snapshot).cannot(PREPARE)?.into_iter().flat_map(|private| {
            let is_kept = |top: &RelPath| {
                [&*private.dir, context.root()].iter().any(|tree| notices_every_change(&tree.join(top)))
            };
            Vec::from_iter(private.tops.iter().filter(|top| !is_kept(top)).cloned())
        });
        let left = Vec::from_iter(left.map(|path| PathChange { path, old: Node::Absent, new: Node::Absent }));
        view.release(&left).cannot(PREPARE)?;
        view.unmount();

        let mut session = view.open(&context.snapshot, &context.snapshot.secrets).cannot(PREPARE)?;
        write(session.tree()).cannot(PREPARE)?;
        let found = session.classify(&context.rules(), u64::MAX / 2).cannot(PREPARE)?;
        let is_kept = session.keep(&found, true, &Changed::default(), &context.snapshot).cannot(PREPARE)?;
        is_kept.then_some(()).ok_or_else(|| Error::failed(format!("cannot {PREPARE}: its copy is in use")))
    }
}

/// Cargo and Python check their caches against every source, removed ones too. Other output can outlive its source.
fn notices_every_change(cache: &Path) -> bool {
    cache.ends_with("__pycache__") || cache.join(".rustc_info.json").is_file()
}
