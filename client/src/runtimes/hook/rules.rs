//! A runtime's own permission rules, applied to a command as the model wrote it.

use std::path::Path;

use portero_policy::{Wildcard, shell};

use super::Hook;
use super::payload::{Permission, ShellRule};
use crate::runtimes::settings::{self, items};
use crate::runtimes::{Runtime, codex, folder_in, project_around};

/// What the rules say, and the rule that says it. `None` leaves the rewritten command to the runtime.
pub type Ruling = Option<(Permission, String)>;

pub fn judge(hook: &Hook, script: &str) -> Result<Ruling, String> {
    let cwd = Path::new(hook.cwd()?);
    match hook.runtime {
        Runtime::Claude => claude(hook, cwd, script),
        Runtime::Codex => {
            let rules = codex::rules(cwd)?;
            let commands = if rules.is_empty() { Vec::new() } else { unwrapped(script) };
            let met = rules.into_iter().filter(|rule| commands.iter().any(|words| rule.matches(words)));
            Ok(met
                .map(|rule| (if rule.forbids { Permission::Deny } else { Permission::Ask }, rule.to_string()))
                .max())
        }
        Runtime::Opencode => Ok(opencode(&hook.payload.shell_rules, script)),
        Runtime::Pi => Ok(None),
    }
}

/// For each command but `cd` the last matching rule counts, and OpenCode asks when there is none.
fn opencode(rules: &[ShellRule], script: &str) -> Ruling {
    let commands = simple_commands(script);
    let mut texts: Vec<_> = commands
        .iter()
        .filter(|words| words.first().is_some_and(|name| name != "cd"))
        .map(|words| words.join(" "))
        .collect();
    // OpenCode's patterns also see a command's variables and redirections.
    if commands.len() <= 1 && script.contains(['=', '>']) {
        texts.push(script.trim().into());
    }
    let meets = |rule: &ShellRule, text: &str| match rule.action {
        Permission::Allow => matches(&rule.pattern, text),
        // Its `?` stands for one character. Taking it for any number errs on the strict side.
        _ => matches(&rule.pattern.replace('?', "*"), text),
    };
    let rulings = texts.iter().map(|text| match rules.iter().rfind(|rule| meets(rule, text)) {
        Some(rule) => (rule.action, format!("`{}`", rule.pattern)),
        None => (Permission::Ask, "`*`".into()),
    });
    rulings.max()
}

fn claude(hook: &Hook, cwd: &Path, script: &str) -> Result<Ruling, String> {
    let project = folder_in("CLAUDE_PROJECT_DIR").unwrap_or_else(|| project_around(cwd));
    let mut rules = Vec::new();
    let mut may_allow =
        matches!(hook.payload.permission_mode.as_deref(), Some("default" | "acceptEdits" | "dontAsk"));
    for file in settings::claude_files(&project) {
        let layer = settings::json(&file)?;
        may_allow &= layer["allowManagedPermissionRulesOnly"] != true;
        for (list, permission) in
            [("deny", Permission::Deny), ("ask", Permission::Ask), ("allow", Permission::Allow)]
        {
            let listed = items(&layer["permissions"][list]).iter().filter_map(|rule| rule.as_str());
            let patterns = listed.filter_map(|rule| rule.strip_prefix("Bash(")?.strip_suffix(')'));
            rules.extend(patterns.map(|pattern| (permission, pattern.to_owned())));
        }
    }
    if rules.is_empty() {
        return Ok(None);
    }
    let strictest = |text: &str| {
        let met = rules.iter().filter(|(_, pattern)| match pattern.strip_suffix(":*") {
            Some(prefix) => matches(&format!("{prefix} *"), text),
            None => matches(pattern, text),
        });
        met.max().map(|(permission, pattern)| (*permission, format!("Bash({pattern})")))
    };
    let texts = unwrapped(script).into_iter().map(|words| words.join(" ")).chain([script.trim().to_owned()]);
    if let ruling @ Some((Permission::Ask | Permission::Deny, _)) =
        texts.filter_map(|text| strictest(&text)).max()
    {
        return Ok(ruling);
    }
    // Claude Code looks at variables, redirections and substitutions too, so an allow rule counts only without them.
    may_allow &= !script.replace("2>&1", "").contains(['<', '>', '$', '`', '=', '(', '{', '\\']);
    let commands = may_allow.then(|| shell::simple_commands(script)).flatten().unwrap_or_default();
    Ok(commands.iter().map(|words| strictest(&words.join(" "))).min().flatten())
}

/// `*` matches anything, and a last ` *` also nothing.
fn matches(pattern: &str, text: &str) -> bool {
    Wildcard::new(pattern).matches(text.as_bytes())
        || pattern.strip_suffix(" *").is_some_and(|bare| matches(bare, text))
}

/// The gate refuses text that it cannot parse, so a rough split will do for that.
fn simple_commands(script: &str) -> Vec<Vec<String>> {
    let rough = |part: &str| part.split_whitespace().map(str::to_owned).collect();
    shell::simple_commands(script).unwrap_or_else(|| script.split(['\n', ';', '&', '|']).map(rough).collect())
}

/// Every simple command, and whatever a wrapper, a nested shell or a path among them could stand for.
fn unwrapped(script: &str) -> Vec<Vec<String>> {
    const WRAPPERS: [&str; 10] =
        ["command", "env", "exec", "nice", "nohup", "stdbuf", "sudo", "time", "timeout", "xargs"];
    const MAX_NESTED: usize = 64;
    let (mut commands, mut scripts) = (Vec::new(), vec![script.to_owned()]);
    for next in 0..MAX_NESTED {
        let Some(script) = scripts.get(next) else { break };
        for words in simple_commands(script) {
            let wraps = words.first().is_some_and(|first| WRAPPERS.contains(&base_name(first)));
            for start in (0..words.len()).take(if wraps { 16 } else { 1 }) {
                let (name, arguments) = (base_name(&words[start]), &words[start + 1..]);
                commands.extend([words[start..].to_vec(), [&[name.to_owned()], arguments].concat()]);
                let takes_script = |word: &&String| word.starts_with('-') && word.ends_with('c');
                scripts.extend(match name {
                    "eval" => Some(arguments.join(" ")),
                    "bash" | "dash" | "sh" | "zsh" => {
                        arguments.iter().skip_while(|word| !takes_script(word)).nth(1).cloned()
                    }
                    _ => None,
                });
            }
        }
    }
    commands
}

fn base_name(command: &str) -> &str {
    command.rsplit('/').next().unwrap_or(command)
}

/// The verb of a command in `script` that only a person should run.
pub fn persons_decision(script: &str) -> Option<&'static str> {
    unwrapped(script).iter().find_map(|words| match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["portero", "approve", ..] => Some("approve"),
        ["portero", "amend", ..] => Some("amend"),
        // `--workspace DIR` may stand before the verb.
        ["portero", "policy", ref rest @ ..] if rest.contains(&"trust") => Some("policy trust"),
        _ => None,
    })
}
