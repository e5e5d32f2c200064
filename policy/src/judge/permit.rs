//! What a grant allows: its `--allow` patterns, its checks and its role's defaults.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::scope::Variable;
use super::{Place, tool};
use crate::glob::Wildcard;
use crate::pattern::Pattern;
use crate::programs::{self, Steers};
use crate::shell::arg::{self, Arg, as_glob};
use crate::shell::syntax::{Command, Form, each_command};
use crate::shell::{self, Budget, MAX_NESTING};
use crate::{Authority, Policy, RelPath, Role, Runs};

/// Bounds the package scripts that are read for one grant, which may name each other.
const MAX_SCRIPTS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Check,
    /// A package script that a check runs.
    Script,
    Allow,
    Role,
}

/// One simple command of such an entry.
pub(super) struct Permit {
    pub source: Source,
    /// A check has none: it is literal.
    pattern: Option<Pattern>,
    words: Vec<String>,
    /// More arguments may follow `words`. Not so for the `sh` of `cat script | sh`.
    may_focus: bool,
    /// How a check starts in its other spellings, if it has any.
    stem: Option<Vec<String>>,
    /// The variables that stand before it, which a command must have too.
    required: Vec<(String, Wildcard)>,
    /// Every variable that the entry sets anywhere.
    expected: Rc<Vec<(String, Wildcard)>>,
    /// The command as it was written.
    text: String,
    named_rules: OnceCell<Vec<usize>>,
}

pub(super) fn of_grant(authority: &Authority, role: &Role, place: &Place) -> Vec<Permit> {
    let mut permits = Vec::new();
    if role.runs >= Runs::Authorized {
        let mut read = HashSet::new();
        for check in &authority.checks {
            let own = of_entry(Source::Check, check);
            let scripts = of_scripts(&own, RelPath::default(), place, &mut read);
            permits.extend(own.into_iter().chain(scripts));
        }
        permits.extend(authority.allow.iter().flat_map(|text| of_entry(Source::Allow, text)));
    }
    permits.extend(role.allow.iter().flat_map(|text| of_entry(Source::Role, text)));
    permits
}

/// The commands of the package scripts that `commands` run, when they start in `dir`.
fn of_scripts(
    commands: &[Permit],
    mut dir: RelPath,
    place: &Place,
    read: &mut HashSet<(RelPath, String)>,
) -> Vec<Permit> {
    let mut permits = Vec::new();
    for command in commands {
        if let [cd, to] = &command.words[..]
            && cd == "cd"
        {
            dir = RelPath::within(place.workspace, &place.workspace.join(&dir).join(to)).unwrap_or(dir);
        }
        let stem: Vec<_> = command.stem.iter().flatten().map(String::as_str).collect();
        if let Some(name) = tool::script_of(&stem)
            && read.len() < MAX_SCRIPTS
            && read.insert((dir.clone(), name.into()))
        {
            let own = of_entry(Source::Script, &(place.package_script)(&dir, name).unwrap_or_default());
            permits.extend(of_scripts(&own, dir.clone(), place, read).into_iter().chain(own));
        }
    }
    permits
}

fn of_entry(source: Source, text: &str) -> Vec<Permit> {
    let list = shell::parse_alone(text).unwrap_or_default();
    let mut commands = Vec::new();
    each_command(&list, &mut |command| commands.extend((command.form == Form::Simple).then_some(command)));
    let mut expected: Vec<_> = commands.iter().flat_map(|command| leading_variables(command)).collect();
    for word in commands.iter().flat_map(|command| &command.words) {
        let setting = as_glob(word);
        expected.extend(setting.split_once('=').map(|(name, value)| (name.to_owned(), Wildcard::new(value))));
    }
    let (expected, mut budget) = (Rc::new(expected), Budget::new(text.len(), MAX_NESTING));
    let is_filter = |command: &Command| {
        list.iter()
            .flat_map(|pipeline| pipeline.stages.iter().skip(1))
            .any(|stage| std::ptr::eq(stage, command))
    };
    let permits = commands.iter().filter_map(|command| {
        let args = arg::expand(&command.words, &mut budget).ok()?;
        let mut words: Vec<_> = args.into_iter().map(|arg: Arg| arg.text).collect();
        *words.first_mut()? = programs::program_name(words.first()?).into_owned();
        let is_literal = matches!(source, Source::Check | Source::Script);
        let may_focus = is_literal && !is_filter(command);
        Some(Permit {
            source,
            pattern: (!is_literal).then(|| Pattern::of(&command.words)),
            stem: may_focus.then(|| tool::stem(&words.iter().map(String::as_str).collect::<Vec<_>>())),
            words,
            may_focus,
            required: leading_variables(command).filter(|_| source != Source::Script).collect(),
            expected: expected.clone(),
            text: command.span.text().to_owned(),
            named_rules: OnceCell::new(),
        })
    });
    permits.collect()
}

fn leading_variables(command: &Command) -> impl Iterator<Item = (String, Wildcard)> {
    command.assignments.iter().map(|each| (each.name.clone(), Wildcard::new(&as_glob(&each.value))))
}

impl Permit {
    pub fn matches(&self, words: &[&str]) -> bool {
        let starts_alike =
            words.len() >= self.words.len() && self.words.iter().zip(words).all(|(a, b)| a == b);
        (starts_alike && (self.may_focus || words.len() == self.words.len()))
            || self.pattern.as_ref().is_some_and(|pattern| pattern.matches(words))
    }

    /// `tool` is a command in its canonical form.
    pub fn matches_tool(&self, tool: &[&str]) -> bool {
        self.stem.as_ref().is_some_and(|stem| tool.get(..stem.len()).is_some_and(|start| stem == start))
    }

    pub fn allows_everything(&self) -> bool {
        self.pattern.as_ref().is_some_and(Pattern::matches_everything)
    }

    pub fn requires(&self, name: &str) -> bool {
        self.required.iter().any(|(required, _)| required == name)
    }

    /// Whether the variables are those that it asks for, and none steers the command elsewhere.
    pub fn accepts(&self, variables: &[Variable]) -> bool {
        let is = |variable: &Variable, (name, value): &(String, Wildcard)| {
            variable.name == *name && value.matches(variable.value.as_bytes())
        };
        let has_required = self.required.iter().all(|setting| {
            variables
                .iter()
                .rfind(|variable| variable.name == setting.0)
                .is_some_and(|last| is(last, setting))
        });
        let mut steering = variables.iter().filter(|variable| variable.steers != Steers::Nothing);
        has_required
            && (self.allows_everything()
                || steering.all(|variable| self.expected.iter().any(|setting| is(variable, setting))))
    }

    /// Whether its own words fall under `rule`: `npm install *` names an install, and `npm *` does not.
    pub fn names(&self, policy: &Policy, rule: usize) -> bool {
        // A worker may have written the script itself.
        self.source != Source::Script
            && self
                .named_rules
                .get_or_init(|| super::matching_rules(policy, &self.text).unwrap_or_default())
                .contains(&rule)
    }
}
