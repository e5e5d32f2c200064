//! `portero init RUNTIME`: installs the gate and the role definitions, or takes them out again.

mod plan;
mod relax;
mod roles;

use std::env;
use std::path::Path;

use portero_policy::settings::{Model, Models};
use portero_policy_files::Store;
use serde_json::{Value, json};

use super::settings::{self, items};
use super::stamp::stamp;
use super::{Runtime, codex, health, hook_settings, program, project_around};
use crate::connect;
use crate::failure::Failure;
use crate::output::{print, say};
use plan::Plan;
use roles::DEFINITIONS;

#[derive(clap::Args)]
pub struct Args {
    runtime: Runtime,
    /// Install for all of this user's projects, not for this one
    #[arg(long)]
    user: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Take out what init installed
    #[arg(long, conflicts_with_all = ["preset", "model", "trust", "relaxed"])]
    remove: bool,
    /// Also set mode = "relaxed" in policy: workers and verifiers run anything that no rule stops
    #[arg(long)]
    relaxed: bool,
    /// Give the roles the models of this preset from policy
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Give one role a model (repeats)
    #[arg(long, value_name = "ROLE=MODEL[,EFFORT]", value_parser = role_model)]
    model: Vec<(String, Model)>,
    /// For Codex: also record your trust in the gate's hooks
    #[arg(long, conflicts_with = "dry_run")]
    trust: bool,
}

fn role_model(text: &str) -> Result<(String, Model), &'static str> {
    let known = |&(role, model): &(&str, &str)| {
        !model.is_empty() && DEFINITIONS.iter().any(|known| known.role == role)
    };
    let (role, model) =
        text.split_once('=').filter(known).ok_or("write explorer=MODEL, worker=MODEL or verifier=MODEL")?;
    let (model, effort) =
        model.split_once(',').map_or((model, None), |(model, effort)| (model, Some(effort.into())));
    Ok((role.into(), Model { model: model.into(), effort }))
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let runtime = args.runtime;
    if args.trust && runtime != Runtime::Codex {
        return Err(Failure::usage("--trust is for Codex, which skips hooks until they are trusted"));
    }
    let cwd = env::current_dir().map_err(|error| Failure::usage(format!("the current folder: {error}")))?;
    let project = &project_around(&cwd);
    let folder = if args.user {
        runtime.user_folder().ok_or_else(|| Failure::usage("there is no home folder: set HOME"))?
    } else if project.parent().is_none() || env::home_dir().is_some_and(|home| home == *project) {
        return Err(Failure::usage(format!(
            "{} is no project: run this in one, or give --user",
            project.display()
        )));
    } else {
        runtime.project_folder(project)
    };

    let program = (!args.remove).then(program).transpose()?;
    let models = if args.remove { Models::default() } else { models(&args, project)? };
    let unchanged = |why| Failure::usage(format!("{why}\nNothing was changed."));
    let mut plan = plan(&args, &folder, program.as_deref(), &models).map_err(unchanged)?;
    let home = connect::home()?;
    let store = Store::new(home.policy.clone(), home.policy_state());
    let relaxed = args.relaxed.then(|| relax::plan(&mut plan, &store, (!args.user).then_some(project)));
    let relaxed = relaxed.transpose().map_err(unchanged)?;
    carry_out(&plan, &folder, args.dry_run)?;
    if let Some((file, text)) = relaxed.filter(|_| !args.user && !args.dry_run) {
        store
            .trust(&file, &text)
            .map_err(|error| Failure::gate(format!("cannot record the trust: {error}")))?;
        say("portero.toml is trusted until its next edit; after one, run `portero policy trust`");
    }
    if args.trust {
        carry_out(&trust(project).map_err(Failure::gate)?, &folder, false)?;
    }
    if !args.dry_run && !args.remove {
        health::of(runtime, project)
            .problems
            .iter()
            .for_each(|problem| say(&format!("still to do: {problem}")));
    }
    Ok(0)
}

fn carry_out(plan: &Plan, folder: &Path, dry_run: bool) -> Result<(), Failure> {
    for change in &plan.changes {
        let (verb, path) = (change.verb(), change.path.display());
        if dry_run {
            print(&format!("would {verb} {path}\n{}", change.diff()))?;
        } else {
            change.apply(folder).map_err(|error| Failure::gate(format!("cannot {verb} {path}: {error}")))?;
            print(&format!("{verb}d {path}\n"))?;
        }
    }
    plan.notes.iter().for_each(|note| say(note));
    if plan.changes.is_empty() { print("nothing to change\n") } else { Ok(()) }
}

/// What policy says about this runtime's models.
fn models(args: &Args, project: &Path) -> Result<Models, Failure> {
    if args.runtime == Runtime::Pi {
        return match args.preset.is_some() || !args.model.is_empty() {
            true => Err(Failure::usage("under Pi the launcher owns the models, so init sets none")),
            false => Ok(Models::default()),
        };
    }
    let home = connect::home()?;
    let loaded = Store::new(home.policy.clone(), home.policy_state())
        .current((!args.user).then_some(project))
        .map_err(Failure::usage)?;
    loaded.problems.iter().chain(&loaded.notes).for_each(|line| say(line));
    let models = loaded.policy.settings().models.get(args.runtime.name()).cloned().unwrap_or_default();
    match args.preset.as_ref().or(models.preset.as_ref()) {
        Some(name) if !models.presets.contains_key(name) => {
            let known = Vec::from_iter(models.presets.keys().cloned()).join(", ");
            let known = if known.is_empty() { "none; use --model" } else { &known };
            Err(Failure::usage(format!(
                "unknown preset `{name}`. For {} there are: {known}",
                args.runtime.name()
            )))
        }
        _ => Ok(models),
    }
}

/// Without a `program`, the plan is to remove.
fn plan(args: &Args, folder: &Path, program: Option<&str>, models: &Models) -> Result<Plan, String> {
    let (runtime, mut plan) = (args.runtime, Plan::default());
    let attachment = folder.join(runtime.attachment());
    match runtime {
        Runtime::Claude | Runtime::Codex => {
            plan.merge(attachment.clone(), |settings| hook_settings::merge(runtime, settings, program))?
        }
        Runtime::Opencode | Runtime::Pi => {
            plan.own(attachment.clone(), program.map(|program| plugin(runtime, program, &attachment)))?;
        }
    }
    match runtime {
        Runtime::Claude => {}
        Runtime::Codex => {
            plan.own(
                folder.join(codex::RULES_FILE),
                program.map(|program| stamp("#", "") + &codex::own_rules(program)),
            )?;
        }
        Runtime::Opencode if program.is_some() => {
            // OpenCode loads no plugin beside a broken configuration.
            health::opencode_settings(if args.user { folder } else { folder.parent().unwrap_or(folder) })?;
        }
        Runtime::Opencode => {}
        Runtime::Pi => plan.merge(folder.join("settings.json"), |settings| {
            load_in_children(settings, &attachment, program.is_some())
        })?,
    }
    for definition in &DEFINITIONS {
        if program.is_none() {
            definition.remove(&mut plan, runtime, folder)?;
            continue;
        }
        let named = args.model.iter().rfind(|(role, _)| role == definition.role).map(|(_, model)| model);
        let preset =
            args.preset.as_deref().and_then(|preset| roles::model_in(models, Some(preset), definition.role));
        let policy = roles::model_in(models, models.preset.as_deref(), definition.role);
        definition.install(&mut plan, runtime, folder, named.or(preset), policy)?;
    }
    Ok(plan)
}

/// One self-contained file: runtimes load everything in their plugin folder as a plugin.
fn plugin(runtime: Runtime, program: &str, installed_at: &Path) -> String {
    let own = if runtime == Runtime::Pi {
        include_str!("../plugins/pi.ts")
    } else {
        include_str!("../plugins/opencode.ts")
    };
    let shared = include_str!("../plugins/hook.ts").lines().filter(|line| !line.starts_with("export "));
    let lines = shared.chain(own.lines().filter(|line| !line.ends_with("\"./hook.ts\";")));
    let values =
        [("PORTERO", program), ("INSTALLED_AT", &installed_at.to_string_lossy()), ("GUIDE", &roles::guide())]
            .map(|(name, value)| (format!("\"@{name}@\""), json!(value).to_string()));
    let source = lines.fold(stamp("//", ""), |source, line| source + line + "\n");
    values.iter().fold(source, |source, (blank, value)| source.replace(blank, value))
}

/// `pi-subagents` runs some children inside the parent's process, with only the extensions listed here.
fn load_in_children(settings: &mut Value, extension: &Path, wanted: bool) -> Result<(), String> {
    const KEY: &str = "defaultSubagentOnlyExtensions";
    let (section, listed) = (&settings["subagents"], &settings["subagents"][KEY]);
    if !(section.is_null() || section.is_object()) || !(listed.is_null() || listed.is_array()) {
        return Err(format!("subagents.{KEY} is not a list"));
    }
    let ours = json!(extension.to_string_lossy());
    if items(listed).contains(&ours) != wanted {
        let others = items(listed).iter().filter(|&entry| *entry != ours).cloned();
        let list = others.chain(wanted.then(|| ours.clone())).collect();
        hook_settings::set_list(settings, "subagents", KEY, list);
    }
    Ok(())
}

/// Records what Codex's `/hooks` would, for the gate's hooks alone.
fn trust(project: &Path) -> Result<Plan, String> {
    let hooks =
        codex::listed_hooks(project).map_err(|error| format!("cannot ask Codex about its hooks: {error}"))?;
    if hooks.is_empty() {
        return Err("Codex lists none of the gate's hooks: start it here once, and trust the project".into());
    }
    let path = Runtime::Codex.user_folder().ok_or("there is no home folder: set HOME")?.join("config.toml");
    let mut config = settings::toml(&path)?;
    for hook in &hooks {
        let (key, hash) =
            hook["key"].as_str().zip(hook["currentHash"].as_str()).ok_or("Codex gave a hook no hash")?;
        let mut table: &mut dyn toml_edit::TableLike = config.as_table_mut();
        for name in ["hooks", "state", key] {
            let mut inner = toml_edit::Table::new();
            inner.set_implicit(true);
            let entry = table.entry(name).or_insert(inner.into()).as_table_like_mut();
            table = entry
                .ok_or_else(|| format!("cannot merge into {}: {name} is not a table", path.display()))?;
        }
        table.insert("trusted_hash", toml_edit::value(hash));
    }
    let mut plan = Plan::default();
    plan.put(path, Some(config.to_string()))?;
    Ok(plan)
}
