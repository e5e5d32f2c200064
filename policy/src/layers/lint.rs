//! Rules and globs that don't do what their author meant.

use super::problem::suggestion;
use super::{Layer, Problem};
use crate::judge::matching_rules;
use crate::pattern::Pattern;
use crate::rules::Rule;
use crate::{Decision, Policy, Runs};

/// Runs the `match` and `not_match` examples of the rules from `first` and later layers.
pub(crate) fn failed_examples(policy: &Policy, first: Layer) -> Vec<Problem> {
    let rules = policy.rules().all.iter().enumerate().filter(|(_, rule)| rule.origin.layer >= first);
    let failures = rules.flat_map(|(index, rule)| {
        let (id, text) = (&rule.text.id, &rule.text);
        let examples = text
            .examples
            .iter()
            .map(|each| (each, true))
            .chain(text.counterexamples.iter().map(|each| (each, false)));
        examples.zip(&rule.example_origins).filter_map(move |((example, expected), at)| {
            let message = match matching_rules(policy, example).map(|rules| rules.contains(&index)) {
                Ok(found) if found == expected => return None,
                Ok(false) => format!("the rule `{id}` does not match its `match` example `{example}`"),
                Ok(true) => format!("the rule `{id}` matches its `not_match` example `{example}`"),
                Err(error) => format!("the example `{example}` cannot be parsed as Bash: {error}"),
            };
            Some(Problem::error(at, message))
        })
    });
    failures.collect()
}

/// Warns of each rule that can never decide anything.
pub(crate) fn idle_rules(policy: &Policy) -> Vec<Problem> {
    let rules = policy.rules().all.iter().filter(|rule| rule.origin.layer != Layer::BuiltIn);
    rules
        .filter_map(|rule| {
            Some(Problem::warning(
                &rule.origin,
                format!("the rule `{}` {}", rule.text.id, why_idle(policy, rule)?),
            ))
        })
        .collect()
}

/// Warns of each restricting glob that may have been written for a dialect where `?` and `[a-z]` are special.
pub(crate) fn literal_globs(policy: &Policy) -> impl Iterator<Item = Problem> {
    policy.entries().iter().filter_map(|entry| {
        let restricts = matches!(
            entry.path()[..],
            ["secrets", "hide" | "names"] | ["paths", "protected" | "credentials"]
        );
        let text = entry.text();
        (restricts && text.contains(['?', '['])).then(|| {
            Problem::warning(
                &entry.origin,
                format!(
                    "in `{text}`, `?` and brackets match only themselves; the wildcards are *, ** and {{a,b}}"
                ),
            )
        })
    })
}

fn why_idle(policy: &Policy, rule: &Rule) -> Option<String> {
    let known = || policy.roles().keys().map(String::as_str);
    if let Some(role) = rule.text.roles.iter().flatten().find(|role| policy.role(role).is_err()) {
        return Some(format!("can never apply to `{role}`, which is no role{}", suggestion(role, known())));
    }
    let running =
        policy.roles().iter().filter(|(name, role)| rule.applies_to(name) && role.runs != Runs::Nothing);
    let roles: Vec<_> = running.map(|(name, _)| name).collect();
    if roles.is_empty() {
        return Some("can never apply: none of its roles runs commands".into());
    }
    if rule.patterns.iter().all(|pattern| rule.except.iter().any(|except| except.includes(pattern))) {
        return Some("can never apply: its `except` takes in all that it matches".into());
    }
    if rule.text.decision == Decision::Warn {
        return None;
    }
    let all = &policy.rules().all;
    let always_wins = |stricter: &Rule, pattern: &Pattern| {
        let overlaps = |patterns: &[Pattern]| patterns.iter().any(|other| other.may_overlap(pattern));
        // Nearly every pattern has a `--help` form, and nobody writes a rule for that alone.
        let lifts = |other: &Rule| match &other.text.id[..] {
            "tool-help" | "tool-dry-run" => other.patterns.iter().any(|other| other.includes(pattern)),
            _ => overlaps(&other.patterns),
        };
        stricter.text.decision > rule.text.decision
            && !stricter.disabled
            && stricter.patterns.iter().any(|other| other.includes(pattern))
            && roles.iter().all(|role| stricter.applies_to(role))
            && !overlaps(&stricter.except)
            && !all.iter().any(|other| other.text.overrides.contains(&stricter.text.id) && lifts(other))
    };
    let winners =
        rule.patterns.iter().map(|pattern| all.iter().find(|stricter| always_wins(stricter, pattern)));
    let winner = *winners.collect::<Option<Vec<_>>>()?.first()?;
    let (id, origin) = (&winner.text.id, &winner.origin);
    let way_out = if origin.layer == Layer::BuiltIn {
        format!("; to lift that, add overrides = [\"{id}\"]")
    } else {
        String::new()
    };
    Some(format!("can never apply: the stricter rule `{id}` ({origin}) matches all that it does{way_out}"))
}
