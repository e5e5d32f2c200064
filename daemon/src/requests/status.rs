//! `status`: the grants, what they have landed, and what waits.

use std::fmt::Write;
use std::sync::Arc;

use portero_policy::delegation::history::waiting_offers;
use portero_policy::visible;
use portero_protocol::{Caller, DeniedStatus, Done, GrantStatus, HeldStatus, JobStatus, Status};
use portero_store::Hold;
use portero_tree::summaries;

use super::refusal::shown_flags;
use super::{close, edits, target};
use crate::changes::log;
use crate::error::{Context, Result};
use crate::exec::Job;
use crate::gate::Gate;
use crate::grant::Grant;
use crate::words::{excerpt, list};

pub fn status(gate: &Gate, wanted: Option<&str>, caller: &Caller) -> Result<Done> {
    close::expire_idle(gate);
    let (mut status, mut notes) = (Status::default(), Vec::new());
    let grants = target::shown(gate, wanted, caller)?;
    for grant in &grants {
        // One grant's trouble does not hide the others.
        let landed = edits::settle_finished(gate, grant).and_then(|()| grant.edits());
        let landed =
            landed.inspect_err(|error| notes.push(format!("{}: {error}", grant.id))).unwrap_or_default();
        let record = grant.compiled().record.clone();
        let history = grant.history().unwrap_or_default();
        status.denied.extend(waiting_offers(&history, &record.authority).into_iter().map(
            |(request, offer)| DeniedStatus {
                id: request.id.clone(),
                grant: grant.id.to_string(),
                command: request.command.clone(),
                // A command that ran can only have been refused a connection.
                rule: request.rule.clone().unwrap_or_else(|| "net".into()),
                offer: offer.flags(),
            },
        ));
        status.grants.push(GrantStatus {
            state: format!("{:?}", record.state).to_lowercase(),
            workspace: grant.workspace.root.to_string_lossy().into(),
            landed: log::summaries(&landed),
            jobs: jobs(grant),
            ports: grant.resources.published.ports(),
            id: record.id.to_string(),
            name: record.name,
            authority: record.authority,
        });
    }
    let holds = gate.store.hold_ids().cannot("list the held changes")?;
    for (id, grant) in
        holds.into_iter().filter(|(_, holder)| grants.binary_search_by_key(holder, |grant| grant.id).is_ok())
    {
        match gate.store.hold(id) {
            Ok(hold) => {
                status.held.extend(hold.map(|Hold { command, changes, objections, .. }| HeldStatus {
                    id: id.to_string(),
                    grant: grant.to_string(),
                    command,
                    rule: objections.first().map(|first| first.rule.to_string()).unwrap_or_default(),
                    changes: summaries(&changes),
                }))
            }
            Err(error) => notes.push(format!(
                "cannot read the held request {id}, which `portero decline {id}` drops: {error}"
            )),
        }
    }
    let (reports, dir) = gate.store.damage_reports();
    let has_damage = !reports.is_empty();
    notes.extend(reports.iter().map(|report| visible(report)));
    notes.extend(
        has_damage.then(|| format!("once you need nothing that was set aside, remove {}", dir.display())),
    );
    Ok(Done { text: describe(&status), notes, ..Done::data(&status) })
}

fn jobs(grant: &Grant) -> Vec<JobStatus> {
    let status = |job: &Arc<Job>| {
        let portero_sandbox::JobStatus { pids, ports } = job.status()?;
        Some(JobStatus { id: job.id().into(), command: job.command().into(), pids, ports })
    };
    grant.resources.sandboxes.jobs.all().iter().filter_map(status).collect()
}

fn describe(status: &Status) -> String {
    let mut text = String::from(if status.grants.is_empty() { "no grants here\n" } else { "" });
    for grant in &status.grants {
        let name = grant.name.as_deref().map(|name| format!(" ({})", visible(name))).unwrap_or_default();
        let _ = writeln!(
            text,
            "{}{name}  {}  {}  {}",
            grant.id,
            grant.authority.role,
            grant.state,
            visible(&grant.workspace)
        );
        let landed = grant.landed.iter().map(|change| change.path.to_string()).collect();
        let authority = &grant.authority;
        let whole =
            authority.whole_workspace.then(|| "the workspace, less other grants' surfaces".to_owned());
        let surface = whole.into_iter().chain(authority.surface.iter().cloned()).collect();
        let address = |port: &String| match port.parse().is_ok_and(|port| grant.ports.contains(&port)) {
            true => format!("127.0.0.1:{port}"),
            false => format!("{port} (not at present)"),
        };
        let published = authority.publish.iter().map(address).collect();
        for (label, items) in [
            ("surface", &surface),
            ("may delete", &authority.deletions),
            ("checks", &authority.checks),
            ("allowed", &authority.allow),
            ("outputs", &authority.outputs),
            ("network", &authority.net),
            ("published", &published),
            ("landed", &landed),
        ] {
            if !items.is_empty() {
                let _ = writeln!(text, "  {label}: {}", list(items.iter().map(|item| excerpt(item))));
            }
        }
        for JobStatus { id, command, pids, ports } in &grant.jobs {
            let ports = if ports.is_empty() { String::new() } else { format!("; port {}", list(ports)) };
            let _ = writeln!(text, "  job {id} (pid {}{ports}): {}", list(pids), excerpt(command));
        }
        for held in status.held.iter().filter(|held| held.grant == grant.id) {
            let paths = list(held.changes.iter().map(|change| &change.path));
            let _ = writeln!(
                text,
                "  held {} (rule {}): {paths}\n    by: {}",
                held.id,
                held.rule,
                excerpt(&held.command)
            );
        }
        for DeniedStatus { id, rule, command, offer, .. } in
            status.denied.iter().filter(|one| one.grant == grant.id)
        {
            let flags = shown_flags(offer);
            let _ =
                writeln!(text, "  denied {id} (rule {rule}): {}\n    asks for: {flags}", excerpt(command));
        }
    }
    if !status.held.is_empty() {
        text += "look with `portero diff ID`; ";
    }
    if !status.held.is_empty() || !status.denied.is_empty() {
        text += "decide with `portero approve ID` or `portero decline ID`\n";
    }
    text
}
