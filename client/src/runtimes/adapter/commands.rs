//! A shell text as a runtime's own permission rules see it.

use portero_policy::Wildcard;
use portero_policy::shell::{self, Outline};
use portero_protocol::agent::CommandKind;

use super::payload::Permission;

/// What a runtime's own rules say to a command.
pub enum Ruling {
    /// The rewritten command is left to the runtime.
    Unruled,
    /// By the rule that is named.
    Rule(Permission, String),
    /// It would run unasked if this part of it is of one of these kinds.
    UnaskedIf(String, &'static [CommandKind]),
}

/// `*` matches anything, and a last ` *` also nothing.
pub fn matches(pattern: &str, text: &str) -> bool {
    Wildcard::new(pattern).matches(text.as_bytes())
        || pattern.strip_suffix(" *").is_some_and(|bare| matches(bare, text))
}

/// The gate refuses text that it cannot parse, so a rough split will do for that.
pub fn outline(script: &str) -> Vec<Outline> {
    let rough = |part: &str| Outline {
        text: part.trim().into(),
        words: part.split_whitespace().map(str::to_owned).collect(),
        ..Outline::default()
    };
    shell::outline(script).unwrap_or_else(|| script.split(['\n', ';', '&', '|']).map(rough).collect())
}

/// The commands that a plugin's runtime has rules for: not a plain `cd`, nor a text that only sets variables.
pub fn ruled(script: &str) -> impl Iterator<Item = Outline> {
    outline(script).into_iter().filter(|command| {
        command.words.first().is_some_and(|name| name != "cd")
            || !command.text.is_empty() && !command.writes.is_empty()
    })
}

/// Every command, and whatever a wrapper, a nested shell or a path among them could stand for.
pub fn unwrapped(script: &str) -> Vec<Outline> {
    const WRAPPERS: &str = "builtin chrt command doas env exec flock ionice nice noglob nohup setsid stdbuf sudo \
                            taskset time timeout watch xargs";
    const MAX_NESTED: usize = 64;
    let (mut commands, mut scripts) = (Vec::new(), vec![script.to_owned()]);
    for next in 0..MAX_NESTED {
        let Some(script) = scripts.get(next) else { break };
        for command in outline(script) {
            let (words, input) = (command.words.clone(), command.input.clone());
            commands.push(command);
            let wraps =
                words.first().is_some_and(|first| WRAPPERS.split(' ').any(|name| name == base_name(first)));
            for start in (0..words.len()).take(if wraps { 16 } else { 1 }) {
                let (name, arguments) = (base_name(&words[start]), &words[start + 1..]);
                let as_written = (start > 0).then(|| words[start..].to_vec());
                let by_name = (name != words[start]).then(|| [&[name.to_owned()], arguments].concat());
                commands.extend(
                    as_written
                        .into_iter()
                        .chain(by_name)
                        .map(|words| Outline { words, ..Outline::default() }),
                );
                let is_option = |word: &&String| word.starts_with('-');
                let takes_script =
                    |word: &&String| is_option(word) && !word.starts_with("--") && word.contains('c');
                scripts.extend(match name {
                    "eval" => Some(arguments.join(" ")),
                    "bash" | "dash" | "sh" | "zsh" => {
                        let mut rest = arguments.iter().skip_while(|word| !takes_script(word));
                        rest.find(|word| !is_option(word)).or(input.as_ref()).cloned()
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
    unwrapped(script).iter().find_map(|command| {
        match Vec::from_iter(command.words.iter().map(String::as_str))[..] {
            ["portero", "approve", ..] => Some("approve"),
            ["portero", "amend", ..] => Some("amend"),
            // `--workspace DIR` may stand before the verb.
            ["portero", "policy", ref rest @ ..] if rest.contains(&"trust") => Some("policy trust"),
            _ => None,
        }
    })
}
