//! What an adapter finds when it examines a runtime's settings.

use std::path::{Path, PathBuf};

use super::paths::executable;
use crate::program;

pub struct Findings {
    pub runtime: &'static str,
    /// The files that attach the gate, of those that the runtime would load.
    pub files: Vec<PathBuf>,
    /// What keeps subagents from being gated, or from working, each with its remedy.
    pub problems: Vec<String>,
    /// The program that the last of `files` lists as its hook.
    pub hook: Option<String>,
}

impl Findings {
    pub fn check_program(&mut self, name: &str, file: &Path) {
        let Some(hook) = executable(name) else {
            return self.mend_by_init(format!("{} runs {name}, which is not found", file.display()));
        };
        let hook = hook.canonicalize().unwrap_or(hook);
        let main = program::main_of(&hook);
        // A project's settings can name any file, so only the one beside this program is started.
        let is_stale = || {
            program::main().is_ok_and(|own| {
                main.canonicalize().is_ok_and(|main| main == own) && program::for_hooks(&own) != hook
            })
        };
        if hook != main && (executable(&main.to_string_lossy()).is_none() || is_stale()) {
            self.mend_by_init(format!(
                "{} runs {name}, which has no portero of its build beside it",
                file.display()
            ));
        }
    }

    pub fn mend_by_init(&mut self, problem: String) {
        self.problems.push(format!("{problem}: run `portero init {}` again", self.runtime));
    }
}
