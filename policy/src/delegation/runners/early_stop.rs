//! Whether a failed run stopped early, where the runner does not say so but its command line does.

use super::package_script::{self, Command};
use super::{read_formats, rust, summary};

pub(super) fn is_implied(command: &str, lines: &[&str]) -> bool {
    let typed = package_script::chain(command);
    let scripts = package_script::echoed(&typed, lines);
    let ran_unittest = lines.iter().any(|line| line.starts_with("FAILED ("));
    let has_later_command = typed.iter().rev().skip(1).any(|command| is_runner(command));
    let mut commands = typed.iter().chain(scripts.iter().flat_map(|script| &script.commands));
    commands.any(|command| fails_fast(command, ran_unittest))
        || cargo_stopped(&typed, lines)
        || (has_later_command && chain_stopped(&typed, lines))
        || scripts
            .last()
            .is_some_and(|last| chain_stopped(&package_script::remaining(&scripts), &lines[last.line..]))
}

fn has_program(command: &[&str], programs: &[&str]) -> bool {
    command.iter().any(|word| word.rsplit('/').next().is_some_and(|name| programs.contains(&name)))
}

fn is_runner(command: &[&str]) -> bool {
    let runners =
        ["jest", "vitest", "mocha", "tape", "tap", "bats", "pytest", "unittest", "nextest", "--test"];
    has_program(command, &runners)
        || command.get(1).is_some_and(|&argument| {
            argument == "test" || (command[0] == "node" && argument.contains("test"))
        })
}

/// Short flags mean other things to other programs: `-b` buffers in unittest, and `-f` filters in mocha.
fn fails_fast(command: &[&str], ran_unittest: bool) -> bool {
    let short_bail = has_program(command, &["mocha", "jest"]);
    let is_python = command.iter().any(|word| word.contains("python") || word.ends_with(".py"));
    let short_failfast = has_program(command, &["unittest"]) || (ran_unittest && is_python);
    // Nextest says itself whether any test was left.
    !has_program(command, &["nextest"])
        && command.iter().enumerate().any(|(index, word)| {
            let next = command.get(index + 1).copied().unwrap_or_default();
            let (flag, value) = word.split_once('=').unwrap_or((word, next));
            let is_flag = match flag {
                "--bail" | "--failfast" | "--fail-fast" | "-failfast" | "-test.failfast" => true,
                "-b" if short_bail => true,
                _ => flag.strip_prefix('-').is_some_and(|letters| {
                    short_failfast && letters.contains('f') && letters.chars().all(|c| "bcfqv".contains(c))
                }),
            };
            is_flag && !["0", "false"].contains(&value)
        })
}

/// Cargo runs the doctests last, and words their failure differently.
fn cargo_stopped(typed: &[Command], lines: &[&str]) -> bool {
    let mut cargo =
        typed.iter().filter(|command| has_program(command, &["cargo"]) && is_cargo_test(command)).peekable();
    let has_one_target = cargo.peek().is_some() && cargo.all(|command| names_one_target(command));
    let mut after_last_summary = lines.iter().rev().take_while(|line| rust::failed_targets(line).is_none());
    !has_one_target && after_last_summary.any(|line| line.starts_with("error: test failed"))
}

fn is_cargo_test(command: &[&str]) -> bool {
    command.contains(&"test") || command.contains(&"t")
}

fn names_one_target(command: &[&str]) -> bool {
    let options = command.iter().take_while(|word| **word != "--");
    let count = |flags: &[&str]| {
        options
            .clone()
            .filter(|word| word.split('=').next().is_some_and(|flag| flags.contains(&flag)))
            .count()
    };
    count(&["--lib", "--doc", "--test", "--bin", "--example", "--bench"]) == 1
        && count(&["--workspace", "--all", "--all-targets", "--tests", "--bins", "--examples", "--benches"])
            == 0
        && count(&["-p", "--package"]) <= 1
        && !options.clone().any(|word| word.contains(['*', '?', '[']))
}

/// Whether the commands of a `&&` chain, which printed `lines`, ended before the last of them.
fn chain_stopped(commands: &[Command], lines: &[&str]) -> bool {
    let [_, .., last] = commands else { return false };
    let tests = read_formats(lines, false);
    let runner_failed = tests.incomplete || !tests.failing.is_empty() || summary::failed(&tests) > 0;
    // Go prints no summary.
    let runners = commands.iter().filter(|command| is_runner(command) && !has_program(command, &["go"]));
    tests.tallies.len() < runners.count() || (runner_failed && !is_runner(last))
}
