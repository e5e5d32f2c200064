//! What an admin needs in order to group refusals, and to lift a group by policy.

use super::tool;
use crate::programs::{self, base_name};
use crate::shell;

/// Package scripts, each of which may have a suffix, as `test:unit` has.
const ROUTINE_SCRIPTS: [&str; 6] = ["build", "check", "format", "lint", "test", "typecheck"];

/// The program that `text` is mainly about: the first that is no shell builtin, or else the first.
pub fn main_program(text: &str) -> Option<String> {
    let commands = shell::simple_commands(text)?;
    let mut names = commands.iter().map(|words| base_name(&words[0]));
    names.clone().find(|name| !programs::is_builtin(name)).or_else(|| names.next()).map(Into::into)
}

/// Whether this `--allow` pattern is fit for every grant of a role. Any program might run the code that an agent hands
/// it, so only the known tools and package scripts that checks are made of count.
pub fn is_safe_to_allow(pattern: &str) -> bool {
    let words = Vec::from_iter(pattern.strip_suffix(" *").unwrap_or(pattern).split(' '));
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
    let tool = tool::canonical(&words);
    let script = tool::script_of(&tool).filter(|_| tool.len() == 3).and_then(|name| name.split(':').next());
    words.iter().all(is_plain)
        && (programs::is_routine_tool(&tool) || script.is_some_and(|name| ROUTINE_SCRIPTS.contains(&name)))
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
    fn only_a_pattern_for_a_known_tool_is_safe_for_a_whole_role() {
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
            "python3 -m timeit *",
            "python3 -m src.a *",
            "cargo run *",
            "lua *",
            "make *",
            "npm run *",
            "npm run db:drop *",
            "bin/mypy *",
            "unknown *",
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
