//! The package scripts that npm, pnpm and yarn echo before they run them.

/// The words of one command.
pub(super) type Command<'a> = Vec<&'a str>;

pub(super) struct Script<'a> {
    /// Where in the output it is echoed.
    pub line: usize,
    /// A `pre` or `post` script, which runs without a command that asks for it.
    is_hook: bool,
    pub commands: Vec<Command<'a>>,
}

/// The commands of `a && b`.
pub(super) fn chain(script: &str) -> Vec<Command<'_>> {
    script.split("&&").map(|command| command.split_whitespace().collect()).collect()
}

/// Npm prints `> name@1.0.0 test` and then `> SCRIPT`. Yarn and newer versions of pnpm print `$ SCRIPT`.
pub(super) fn echoed<'a>(typed: &[Command], lines: &[&'a str]) -> Vec<Script<'a>> {
    let prompts = typed.iter().flatten().any(|word| ["pnpm", "yarn", "bun"].contains(word))
        || lines.iter().any(|line| line.starts_with("yarn run v") || line.contains("ELIFECYCLE"));
    let mut scripts = Vec::new();
    let mut header = None;
    for (index, line) in lines.iter().enumerate() {
        match (header.take(), line.split_at_checked(2)) {
            (None, Some(("> ", rest))) => header = rest.split(' ').find(|word| !word.contains('@')),
            (Some(name), Some(("> ", script))) => {
                let is_hook =
                    (name.starts_with("pre") && !name.starts_with("prettier")) || name.starts_with("post");
                scripts.push(Script { line: index, is_hook, commands: chain(script) });
            }
            (_, Some(("$ ", script))) if prompts => {
                scripts.push(Script { line: index, is_hook: false, commands: chain(script) });
            }
            _ => {}
        }
    }
    scripts
}

/// The commands of the last script, and then those that the scripts which called it had left to run.
pub(super) fn remaining<'a>(scripts: &[Script<'a>]) -> Vec<Command<'a>> {
    // The next command to run is the last of this list.
    let mut pending: Vec<&Command> = Vec::new();
    for script in scripts {
        if !script.is_hook {
            // Everything up to the command that called this script has run.
            while pending.pop().is_some_and(|command| !calls_script(command)) {}
        }
        pending.extend(script.commands.iter().rev());
    }
    pending.into_iter().rev().cloned().collect()
}

fn calls_script(command: &[&str]) -> bool {
    matches!(command, ["npm" | "pnpm" | "yarn", verb, ..] if !["exec", "dlx", "install", "ci"].contains(verb))
}
