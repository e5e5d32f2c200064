//! The three role definitions in each runtime's format, with their models.

use std::path::Path;

use portero_policy::settings::{Model, Models};
use serde_json::json;

use crate::runtimes::adapter::agent_files::RoleText;
use crate::runtimes::adapter::plan::Plan;
use crate::runtimes::adapter::stamp::{sets_model, stamp};
use crate::runtimes::adapter::{Profile, Runtime, settings};

pub struct Definition {
    pub role: &'static str,
    /// What the parent reads when it picks a subagent.
    description: &'static str,
    instructions: &'static str,
}

pub const DEFINITIONS: [Definition; 3] = [
    Definition {
        role: "explorer",
        description: "Maps the code that a task touches, with path:line evidence. It changes and runs nothing.",
        instructions: include_str!("explorer.md"),
    },
    Definition {
        role: "worker",
        description: "Implements one task. The task must list the paths or globs that it may edit under \
            `## Allowed edit surfaces`, and its exact required commands under `## Verification`. Add \
            `## Allowed commands`, `## Allowed deletions`, `## Known environmental failures`, \
            `## Skills to load before work` and a line `Spec: FILE, S1-S2` as needed. Parallel workers need surfaces \
            that do not overlap. You commit.",
        instructions: include_str!("worker.md"),
    },
    Definition {
        role: "verifier",
        description: "Checks finished work against its specs in a temporary copy, and changes nothing. Give it a line \
            `Spec: FILE, S1-S2`, and its exact commands under `## Verification`.",
        instructions: include_str!("verifier.md"),
    },
];

/// What a parent needs to know, where its launcher shows it no descriptions.
pub fn guide() -> String {
    let lines = DEFINITIONS
        .iter()
        .map(|definition| format!("\n- portero-{}: {}", definition.role, definition.description));
    format!("Portero holds each subagent to its role. These agents exist:{}", String::from_iter(lines))
}

/// The model of `role`: its own, else that of the preset.
pub fn model_in<'a>(models: &'a Models, preset: Option<&str>, role: &str) -> Option<&'a Model> {
    models.roles.get(role).or_else(|| models.presets.get(preset?)?.get(role))
}

impl Definition {
    fn path(&self, runtime: &dyn Runtime, folder: &Path) -> std::path::PathBuf {
        folder.join(format!("agents/portero-{}.{}", self.role, runtime.profile().role_extension))
    }

    pub fn remove(&self, plan: &mut Plan, runtime: &dyn Runtime, folder: &Path) -> Result<(), String> {
        plan.own(self.path(runtime, folder), None)
    }

    /// A model from the command line wins. Otherwise the file keeps its model until policy names another.
    pub fn install(
        &self,
        plan: &mut Plan,
        runtime: &dyn Runtime,
        folder: &Path,
        chosen: Option<&Model>,
        policy: Option<&Model>,
    ) -> Result<(), String> {
        let path = self.path(runtime, folder);
        let remark = policy.map_or_else(String::new, |policy| {
            format!(
                "; policy chose {}",
                json!(format!("{} {}", policy.model, policy.effort.as_deref().unwrap_or_default()).trim())
            )
        });
        let old = settings::text(&path)?.unwrap_or_default();
        let model: String = match chosen.or(policy.filter(|_| !old.contains(&remark))) {
            Some(model) => model_lines(runtime.profile(), model),
            None => old.lines().filter(|line| sets_model(line)).map(|line| format!("{line}\n")).collect(),
        };
        let text = RoleText {
            role: self.role,
            name: &format!("portero-{}", self.role),
            description: self.description,
            body: &format!("{}\n{}", self.instructions, include_str!("common.md")),
            settings: &(model + &stamp("#", &remark)),
        };
        plan.own(path, Some(runtime.role_file(&text)))
    }
}

fn model_lines(profile: &Profile, model: &Model) -> String {
    let line = |key: &str, value: &str| match profile.role_extension {
        "toml" => format!("{key} = {}\n", json!(value)),
        _ if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-_".contains(&byte)) => {
            format!("{key}: {value}\n")
        }
        _ => format!("{key}: {}\n", json!(value)),
    };
    let effort = profile.effort_key.zip(model.effort.as_ref()).map(|(key, value)| line(key, value));
    line("model", &model.model) + &effort.unwrap_or_default()
}
