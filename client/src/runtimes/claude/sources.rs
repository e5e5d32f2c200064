//! The settings that Claude Code loads, from files and from its command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::process;
use crate::runtimes::adapter::paths::{Site, folder_in, moved_or_at_home};
use crate::runtimes::adapter::payload::{Payload, Permission};
use crate::runtimes::adapter::settings::{self, items};

const MANAGED: &str = "/etc/claude-code";
pub const LOCAL_FILE: &str = "settings.local.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    User,
    Project,
    Local,
    Flag,
    Managed,
}

pub struct Layer {
    pub scope: Scope,
    pub settings: Value,
    /// What a path rule that starts with one slash is relative to.
    pub base: PathBuf,
}

/// From the weakest layer to the strongest.
pub struct Sources {
    pub site: Site,
    layers: Vec<Layer>,
}

/// One entry of `permissions`, such as `Bash(ls *)`.
pub struct Rule<'a> {
    pub permission: Permission,
    pub text: &'a str,
    pub tool: &'a str,
    pub content: Option<&'a str>,
    pub layer: &'a Layer,
}

pub fn user_folder() -> Option<PathBuf> {
    moved_or_at_home("CLAUDE_CONFIG_DIR", ".claude")
}

/// Where the session started, which the folder of a call does not tell.
pub fn site_of(payload: &Payload) -> Result<Site, String> {
    Ok(Site::at(match folder_in("CLAUDE_PROJECT_DIR") {
        Some(start) => start,
        None => Site::at(payload.cwd()?).project,
    }))
}

/// The main work tree of the project's git repository. Its local settings and its agents apply in all the folders of
/// all the repository's work trees.
pub fn main_tree(site: &Site) -> Option<PathBuf> {
    let git = site.project.join(".git");
    let of_linked_tree = || {
        let own = site.project.join(fs::read_to_string(&git).ok()?.strip_prefix("gitdir:")?.trim());
        let common = own.join(fs::read_to_string(own.join("commondir")).ok()?.trim()).canonicalize().ok()?;
        common.parent().filter(|_| common.ends_with(".git")).map(PathBuf::from)
    };
    of_linked_tree().or_else(|| git.exists().then(|| site.project.clone()))
}

/// The settings files of a session that starts at `site`, from the weakest to the strongest.
pub fn files(site: &Site) -> Vec<(Scope, PathBuf)> {
    let (own, managed) = (site.start.join(".claude"), Path::new(MANAGED));
    let mut files = Vec::from_iter(user_folder().map(|user| (Scope::User, user.join("settings.json"))));
    files.extend([(Scope::Project, own.join("settings.json")), (Scope::Local, own.join(LOCAL_FILE))]);
    files.extend(main_tree(site).map(|tree| (Scope::Local, tree.join(".claude").join(LOCAL_FILE))));
    let drop_ins = settings::files_in(&managed.join("managed-settings.d"), "json").into_iter();
    let is_hidden =
        |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let managed =
        [managed.join("managed-settings.json")].into_iter().chain(drop_ins.filter(|file| !is_hidden(file)));
    // What an organization sets in its console is kept in the user's folder.
    let from_server = user_folder().map(|user| user.join("remote-settings.json"));
    files.extend(managed.chain(from_server).map(|file| (Scope::Managed, file)));
    files.dedup();
    files
}

impl Sources {
    pub fn in_force(payload: &Payload) -> Result<Self, String> {
        let (site, mut layers) = (site_of(payload)?, Vec::new());
        let mut add =
            |scope, settings, base: &Path| layers.push(Layer { scope, settings, base: base.into() });
        let (mut managed, mut others) = (files(&site), Vec::new());
        others.extend(managed.extract_if(.., |(scope, _)| *scope != Scope::Managed));
        for (scope, file) in others {
            let base = file.ancestors().nth(if scope == Scope::User { 1 } else { 2 }).unwrap_or(&site.start);
            add(scope, settings::json(&file)?, base);
        }
        if process::arguments().is_none() && std::env::var_os(process::PID).is_some() {
            return Err("Claude Code's command line cannot be read".into());
        }
        if let Some(arguments) = process::arguments() {
            for (option, scope) in [("--settings", Scope::Flag), ("--managed-settings", Scope::Managed)] {
                for value in arguments.values(option) {
                    let file = site.start.join(value);
                    match value.trim_start().starts_with('{') {
                        true => add(scope, settings::object(Path::new(option), value)?, &site.start),
                        // A pipe, or a file that is gone, had rules that only Claude Code still knows.
                        false if !file.is_file() => {
                            return Err(format!("{option} {value} cannot be read again"));
                        }
                        false => add(scope, settings::json(&file)?, &file.with_file_name("")),
                    }
                }
            }
            let allow = arguments.rules(["--allowedTools", "--allowed-tools"]);
            let deny = arguments.rules(["--disallowedTools", "--disallowed-tools"]);
            add(Scope::Flag, json!({"permissions": {"allow": allow, "deny": deny}}), &site.start);
        }
        for (scope, file) in managed {
            let settings = settings::json(&file)?;
            let helper = [&settings["policyHelpers"]["linux"], &settings["policyHelper"]]
                .map(|helper| helper["path"].as_str());
            let generated = helper.into_iter().flatten().next().map(run_helper).transpose()?;
            [settings].into_iter().chain(generated).for_each(|settings| add(scope, settings, &site.start));
        }
        Ok(Self { site, layers })
    }

    /// The strongest layer's value at `pointer`.
    pub fn setting(&self, pointer: &str) -> Option<&Value> {
        self.layers.iter().rev().find_map(|layer| layer.settings.pointer(pointer))
    }

    /// Whether Claude Code heeds what `layer` allows. What any layer restricts holds here, which errs on the strict side.
    pub fn heeds(&self, layer: &Layer) -> bool {
        let is_locked = |layer: &Layer| {
            layer.scope == Scope::Managed && layer.settings["allowManagedPermissionRulesOnly"] == true
        };
        let name = match layer.scope {
            Scope::Managed => return true,
            _ if self.layers.iter().any(is_locked) => return false,
            Scope::Flag => return true,
            Scope::User => "user",
            Scope::Project => "project",
            Scope::Local => "local",
        };
        process::arguments()
            .and_then(|arguments| arguments.value("--setting-sources"))
            .is_none_or(|names| names.contains(name))
    }

    pub fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        let lists = [("deny", Permission::Deny), ("ask", Permission::Ask), ("allow", Permission::Allow)];
        let lists = self
            .layers
            .iter()
            .flat_map(move |layer| lists.map(|(name, permission)| (layer, name, permission)));
        lists.filter(|(layer, _, permission)| *permission != Permission::Allow || self.heeds(layer)).flat_map(
            |(layer, name, permission)| {
                items(&layer.settings["permissions"][name]).iter().filter_map(Value::as_str).map(
                    move |text| {
                        let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
                        let (tool, content) =
                            parts.map_or((text, None), |(tool, content)| (tool, Some(content)));
                        Rule { permission, text, tool, content, layer }
                    },
                )
            },
        )
    }
}

/// An administrator's program that prints managed settings.
fn run_helper(program: &str) -> Result<Value, String> {
    let failed = |why: String| format!("the policy helper {program} failed: {why}");
    let output =
        Command::new(program).stdin(Stdio::null()).output().map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(output.status.to_string()));
    }
    Ok(settings::object(Path::new(program), &String::from_utf8_lossy(&output.stdout))?["managedSettings"]
        .take())
}
