//! The daemon, the workspace, the policy, the ledger and the agent runtimes.

use std::path::{Path, PathBuf};

use portero_policy::{Policy, Tier, decode};
use portero_policy_files::Store;
use portero_protocol::{Caller, Home, Inspection, Request, exit};

use super::{Finding, remedies};
use crate::failure::Failure;
use crate::{connect, runtimes};

const MOST_NAMED: usize = 20;

/// Asks the daemon about the caller's workspace. Only one that was named has to exist.
pub fn workspace(caller: &Caller) -> Result<(Option<PathBuf>, Vec<Finding>), Failure> {
    let answers = Finding::active("daemon", "it answers");
    let inspection: Inspection = match connect::ask(caller.clone(), Request::Inspect {}) {
        Ok(done) => serde_json::from_value(done.data).map_err(Failure::gate)?,
        Err(failure) if failure.exit != exit::USAGE => {
            let fix = "remove the cause; `portero daemon` runs it in the foreground and shows its log";
            return Ok((None, vec![Finding::unavailable("daemon", failure.message, fix).fatal()]));
        }
        Err(failure) if caller.workspace.is_some() => return Err(failure),
        Err(failure) => {
            let unchecked =
                Finding::degraded("workspace", failure.message, "run `portero doctor` in a project");
            return Ok((None, vec![answers, unchecked]));
        }
    };
    let watches = if inspection.watched {
        Finding::active("watches", "inotify keeps the index of secrets current")
    } else {
        let detail = "inotify does not cover the workspace, so every request scans it for secrets";
        Finding::degraded("watches", detail, remedies::watches())
    };
    Ok((Some(decode(&inspection.workspace).into()), vec![answers, watches, secrets(&inspection)]))
}

fn secrets(inspection: &Inspection) -> Finding {
    let tracked = &inspection.tracked_secrets;
    if tracked.is_empty() {
        return Finding::active(
            "secrets",
            format!("{} hidden from commands; git tracks none", inspection.secrets),
        );
    }
    let mut names: Vec<_> = tracked.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    names.extend((tracked.len() > MOST_NAMED).then(|| format!("and {} more", tracked.len() - MOST_NAMED)));
    Finding::degraded(
        "secrets",
        format!(
            "git tracks these, so whoever has the repository has them, though commands get stand-ins: {}",
            names.join(", ")
        ),
        "`git rm --cached` each, ignore it, and change the secret, since history keeps it;\n\
         list a file that is no secret under [secrets] show in the policy",
    )
}

/// Also gives the lowest tier that the policy accepts.
pub fn policy(home: &Home, workspace: Option<&Path>) -> (Tier, Finding) {
    let fix = "`portero policy check` shows the faulty line";
    let loaded = match Store::new(home.policy.clone(), home.policy_state()).current(workspace) {
        Ok(loaded) => loaded,
        Err(error) => {
            return (
                Policy::builtin().settings().minimum_tier,
                Finding::unavailable("policy", error, fix).fatal(),
            );
        }
    };
    let finding = if !loaded.problems.is_empty() {
        Finding::degraded("policy", loaded.problems.join("\n"), fix).fatal()
    } else if !loaded.notes.is_empty() {
        Finding::degraded(
            "policy",
            loaded.notes.join("\n"),
            "read portero.toml, then run `portero policy trust`",
        )
    } else {
        Finding::active("policy", "every layer loads")
    };
    (loaded.policy.settings().minimum_tier, finding)
}

pub fn ledger(home: &Home) -> Finding {
    let folder = home.audit.display();
    match portero_ledger::verify_folder(&home.audit, None).map(|chain| (chain.fault, chain.records)) {
        Ok((None, records)) => Finding::active("ledger", format!("the chain is intact (records: {records})")),
        Ok((Some(fault), _)) => {
            let detail = format!("the chain is broken at record {}, at {}", fault.seq, fault.place);
            let fix = format!(
                "`portero audit verify` says how. Keep {folder} as evidence; move it aside to start anew"
            );
            Finding::degraded("ledger", detail, fix).fatal()
        }
        Err(error) => {
            Finding::unavailable("ledger", error.to_string(), format!("make {folder} a folder of yours"))
                .fatal()
        }
    }
}

/// Only the runtimes to which the gate is attached, or should be.
pub fn runtimes(folder: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    for health in runtimes::health::check(folder) {
        let seen = health.last_seen.and_then(|time| jiff::Zoned::try_from(time).ok());
        let seen = seen.map_or("never".into(), |time| time.strftime("%Y-%m-%d %H:%M:%S %Z").to_string());
        let version =
            if health.versions.is_empty() { "unknown".into() } else { health.versions.join(" and ") };
        let facts = format!("version: {version}; last seen: {seen}");
        if !health.problems.is_empty() {
            let fix = format!("do as that says, or run `portero init {}` again", health.runtime);
            findings.push(
                Finding::degraded(health.runtime, format!("{}\n{facts}", health.problems.join("\n")), fix)
                    .fatal(),
            );
        } else if !health.files.is_empty() {
            let files: Vec<_> = health.files.iter().map(|file| file.to_string_lossy()).collect();
            let detail = format!("attached in {}\n{facts}", files.join(", "));
            findings.push(match health.doubt {
                None => Finding::active(health.runtime, detail),
                Some((doubt, fix)) => Finding::degraded(health.runtime, format!("{detail}\n{doubt}"), fix),
            });
        }
    }
    if findings.is_empty() {
        let fix = "portero init claude    # or codex, opencode, pi";
        findings.push(Finding::unavailable("runtimes", "the gate is attached to no agent runtime here", fix));
    }
    findings
}
