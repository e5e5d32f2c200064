//! Tells a person who is not looking at the terminal that something waits.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use portero_ledger::Error;
use portero_protocol::{Story, Waiting};

use crate::commands::audit::source::Source;
use crate::output::print;

/// Rings the bell, and runs `notify-send` if there is one. A notification can hold markup, so it has only ids.
pub fn announce(arrivals: &[(Waiting, Story)]) {
    let _ = print("\x07");
    let asked = arrivals.iter().take(5).map(|(waiting, _)| format!("{} of {}", waiting.id, waiting.grant));
    let asked = Vec::from_iter(asked).join(", ");
    // With no desktop to answer, it can take long to fail.
    thread::spawn(move || {
        let path = env::var_os("PATH")?;
        let mut command = Command::new(env::split_paths(&path).find_map(|dir| trusted_notifier(&dir))?);
        command.args(["--app-name=Portero", "An agent waits for your decision", &asked]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok()
    });
}

/// A subagent may have put a program or a link of that name into any workspace that it ever had.
fn trusted_notifier(dir: &Path) -> Option<PathBuf> {
    let program = dir.canonicalize().ok().filter(|_| dir.is_absolute())?.join("notify-send");
    let real = program.canonicalize().ok()?;
    if [&program, &real].iter().all(|path| path.starts_with("/usr/bin")) {
        return Some(program);
    }
    let has_it = |workspace: &String| [dir, &program, &real].iter().any(|path| path.starts_with(workspace));
    let is_suspect = Source::default().reader().ok()?.any(|line| match line {
        Ok(line) => line.summary.grant.is_some() && line.summary.workspace.as_ref().is_some_and(has_it),
        Err(error) => !matches!(error, Error::Damaged(_)),
    });
    (!is_suspect).then_some(program)
}
