//! A check as its steps, and the set-up that each of them runs under.

use crate::programs;
use crate::shell;
use crate::shell::arg::Arg;
use crate::shell::syntax::{Command, Form, Join, Pipeline, each_command};

/// Commands that only prepare the shell for the next one.
const SETUP: [&str; 8] = ["cd", "pushd", "export", "set", "unset", "source", ".", "umask"];
/// Builtins that leave the shell as it was.
const STATELESS: [&str; 6] = ["test", "[", "echo", "printf", "true", "false"];

/// The parts of `a && b` that get a result of their own, each with the `cd`, `export` and `source` before it. A check
/// is its own only step unless every part means the same in a child shell.
pub fn steps_of(check: &str) -> Vec<String> {
    split(check).filter(|steps| steps.len() > 1).unwrap_or_else(|| vec![check.to_owned()])
}

fn split(check: &str) -> Option<Vec<String>> {
    /// Each step repeats the set-up, so more would cost their number squared.
    const MOST_PARTS: usize = 64;
    let list =
        shell::parse_alone(check).ok().filter(|list| list.len() <= MOST_PARTS && !check.contains("<<"))?;
    let (mut setup, mut steps) = (String::new(), Vec::new());
    for (at, pipeline) in list.iter().enumerate() {
        let join = if at + 1 == list.len() { Join::Next } else { Join::And };
        (pipeline.then == join && !pipeline.negated).then_some(())?;
        let text = &check[pipeline.stages.first()?.span.range.start..pipeline.stages.last()?.span.range.end];
        match only_command(pipeline) {
            Some(command) if is_setup(command) => {
                // Any other script may define functions, which no child inherits.
                let is_activation = text.ends_with("/activate");
                (is_inherited(command) && (is_activation || !is_source(command))).then_some(())?;
                setup.extend([text, " && "]);
            }
            Some(command) if changes_its_shell(command) => return None,
            _ if setup.contains('=') && text.contains(['$', '`']) => return None,
            _ => steps.push(format!("{setup}{text}")),
        }
    }
    Some(steps)
}

/// Whether a step runs one program, so that the tests in its output are all that can have failed.
pub fn is_one_command(step: &str) -> bool {
    let Ok(list) = shell::parse_alone(step) else { return false };
    let mut commands = 0;
    each_command(&list, &mut |command| {
        let is_filter = matches!(command.name().as_deref(), Some("head" | "tail" | "tee" | "cat"));
        commands += usize::from(command.form == Form::Simple && !is_setup(command) && !is_filter);
        commands += usize::from(command.form == Form::Loop);
        // As in `sh -c 'a && b'`.
        commands += command.words.iter().filter(|word| word.text().contains(['&', ';', '\n'])).count();
    });
    commands == 1
}

fn changes_its_shell(command: &Command) -> bool {
    match command.form {
        Form::Subshell | Form::Test => false,
        Form::Simple => {
            command.name().is_none_or(|name| programs::is_builtin(&name) && !STATELESS.contains(&&name[..]))
        }
        _ => true,
    }
}

pub(super) fn only_command(pipeline: &Pipeline) -> Option<&Command> {
    match &pipeline.stages[..] {
        [command] if !pipeline.negated && pipeline.then != Join::Background => Some(command),
        _ => None,
    }
}

pub(super) fn cd_target(command: &Command) -> Option<String> {
    let is_bare = command.assignments.is_empty() && command.redirects.is_empty();
    match &command.words[..] {
        [_, folder] if is_bare && folder.is_literal() && command.name()? == "cd" => Some(folder.text()),
        _ => None,
    }
}

pub(super) fn is_setup(command: &Command) -> bool {
    command.form == Form::Simple && command.name().is_none_or(|name| SETUP.contains(&&name[..]))
}

fn is_source(command: &Command) -> bool {
    matches!(command.name().as_deref(), Some("source" | "."))
}

/// Whether it is set-up whose effect a child shell gets too.
pub(super) fn is_inherited(command: &Command) -> bool {
    cd_target(command).is_some()
        || is_source(command)
        || matches!(command.name().as_deref(), Some("export" | "unset"))
}

/// What a builtin does to the environment of later commands, as entries such as `A=1` and `source env.sh`.
pub(super) fn effects(args: &[Arg]) -> Vec<String> {
    let Some((name, rest)) = args.split_first() else { return Vec::new() };
    let has_option = |letter| rest.iter().any(|arg| arg.text.starts_with('-') && arg.text.contains(letter));
    let operands = rest.iter().map(|arg| &arg.text[..]).filter(|text| !text.starts_with('-'));
    match &name.text[..] {
        "export" => operands.map(str::to_owned).collect(),
        "declare" | "typeset" if has_option('x') => operands.map(str::to_owned).collect(),
        "unset" => operands.map(|name| format!("unset {name}")).collect(),
        "set" if has_option('a') || rest.iter().any(|arg| arg.text == "allexport") => vec!["set -a".into()],
        "source" | "." => {
            operands.take(1).map(|file| format!("source {}", file.trim_start_matches("./"))).collect()
        }
        _ => Vec::new(),
    }
}

/// The same for a command of a check, with its leading variables.
pub(super) fn effects_of(command: &Command) -> Vec<String> {
    let variables =
        command.assignments.iter().map(|each| format!("{}={}", each.name, Arg::of(&each.value).text));
    variables.chain(effects(&Vec::from_iter(command.words.iter().map(Arg::of)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_is_split_only_where_each_part_can_run_alone() {
        assert_eq!(
            steps_of("cd web && a -x && export A=1 && b | c"),
            ["cd web && a -x", "cd web && export A=1 && b | c"]
        );
        assert_eq!(
            steps_of(". v/bin/activate && a && (b; c)"),
            [". v/bin/activate && a", ". v/bin/activate && (b; c)"]
        );
        for whole in [
            "a",
            "cd x && a",
            "a; b",
            "a || b && c",
            "source nvm.sh && nvm use && a",
            "A=1 && a && b",
            "eval x && a",
        ] {
            assert_eq!(steps_of(whole), [whole]);
        }
    }

    #[test]
    fn a_step_with_several_programs_is_told_from_one() {
        assert!(
            ["a", "cd x && A=1 a -k 'b or c' 2>&1 | tail", "(cd x && a)"].into_iter().all(is_one_command)
        );
        assert!(
            !["a; b", "(a && b)", "sh -c 'a && b'", "for x in 1 2; do a; done"]
                .into_iter()
                .any(is_one_command)
        );
    }
}
