//! Groups refusals, and says for each group what would lift it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use portero_ledger::{Entry, REDACTED};
use portero_policy::is_safe_to_allow;

use super::row::Row;
use crate::commands::audit::filter::program_of;
use crate::commands::audit::tally::Tally;
use crate::output::shorten;

/// Past this, further programs are counted together under their rule.
const MOST_GROUPS: usize = 2000;
const MOST_EXAMPLES: usize = 5;
const MOST_PATTERNS: usize = 8;
const LONGEST_NAME: usize = 60;

#[derive(Default)]
pub struct Refusals {
    pub total: u64,
    pub rules: Tally,
    pub programs: Tally,
    pub days: BTreeMap<Date, u64>,
    /// By rule and program.
    groups: HashMap<(String, String), Group>,
    /// The matches of `warn` rules, by rule.
    pub warned: BTreeMap<String, Group>,
}

#[derive(Default)]
pub struct Group {
    pub count: u64,
    /// The latest commands that differ.
    pub examples: Vec<String>,
    /// Each role with a pattern that its refusals asked for, and that all of its grants could safely have.
    patterns: BTreeSet<(String, String)>,
}

impl Refusals {
    pub fn add(&mut self, row: &Row, entry: &Entry, zone: &TimeZone) {
        let rule = shorten(row.rule.as_deref().unwrap_or("-"), LONGEST_NAME);
        let program = shorten(&program_of(entry).unwrap_or("-".into()), LONGEST_NAME);
        self.total += 1;
        self.rules.add(Some(&rule));
        self.programs.add(Some(&program));
        *self.days.entry(zone.to_datetime(row.time).date()).or_default() += 1;
        let mut key = (rule, program);
        if self.groups.len() >= MOST_GROUPS && !self.groups.contains_key(&key) {
            key.1 = "other programs".into();
        }
        let group = self.groups.entry(key).or_default();
        group.add(row);
        if row.rule.as_deref() == Some("unauthorized") {
            group.add_patterns(entry);
        }
    }

    pub fn add_warnings(&mut self, row: &Row) {
        row.warned.iter().for_each(|rule| self.warned.entry(rule.clone()).or_default().add(row));
    }

    /// The rule and the program of each, the largest first.
    pub fn groups(&self) -> Vec<(&str, &str, &Group)> {
        let mut groups =
            Vec::from_iter(self.groups.iter().map(|((rule, program), group)| (&**rule, &**program, group)));
        groups.sort_unstable_by_key(|&(rule, program, group)| (Reverse(group.count), rule, program));
        groups
    }
}

impl Group {
    fn add(&mut self, row: &Row) {
        self.count += 1;
        self.examples.retain(|example| *example != row.text);
        self.examples.push(row.text.clone());
        self.examples.drain(..self.examples.len().saturating_sub(MOST_EXAMPLES));
    }

    /// An agent chose the text, so only the pattern for the group's own program counts, which comes first.
    fn add_patterns(&mut self, entry: &Entry) {
        let wanted = entry.detail.get("wanted").and_then(|patterns| patterns[0].as_str());
        let Some((role, pattern)) = entry.role.as_ref().zip(wanted) else { return };
        let has_room = self.patterns.len() < MOST_PATTERNS;
        if has_room
            && role.chars().all(is_name_char)
            && is_safe_to_allow(pattern)
            && !pattern.contains(REDACTED)
        {
            self.patterns.insert((role.clone(), pattern.into()));
        }
    }

    /// The rules that would let these commands run, if that is safe. Any of them can be appended to any policy file.
    pub fn policy_lines(&self) -> Option<String> {
        let rule = |(role, pattern): &(String, String)| {
            let words = pattern.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let id = Vec::from_iter([role.as_str(), "runs"].into_iter().chain(words)).join("-");
            format!(
                "[[rule]]\nid = \"{id}\"\ncommand = \"{pattern}\"\nroles = [\"{role}\"]\ndecision = \"allow\"\n"
            )
        };
        (!self.patterns.is_empty()).then(|| Vec::from_iter(self.patterns.iter().map(rule)).join("\n"))
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

/// What to do about a rule's refusals, where no policy line is safe.
pub fn advice(rule: &str) -> &'static str {
    match rule {
        "unauthorized" | "dynamic" => {
            "A line for this could let every such agent run code of its own choosing. Name the command under \
             “Allowed commands” in the task that needs it."
        }
        "install" | "migrate" => "Name the exact command under “Allowed commands” in the task that needs it.",
        "surface" | "steering" => "Name the path under “Allowed edit surfaces” in the task that needs it.",
        "delete" | "deletion" => "Name the path under “Allowed deletions” in the task that needs it.",
        "net" => {
            "A host in the policy would be open to every agent. Give it with --net to the grant that needs it."
        }
        "role" => "The agent's role does not do such work. Give the task to an agent with another role.",
        "secret" => {
            "Agents are not to read secrets. If a check needs one, the policy can lend it to that command."
        }
        "syntax" | "limit" | "conflict" | "in-use" | "launch" | "patch" => {
            "No policy refused this. The reason beside each request says what to do differently."
        }
        _ => "This rule protects something. If the work is wanted, do it yourself.",
    }
}
