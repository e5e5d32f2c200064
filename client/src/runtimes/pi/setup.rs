//! Attaching the gate to Pi, and checking that it is.
//!
//! Pi loads a project's extensions only in the very folder where it starts, and only if that is trusted. So the gate
//! of a project is also in the user's folder, where it acts only in the projects that it lists.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::runtimes::adapter::findings::Findings;
use crate::runtimes::adapter::paths::{Site, moved_or_at_home, with_home};
use crate::runtimes::adapter::plan::Plan;
use crate::runtimes::adapter::plugin::{self, Plugin};
use crate::runtimes::adapter::settings::{self, items};
use crate::runtimes::adapter::{Setup, commands};

const EXTENSION: Plugin = Plugin { file: "extensions/portero.ts", modules: &[include_str!("extension.ts")] };
const EVERYWHERE: &str = "/";

/// Pi's folder for the user, and Gentle Shell's own if it has made one. It would not set up one that we made.
pub fn homes() -> Vec<PathBuf> {
    let config = with_home("~/.gentle-shell/config.json")
        .and_then(|file| settings::json(&file).ok())
        .unwrap_or_default();
    let chosen = config["home"].as_str().filter(|home| home.starts_with('/')).map(PathBuf::from);
    let mut homes = Vec::from_iter(moved_or_at_home("PI_CODING_AGENT_DIR", ".pi/agent"));
    for home in moved_or_at_home("GENTLE_SHELL_HOME", ".gentle-shell/agent").into_iter().chain(chosen) {
        if home.is_dir() && !homes.contains(&home) {
            homes.push(home);
        }
    }
    homes
}

/// The folders in which the extension `file` acts.
fn projects_of(file: &Path) -> Result<Vec<String>, String> {
    let listed = settings::text(file)?.map_or(json!([]), |source| plugin::constant(&source, "PROJECTS"));
    Ok(serde_json::from_value(listed).unwrap_or_else(|_| vec![EVERYWHERE.into()]))
}

pub fn attach(plan: &mut Plan, setup: &Setup) -> Result<(), String> {
    let file = setup.folder.join(EXTENSION.file);
    // `pi-subagents` runs some children inside the parent's process, with only the extensions listed here.
    plan.merge(setup.folder.join("settings.json"), |settings| {
        let own = file.to_string_lossy();
        settings::set_entry(
            settings,
            ["subagents", "defaultSubagentOnlyExtensions"],
            |entry| entry == own,
            setup.program.and(Some(&own)),
        )
    })?;
    set_scope(plan, setup, &file, EVERYWHERE)?;
    for home in homes().into_iter().filter(|_| !setup.for_user) {
        set_scope(plan, setup, &home.join(EXTENSION.file), &setup.site.project.to_string_lossy())?;
        plan.folders.push(home.join("extensions"));
    }
    Ok(())
}

/// Adds `project` to those of the extension `file`, or takes it out. An extension with none is removed.
fn set_scope(plan: &mut Plan, setup: &Setup, file: &Path, project: &str) -> Result<(), String> {
    let mut projects = projects_of(file)?;
    projects.retain(|other| other != project);
    projects.extend(setup.program.map(|_| project.into()));
    projects.sort();
    let installed = plugin::constant(&settings::text(file)?.unwrap_or_default(), "PORTERO");
    let program = setup.hook.or(installed.as_str()).filter(|_| !projects.is_empty());
    let values = json!({"PROJECTS": projects, "GUIDE": setup.guide});
    plan.own(file.into(), program.map(|program| EXTENSION.source(program, file, values)))
}

pub fn examine(site: &Site, findings: &mut Findings) -> Result<(), String> {
    let own = site.start.join(".pi");
    let mut ungated = Vec::new();
    for home in homes() {
        let settings = settings::json(&home.join("settings.json"))?;
        let decisions = settings::json(&home.join("trust.json"))?;
        let decision =
            site.start.ancestors().find_map(|folder| decisions[&*folder.to_string_lossy()].as_bool());
        let is_trusted = decision.unwrap_or(settings["defaultProjectTrust"] == "always");
        let before = findings.files.len();
        for folder in [&home].into_iter().chain(is_trusted.then_some(&own)) {
            let file = folder.join(EXTENSION.file);
            if projects_of(&file)?.iter().any(|project| site.start.starts_with(project)) {
                EXTENSION.find(file, findings)?;
            }
        }
        if findings.files.len() == before {
            ungated.push(home);
            continue;
        }
        let local = settings::json(&own.join("settings.json"))?;
        let mut listed = [&settings, &local]
            .into_iter()
            .flat_map(|layer| items(&layer["extensions"]))
            .filter_map(Value::as_str);
        let disables = |entry: &&str| {
            let names =
                |file: &PathBuf| [file.to_string_lossy().into(), EXTENSION.file.into(), "portero.ts".into()];
            let mut names = findings.files.iter().flat_map(names);
            entry.strip_prefix(['-', '!']).is_some_and(|pattern| {
                pattern.contains("portero") || names.any(|name: String| commands::matches(pattern, &name))
            })
        };
        if let Some(entry) = listed.find(disables) {
            return Err(format!("the extension is disabled by {entry:?} in Pi's settings.json: take it out"));
        }
    }
    if !findings.files.is_empty()
        || site.folders().any(|folder| folder.join(".pi").join(EXTENSION.file).exists())
    {
        for home in ungated {
            findings.mend_by_init(format!(
                "started in {} with its settings in {}, Pi loads no gate",
                site.start.display(),
                home.display()
            ));
        }
    }
    Ok(())
}
