//! Codex's command rules.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use crate::runtimes::adapter::commands::{self, Ruling};
use crate::runtimes::adapter::payload::Permission;
use crate::runtimes::adapter::{settings, shim};

pub const RULES_FILE: &str = "rules/portero.rules";

/// The rules that `init` installs. A command that a rule allows runs outside Codex's sandbox.
pub fn own_rules(program: &str) -> String {
    let (program, shim) = (json!(program), json!(shim::COMMAND));
    format!(
        r#"
# Codex's sandbox refuses Unix sockets, so these run outside it. The gate confines what the shim runs.
host_executable(name="portero", paths=[{program}])
prefix_rule(pattern=[{program}, {shim}], decision="allow")
prefix_rule(pattern=["portero", ["grant", "status", "diff", "decline", "close"]], decision="allow")

# A person's decisions.
prefix_rule(pattern=["portero", ["approve", "amend"]], decision="prompt")
prefix_rule(pattern=["portero", "policy", "trust"], decision="prompt")
"#
    )
}

/// A `prefix_rule` that forbids a command, or asks before it.
#[derive(Debug, PartialEq)]
struct Rule {
    /// The choices for each leading word.
    pattern: Vec<Vec<String>>,
    forbids: bool,
}

impl Rule {
    fn matches(&self, words: &[String]) -> bool {
        words.len() >= self.pattern.len()
            && self.pattern.iter().zip(words).all(|(choices, word)| choices.contains(word))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", Vec::from_iter(self.pattern.iter().map(|choices| choices.join("|"))).join(" "))
    }
}

pub fn rule_on(cwd: &Path, user: Option<PathBuf>, script: &str) -> Result<Ruling, String> {
    let rules = rules(cwd, user)?;
    let commands = if rules.is_empty() { Vec::new() } else { commands::unwrapped(script) };
    let met = rules.into_iter().filter(|rule| commands.iter().any(|command| rule.matches(&command.words)));
    Ok(met.max_by_key(|rule| rule.forbids).map_or(Ruling::Unruled, |rule| {
        Ruling::Rule(if rule.forbids { Permission::Deny } else { Permission::Ask }, rule.to_string())
    }))
}

/// The restrictive rules that apply in `cwd`, other than our own.
fn rules(cwd: &Path, user: Option<PathBuf>) -> Result<Vec<Rule>, String> {
    let projects = cwd.ancestors().map(|folder| folder.join(".codex"));
    let mut rules = required(Path::new("/etc/codex/requirements.toml"))?;
    for folder in projects.chain(user).chain(["/etc/codex".into()]) {
        for file in settings::files_in(&folder.join("rules"), "rules")
            .iter()
            .filter(|file| !file.ends_with(RULES_FILE))
        {
            let parsed = parse_rules(&settings::text(file)?.unwrap_or_default());
            rules.extend(
                parsed.ok_or_else(|| {
                    format!("{} has a rule that is not written out literally", file.display())
                })?,
            );
        }
    }
    Ok(rules)
}

/// An administrator's rules, which are tables: `pattern = [{ token = "git" }, { any_of = ["log", "show"] }]`.
fn required(file: &Path) -> Result<Vec<Rule>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Requirements {
        rules: Rules,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Rules {
        prefix_rules: Vec<Required>,
    }
    #[derive(Deserialize)]
    struct Required {
        pattern: Vec<Choices>,
        decision: String,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Choices {
        token: Option<String>,
        any_of: Vec<String>,
    }
    let parsed = toml::from_str::<Requirements>(&settings::text(file)?.unwrap_or_default());
    let rules = parsed
        .map_err(|error| format!("cannot parse {}: {}", file.display(), error.message()))?
        .rules
        .prefix_rules;
    let read = |rule: Required| Rule {
        pattern: rule
            .pattern
            .into_iter()
            .map(|word| word.token.into_iter().chain(word.any_of).collect())
            .collect(),
        forbids: rule.decision != "prompt",
    };
    Ok(rules.into_iter().map(read).collect())
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Name(String),
    Mark(char),
}

/// Rules files are Starlark. `None` if a rule that may restrict is computed rather than literal.
fn parse_rules(source: &str) -> Option<Vec<Rule>> {
    let tokens = tokens(source);
    let mut rules = Vec::new();
    for call in tokens.split(|token| matches!(token, Token::Name(name) if name == "prefix_rule")).skip(1) {
        let arguments = arguments(call)?;
        let argument = |position: usize, wanted: &str| {
            let named = arguments.iter().find_map(|argument| match argument {
                [Token::Name(name), Token::Mark('='), value @ ..] if name == wanted => Some(value),
                _ => None,
            });
            named.or(arguments
                .get(position)
                .copied()
                .filter(|argument| argument.get(1) != Some(&Token::Mark('='))))
        };
        let forbids = match argument(1, "decision") {
            None => continue,
            Some([Token::Text(decision)]) if decision == "allow" => continue,
            Some([Token::Text(decision)]) => decision != "prompt",
            Some(_) => return None,
        };
        let (mut pattern, mut depth) = (Vec::<Vec<String>>::new(), 0);
        for token in argument(0, "pattern")? {
            match (token, depth) {
                (Token::Mark('['), 0) => depth = 1,
                (Token::Mark('['), 1) => {
                    pattern.push(Vec::new());
                    depth = 2;
                }
                (Token::Mark(']'), 1..) => depth -= 1,
                (Token::Mark(','), _) => {}
                (Token::Text(word), 1) => pattern.push(vec![word.clone()]),
                (Token::Text(word), 2) => pattern.last_mut()?.push(word.clone()),
                _ => return None,
            }
        }
        rules.push(Rule { pattern, forbids });
    }
    Some(rules)
}

/// The arguments of the call that `tokens` start with. `None` if there is none, or it unpacks its arguments.
fn arguments(tokens: &[Token]) -> Option<Vec<&[Token]>> {
    let tokens = tokens.strip_prefix(&[Token::Mark('(')])?;
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, token) in tokens.iter().enumerate() {
        match (token, depth) {
            (Token::Mark('*'), 0) => return None,
            (Token::Mark(end @ (',' | ')')), 0) => {
                arguments.extend((at > start).then(|| &tokens[start..at]));
                start = at + 1;
                if *end == ')' {
                    return Some(arguments);
                }
            }
            (Token::Mark('(' | '[' | '{'), _) => depth += 1,
            (Token::Mark(')' | ']' | '}'), _) => depth -= 1,
            _ => {}
        }
    }
    None
}

fn tokens(source: &str) -> Vec<Token> {
    let (mut chars, mut tokens) = (source.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        match c {
            '#' => drop(chars.find(|&next| next == '\n')),
            '"' | '\'' => {
                let count = if chars.clone().take(2).eq([c, c]) { 3 } else { 1 };
                let quotes = || std::iter::repeat_n(c, count);
                let mut text = String::new();
                chars.by_ref().take(count - 1).for_each(drop);
                while !chars.clone().take(count).eq(quotes())
                    && let Some(next) = chars.next()
                {
                    text.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
                chars.by_ref().take(count).for_each(drop);
                tokens.push(Token::Text(text));
            }
            _ if c.is_alphabetic() => {
                let rest =
                    std::iter::from_fn(|| chars.next_if(|&next| next.is_alphanumeric() || next == '_'));
                tokens.push(Token::Name(std::iter::once(c).chain(rest).collect()));
            }
            _ if c.is_whitespace() => {}
            _ => tokens.push(Token::Mark(c)),
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_administrators_rules_are_read_from_their_tables() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let rule =
            r#"{ pattern = [{ token = "git" }, { any_of = ["log", "show"] }], decision = "forbidden" }"#;
        std::fs::write(&file, format!("allowed_sandbox_modes = []\n[rules]\nprefix_rules = [{rule}]\n"))
            .unwrap();
        let rules = required(file.path()).unwrap();
        assert_eq!(
            Vec::from_iter(rules.iter().map(|rule| (rule.to_string(), rule.forbids))),
            [("`git log|show`".into(), true)]
        );
    }

    #[test]
    fn restrictive_rules_are_read_and_computed_ones_are_not_guessed() {
        let source = "# prefix_rule(pattern=[\"no\"], decision=\"prompt\")\nprefix_rule(pattern=[\"ls\"])\n\
                      prefix_rule(\n  decision = 'forbidden',\n  pattern = [\"git\", [\"log\", \"show\"],],\n)";
        let rules = parse_rules(source).unwrap();
        assert_eq!(
            Vec::from_iter(rules.iter().map(|rule| (rule.to_string(), rule.forbids))),
            [("`git log|show`".into(), true)]
        );
        for computed in [
            r#"prefix_rule(pattern=[name], decision="prompt")"#,
            r#"prefix_rule(["git"] + more, "forbidden")"#,
            "prefix_rule(**rule)",
            "forbid = prefix_rule",
        ] {
            assert_eq!(parse_rules(computed), None, "{computed}");
        }
    }

    #[test]
    fn a_rule_is_read_in_every_literal_spelling() {
        for source in [
            r#"prefix_rule(["uname"], "forbidden")"#,
            r#"prefix_rule(["uname"], justification="", decision="forbidden",)"#,
            r#"prefix_rule(["ls"], justification="""a " b""") prefix_rule(['uname'], decision='forbidden')"#,
        ] {
            assert_eq!(
                parse_rules(source).unwrap(),
                [Rule { pattern: vec![vec!["uname".into()]], forbids: true }],
                "{source}"
            );
        }
    }
}
