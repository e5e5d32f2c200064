//! Codex's command rules, and its trust in hooks.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::hook_settings::is_gate_hook;
use super::settings::{self, items};
use super::{Runtime, shim};
use crate::connect::PATIENCE;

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
pub struct Rule {
    /// The choices for each leading word.
    pattern: Vec<Vec<String>>,
    pub forbids: bool,
}

impl Rule {
    pub fn matches(&self, words: &[String]) -> bool {
        words.len() >= self.pattern.len()
            && self.pattern.iter().zip(words).all(|(choices, word)| choices.contains(word))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", Vec::from_iter(self.pattern.iter().map(|choices| choices.join("|"))).join(" "))
    }
}

/// The restrictive rules that apply in `cwd`, other than our own.
pub fn rules(cwd: &Path) -> Result<Vec<Rule>, String> {
    let projects = cwd.ancestors().map(|folder| Runtime::Codex.project_folder(folder));
    let mut rules = Vec::new();
    for folder in projects.chain(Runtime::Codex.user_folder()).chain(["/etc/codex".into()]) {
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
        let argument = |wanted: &str| {
            let named =
                |pair: &[Token]| matches!(pair, [Token::Name(name), Token::Mark('=')] if name == wanted);
            call.windows(2).position(named).map(|at| &call[at + 2..])
        };
        let forbids = match argument("decision") {
            None => continue,
            Some([Token::Text(decision), ..]) if decision == "allow" => continue,
            Some([Token::Text(decision), ..]) => decision != "prompt",
            Some(_) => return None,
        };
        let (mut pattern, mut depth) = (Vec::<Vec<String>>::new(), 0);
        for token in argument("pattern").or(call.get(1..))? {
            match (token, depth) {
                (Token::Mark('['), 0) => depth = 1,
                (Token::Mark('['), 1) => {
                    pattern.push(Vec::new());
                    depth = 2;
                }
                (Token::Mark(']'), 1) => break,
                (Token::Mark(']'), 2) => depth = 1,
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

fn tokens(source: &str) -> Vec<Token> {
    let (mut chars, mut tokens) = (source.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        match c {
            '#' => drop(chars.find(|&next| next == '\n')),
            '"' | '\'' => {
                let mut text = String::new();
                while let Some(next) = chars.next().filter(|&next| next != c) {
                    text.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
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

/// The gate's hooks as Codex sees them in `project`, each with its `key`, `currentHash` and `trustStatus`.
pub fn listed_hooks(project: &Path) -> io::Result<Vec<Value>> {
    let mut server = Command::new("codex")
        .arg("app-server")
        .current_dir(project)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut input, output) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let client = json!({"name": "portero", "version": portero_protocol::RELEASE});
    let requests = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [project.to_string_lossy()]}}),
    ];
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || {
        requests.iter().try_for_each(|request| writeln!(input, "{request}")).ok()?;
        let mut replies =
            BufReader::new(output).lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        sender.send(replies.find(|reply| reply["id"] == 2)?).ok()
    });
    let deadline = Instant::now() + PATIENCE;
    let reply = answer.recv_timeout(PATIENCE);
    // It leaves when its input closes. Killed sooner, it might be in the middle of writing its own state.
    while server.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let _ = server.kill().and_then(|()| server.wait());
    let reply = reply.map_err(|_| io::Error::other("`codex app-server` did not list its hooks"))?;
    let hooks = items(&reply["result"]["data"]).iter().flat_map(|folder| items(&folder["hooks"]));
    Ok(hooks.filter(|hook| is_gate_hook(Runtime::Codex, hook)).cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restrictive_rules_are_read_and_computed_ones_are_not_guessed() {
        let source = "# prefix_rule(pattern=[\"no\"], decision=\"prompt\")\nprefix_rule(pattern=[\"ls\"])\n\
                      prefix_rule(\n  decision = 'forbidden',\n  pattern = [\"git\", [\"log\", \"show\"],],\n)";
        let rules = parse_rules(source).unwrap();
        assert_eq!(
            Vec::from_iter(rules.iter().map(|rule| (rule.to_string(), rule.forbids))),
            [("`git log|show`".into(), true)]
        );
        assert_eq!(parse_rules("prefix_rule(pattern=[name], decision=\"prompt\")"), None);
    }
}
