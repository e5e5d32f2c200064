//! The end of `init`: what each of the project's agents will be allowed.

use std::collections::BTreeMap;
use std::fmt::Write;

use portero_policy::{GENERAL, Policy, Role, Runs, Writes, shell, visible};

use crate::runtimes::adapter::Runtime;
use crate::runtimes::adapter::agent_files::AgentFile;
use crate::runtimes::adapter::paths::Site;

/// `command` is the `init` command that the offer repeats.
pub fn of(runtime: &dyn Runtime, site: &Site, policy: &Policy, command: &str) -> String {
    let mut agents = runtime.agents(site);
    agents.push(AgentFile::new(runtime.profile().stock_agent, true));
    // Of several with one name, the first counts.
    let by_name: BTreeMap<_, _> = agents.iter().rev().map(|agent| (visible(&agent.name), agent)).collect();
    let width = by_name.keys().map(|name| name.chars().count()).max().unwrap_or(0);
    let roles = &policy.settings().agents;
    let (mut text, mut offers) = (String::from("\nWhat each agent will be allowed:\n"), String::new());
    for (name, agent) in &by_name {
        let agent_type = runtime.agent_type(&agent.name, &agents);
        let known = roles.known_role(&agent_type.name, agent_type.canonical.as_deref());
        let role = known.unwrap_or(&roles.default_role);
        let (role, allowed) = match (&agent.ungated, policy.role(role)) {
            (Some(reason), _) => ("ungated", format!("you are asked at each launch, since it {reason}")),
            (_, Ok(rights)) => {
                if known.is_none() && agent.edits && rights.writes == Writes::Never {
                    let _ = write!(offers, " --agent {}", shell::quote(&format!("{name}={GENERAL}")));
                }
                (role, describe(rights))
            }
            (_, Err(unknown)) => (role, unknown.to_string()),
        };
        let _ = writeln!(text, "  {name:width$}  {:8}  {allowed}", visible(role));
    }
    let _ = writeln!(text, "Any other agent gets the role {}.", visible(&roles.default_role));
    if !offers.is_empty() {
        let _ = writeln!(
            text,
            "\nSome have tools that edit, and their edits will be refused. To let them edit and run:\n  {command}{offers}"
        );
    }
    text
}

fn describe(role: &Role) -> String {
    let runs = match role.runs {
        Runs::Nothing => "reads and searches",
        Runs::Inspection => "runs inspection commands",
        Runs::Authorized => "runs what its task names",
        Runs::Probes | Runs::Anything => "runs what no rule forbids",
    };
    let writes = match role.writes {
        Writes::Never => "changes nothing",
        Writes::Copy => "changes only a temporary copy",
        Writes::Surface if role.whole_workspace => "edits the workspace",
        Writes::Surface => "edits the surface in its task",
    };
    format!("{runs}, and {writes}")
}
