//! Whether the gate is really in each runtime's path.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::Serialize;
use serde_json::Value;

use super::settings::{self, items};
use super::{Runtime, codex, hook_settings, project_around, quoted, shim, stamp};

#[derive(Debug, Serialize)]
pub struct Health {
    pub runtime: &'static str,
    /// The files that attach the gate. None means that it is not installed for this runtime.
    pub files: Vec<PathBuf>,
    /// What keeps subagents from being gated, or from working, each with its remedy.
    pub problems: Vec<String>,
}

/// Every runtime, as seen from a folder of the project.
pub fn check(folder: &Path) -> Vec<Health> {
    let runtimes = <Runtime as clap::ValueEnum>::value_variants();
    runtimes.iter().map(|&runtime| of(runtime, &project_around(folder))).collect()
}

pub(super) fn of(runtime: Runtime, project: &Path) -> Health {
    let mut health = Health { runtime: runtime.name(), files: Vec::new(), problems: Vec::new() };
    let folders = runtime.user_folder().into_iter().chain([runtime.project_folder(project)]);
    let mut files: Vec<_> = folders.map(|folder| folder.join(runtime.attachment())).collect();
    if runtime == Runtime::Claude {
        files = settings::claude_files(project);
    }
    files.dedup();
    for file in files {
        let found = match runtime {
            Runtime::Claude | Runtime::Codex => health.find_hooks(runtime, file),
            Runtime::Opencode | Runtime::Pi => health.find_plugin(file),
        };
        health.problems.extend(found.err());
    }
    if !health.files.is_empty() {
        let checked = match runtime {
            Runtime::Claude => health.claude(project),
            Runtime::Codex => health.codex(project),
            Runtime::Opencode => health.opencode(project),
            Runtime::Pi => health.pi(project),
        };
        health.problems.extend(checked.err());
    }
    health.problems.dedup();
    health
}

/// Parses the configuration that OpenCode would read in `folder`.
pub(super) fn opencode_settings(folder: &Path) -> Result<(), String> {
    let names = ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
    names.iter().try_for_each(|name| settings::commented_json(&folder.join(name)).map(drop))
}

impl Health {
    fn find_hooks(&mut self, runtime: Runtime, file: PathBuf) -> Result<(), String> {
        let settings = settings::json(&file)?;
        let (mut programs, mut missing) = (Vec::new(), Vec::new());
        for (event, tools) in hook_settings::events(runtime) {
            let groups = items(&settings["hooks"][event]).iter().filter(|group| {
                let matcher = group["matcher"].as_str().filter(|matcher| !["", "*"].contains(matcher));
                matcher.is_none() || matcher == tools
            });
            match groups
                .flat_map(|group| items(&group["hooks"]))
                .find_map(|handler| hook_settings::program_of(runtime, handler))
            {
                Some(program) => programs.push(program),
                None => missing.push(event),
            }
        }
        if programs.is_empty() {
            return Ok(());
        }
        programs.iter().for_each(|program| self.find_program(program, &file));
        if !missing.is_empty() {
            self.mend_by_init(format!("{} lacks the gate's hook for {}", file.display(), missing.join(", ")));
        }
        self.files.push(file);
        Ok(())
    }

    fn find_plugin(&mut self, file: PathBuf) -> Result<(), String> {
        let Some(source) = settings::text(&file)? else { return Ok(()) };
        let named =
            source.lines().find_map(|line| line.strip_prefix("const PORTERO: string = ")?.strip_suffix(';'));
        match named.and_then(|literal| serde_json::from_str::<String>(literal).ok()) {
            Some(program) if stamp::is_intact(&source) => self.find_program(&program, &file),
            _ => self
                .problems
                .push(format!("{} is not as init wrote it: remove it, and run init again", file.display())),
        }
        self.files.push(file);
        Ok(())
    }

    fn find_program(&mut self, program: &str, file: &Path) {
        let runs = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
        let on_path = || {
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|folder| runs(&folder.join(program)))
        };
        if !(if program.contains('/') { runs(Path::new(program)) } else { on_path() }) {
            self.mend_by_init(format!("{} runs {program}, which is not found", file.display()));
        }
    }

    fn mend_by_init(&mut self, problem: String) {
        self.problems.push(format!("{problem}: run `portero init {}` again", self.runtime));
    }

    fn claude(&mut self, project: &Path) -> Result<(), String> {
        let files = settings::claude_files(project).into_iter();
        let layers: Vec<_> = files.filter_map(|file| Some((settings::json(&file).ok()?, file))).collect();
        let switched_on = |pointer: &str| {
            let (value, file) =
                layers.iter().rev().find_map(|(layer, file)| Some((layer.pointer(pointer)?, file)))?;
            (*value == true).then(|| file.display())
        };
        for key in ["disableAllHooks", "allowManagedHooksOnly"] {
            let managed = self.files.iter().any(|file| file.starts_with("/etc"));
            if let Some(file) = switched_on(&format!("/{key}")).filter(|_| !managed) {
                self.problems.push(format!("the gate's hooks are disabled by {key} in {file}: take it out"));
            }
        }
        let excluded = layers.iter().flat_map(|(layer, _)| items(&layer["sandbox"]["excludedCommands"]));
        let let_out = excluded.filter_map(Value::as_str).any(|pattern| pattern.contains("portero"));
        if let Some(file) = switched_on("/sandbox/enabled")
            && !let_out
            && switched_on("/sandbox/network/allowAllUnixSockets").is_none()
        {
            let entry = format!(
                "{} {} *",
                quoted(&super::program().map_err(|failure| failure.message)?),
                shim::COMMAND
            );
            return Err(format!(
                "the sandbox keeps the shim from the daemon: add {entry:?} to sandbox.excludedCommands in {file}"
            ));
        }
        Ok(())
    }

    fn codex(&mut self, project: &Path) -> Result<(), String> {
        let user = Runtime::Codex.user_folder().unwrap_or_default();
        let config = settings::toml(&user.join("config.toml"))?;
        let lookup = |config: &toml_edit::DocumentMut, keys: &[&str]| {
            keys.iter().try_fold(config.as_item(), |item, key| item.get(key)).cloned().unwrap_or_default()
        };
        let local = settings::toml(&Runtime::Codex.project_folder(project).join("config.toml"))?;
        let switch = |config| {
            ["hooks", "codex_hooks"].iter().find_map(|key| lookup(config, &["features", key]).as_bool())
        };
        if switch(&local).or(switch(&config)) == Some(false) {
            return Err("hooks are disabled by features.hooks in Codex's config.toml: take it out".into());
        }
        if !self.files.iter().any(|file| file.with_file_name(codex::RULES_FILE).exists()) {
            self.mend_by_init(format!(
                "without {}, Codex's sandbox keeps the shim from the daemon",
                codex::RULES_FILE
            ));
        }
        let level = lookup(&config, &["projects", &project.to_string_lossy(), "trust_level"]);
        if !self.files.iter().any(|file| file.starts_with(&user)) && level.as_str() != Some("trusted") {
            self.problems.push("Codex skips the hooks of a project that is not trusted: start it here, and trust the project".into());
        }

        let untrusted = "Codex skips hooks that are disabled or not trusted: review the gate's with /hooks in Codex, \
                         or run init again with --trust";
        let states = lookup(&config, &["hooks", "state"]);
        let is_ours = |key: &str| self.files.iter().any(|file| key.starts_with(&*file.to_string_lossy()));
        if !states.as_table_like().is_some_and(|states| states.iter().any(|(key, _)| is_ours(key))) {
            return Err(untrusted.into());
        }
        // Only Codex knows whether a recorded hash still fits its hook.
        let listed = codex::listed_hooks(project)
            .map_err(|error| format!("cannot ask Codex whether the hooks are still trusted: {error}"))?;
        let runs = |hook: &Value| {
            hook["enabled"] != false && matches!(hook["trustStatus"].as_str(), Some("trusted" | "managed"))
        };
        if listed.is_empty() || !listed.iter().all(runs) { Err(untrusted.into()) } else { Ok(()) }
    }

    fn opencode(&mut self, project: &Path) -> Result<(), String> {
        let is_set = |name| env::var(name).is_ok_and(|value| matches!(value.as_str(), "1" | "true"));
        let project_only = self.files.iter().all(|file| file.starts_with(project));
        for (name, applies) in [("OPENCODE_PURE", true), ("OPENCODE_DISABLE_PROJECT_CONFIG", project_only)] {
            if applies && is_set(name) {
                self.problems.push(format!("the plugin is disabled by {name}: unset it"));
            }
        }
        Runtime::Opencode
            .user_folder()
            .iter()
            .map(PathBuf::as_path)
            .chain([project])
            .try_for_each(opencode_settings)
    }

    fn pi(&mut self, project: &Path) -> Result<(), String> {
        let user = Runtime::Pi.user_folder().unwrap_or_default();
        let settings = settings::json(&user.join("settings.json"))?;
        let local = settings::json(&Runtime::Pi.project_folder(project).join("settings.json"))?;
        let mut listed = [&settings, &local]
            .into_iter()
            .flat_map(|layer| items(&layer["extensions"]))
            .filter_map(Value::as_str);
        if let Some(entry) = listed.find(|entry| entry.starts_with(['-', '!']) && entry.contains("portero")) {
            return Err(format!("the extension is disabled by {entry:?} in Pi's settings.json: take it out"));
        }
        let decisions = settings::json(&user.join("trust.json"))?;
        let decision = project.ancestors().find_map(|folder| decisions[&*folder.to_string_lossy()].as_bool());
        if self.files.iter().any(|file| file.starts_with(&user))
            || decision.unwrap_or(settings["defaultProjectTrust"] == "always")
        {
            return Ok(());
        }
        Err("Pi skips the extensions of a project that is not trusted: run /trust in Pi, or `portero init pi --user`".into())
    }
}
