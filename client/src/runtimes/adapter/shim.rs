//! `portero __shim GRANT SCRIPT`: what a subagent's shell call becomes.
//!
//! Runtimes may let this command out of their own sandbox, so it takes no options, and serves only grants
//! that are bound to a subagent.

use std::ffi::OsString;
use std::fs::{self, File};

use super::paths::{program, quoted};
use crate::connect;
use crate::failure::Failure;

pub const COMMAND: &str = "__shim";

/// The script is a single quoted word, so none of it runs outside the gate.
pub fn wrap(grant: &str, script: &str) -> Result<String, Failure> {
    Ok(format!("{} {COMMAND} {} {}", quoted(&program()?), quoted(grant), quoted(script)))
}

/// The pattern, in a runtime's rules, that matches every wrapped command.
pub fn pattern(program: &str) -> String {
    format!("{} {COMMAND} *", quoted(program))
}

/// Closes stdin, and returns the `portero` command line that serves the call, program name included.
pub fn prepare(args: &[OsString]) -> Result<Vec<OsString>, Failure> {
    let usage = || Failure::usage("usage: portero __shim GRANT SCRIPT");
    let [grant, script] = args else { return Err(usage()) };
    let grant = grant.to_str().filter(|id| !id.contains('/')).ok_or_else(usage)?;
    let token = fs::read_to_string(connect::home()?.agent_token(grant))
        .map_err(|error| Failure::gate(format!("no subagent holds the grant {grant}: {error}")))?;

    // Codex lets a model type into a running command, and no hook sees that text.
    File::open("/dev/null")
        .and_then(|nothing| Ok(rustix::stdio::dup2_stdin(nothing)?))
        .map_err(|error| Failure::gate(format!("cannot close stdin: {error}")))?;

    Ok(vec!["portero".into(), "run".into(), "--grant".into(), token.into(), "-c".into(), script.clone()])
}
