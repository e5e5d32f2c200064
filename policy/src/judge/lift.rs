//! What an admin needs in order to group refusals, and to lift a group by policy.

use crate::programs::{self, Call, Launch, base_name};
use crate::shell;
use crate::shell::arg::Arg;

/// The program that `text` is mainly about: the first that is no shell builtin, or else the first.
pub fn main_program(text: &str) -> Option<String> {
    let commands = shell::simple_commands(text)?;
    let mut names = commands.iter().map(|words| base_name(&words[0]));
    names.clone().find(|name| !programs::is_builtin(name)).or_else(|| names.next()).map(Into::into)
}

/// Whether every grant of a role could have this `--allow` pattern, without its agents being able to run whatever they
/// like. That rules out wildcards for a program, inline code, files of the workspace, and programs that start others.
pub fn is_safe_to_allow(pattern: &str) -> bool {
    let Some(words) = shell::words(pattern.strip_suffix(" *").unwrap_or(pattern)) else { return false };
    !words.iter().any(|word| word.contains('*'))
        && is_one_program(&Vec::from_iter(words.iter().map(Arg::literal)))
}

fn is_one_program(args: &[Arg]) -> bool {
    let call = Call::new(args);
    let program = call.program;
    let starts_others =
        program.language.is_some() || !program.executes.is_empty() || !program.execs.is_empty();
    match call.launch() {
        _ if starts_others || args.first().is_none_or(|name| name.text.contains('/')) => false,
        Some(Launch::Run(inner) | Launch::Command(inner)) => is_one_program(&inner),
        _ => program.starts.is_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_program_is_the_first_that_is_no_builtin() {
        for (text, program) in [
            ("cd src && A=1 /usr/bin/ruff format | head", Some("ruff")),
            ("echo x > README.md", Some("echo")),
            ("if then", None),
        ] {
            assert_eq!(main_program(text).as_deref(), program, "{text}");
        }
    }

    #[test]
    fn only_a_pattern_for_one_program_is_safe_for_a_whole_role() {
        for pattern in ["mypy *", "cargo check *", "python3 -m mypy *", "uv run ruff *", "npm run build *"] {
            assert!(is_safe_to_allow(pattern), "{pattern}");
        }
        for pattern in [
            "*",
            "python3 *",
            "python3 -c *",
            "python3 tool.py *",
            "node -e *",
            "bash *",
            "./tool.sh *",
            "awk *",
            "find *",
            "git *",
            "xargs *",
            "uv run *",
            "PATH=bin mypy *",
            "tool ** --flag *",
        ] {
            assert!(!is_safe_to_allow(pattern), "{pattern}");
        }
    }
}
