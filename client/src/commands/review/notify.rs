//! Tells a person who is not looking at the terminal that something waits.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, thread};

use portero_protocol::{Story, Waiting};

use crate::output::print;

/// Rings the bell, and runs `notify-send` if there is one. A notification can hold markup, so it has only ids.
pub fn announce(arrivals: &[(Waiting, Story)]) {
    let _ = print("\x07");
    // A subagent may have put a program of that name into its workspace.
    let is_trusted = |program: &Path| {
        let real = program.canonicalize().ok().filter(|_| program.is_absolute());
        real.is_some_and(|real| !arrivals.iter().any(|(_, story)| real.starts_with(&story.workspace)))
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&path).map(|dir| dir.join("notify-send"));
    let Some(program) = programs.find(|program| is_trusted(program)) else { return };
    let asked = arrivals.iter().take(5).map(|(waiting, _)| format!("{} of {}", waiting.id, waiting.grant));
    let mut command = Command::new(program);
    command.args([
        "--app-name=Portero",
        "An agent waits for your decision",
        &Vec::from_iter(asked).join(", "),
    ]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // With no desktop to answer, it can take long to fail.
    thread::spawn(move || command.status());
}
