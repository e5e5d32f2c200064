//! `portero __shim GRANT SCRIPT`: what a subagent's shell call becomes.
//!
//! Runtimes may let this command out of their own sandbox, so it takes no options, and serves only grants
//! that are bound to a subagent.

use std::ffi::OsString;
use std::fs::{self, File};

use portero_policy::shell;

use super::{program, quoted};
use crate::{Failure, connect};

pub const COMMAND: &str = "__shim";

/// The script is a single quoted word, so none of it runs outside the gate.
pub(super) fn wrap(grant: &str, script: &str) -> Result<String, Failure> {
    Ok(format!("{} {COMMAND} {} {}", quoted(&program()?), quoted(grant), quoted(script)))
}

pub fn run(args: &[OsString]) -> Result<u8, Failure> {
    let usage = || Failure::usage("usage: portero __shim GRANT SCRIPT");
    let [grant, script] = args else { return Err(usage()) };
    let grant = grant.to_str().filter(|id| !id.contains('/')).ok_or_else(usage)?;
    let token = fs::read_to_string(connect::home()?.agent_token(grant))
        .map_err(|error| Failure::gate(format!("no subagent holds the grant {grant}: {error}")))?;

    // Codex lets a model type into a running command, and no hook sees that text.
    File::open("/dev/null")
        .and_then(|nothing| Ok(rustix::stdio::dup2_stdin(nothing)?))
        .map_err(|error| Failure::gate(format!("cannot close stdin: {error}")))?;

    if let Some(words) = script.to_str().and_then(reading_command) {
        // A second `--grant`, or a grant flag, is a usage error: the text cannot pick another authority.
        let head = ["portero", &words[1], "--grant", &token];
        return crate::cli::run(
            head.into_iter().chain(words[2..].iter().map(String::as_str)).map(Into::into).collect(),
        );
    }
    let run = ["run".into(), "--grant".into(), token.into(), "-c".into(), script.clone()];
    crate::shim::shortcut(&run).unwrap_or_else(|| Err(usage()))
}

/// The words of a lone `portero read`, `grep` or `glob`, which even a role that runs nothing may use.
fn reading_command(script: &str) -> Option<Vec<String>> {
    let words = script.contains("portero").then(|| shell::words(script))??;
    let [name, tool, rest @ ..] = &words[..] else { return None };
    let reads =
        name.rsplit('/').next() == Some("portero") && matches!(tool.as_str(), "read" | "grep" | "glob");
    (reads && !rest.iter().any(|word| word.starts_with("--workspace"))).then_some(words)
}
