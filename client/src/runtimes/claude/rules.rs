//! Claude Code's rules for Bash, applied to a command as the model wrote it.

use portero_policy::Wildcard;
use portero_policy::shell::{self, Outline};
use portero_protocol::agent::CommandKind;

use super::file_rules;
use super::sources::{Rule, Sources};
use crate::runtimes::adapter::commands::{self, Ruling};
use crate::runtimes::adapter::payload::{Payload, Permission};
use crate::runtimes::adapter::shim;

pub fn rule_on(sources: &Sources, payload: &Payload, script: &str) -> Result<Ruling, String> {
    let is_for_bash = |rule: &Rule| match rule.content {
        Some(_) => rule.tool == "Bash",
        None => Wildcard::new(rule.tool).matches(b"Bash"),
    };
    let (allowing, restricting): (Vec<_>, Vec<_>) =
        sources.rules().filter(is_for_bash).partition(|rule| rule.permission == Permission::Allow);
    let is_restricted = sources.rules().any(|rule| rule.permission != Permission::Allow);
    let commands = if is_restricted { commands::unwrapped(script) } else { Vec::new() };
    let texts = commands.iter().flat_map(|command| [command.text.clone(), command.words.join(" ")]);
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).chain([script.trim().into()]).collect();
    let met = restricting.into_iter().filter(|rule| texts.iter().any(|text| matches(rule, text)));
    let by_files = file_rules::met_by(sources, payload.cwd()?, &commands);
    if let Some(rule) = met.chain(by_files.rules).max_by_key(|rule| rule.permission) {
        return Ok(Ruling::Rule(rule.permission, rule.text.into()));
    }

    let (kinds, heeds_allow): (&[_], _) = match payload.permission_mode.as_deref() {
        Some("default" | "dontAsk") => (&[CommandKind::Inspects], true),
        Some("acceptEdits") => (&[CommandKind::Inspects, CommandKind::Edits], true),
        // These modes set some allow rules aside, for a check of their own.
        Some("auto") => (&[CommandKind::Inspects, CommandKind::Edits], false),
        Some("plan") => (&[CommandKind::Inspects], false),
        _ => return Ok(Ruling::Unruled),
    };
    let allow = |rule: &str| Ok(Ruling::Rule(Permission::Allow, rule.into()));
    if payload.permission_mode.as_deref() != Some("plan") {
        if let Some(rule) = allowing.iter().find(|rule| allows_the_shim(rule.text)) {
            return allow(rule.text);
        }
        // Its sandbox would have stood in for the prompt, and the gate stands in for the sandbox.
        let is_on = |key: &str| sources.setting(&format!("/sandbox/{key}")).and_then(|value| value.as_bool());
        if is_on("enabled") == Some(true) && is_on("autoAllowBashIfSandboxed") != Some(false) {
            return allow("sandbox.autoAllowBashIfSandboxed");
        }
    }
    if by_files.is_unsure {
        return Ok(Ruling::Unruled);
    }
    let outline = shell::outline(script).unwrap_or_default();
    // Claude Code looks at variables, redirections and substitutions too, so an allow rule counts only without them.
    let is_literal = outline.iter().all(|command| command.is_literal);
    let allowed_by = |command: &Outline| {
        let texts = [command.text.clone(), without_wrappers(&command.words).join(" ")];
        let rule = allowing.iter().find(|rule| heeds_allow && texts.iter().any(|text| matches(rule, text)));
        rule.map(|rule| rule.text)
            .or(only_asks_the_gate(&command.words).then_some("for reading"))
            .filter(|_| is_literal)
    };
    let rest: Vec<_> = outline
        .iter()
        .filter(|command| allowed_by(command).is_none())
        .map(|command| &command.text[..])
        .collect();
    match outline.iter().find_map(allowed_by) {
        None => Ok(Ruling::UnaskedIf(script.into(), kinds)),
        Some(rule) if rest.is_empty() => allow(rule),
        Some(_) => Ok(Ruling::UnaskedIf(rest.join("\n"), kinds)),
    }
}

/// Whether this is the rule that `init --no-prompts` adds.
pub fn allows_the_shim(rule: &str) -> bool {
    let program =
        rule.strip_prefix("Bash(").and_then(|rule| rule.strip_suffix(&format!(" {} *)", shim::COMMAND)));
    program.is_some_and(|program| program.contains("portero"))
}

/// The gate's own stand-ins for the read and search tools, which Claude Code would not ask about.
fn only_asks_the_gate(words: &[String]) -> bool {
    matches!(words, [program, verb, ..] if program == "portero" && ["read", "grep", "glob", "handoff"].contains(&&verb[..]))
}

/// An allow rule also covers its command behind these.
fn without_wrappers(words: &[String]) -> &[String] {
    match words {
        [timeout, limit, rest @ ..] if timeout == "timeout" && !limit.starts_with('-') => {
            without_wrappers(rest)
        }
        [wrapper, rest @ ..] if ["time", "nice", "nohup"].contains(&&wrapper[..]) => without_wrappers(rest),
        _ => words,
    }
}

fn matches(rule: &Rule, text: &str) -> bool {
    let Some(content) = rule.content else { return true };
    let content = content.replace("\\(", "(").replace("\\)", ")");
    let pattern = Vec::from_iter(content.split_whitespace()).join(" ");
    match pattern.strip_suffix(":*") {
        // A prefix is literal, stars and all.
        Some(prefix) => {
            text.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        }
        None => content == text || commands::matches(&pattern, text),
    }
}
