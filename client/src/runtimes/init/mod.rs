//! `portero init RUNTIME`: installs the gate and the role definitions, or takes them out again.

mod policy;
mod roles;
mod summary;

use std::env;
use std::path::{Path, PathBuf};

use portero_policy::settings::{Model, Models};
use portero_policy_files::Store;
use portero_protocol::Home;

use super::adapter::paths::{Site, program};
use super::adapter::plan::Plan;
use super::adapter::{Runtime, Setup};
use super::{health, known};
use crate::connect;
use crate::failure::Failure;
use crate::output::{print, say};
use roles::DEFINITIONS;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = known::parser())]
    runtime: &'static dyn Runtime,
    /// Install for all of this user's projects, not for this one
    #[arg(long)]
    user: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Take out what init installed
    #[arg(long, conflicts_with_all = ["preset", "model", "trust", "relaxed", "no_prompts", "agent"])]
    remove: bool,
    /// Also set mode = "relaxed" in policy: workers and verifiers run anything that no rule stops
    #[arg(long)]
    relaxed: bool,
    /// Make the gate the only check of subagents' shell calls; your deny and ask rules still hold
    #[arg(long)]
    no_prompts: bool,
    /// Give one of your agents a role, in policy (repeats)
    #[arg(long, value_name = "NAME=ROLE", value_parser = agent_role)]
    agent: Vec<(String, String)>,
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

fn agent_role(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.rsplit_once('=').filter(|(name, role)| !name.is_empty() && !role.is_empty());
    pair.map(|(name, role)| (name.into(), role.into())).ok_or("write NAME=ROLE, such as refactorer=general")
}

/// `describe_tier` tries the sandbox on a project.
pub fn run(args: Args, describe_tier: fn(&Home, &Path) -> String) -> Result<u8, Failure> {
    let (runtime, profile) = (args.runtime, args.runtime.profile());
    let trust = runtime.trust().filter(|_| args.trust);
    if args.trust && trust.is_none() {
        return Err(Failure::usage(format!(
            "--trust is for Codex: {} needs no record of trust in its hooks",
            profile.title
        )));
    }
    let site =
        Site::at(env::current_dir().map_err(|error| Failure::usage(format!("the current folder: {error}")))?);
    let project = (!args.user).then_some(&*site.project);
    let home = connect::home()?;
    let store = Store::new(home.policy.clone(), home.policy_state());

    let folders = folders(runtime, project)?;
    let program = (!args.remove).then(program).transpose()?;
    let hook = program.as_ref().map(|main| crate::program::for_hooks(main.as_ref()));
    let models = if args.remove { Models::default() } else { models(&args, &store, project)? };
    let unchanged = |why| Failure::usage(format!("{why}\nNothing was changed."));
    let mut plan = Plan::default();
    for folder in &folders {
        let setup = Setup {
            site: &site,
            folder,
            for_user: args.user,
            program: program.as_deref(),
            hook: hook.as_ref().and_then(|hook| hook.to_str()),
            no_prompts: args.no_prompts,
            guide: &roles::guide(),
        };
        runtime
            .attach(&mut plan, &setup)
            .and_then(|()| plan_roles(&mut plan, &args, folder, &models))
            .map_err(unchanged)?;
    }
    plan.folders.extend(folders);
    let roles = args.agent.iter().map(|(name, role)| (vec!["agents", "roles", name], &role[..]));
    let wanted: Vec<_> = roles.chain(args.relaxed.then(|| (vec!["mode"], "relaxed"))).collect();
    let edited = (!wanted.is_empty()).then(|| policy::plan(&mut plan, &store, project, &wanted));
    let edited = edited.transpose().map_err(unchanged)?;

    carry_out(&plan, args.dry_run)?;
    if args.dry_run || args.remove {
        return Ok(0);
    }
    if let Some((file, text)) = edited.filter(|_| !args.user) {
        store
            .trust(&file, &text)
            .map_err(|error| Failure::gate(format!("cannot record the trust: {error}")))?;
        say("portero.toml is trusted until its next edit; after one, run `portero policy trust`");
    }
    if let Some(trust) = trust {
        carry_out(&trust(&site.project).map_err(Failure::gate)?, false)?;
    }
    let policy = store.current(Some(&site.project)).map_err(Failure::usage)?.policy;
    let command = format!("portero init {}{}", profile.name, if args.user { " --user" } else { "" });
    print(&summary::of(runtime, &site, &policy, &command))?;
    print(&describe_tier(&home, &site.project))?;
    health::of(runtime, &site).problems.iter().for_each(|problem| say(&format!("still to do: {problem}")));
    Ok(0)
}

/// The runtime's folders in `project`, or without one the user's.
fn folders(runtime: &dyn Runtime, project: Option<&Path>) -> Result<Vec<PathBuf>, Failure> {
    match project {
        None => Some(runtime.user_folders())
            .filter(|folders| !folders.is_empty())
            .ok_or_else(|| Failure::usage("there is no home folder: set HOME")),
        Some(project)
            if project.parent().is_none() || env::home_dir().is_some_and(|home| home == *project) =>
        {
            Err(Failure::usage(format!(
                "{} is no project: run this in one, or give --user",
                project.display()
            )))
        }
        Some(project) => Ok(vec![runtime.project_folder(project)]),
    }
}

fn carry_out(plan: &Plan, dry_run: bool) -> Result<(), Failure> {
    for change in &plan.changes {
        let (verb, path) = (change.verb(), change.path.display());
        if dry_run {
            print(&format!("would {verb} {path}\n{}", change.diff()))?;
        } else {
            change
                .apply(&plan.folders)
                .map_err(|error| Failure::gate(format!("cannot {verb} {path}: {error}")))?;
            print(&format!("{verb}d {path}\n"))?;
        }
    }
    plan.notes.iter().for_each(|note| say(note));
    if plan.changes.is_empty() { print("nothing to change\n") } else { Ok(()) }
}

/// What policy says about this runtime's models.
fn models(args: &Args, store: &Store, project: Option<&Path>) -> Result<Models, Failure> {
    let profile = args.runtime.profile();
    if profile.effort_key.is_none() {
        return match args.preset.is_some() || !args.model.is_empty() {
            true => Err(Failure::usage(format!(
                "under {} the launcher owns the models, so init sets none",
                profile.title
            ))),
            false => Ok(Models::default()),
        };
    }
    let loaded = store.current(project).map_err(Failure::usage)?;
    loaded.problems.iter().chain(&loaded.notes).for_each(|line| say(line));
    let models = loaded.policy.settings().models.get(profile.name).cloned().unwrap_or_default();
    match args.preset.as_ref().or(models.preset.as_ref()) {
        Some(name) if !models.presets.contains_key(name) => {
            let known = Vec::from_iter(models.presets.keys().cloned()).join(", ");
            let known = if known.is_empty() { "none; use --model" } else { &known };
            Err(Failure::usage(format!("unknown preset `{name}`. For {} there are: {known}", profile.name)))
        }
        _ => Ok(models),
    }
}

fn plan_roles(plan: &mut Plan, args: &Args, folder: &Path, models: &Models) -> Result<(), String> {
    for definition in &DEFINITIONS {
        if args.remove {
            definition.remove(plan, args.runtime, folder)?;
            continue;
        }
        let named = args.model.iter().rfind(|(role, _)| role == definition.role).map(|(_, model)| model);
        let preset =
            args.preset.as_deref().and_then(|preset| roles::model_in(models, Some(preset), definition.role));
        let policy = roles::model_in(models, models.preset.as_deref(), definition.role);
        definition.install(plan, args.runtime, folder, named.or(preset), policy)?;
    }
    Ok(())
}
