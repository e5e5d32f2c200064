//! What a grant allows: its `--allow` patterns, its checks and its role's defaults.

use std::cell::OnceCell;
use std::rc::Rc;

use super::scope::Variable;
use crate::glob::Wildcard;
use crate::pattern::Pattern;
use crate::programs::{self, Steers};
use crate::shell::arg::{self, Arg, as_glob};
use crate::shell::syntax::{Command, Form, each_command};
use crate::shell::{self, Budget, MAX_NESTING};
use crate::{Authority, Policy, Role, Runs};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Check,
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
    /// The variables that stand before it, which a command must have too.
    required: Vec<(String, Wildcard)>,
    /// Every variable that the entry sets anywhere.
    expected: Rc<Vec<(String, Wildcard)>>,
    /// The command as it was written.
    text: String,
    named_rules: OnceCell<Vec<usize>>,
}

pub(super) fn of_grant(authority: &Authority, role: &Role) -> Vec<Permit> {
    let mut entries = vec![(Source::Role, &role.allow)];
    if matches!(role.runs, Runs::Authorized | Runs::Probes) {
        entries.splice(..0, [(Source::Check, &authority.checks), (Source::Allow, &authority.allow)]);
    }
    entries
        .into_iter()
        .flat_map(|(source, texts)| texts.iter().flat_map(move |text| of_entry(source, text)))
        .collect()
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
        Some(Permit {
            source,
            pattern: (source != Source::Check).then(|| Pattern::of(&command.words)),
            words,
            may_focus: source == Source::Check && !is_filter(command),
            required: leading_variables(command).collect(),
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
        self.named_rules
            .get_or_init(|| super::matching_rules(policy, &self.text).unwrap_or_default())
            .contains(&rule)
    }
}
