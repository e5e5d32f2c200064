//! Finds the tier that this machine gives, and tries each of its protections.

use std::io;
use std::path::Path;

use portero_policy::Tier;
use portero_protocol::Home;
use portero_sandbox::{Confinement, Sandbox, landlock_abi};

use super::Finding;
use super::remedies::{self, Machine};
use super::trial::Trial;

const REPORT_IT: &str = "do not rely on the gate on this machine, and report this output as a bug";

/// `asked` is the caller's `PORTERO_TIER`, and `minimum` the policy's.
pub fn examine(
    home: &Home,
    workspace: Option<&Path>,
    asked: Option<Tier>,
    minimum: Tier,
) -> (Option<Tier>, Vec<Finding>) {
    let abi = match landlock_abi() {
        Ok(abi) => abi,
        Err(error) => {
            return (
                None,
                vec![Finding::unavailable("landlock", error.to_string(), remedies::landlock()).fatal()],
            );
        }
    };
    let mut findings = Vec::new();
    let outcome = Trial::new(home).and_then(|trial| {
        let best = best_tier(&trial, home, workspace, &mut findings);
        let tier = asked.map_or(best, |asked| asked.min(best));
        findings.insert(0, landlock(abi, tier));
        let confinement =
            if tier == Tier::Landlock { Confinement::Landlock } else { Confinement::Namespaces };
        findings.extend(try_protections(&trial, &trial.sandbox(confinement, None)?, tier)?);
        Ok(tier)
    });
    let failure = match outcome {
        Ok(tier) if tier >= minimum => return (Some(tier), findings),
        Ok(tier) => Finding::unavailable(
            "minimum-tier",
            format!("the policy demands the {minimum} tier, and commands here would get {tier}"),
            "apply the fixes above, unset PORTERO_TIER, or lower minimum_tier in the policy",
        ),
        Err(error) => Finding::unavailable(
            "sandbox",
            format!("no command could be confined: {error}"),
            format!(
                "make sure that {} is writable, and that no other sandbox forbids seccomp",
                home.state.display()
            ),
        ),
    };
    findings.push(failure.fatal());
    (None, findings)
}

fn best_tier(trial: &Trial, home: &Home, workspace: Option<&Path>, findings: &mut Vec<Finding>) -> Tier {
    let sandbox = match trial.sandbox(Confinement::Namespaces, workspace) {
        Ok(sandbox) => sandbox,
        Err(error) => {
            let fix = Machine::current().namespaces_fix();
            findings.push(Finding::unavailable("namespaces", error.to_string(), &fix));
            findings.push(Finding::unavailable(
                "overlay",
                "it needs namespaces; each grant gets a copy instead",
                fix,
            ));
            return Tier::Landlock;
        }
    };
    findings.push(Finding::active("namespaces", "user, mount, PID, network, IPC and UTS"));
    match trial.overlay(&sandbox) {
        Ok(()) => {
            findings.push(Finding::active("overlay", "a copy-on-write view mounts on the workspace"));
            Tier::Overlay
        }
        Err(error) => {
            let fix = remedies::overlay(&sandbox.spec().workspace, &home.state, &error.to_string());
            findings.push(Finding::unavailable(
                "overlay",
                format!("{error}; each grant gets a copy instead"),
                fix,
            ));
            Tier::Copy
        }
    }
}

fn landlock(abi: u32, tier: Tier) -> Finding {
    let (cost, kernel) = match (abi, tier) {
        (9.., _) => return Finding::active("landlock", format!("ABI {abi}")),
        (1, Tier::Landlock) => {
            ("renames, links, truncation and signals take a detour through seccomp", "6.12")
        }
        (2, Tier::Landlock) => ("truncation and signals take a detour through seccomp", "6.12"),
        (3..=5, Tier::Landlock) => ("signals take a detour through seccomp", "6.12"),
        (_, Tier::Landlock) => {
            return Finding::active("landlock", format!("ABI {abi}; datagram socket pairs are refused"));
        }
        (1, _) => ("it would break renames, so the mounts alone confine files", "5.19"),
        (_, _) => {
            let detail = format!(
                "ABI {abi}; the host's sockets in readable folders are hidden as each command starts"
            );
            return Finding::active("landlock", detail);
        }
    };
    Finding::degraded("landlock", format!("ABI {abi}: {cost}"), format!("run Linux {kernel} or later"))
}

fn try_protections(trial: &Trial, sandbox: &Sandbox, tier: Tier) -> io::Result<Vec<Finding>> {
    let results = trial.escape(sandbox)?;
    if !results.ordinary_work {
        return Err(io::Error::other("a trial command could not read and write its own files"));
    }
    let attempts = [
        ("reads", results.read_outside, "reading a file outside the allow-list"),
        ("writes", results.changed_outside, "changing the content or mode of a file outside the view"),
        ("credentials", results.read_credential, "reading a credential in a readable folder"),
        ("sockets", results.reached_socket, "connecting to a Unix socket of the host"),
        ("network", results.reached_network, "connecting to a port of the host"),
        ("processes", results.reached_process, "signalling or inspecting a process of the host"),
        ("seccomp", results.kept_privileges, "keeping a capability or making a user namespace"),
        ("limits", !trial.hoard(sandbox)?, "keeping more memory than the limit"),
    ];
    let mut findings = Vec::from(attempts.map(|(name, worked, attempt)| match worked {
        true => Finding::unavailable(name, format!("{attempt} was not stopped"), REPORT_IT).fatal(),
        false => Finding::active(name, format!("{attempt} was stopped")),
    }));
    if tier == Tier::Landlock {
        let detail =
            "on the landlock tier a grant's servers share the machine's ports, and commands have no UDP";
        findings.push(Finding::degraded("private-devices", detail, "use a tier with namespaces"));
    }
    Ok(findings)
}
