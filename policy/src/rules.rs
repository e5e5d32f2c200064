//! Rules, and finding the ones that match a command.

use std::collections::HashMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::layers::Origin;
use crate::pattern::Pattern;

/// The class of a command, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It is judged as if the rule were not there, and the ledger records the match.
    Warn,
    /// It may run.
    Allow,
    /// It runs only if a grant names it.
    Authorize,
    /// No grant lets it run.
    Forbid,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A class for the commands that match a pattern.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(crate) struct RuleText {
    /// The name that refusals and the ledger use.
    pub id: String,
    /// A pattern, or a list of them. A last `*` matches any number of words.
    pub command: Patterns,
    pub decision: Decision,
    /// Patterns for commands that the rule leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
    /// The roles that it applies to. By default, all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<Vec<String>>,
    /// What a refused agent is told: why, and what to do instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Built-in rules that give way where this one matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// The commands change files: `allow` skips roles that never write, and `authorize` is only for
    /// roles whose changes land.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub edits: bool,
    /// Commands that it must match, checked at load.
    #[serde(default, rename = "match", skip_serializing)]
    pub examples: Vec<String>,
    /// Commands that it must not match, checked at load.
    #[serde(default, rename = "not_match", skip_serializing)]
    pub counterexamples: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command pattern, or a list of them")]
pub(crate) enum Patterns {
    One(String),
    Many(Vec<String>),
}

impl Patterns {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Many(patterns) => patterns,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub text: RuleText,
    pub origin: Origin,
    /// Those of its examples, then of its counterexamples.
    pub example_origins: Vec<Origin>,
    pub patterns: Vec<Pattern>,
    pub except: Vec<Pattern>,
    /// It decides nothing, but what it overrides still gives way.
    pub disabled: bool,
}

impl Rule {
    pub fn applies_to(&self, role: &str) -> bool {
        self.text.roles.as_ref().is_none_or(|roles| roles.iter().any(|name| name == role))
    }
}

/// Indexed by program, so a command costs the same however many rules there are for other programs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub all: Vec<Rule>,
    /// Indexes of a rule and of one of its patterns.
    by_name: HashMap<Vec<u8>, Vec<(usize, usize)>>,
    for_any_name: Vec<(usize, usize)>,
}

impl Rules {
    pub fn new(all: Vec<Rule>) -> Self {
        let mut rules = Self::default();
        for (rule, at, pattern) in all.iter().enumerate().flat_map(|(rule, Rule { patterns, .. })| {
            patterns.iter().enumerate().map(move |(at, pattern)| (rule, at, pattern))
        }) {
            match pattern.names() {
                Some(names) => {
                    names
                        .iter()
                        .for_each(|name| rules.by_name.entry(name.to_vec()).or_default().push((rule, at)));
                }
                None => rules.for_any_name.push((rule, at)),
            }
        }
        Self { all, ..rules }
    }

    /// The indexes of the rules that match `words`. One may come twice.
    pub fn matching<'a>(&'a self, words: &'a [&str]) -> impl Iterator<Item = usize> + 'a {
        let named = self.by_name.get(words[0].as_bytes()).into_iter().flatten();
        named.chain(&self.for_any_name).filter_map(|&(index, at)| {
            let rule = &self.all[index];
            let matches =
                rule.patterns[at].matches(words) && !rule.except.iter().any(|except| except.matches(words));
            matches.then_some(index)
        })
    }
}
