//! Step one of a request: the decision on its text.
//!
//! The judge gives an early, clear answer and enforces authority. Safety never rests on it: whatever
//! it lets through still runs confined, and is judged again by its effects.

mod checks;
mod decide;
mod effects;
mod invoke;
mod lend;
mod lift;
mod offer;
mod permit;
mod scope;
mod secrets;
mod spelling;
mod steps;
mod tool;
mod validate;
mod walk;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use lift::{is_safe_to_allow, main_program};
pub use offer::general_role;
use serde::{Deserialize, Serialize};
pub(crate) use steps::is_one_command;
pub use steps::steps_of;
pub(crate) use validate::command_entry;
pub use validate::validate;
use walk::Judge;

use crate::shell::{self, ParseError};
use crate::{Authority, Decision, Policy, RelPath, Role, Runs};

/// Where a text would run.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub home: &'a Path,
    /// The index of the workspace's secrets. The judge also goes by the names that are always secret.
    pub is_secret: &'a dyn Fn(&RelPath) -> bool,
    /// Whether the grant has a private file at this path.
    pub is_private: &'a dyn Fn(&RelPath) -> bool,
    /// The text of a `package.json` script, by the package's directory and the script's name.
    pub package_script: &'a dyn Fn(&RelPath, &str) -> Option<String>,
}

impl<'a> Place<'a> {
    /// The top of a workspace of whose files nothing is known.
    pub fn top(workspace: &'a Path, home: &'a Path) -> Self {
        Self {
            workspace,
            cwd: workspace,
            home,
            is_secret: &|_| false,
            is_private: &|_| false,
            package_script: &|_, _| None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    /// Every simple command, in order.
    pub commands: Vec<Judged>,
    /// The strictest refusal. With one, nothing in the text may run.
    pub refusal: Option<Refusal>,
    /// Where the grant's checks stand, in order and never overlapping.
    pub checks: Vec<CheckSite>,
    /// The text's exit code is that of its one real command.
    pub own_exit: bool,
    /// The text is this exact check, alone but for `cd`, `2>&1`, `| head` and `| tail`.
    pub only_check: Option<usize>,
    /// The entries of the policy's `lend` that cover the text.
    pub lends: Vec<usize>,
    /// The dotenv files that it copies from an example.
    pub made_dotenvs: Vec<RelPath>,
    /// Nothing in the text but its checks could edit.
    pub only_checks_edit: bool,
    /// The installers that were refused for want of a grant.
    pub installs: Vec<Install>,
    /// The ids of the `warn` rules that match one of its commands.
    pub warned: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Install {
    /// The installer and its arguments, without any wrapper.
    pub words: Vec<String>,
    pub cwd: PathBuf,
}

impl Judgement {
    /// Whether it runs only builtins and inspection. One that names a secret counts, since it is never run.
    pub fn only_inspects(&self) -> bool {
        self.commands
            .iter()
            .all(|command| matches!(&*command.rule, "shell" | "inspect" | "git-read" | "secret"))
    }

    /// Whether it runs only builtins, inspection and plain editing, and so no code of the project's.
    pub fn is_plain(&self) -> bool {
        self.commands
            .iter()
            .all(|command| matches!(&*command.rule, "shell" | "inspect" | "git-read" | "edit" | "delete"))
    }
}

/// One simple command. It may run only if its decision is `allow`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judged {
    pub text: String,
    pub decision: Decision,
    pub rule: String,
    /// `file:line`, `grant`, or `built-in` for a decision that is no rule's.
    pub origin: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub rule: String,
    /// The refused command, without its wrappers, and cut short if it is long.
    pub command: String,
    /// One or more sentences.
    pub reason: String,
    pub next: Next,
}

/// What gets past a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// This much more authority, with which the whole text runs.
    Amend(Box<Authority>),
    /// A human's choice that no grant can make.
    AskParent,
    /// Another command: the obstacle is technical.
    Rephrase,
}

/// A stretch of the text that runs a step of a check, and that a child shell can run with the same meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSite {
    /// One step of a check, or all of it.
    pub step: String,
    /// The directory in which the check, as written, would do the same.
    pub start: RelPath,
    /// The scripts, such as a virtualenv's `activate`, that the text has sourced before it.
    pub activations: Vec<String>,
    pub span: Range<usize>,
    /// It has no added argument or variable, runs in the check's folder, and nothing in the text could alter it.
    pub exact: bool,
    /// Nothing after it in the text could edit.
    pub after_edits: bool,
}

/// Decides whether a grant may run `text`. Both `explain` and `run` call this.
pub fn judge(policy: &Policy, authority: &Authority, place: &Place, text: &str) -> Judgement {
    let mut judgement = judge_once(policy, authority, place, text);
    if judgement.refusal.as_ref().is_some_and(|refusal| matches!(refusal.next, Next::Amend(_))) {
        offer::complete(&mut judgement, policy, authority, place, text);
    }
    judgement
}

fn judge_once(policy: &Policy, authority: &Authority, place: &Place, text: &str) -> Judgement {
    let refused = |rule: &str, reason: String, next| {
        let refusal = Refusal { rule: rule.into(), command: decide::shortened(text), reason, next };
        let (text, rule) = (refusal.command.clone(), rule.into());
        let commands =
            vec![Judged { text, decision: Decision::Forbid, rule, origin: decide::BUILT_IN.into() }];
        Judgement { commands, refusal: Some(refusal), ..Judgement::default() }
    };
    let role = match policy.role(&authority.role) {
        Ok(role) => role,
        Err(error) => return refused("role", format!("The policy has an {error}."), Next::AskParent),
    };
    if role.runs == Runs::Nothing {
        let reason = format!(
            "The role {} runs no commands. Use your read and search tools, or `portero read`, \
             `portero grep` and `portero glob`, each on its own.",
            authority.role
        );
        return refused("role", reason, Next::Rephrase);
    }
    let limits = &policy.settings().limits;
    if text.len() as u64 > limits.request_bytes {
        let reason =
            format!("The text is over {} bytes (limits.request_bytes). Split it.", limits.request_bytes);
        return refused("limit", reason, Next::Rephrase);
    }
    let (rule, reason) = match read(policy, authority, role, place, &text.into()) {
        Ok(judgement) => return judgement,
        Err(error @ ParseError::Syntax { .. }) => {
            ("syntax", format!("The text cannot be parsed as Bash: {error}."))
        }
        Err(ParseError::TooDeep) => {
            let levels = limits.nesting.min(shell::MAX_NESTING);
            ("limit", format!("The text nests more than {levels} levels deep (limits.nesting). Flatten it."))
        }
        Err(ParseError::TooLarge) => ("limit", "The text has too many commands and words. Split it.".into()),
    };
    refused(rule, reason, Next::Rephrase)
}

fn read(
    policy: &Policy,
    authority: &Authority,
    role: &Role,
    place: &Place,
    text: &Rc<str>,
) -> shell::Parsed<Judgement> {
    let permits = permit::of_grant(authority, role, place);
    let checks = checks::of_grant(authority);
    let new = || Judge::new(policy, authority, role, place, text).with_grant(&permits, &checks);
    let mut judge = new();
    let list = shell::parse(text, &mut judge.budget)?;
    judge.list(&list, true)?;
    // A loop, a function or a trap can run a command again after a later one has set `PATH`.
    if judge.repeats && judge.refusal.is_none() && !judge.steering.is_empty() {
        let steering = std::mem::take(&mut judge.steering);
        judge = new();
        judge.scope.variables = Rc::new(steering);
        judge.list(&list, true)?;
    }
    let sites = if judge.refusal.is_none() { judge.finished_sites() } else { Vec::new() };
    let only_check = checks::only_check(&list, text, &sites, &authority.checks);
    Ok(Judgement {
        own_exit: checks::has_own_exit(&list),
        only_check,
        lends: judge.lends(&list, only_check),
        only_checks_edit: judge.only_checks_edit(),
        checks: sites,
        made_dotenvs: judge.made_dotenvs,
        installs: judge.installs,
        warned: judge.warned.iter().map(|&at| policy.rules().all[at].text.id.clone()).collect(),
        commands: judge.commands,
        refusal: judge.refusal.map(|(_, refusal)| refusal),
    })
}

/// The indexes of the rules that match some command in `text`, for any role.
pub(crate) fn matching_rules(policy: &Policy, text: &str) -> shell::Parsed<Vec<usize>> {
    let (authority, role, source) = (Authority::default(), Role::default(), text.into());
    let place = Place::top(Path::new("/workspace"), Path::new("/home"));
    let mut judge = Judge::new(policy, &authority, &role, &place, &source);
    judge.matched = Some(Vec::new());
    let list = shell::parse(&source, &mut judge.budget)?;
    judge.list(&list, true)?;
    Ok(judge.matched.unwrap_or_default())
}

#[cfg(test)]
mod tests;
