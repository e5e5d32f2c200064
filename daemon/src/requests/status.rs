//! `status`: the grants, what they have landed, and what waits.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use jiff::Timestamp;
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, visible};
use portero_protocol::{Caller, Done, GrantStatus, JobStatus, Status, Waiting, ago};

use super::refusal::shown_flags;
use super::story::learn_secrets;
use super::waiting::{self, time_of};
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
        let story = gate.store.story(grant.id);
        let story =
            story.inspect_err(|error| notes.push(format!("{}: {error}", grant.id))).unwrap_or_default();
        let last_request = grant.history().unwrap_or_default().iter().rev().find_map(|event| match event {
            Event::Request(request) => Some(request.at),
            _ => None,
        });
        status.denied.extend(waiting::offers(grant));
        status.grants.push(GrantStatus {
            agent_type: record.agent_type,
            opened: story.opened_at.and_then(time_of),
            active: last_request.and_then(time_of),
            task: story.task,
            handoff: story.handoff,
            state: record.state.to_string(),
            workspace: grant.workspace.root.to_string_lossy().into(),
            landed: log::summaries(&landed),
            jobs: jobs(grant),
            ports: grant.resources.published.ports(),
            id: record.id.to_string(),
            name: record.name,
            authority: record.authority,
        });
    }
    let mut holds = gate.store.hold_ids().cannot("list the held changes")?;
    holds.retain(|(_, holder)| grants.binary_search_by_key(holder, |grant| grant.id).is_ok());
    status.held.extend(holds.into_iter().filter_map(|(id, _)| waiting::held(gate, id, &mut notes)));
    conceal(gate, &grants, &mut status);
    let (reports, dir) = gate.store.damage_reports();
    let has_damage = !reports.is_empty();
    notes.extend(reports.iter().map(|report| visible(report)));
    notes.extend(
        has_damage.then(|| format!("once you need nothing that was set aside, remove {}", dir.display())),
    );
    Ok(Done { text: describe(&status), notes, ..Done::data(&status) })
}

/// Takes secret values out of the commands, which are stored whole so that they still match.
fn conceal(gate: &Gate, grants: &[Arc<Grant>], status: &mut Status) {
    let mut known = HashMap::new();
    for (grant, shown) in grants.iter().zip(&mut status.grants) {
        let Authority { allow, checks, known_failures, .. } = &mut shown.authority;
        let mut secrets =
            || known.entry(&grant.workspace.root).or_insert_with(|| learn_secrets(gate, grant)).clone();
        for command in allow.iter_mut().chain(checks).chain(known_failures) {
            *command = secrets().conceal(command);
        }
        for one in status.held.iter_mut().chain(&mut status.denied).filter(|one| one.grant == shown.id) {
            waiting::conceal(one, &secrets());
        }
    }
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
        text += &describe_story(grant);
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
        for Waiting { id, time, rule, reason, command, changes, .. } in
            status.held.iter().filter(|one| one.grant == grant.id)
        {
            let paths = list(changes.iter().map(|change| &change.path));
            let _ = writeln!(text, "  held {id} (rule {rule}): {paths}\n    by: {}", excerpt(command));
            let _ = writeln!(text, "    why: {}{}", excerpt(reason), when(*time));
        }
        for Waiting { id, time, rule, reason, command, offer, .. } in
            status.denied.iter().filter(|one| one.grant == grant.id)
        {
            let (rule, flags) = (visible(rule), shown_flags(offer));
            let _ =
                writeln!(text, "  denied {id} (rule {rule}): {}\n    asks for: {flags}", excerpt(command));
            let _ = writeln!(text, "    why: {}{}", excerpt(reason), when(*time));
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

/// Who has the grant, since when, for what, and how that ended.
fn describe_story(grant: &GrantStatus) -> String {
    let gist = |text: &str| excerpt(text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default());
    let times = [("opened", grant.opened), ("last request", grant.active)];
    let times = list(times.iter().filter_map(|(what, time)| Some(format!("{what} {}", ago((*time)?)))));
    let handoff = grant.handoff.as_ref().map(|handoff| match handoff.supported {
        Some(true) => format!("supported by the record: {}", gist(&handoff.text)),
        Some(false) => format!("NOT supported: {}", gist(&handoff.findings)),
        None => gist(&handoff.text),
    });
    let lines = [
        ("agent", grant.agent_type.as_deref().map(visible)),
        ("task", grant.task.as_deref().map(gist)),
        ("time", Some(times).filter(|times| !times.is_empty())),
        ("handoff", handoff),
    ];
    lines.into_iter().filter_map(|(label, value)| Some(format!("  {label}: {}\n", value?))).collect()
}

fn when(time: Option<Timestamp>) -> String {
    time.map(|time| format!(" ({})", ago(time))).unwrap_or_default()
}
