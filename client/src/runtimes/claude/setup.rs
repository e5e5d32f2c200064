//! Attaching the gate to Claude Code, and checking that it is.

use std::path::Path;

use serde_json::Value;

use super::rules::allows_the_shim;
use super::sources::{self, LOCAL_FILE, Scope};
use crate::runtimes::adapter::findings::Findings;
use crate::runtimes::adapter::hook_settings::Hooks;
use crate::runtimes::adapter::paths::{Site, program};
use crate::runtimes::adapter::plan::Plan;
use crate::runtimes::adapter::settings::{self, items};
use crate::runtimes::adapter::{Setup, shim, stamp};

const HOOKS: Hooks = Hooks {
    runtime: "claude",
    after_calls: &[
        ("PostToolUse", None),
        ("PostToolUseFailure", Some("Agent|Task|Write|Edit|MultiEdit|NotebookEdit")),
    ],
};

/// A project's `settings.json` is read only by a session that starts at its top, so the hooks also go where the
/// others look. Claude Code runs a hook once, however many files list it.
pub fn attach(plan: &mut Plan, setup: &Setup) -> Result<(), String> {
    let mut files = vec![setup.folder.join("settings.json")];
    let tree = sources::main_tree(setup.site);
    let folder = tree.as_ref().unwrap_or(&setup.site.start).join(".claude");
    let local = folder.join(LOCAL_FILE);
    let is_shared = tree.is_some_and(|tree| tree != setup.site.project);
    let is_same_file =
        local.canonicalize().is_ok_and(|real| files[0].canonicalize().is_ok_and(|other| other == real));
    let has_local = if setup.for_user || is_same_file {
        false
    } else if is_shared && setup.program.is_none() {
        plan.notes.push(format!(
            "{} gates all of the repository's work trees, so it was left alone; run this in the main one too",
            local.display()
        ));
        false
    } else {
        files.push(local.clone());
        true
    };
    let personal = files.last().cloned();
    for file in files {
        let is_personal = Some(&file) == personal.as_ref();
        plan.merge(file, |settings| {
            HOOKS.merge(settings, setup.hook)?;
            let has_rule = items(&settings["permissions"]["allow"])
                .iter()
                .filter_map(Value::as_str)
                .any(allows_the_shim);
            let rule = setup.program.map(|program| format!("Bash({})", shim::pattern(program)));
            match has_rule || setup.no_prompts && is_personal {
                true => {
                    settings::set_entry(settings, ["permissions", "allow"], allows_the_shim, rule.as_deref())
                }
                false => Ok(()),
            }
        })?;
    }
    if has_local {
        let goes = plan.changes.iter().any(|change| change.path == local && change.new.is_none());
        ignore_local_file(plan, &folder, setup.program.is_some(), goes || !local.exists())?;
        plan.folders.push(folder);
    }
    Ok(())
}

/// Claude Code has git ignore that file only when it makes the file itself, and people keep tokens in it.
fn ignore_local_file(plan: &mut Plan, folder: &Path, attaches: bool, is_gone: bool) -> Result<(), String> {
    let file = folder.join(".gitignore");
    match settings::text(&file)?.filter(|text| !stamp::is_intact(text)) {
        Some(theirs) if attaches && !theirs.contains(LOCAL_FILE) => {
            let start = if theirs.is_empty() || theirs.ends_with('\n') { "" } else { "\n" };
            plan.put(file, Some(format!("{theirs}{start}/{LOCAL_FILE}\n")))
        }
        None if attaches => {
            plan.own(file, Some(format!("{}/.gitignore\n/{LOCAL_FILE}\n", stamp::stamp("#", ""))))
        }
        None if is_gone => plan.own(file, None),
        _ => Ok(()),
    }
}

pub fn examine(site: &Site, findings: &mut Findings) -> Result<(), String> {
    let files = sources::files(site);
    files.iter().for_each(|(_, file)| HOOKS.find(file.clone(), findings));
    if findings.files.is_empty() {
        site.folders().for_each(|folder| HOOKS.find(folder.join(".claude/settings.json"), findings));
        if let Some(file) = std::mem::take(&mut findings.files).pop() {
            findings.mend_by_init(format!(
                "started in {}, Claude Code does not read {}",
                site.start.display(),
                file.display()
            ));
        }
        return Ok(());
    }
    let layers: Vec<_> =
        files.iter().filter_map(|(_, file)| Some((settings::json(file).ok()?, file))).collect();
    let switched_on = |pointer: &str| {
        let (value, file) =
            layers.iter().rev().find_map(|(layer, file)| Some((layer.pointer(pointer)?, *file)))?;
        (*value == true).then_some(file)
    };
    let is_managed = |file| files.iter().any(|(scope, other)| *scope == Scope::Managed && other == file);
    let has_managed_hooks = findings.files.iter().any(is_managed);
    let disabling = [
        (
            "disableAllHooks",
            switched_on("/disableAllHooks").filter(|file| !has_managed_hooks || is_managed(file)),
        ),
        ("allowManagedHooksOnly", switched_on("/allowManagedHooksOnly").filter(|_| !has_managed_hooks)),
    ];
    for (key, file) in disabling.into_iter().filter_map(|(key, file)| Some((key, file?))) {
        findings
            .problems
            .push(format!("the gate's hooks are disabled by {key} in {}: take it out", file.display()));
    }
    let is_set = |name: &str| {
        let in_settings =
            layers.iter().filter_map(|(layer, _)| layer["env"][name].as_str().map(str::to_owned));
        in_settings.chain(std::env::var(name)).any(|value| matches!(&value[..], "1" | "true"))
    };
    for name in ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"].into_iter().filter(|name| is_set(name)) {
        findings.problems.push(format!("the gate's hooks are disabled by {name}: unset it"));
    }
    let excluded = layers.iter().flat_map(|(layer, _)| items(&layer["sandbox"]["excludedCommands"]));
    let let_out = excluded.filter_map(Value::as_str).any(|pattern| pattern.contains("portero"));
    if let Some(file) = switched_on("/sandbox/enabled")
        && !let_out
        && switched_on("/sandbox/network/allowAllUnixSockets").is_none()
    {
        let entry = shim::pattern(&program().map_err(|failure| failure.message)?);
        return Err(format!(
            "the sandbox keeps the shim from the daemon: add {entry:?} to sandbox.excludedCommands in {}",
            file.display()
        ));
    }
    Ok(())
}
