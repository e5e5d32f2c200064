//! Whether a grant makes sense, before it is given.

use super::{Place, judge_once};
use crate::shell::{self, simple_commands};
use crate::{Authority, Policy, Runs, Surface, Writes, net, visible};

/// Says what is wrong with `authority`, if anything.
pub fn validate(policy: &Policy, authority: &Authority) -> Result<(), String> {
    let role = policy.role(&authority.role).map_err(|error| error.to_string())?;
    let globs = [
        ("--surface", &authority.surface),
        ("--delete", &authority.deletions),
        ("--output", &authority.outputs),
    ];
    for (flag, entries) in globs {
        Surface::new(entries).map_err(|error| format!("{flag}: {error}"))?;
        if !entries.is_empty() && role.writes != Writes::Surface {
            return Err(format!(
                "{flag} does not apply: the role {} never changes the workspace",
                authority.role
            ));
        }
    }
    for (flag, entries) in [("--allow", &authority.allow), ("--check", &authority.checks)] {
        for text in entries {
            command_entry(text).map_err(|problem| format!("{flag} `{}`: {problem}", visible(text)))?;
        }
    }
    let reach =
        net::Reach::new(&policy.settings().network, &authority.net).map_err(|error| error.to_string())?;
    for port in authority.published_ports()? {
        if reach.local_ports().iter().any(|address| address.port() == port) {
            return Err(format!(
                "--publish {port}: this grant also reaches the host's port {port}, and one port cannot lead both ways"
            ));
        }
    }
    for check in authority.checks.iter().filter(|_| role.runs >= Runs::Authorized) {
        // Each is judged with itself alone, or many checks would cost their number squared.
        let alone = Authority {
            role: authority.role.clone(),
            checks: vec![check.clone()],
            deletions: authority.deletions.clone(),
            ..Authority::default()
        };
        let refusal =
            judge_once(policy, &alone, &Place::top("/workspace".as_ref(), "/home".as_ref()), check).refusal;
        if let Some(refusal) = refusal.filter(|refusal| !matches!(refusal.next, super::Next::Amend(_))) {
            return Err(format!(
                "--check `{}` could never run (rule {}). {}",
                visible(check),
                refusal.rule,
                refusal.reason
            ));
        }
    }
    Ok(())
}

/// Whether `text` can serve as a check or as an `--allow` pattern.
pub(crate) fn command_entry(text: &str) -> Result<(), String> {
    let list = shell::parse_alone(text).map_err(|error| format!("it cannot be parsed as Bash: {error}"))?;
    let is_test = list.iter().flat_map(|pipeline| &pipeline.stages).any(|command| !command.words.is_empty());
    if is_test || simple_commands(text).is_some_and(|commands| !commands.is_empty()) {
        Ok(())
    } else {
        Err("it holds no command".into())
    }
}
