//! The command line of the Claude Code that called the hook. No payload has what it says.

use std::sync::LazyLock;
use std::{env, fs};

pub const PID: &str = "CLAUDE_PID";

pub struct Arguments(Vec<String>);

/// `None` if it cannot be read.
pub fn arguments() -> Option<&'static Arguments> {
    static READ: LazyLock<Option<Arguments>> = LazyLock::new(|| {
        let pid: u32 = env::var(PID).ok()?.parse().ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|line| !line.is_empty())?;
        let line = String::from_utf8_lossy(&line);
        Some(Arguments(
            line.split_terminator('\0').take_while(|&word| word != "--").map(str::to_owned).collect(),
        ))
    });
    READ.as_ref()
}

impl Arguments {
    /// For each use of `option`, the values that follow it up to the next option.
    fn uses<'a>(&'a self, option: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
        self.0.iter().enumerate().filter_map(move |(at, word)| match word.strip_prefix(option)? {
            "" => Some(
                self.0[at + 1..]
                    .iter()
                    .take_while(|word| !word.starts_with('-'))
                    .map(String::as_str)
                    .collect(),
            ),
            rest => Some(vec![rest.strip_prefix('=')?]),
        })
    }

    /// Of an option that takes one value, which may be given several times.
    pub fn values<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.uses(option).filter_map(|values| values.first().copied())
    }

    pub fn value<'a>(&'a self, option: &'a str) -> Option<&'a str> {
        self.values(option).last()
    }

    /// The permission rules under any of `options`. Commas and spaces part them, outside parentheses.
    pub fn rules<'a>(&'a self, options: [&'a str; 2]) -> Vec<&'a str> {
        let split = |list: &'a str| {
            let mut depth = 0u32;
            list.split(move |c| {
                depth = if c == '(' { depth + 1 } else { depth.saturating_sub(u32::from(c == ')')) };
                depth == 0 && (c == ',' || c == ' ')
            })
        };
        let lists = options.into_iter().flat_map(|option| self.uses(option)).flatten();
        lists.flat_map(split).filter(|rule| !rule.is_empty()).collect()
    }
}
