//! The gate's entries in settings that list a runtime's hooks.

use std::path::PathBuf;

use portero_policy::shell;
use serde_json::{Value, json};

use super::findings::Findings;
use super::paths::quoted;
use super::settings::{self, items, set_list};

pub struct Hooks {
    pub runtime: &'static str,
    /// Each event after a call that the gate needs, with the tools that it needs it for.
    pub after_calls: &'static [(&'static str, Option<&'static str>)],
}

impl Hooks {
    fn events(&self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        let always =
            ["PreToolUse", "SubagentStart", "SubagentStop", "UserPromptSubmit", "Stop", "SessionEnd"];
        always.map(|event| (event, None)).into_iter().chain(self.after_calls.iter().copied())
    }

    /// The program that `handler` runs, if it is the gate's hook.
    pub fn program_of(&self, handler: &Value) -> Option<String> {
        let words = shell::words(handler["command"].as_str()?)?;
        let [program, hook, name] = &words[..] else { return None };
        (program.rsplit('/').next()?.contains("portero") && hook == "hook" && name == self.runtime)
            .then(|| program.clone())
    }

    /// Leaves exactly one entry for each event, or none without a `program`. Other entries keep their order.
    pub fn merge(&self, settings: &mut Value, program: Option<&str>) -> Result<(), String> {
        for (event, matcher) in self.events() {
            let groups = settings::list(settings, "hooks", event)?;
            let is_ours = |handler: &Value| self.program_of(handler).is_some();
            let mut wanted = program.map(|program| self.group(program, event, matcher));
            let mut merged = Vec::new();
            for mut group in groups.iter().cloned() {
                match group.get_mut("hooks").and_then(Value::as_array_mut) {
                    // A runtime may trust a hook by its position, so ours is replaced where it stands.
                    Some(handlers) if !handlers.is_empty() && handlers.iter().all(is_ours) => {
                        merged.extend(wanted.take())
                    }
                    handlers => {
                        handlers
                            .into_iter()
                            .for_each(|handlers| handlers.retain(|handler| !is_ours(handler)));
                        merged.push(group);
                    }
                }
            }
            merged.extend(wanted);
            if merged != groups {
                set_list(settings, "hooks", event, merged);
            }
        }
        Ok(())
    }

    fn group(&self, program: &str, event: &str, matcher: Option<&str>) -> Value {
        let mut handler =
            json!({"type": "command", "command": format!("{} hook {}", quoted(program), self.runtime)});
        // Runtimes give little time to a hook at exit, whatever it asks for.
        if event != "SessionEnd" {
            handler["timeout"] = 30.into();
        }
        // On a stop event, a hook that keeps failing would keep the agent going for ever.
        if event == "PreToolUse" {
            handler["onFailure"] = "block".into();
        }
        match matcher {
            Some(matcher) => json!({"matcher": matcher, "hooks": [handler]}),
            None => json!({"hooks": [handler]}),
        }
    }

    /// Notes `file` as an attachment if it has any of the gate's hooks.
    pub fn find(&self, file: PathBuf, findings: &mut Findings) {
        let settings = match settings::json(&file) {
            Ok(settings) => settings,
            Err(problem) => return findings.problems.push(problem),
        };
        let (mut programs, mut missing) = (Vec::new(), Vec::new());
        for (event, tools) in self.events() {
            let groups = items(&settings["hooks"][event]).iter().filter(|group| {
                let matcher = group["matcher"].as_str().filter(|matcher| !["", "*"].contains(matcher));
                matcher.is_none() || matcher == tools
            });
            // Any other key, such as `async` or `if`, may keep the runtime from heeding it.
            let is_whole = |handler: &&Value| {
                let known = ["type", "command", "timeout", "onFailure", "statusMessage"];
                handler.as_object().is_some_and(|keys| keys.keys().all(|key| known.contains(&&key[..])))
                    && (event != "PreToolUse" || handler["onFailure"] == "block")
            };
            let handlers = groups.flat_map(|group| items(&group["hooks"]));
            match handlers.filter(is_whole).find_map(|handler| self.program_of(handler)) {
                Some(program) => programs.push(program),
                None => missing.push(event),
            }
        }
        programs.dedup();
        let Some(program) = programs.first() else { return };
        programs.iter().for_each(|program| findings.check_program(program, &file));
        if let Some(other) = findings.hook.replace(program.clone()).filter(|other| other != program) {
            findings.problems.push(format!(
                "{} runs {program} and another file runs {other}, so each event is answered twice: \
                 run `portero init {}` again, here and with --user",
                file.display(),
                self.runtime
            ));
        }
        if !missing.is_empty() {
            findings.mend_by_init(format!(
                "{} lacks the gate's hook, as init writes it, for {}",
                file.display(),
                missing.join(", ")
            ));
        }
        findings.files.push(file);
    }
}
