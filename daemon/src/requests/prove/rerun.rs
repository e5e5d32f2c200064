//! How a proof runs one check: as written, in the place and with the toolchain of the worker's last run of it.

use std::path::{Path, PathBuf};

use portero_policy::delegation::history::{CheckRun, Event};
use portero_policy::{Authority, shell, steps_of};
use portero_protocol::Caller;

pub struct Rerun {
    pub text: String,
    pub folder: PathBuf,
    pub caller: Caller,
    /// The worker's last runs of all its steps exited 0.
    pub has_passed: bool,
}

impl Rerun {
    pub fn of(
        check: &String,
        authority: &Authority,
        history: &[Event],
        root: &Path,
        caller: &Caller,
    ) -> Self {
        let steps = steps_of(check);
        let last_of = |step: &String| {
            let is_it = |run: &&CheckRun| run.exact && [check, step].contains(&&run.check);
            history.iter().rev().find_map(|event| match event {
                Event::Request(request) if !request.on_baseline => {
                    Some((request, request.checks.iter().rfind(is_it)?))
                }
                _ => None,
            })
        };
        let first = last_of(&steps[0]);
        let activations = first.iter().flat_map(|(_, run)| &run.activations);
        let mut text: String =
            activations.map(|script| format!("source {} || exit\n", shell::quote(script))).collect();
        if steps.len() > 1 && !authority.known_failures.is_empty() {
            // A known failure must not keep the later steps from running.
            text.extend(steps.iter().map(|step| format!("({step}\n)\n")));
        } else {
            text += check;
        }
        let mut caller = caller.clone();
        if let Some(path) = first.and_then(|(request, _)| request.path.clone()) {
            caller.env.retain(|(name, _)| name != "PATH");
            caller.env.push(("PATH".into(), path));
        }
        Self {
            text,
            folder: root.iter().chain(first.iter().flat_map(|(_, run)| run.start.iter())).collect(),
            caller,
            has_passed: steps.iter().all(|step| last_of(step).is_some_and(|(_, run)| run.exit_code == 0)),
        }
    }
}
