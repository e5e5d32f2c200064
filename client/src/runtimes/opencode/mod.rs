//! OpenCode 1 and 2. One plugin serves both, and their tools differ only in some names.

use std::env;
use std::path::{Path, PathBuf};

use portero_protocol::agent::Task;
use portero_protocol::agent::ToolClass::{External, Harmless};
use serde_json::{Value, json};

use super::adapter::agent_files::{AgentFile, FrontMatter, RoleText};
use super::adapter::commands::{self, Ruling};
use super::adapter::findings::Findings;
use super::adapter::intent::EditKeys;
use super::adapter::paths::{Site, folder_in, moved_or_at_home};
use super::adapter::payload::{Payload, Permission, ShellRule, first_of};
use super::adapter::plan::Plan;
use super::adapter::plugin::{self, Plugin};
use super::adapter::search::Flag;
use super::adapter::settings::{self, items};
use super::adapter::table::{PathKeys, Tool, Tools};
use super::adapter::{Launching, Profile, Runtime, Setup, named, plain_launch, shim};

pub struct Opencode;

const INLINE_CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const PATH: PathKeys = &["filePath", "path"];
const EDIT: EditKeys =
    EditKeys { old: "oldString", new: "newString", all: Some("replaceAll"), at_once: false };
const GREP: &[(&str, Flag)] = &[
    ("include", Flag::Glob),
    ("literal", Flag::Literal),
    ("caseSensitive", Flag::CaseSensitive),
    ("limit", Flag::Matches),
];

const TOOLS: Tools = Tools(&[
    ("bash shell", Tool::SHELL),
    ("read", Tool::Read { path: PATH, by_lines: true }),
    ("write", Tool::Write(PATH)),
    ("edit multiedit", Tool::Edit(PATH, &EDIT)),
    ("apply_patch patch", Tool::Patch("patchText")),
    ("grep", Tool::Search(GREP)),
    ("glob", Tool::Glob),
    ("list lsp", Tool::List(PATH)),
    ("task subagent", Tool::Launch),
    // `invalid` answers a malformed call. Each call and each fetch of an `execute` script is judged by itself.
    (
        "skill todoread todowrite question StructuredOutput invalid execute opencode_models",
        Tool::Other(Harmless),
    ),
    ("webfetch websearch codesearch *list_mcp_resource* *read_mcp_resource", Tool::Other(External)),
]);

const PROFILE: Profile = Profile {
    name: "opencode",
    title: "OpenCode",
    // Before the oldest, a plugin for both versions does not load.
    versions: &[[[1, 18, 29], [1, 19, 5]], [[2, 2, 5], [2, 2, 5]]],
    tools: TOOLS,
    stock_agent: "general",
    is_plugin: true,
    can_ask: true,
    rewrite_needs_allow: false,
    rules_follow_folder: false,
    effort_key: Some("variant"),
    role_extension: "md",
};

const PLUGIN: Plugin = Plugin {
    file: "plugins/portero.ts",
    modules: &[
        include_str!("common.ts"),
        include_str!("v1.ts"),
        include_str!("v2.ts"),
        include_str!("plugin.ts"),
    ],
};

impl Opencode {
    /// The folders whose plugins and agents it loads.
    fn folders(&self, site: &Site) -> Vec<PathBuf> {
        let own = site.folders().map(|folder| self.project_folder(folder));
        own.chain(self.user_folders()).collect()
    }
}

impl Runtime for Opencode {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    /// Version 1 reads `OPENCODE_CONFIG_DIR` beside the usual folder, and version 2 in its place.
    fn user_folders(&self) -> Vec<PathBuf> {
        let usual = || Some(moved_or_at_home("XDG_CONFIG_HOME", ".config")?.join("opencode"));
        Vec::from_iter(folder_in("OPENCODE_CONFIG_DIR").or_else(usual))
    }

    fn programs(&self) -> Vec<&'static str> {
        vec![PROFILE.name, "opencode2"]
    }

    fn launch(&self, payload: &Payload, input: &Value) -> Result<Launching, String> {
        if first_of(input, &["task_id", "sessionID"]).is_some() {
            return Ok(Launching::Nothing);
        }
        let agent_type = named(first_of(input, &["subagent_type", "agent"]).unwrap_or_default());
        let task = Task::Text(first_of(input, &["prompt"]).unwrap_or_default().into());
        Ok(Launching::Starts(plain_launch(payload, agent_type, task)))
    }

    /// For each command the last matching rule counts, and OpenCode asks when there is none.
    fn rule_on(&self, payload: &Payload, script: &str) -> Result<Ruling, String> {
        let meets = |rule: &ShellRule, text: &str| match rule.action {
            Permission::Allow => commands::matches(&rule.pattern, text),
            // Its `?` stands for one character. Taking it for any number errs on the strict side.
            _ => commands::matches(&rule.pattern.replace('?', "*"), text),
        };
        let ruling = |text: &str| {
            let last = payload.shell_rules.iter().rfind(|rule| meets(rule, text));
            match last.map_or((Permission::Ask, "*"), |rule| (rule.action, &rule.pattern)) {
                (Permission::Ask, "*") if payload.no_prompts => (Permission::Allow, "*"),
                ruling => ruling,
            }
        };
        let rulings = commands::ruled(script).flat_map(|command| {
            // Quotes and variables get no command past a rule that names it.
            let bare = Some(ruling(&command.words.join(" ")))
                .filter(|&(action, pattern)| action == Permission::Deny && pattern != "*");
            bare.into_iter().chain([ruling(&command.text)])
        });
        Ok(rulings
            .max()
            .map_or(Ruling::Unruled, |(action, pattern)| Ruling::Rule(action, format!("`{pattern}`"))))
    }

    fn attach(&self, plan: &mut Plan, setup: &Setup) -> Result<(), String> {
        let file = setup.folder.join(PLUGIN.file);
        let Some((program, hook)) = setup.program.zip(setup.hook) else { return plan.own(file, None) };
        // OpenCode loads no plugin beside a broken configuration.
        configurations(if setup.for_user { setup.folder } else { &setup.site.project })?;
        let had_none = plugin::constant(&settings::text(&file)?.unwrap_or_default(), "NO_PROMPTS") == true;
        let values = json!({"NO_PROMPTS": setup.no_prompts || had_none, "SHIM": shim::pattern(program)});
        plan.own(file.clone(), Some(PLUGIN.source(hook, &file, values)))
    }

    fn role_file(&self, role: &RoleText) -> String {
        role.markdown("mode: subagent")
    }

    fn agents(&self, site: &Site) -> Vec<AgentFile> {
        let mut agents = Vec::new();
        let folders = self
            .folders(site)
            .into_iter()
            .flat_map(|folder| ["agents", "agent"].map(|name| folder.join(name)));
        for head in folders.flat_map(|folder| FrontMatter::all_in(&folder)) {
            let rules = ["permission", "permissions", "tools"]
                .map(|key| head.text(key).unwrap_or_default())
                .join(" ");
            let cannot_edit = ["edit: deny", "edit: false", "edit resource: * effect: deny"]
                .iter()
                .any(|rule| rules.contains(rule));
            if head.text("mode").as_deref() != Some("primary") {
                agents.push(AgentFile::new(&head.name(), !cannot_edit));
            }
        }
        let folders = site.folders().map(PathBuf::from).chain(self.user_folders());
        for (_, config) in folders.flat_map(|folder| configurations(&folder)).flatten() {
            let declared =
                ["agent", "agents"].into_iter().filter_map(|key| config[key].as_object()).flatten();
            for (name, agent) in declared
                .filter(|(name, agent)| agent["mode"] != "primary" && !["build", "plan"].contains(&&name[..]))
            {
                let cannot_edit = agent["permission"]["edit"] == "deny"
                    || agent["tools"]["edit"] == false
                    || items(&agent["permissions"])
                        .contains(&json!({"action": "edit", "resource": "*", "effect": "deny"}));
                agents.push(AgentFile::new(name, !cannot_edit));
            }
        }
        agents
    }

    fn examine(&self, site: &Site, findings: &mut Findings) -> Result<(), String> {
        self.folders(site)
            .into_iter()
            .try_for_each(|folder| PLUGIN.find(folder.join(PLUGIN.file), findings))?;
        if findings.files.is_empty() {
            return Ok(());
        }
        let is_set = |name| env::var(name).is_ok_and(|value| matches!(value.as_str(), "1" | "true"));
        let project_only = findings.files.iter().all(|file| file.starts_with(&site.project));
        for name in ["OPENCODE_PURE", "OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_CONFIG_PROJECT_DISABLE"] {
            if is_set(name) && (project_only || name == "OPENCODE_PURE") {
                findings.problems.push(format!("the plugin is disabled by {name}: unset it"));
            }
        }
        let mut configs = Vec::new();
        for folder in site.folders().map(PathBuf::from).chain(self.user_folders()) {
            configs.extend(configurations(&folder)?);
        }
        if let Some(file) = folder_in("OPENCODE_CONFIG") {
            configs.push((file.clone(), settings::commented_json(&file)?));
        }
        if let Ok(text) = env::var(INLINE_CONFIG) {
            configs
                .push((INLINE_CONFIG.into(), settings::commented_object(Path::new(INLINE_CONFIG), &text)?));
        }
        for (file, config) in configs {
            // In version 2, an entry that starts with `-` disables the plugins that it matches.
            let disables = |entry: &&str| {
                entry.strip_prefix('-').is_some_and(|pattern| commands::matches(pattern, "portero"))
            };
            if let Some(entry) = items(&config["plugins"]).iter().filter_map(Value::as_str).find(disables) {
                return Err(format!(
                    "the plugin is disabled by {entry:?} in {}: take it out",
                    file.display()
                ));
            }
        }
        Ok(())
    }
}

/// The configuration files that OpenCode would read in `folder`.
fn configurations(folder: &Path) -> Result<Vec<(PathBuf, Value)>, String> {
    let names = ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
    names
        .map(|name| folder.join(name))
        .into_iter()
        .map(|file| settings::commented_json(&file).map(|config| (file, config)))
        .collect()
}
