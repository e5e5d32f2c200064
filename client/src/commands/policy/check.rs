//! `policy check`, and `policy trust`, which trusts only a file that passes it.

use std::path::Path;

use portero_ledger::inert_json;
use portero_policy::layers::{Layer, Problem, Severity, Source};
use portero_policy::{Policy, visible};
use portero_policy_files::PolicyFile;
use serde_json::json;

use super::files::{Files, as_trusted, render};
use super::{BROKEN, Options, count, show};
use crate::failure::Failure;
use crate::output::print;

/// The warnings for files that load, else the errors.
fn review(sources: &[Source]) -> Result<Vec<Problem>, Vec<Problem>> {
    // What an untrusted file says is checked in full, so that trusting it brings no surprise.
    let idle = Policy::load(&as_trusted(sources))?.warnings();
    Ok([Policy::load(sources)?.ignored(), &idle].concat())
}

pub fn run(files: &Files, draft: Option<&Path>, options: &Options) -> Result<u8, Failure> {
    let draft = draft.map(|path| files.draft(path, options.layer())).transpose()?;
    let last = draft.as_ref().map_or(Layer::Project, |draft| draft.layer);
    let workspace = Some(&*files.workspace).filter(|_| last == Layer::Project);
    let (sources, problems) = match files.sources(workspace, draft.as_ref()) {
        Ok(mut sources) => {
            sources.retain(|source| source.layer <= last);
            let (Ok(problems) | Err(problems)) = review(&sources);
            (sources, problems)
        }
        Err(problem) => (Vec::new(), vec![problem]),
    };
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    let names: Vec<_> = sources.iter().map(|source| visible(&source.name)).collect();
    if options.json {
        let report = json!({ "ok": errors == 0, "files": names, "problems": problems });
        print(&format!("{}\n", inert_json(&report.to_string())))?;
    } else {
        let verdict = match (errors, problems.len()) {
            (0, 0) if names.is_empty() => {
                "ok: there is no policy file, so the built-in policy applies".into()
            }
            (0, 0) => format!("ok: {}", names.join(", ")),
            (0, warnings) => format!("ok, with {}: {}", count(warnings, "warning"), names.join(", ")),
            _ => format!("{}: the policy would not load", count(errors, "error")),
        };
        print(&format!("{}{verdict}\n", render(&problems, &sources)))?;
    }
    Ok(if errors == 0 { 0 } else { BROKEN })
}

pub fn trust(files: &Files) -> Result<u8, Failure> {
    let file = PolicyFile::of_project(&files.workspace);
    let name = visible(&file.path.to_string_lossy());
    let refuse = |problems: &[Problem], sources: &[Source]| {
        print(&format!("{}{name} is not trusted: the policy would not load\n", render(problems, sources)))
            .map(|()| BROKEN)
    };
    let sources = match files.sources(Some(&files.workspace), None) {
        Ok(sources) => as_trusted(&sources),
        Err(problem) => return refuse(&[problem], &[]),
    };
    let Some((project, above)) = sources.split_last().filter(|(last, _)| last.layer == Layer::Project) else {
        return Err(Failure::usage(format!("there is no {name} to trust")));
    };
    let untrusted = [above, &[Source { trusted: false, ..project.clone() }]].concat();
    let (before, after) =
        match Policy::load(&untrusted).and_then(|before| Ok((before, Policy::load(&sources)?))) {
            Ok(policies) => policies,
            Err(problems) => return refuse(&problems, &sources),
        };
    // The text that was reviewed is the one that is trusted, whatever the file holds by now.
    files
        .store
        .trust(&file, &project.text)
        .map_err(|error| Failure::gate(format!("cannot record the trust: {error}")))?;
    let gained = after
        .entries()
        .iter()
        .filter(|entry| entry.origin.layer == Layer::Project && !before.entries().contains(entry));
    let gained: String = gained.map(|entry| format!("  {}\n", show::line(entry))).collect();
    let effect = if gained.is_empty() {
        "It loosens nothing.\n".into()
    } else {
        format!("These now apply:\n{gained}")
    };
    print(&format!("{}trusted {name} until its next edit. {effect}", render(after.ignored(), &sources)))
        .map(|()| 0)
}

pub fn revoke(files: &Files) -> Result<u8, Failure> {
    let file = PolicyFile::of_project(&files.workspace);
    let was_trusted = files
        .store
        .distrust(&file)
        .map_err(|error| Failure::gate(format!("cannot remove the trust record: {error}")))?;
    let state = if was_trusted { "is no longer trusted" } else { "was not trusted" };
    print(&format!("{} {state}\n", visible(&file.path.to_string_lossy()))).map(|()| 0)
}
