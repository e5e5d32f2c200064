//! What requests do about a grant's jobs: start one, and keep the by-products that they have written.

use std::io;
use std::sync::Arc;

use portero_ledger::Entry;
use portero_tree::lock;

use super::context::RequestContext;
use crate::exec::{Job, JobView, Leftover, over_disk};
use crate::view::earliest_edit;
use crate::words::{excerpt, list};
use crate::workspace::Changed;

/// `request` is the record of the command that left it. Says whether it lives on.
pub fn start(context: &mut RequestContext<'_>, leftover: Leftover, view: JobView, request: Entry) -> bool {
    let (id, jobs) = (request.id.clone().unwrap_or_default(), &context.grant.resources.sandboxes.jobs);
    let log = match jobs.start(leftover, view, request, &context.gate.ledger) {
        Ok(log) => log,
        Err(error) => {
            context.notes.push(format!("cannot keep the job: {error}"));
            return false;
        }
    };
    // The grant may have ended while its command was landing.
    if context.grant.state() != portero_store::GrantState::Open {
        jobs.end_all("its grant ended");
        return false;
    }
    let status = jobs.all().iter().find(|job| job.id() == id).and_then(|job| job.status());
    let pids = status.map(|status| format!(" (pid {})", list(status.pids))).unwrap_or_default();
    context.notes.push(format!(
        "what was left in the background lives on as job {id}{pids}, until you `kill` it or your grant ends. It sees \
         edits once they have landed, and its output goes to {}. What it writes from now on stays private and never \
         lands: your commands see its by-products and what it puts in /tmp, and nothing else of it.",
        log.display()
    ));
    true
}

/// Has the grant keep the by-products that its jobs have written since the last call, and lets go of those that have
/// ended. Their other writes stay in their own views.
pub fn collect(context: &RequestContext<'_>) {
    let grant = &context.grant;
    let jobs = &grant.resources.sandboxes.jobs;
    for job in jobs.all() {
        let has_ended = !job.is_running();
        match keep_by_products(context, &job) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                job.kill(&over_disk(context.policy.settings().limits.disk_mb));
            }
            Err(error) => tracing::warn!("cannot keep what a job wrote: {error}"),
            Ok(()) => {}
        }
        if has_ended && jobs.remove(&job) {
            let notice =
                |reason| format!("job {} (`{}`) was stopped: {reason}", job.id(), excerpt(job.command()));
            lock(&grant.resources.untold).extend(job.reason().map(notice));
        }
    }
}

fn keep_by_products(context: &RequestContext<'_>, job: &Arc<Job>) -> io::Result<()> {
    let JobView { session, feed, since, earliest_edit: earliest, told } = &mut *lock(&job.view);
    let mut found = session.classify(&context.rules(), context.policy.settings().limits.disk_bytes())?;
    found.unchanged.clear();
    let untold = Vec::from_iter(session.diverged().into_iter().filter(|path| !told.contains(path)));
    if !untold.is_empty() {
        lock(&context.grant.resources.untold).push(format!(
            "job {} has {} open for writing, so it does not get your change, and you do not get its own. Restart it",
            job.id(),
            list(&untold)
        ));
        told.extend(untold);
    }
    if !found.private.is_empty() {
        context.grant.note_view_in_use();
        *earliest = earliest_edit(&feed.take(), &context.snapshot, *since).into_iter().chain(*earliest).min();
        earliest.map_or(Ok(()), |edit| session.backdate(&found, edit))?;
    }
    session.keep(&found, false, &Changed::default(), &context.snapshot).map(drop)
}
