//! Who may loosen what.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};

use super::file::File;
use super::problem::suggestion;
use super::{Entry, Layer, Origin, Problem};
use crate::rules::Rule;
use crate::settings::Mode;
use crate::{Decision, Role, Runs, Settings, net};

/// The roles whose `runs` the relaxed mode changes.
const RELAXED_ROLES: [&str; 2] = ["worker", "verifier"];

pub(crate) struct Merged {
    pub entries: Vec<Entry>,
    pub rules: Vec<Rule>,
    pub settings: Settings,
    pub roles: BTreeMap<String, Role>,
    /// What a file was not allowed to say.
    pub ignored: Vec<Problem>,
}

#[derive(Default)]
struct Merger {
    entries: Vec<Entry>,
    rules: Vec<Rule>,
    ids: HashMap<String, usize>,
    locks: Vec<Entry>,
    ignored: Vec<Problem>,
    errors: Vec<Problem>,
}

impl Merged {
    pub(super) fn of<'a>(files: impl Iterator<Item = &'a File>) -> Result<Self, Vec<Problem>> {
        let mut merger = Merger::default();
        for file in files {
            file.rules.iter().for_each(|rule| merger.rule(file, rule.clone()));
            file.entries.iter().for_each(|entry| merger.entry(file, entry));
        }
        let Merger { entries, rules, mut ignored, mut errors, .. } = merger;
        let mut tree = json!({});
        for entry in entries.iter().filter(|entry| entry.key != ["rule"]) {
            match (entry.key.iter().fold(&mut tree, |node, name| &mut node[name]), entry.in_list) {
                (Value::Array(items), _) => items.push(entry.value.clone()),
                (node, true) => *node = json!([entry.value]),
                (node, false) => *node = entry.value.clone(),
            }
        }
        let typed = Settings::deserialize(&tree)
            .and_then(|settings| Ok((settings, BTreeMap::deserialize(&tree["roles"])?)));
        let last = &entries[entries.len() - 1].origin;
        let (settings, mut roles): (Settings, BTreeMap<String, Role>) =
            typed.map_err(|error| vec![Problem::error(last, error.to_string())])?;
        // A file that says what a role runs is more specific than the mode.
        for entry in entries.iter().filter(|entry| entry.origin.layer == Layer::BuiltIn) {
            if let ["roles", name, "runs"] = entry.path()[..]
                && settings.mode == Mode::Relaxed
                && let Some(role) = roles.get_mut(name).filter(|_| RELAXED_ROLES.contains(&name))
            {
                role.runs = Runs::Anything;
            }
        }
        errors.extend(entries.iter().filter_map(|entry| unknown_role(entry, &roles)));
        if let Err(message) = net::check(&settings.network) {
            let mut network = entries.iter().rev().filter(|entry| entry.key[0] == "network");
            let names_it = |entry: &&Entry| entry.value.is_string() && message.contains(entry.text());
            let culprit = network.clone().find(names_it).or_else(|| network.next());
            errors.push(Problem::error(culprit.map_or(last, |entry| &entry.origin), message));
        }
        ignored.sort_by_key(|problem| (problem.at.layer, problem.at.line));
        if errors.is_empty() { Ok(Self { entries, rules, settings, roles, ignored }) } else { Err(errors) }
    }
}

fn unknown_role(entry: &Entry, roles: &BTreeMap<String, Role>) -> Option<Problem> {
    let named = match entry.path()[..] {
        ["agents", "default_role"] | ["agents", "roles", _] => std::slice::from_ref(&entry.value),
        ["lend"] => entry.value["roles"].as_array()?,
        _ => return None,
    };
    named.iter().filter_map(Value::as_str).find(|name| !roles.contains_key(*name)).map(|name| {
        Problem::error(
            &entry.origin,
            format!("unknown role `{name}`{}", suggestion(name, roles.keys().map(String::as_str))),
        )
    })
}

impl Merger {
    /// Whether `file` may loosen `key`. If not, notes that `what` is ignored.
    fn may_loosen(&mut self, file: &File, key: &[&str], at: &Origin, what: &str) -> bool {
        let holds = |lock: &&Entry| {
            lock.origin.layer < file.layer && key.starts_with(&lock.text().split('.').collect::<Vec<_>>())
        };
        let why = match self.locks.iter().find(holds) {
            Some(lock) => format!("{} locks `{}`", lock.origin, lock.text()),
            None if file.layer == Layer::Project && key[0] == "ledger" => {
                "a project has no say over the ledger".into()
            }
            None if !file.trusted => {
                "it could loosen the policy, and the file is not trusted (see `portero policy trust`)".into()
            }
            None => return true,
        };
        self.ignored.push(Problem::warning(at, format!("{what} is ignored: {why}")));
        false
    }

    /// The built-in rule `id`, which `at` wants out of the way.
    fn built_in(&mut self, id: &str, at: &Origin) -> Option<usize> {
        let Some(&index) = self.ids.get(id) else {
            let known = self
                .rules
                .iter()
                .filter(|rule| rule.origin.layer == Layer::BuiltIn)
                .map(|rule| &rule.text.id[..]);
            self.errors.push(Problem::error(
                at,
                format!("no built-in rule has the id `{id}`{}", suggestion(id, known)),
            ));
            return None;
        };
        let origin = &self.rules[index].origin;
        if origin.layer != Layer::BuiltIn {
            self.ignored.push(Problem::warning(
                at,
                format!("the rule `{id}` stays: only a built-in rule can be lifted, and it is from {origin}"),
            ));
            return None;
        }
        Some(index)
    }

    fn rule(&mut self, file: &File, mut rule: Rule) {
        let (id, at) = (rule.text.id.clone(), rule.origin.clone());
        if let Some(&first) = self.ids.get(&id) {
            return self.errors.push(Problem::error(
                &at,
                format!("duplicate id `{id}`: {} has it too", self.rules[first].origin),
            ));
        }
        if rule.text.decision == Decision::Warn && !rule.text.overrides.is_empty() {
            let why =
                format!("the rule `{id}` only warns and changes no outcome, so it cannot have `overrides`");
            return self.errors.push(Problem::error(&at, why));
        }
        if rule.text.decision == Decision::Allow
            && !self.may_loosen(file, &["rule"], &at, &format!("the rule `{id}`"))
        {
            return;
        }
        if file.layer != Layer::BuiltIn {
            rule.text.overrides.retain(|other| {
                let what = format!("overriding `{other}`");
                self.built_in(other, &at).is_some()
                    && ["disable", "rule"].iter().all(|key| self.may_loosen(file, &[key], &at, &what))
            });
        }
        self.entries.push(Entry {
            key: vec!["rule".into()],
            value: json!(rule.text),
            in_list: true,
            origin: at,
        });
        self.ids.insert(id, self.rules.len());
        self.rules.push(rule);
    }

    fn entry(&mut self, file: &File, entry: &Entry) {
        let (key, at) = (entry.path(), &entry.origin);
        let old =
            (!entry.in_list).then(|| self.entries.iter().position(|old| old.key == entry.key)).flatten();
        match key[..] {
            ["version" | "rule"] => return,
            ["lock"] => self.locks.push(entry.clone()),
            ["disable"] => {
                let Some(rule) = self.built_in(entry.text(), at) else { return };
                let tightens = self.rules[rule].text.decision == Decision::Allow;
                if !tightens && !self.may_loosen(file, &key, at, &format!("switching off `{}`", entry.text()))
                {
                    return;
                }
                self.rules[rule].disabled = true;
            }
            // A loan shows secrets, so a lock on their whole section holds it too.
            ["lend"] => {
                let lends = |what: &str| entry.value[what].as_array().is_some_and(|all| !all.is_empty());
                let sections =
                    [("lend", true), ("secrets", lends("files")), ("environment", lends("variables"))];
                let mut touched = sections.into_iter().filter(|(_, is_touched)| *is_touched);
                if !touched.all(|(section, _)| self.may_loosen(file, &[section], at, "`lend`")) {
                    return;
                }
            }
            // It changes what roles run, so a lock on that holds it too.
            ["mode"] if entry.value == "relaxed" => {
                let runs = RELAXED_ROLES.map(|role| ["roles", role, "runs"]);
                let mut touched = [&key[..]].into_iter().chain(runs.iter().map(|key| &key[..]));
                if !touched.all(|key| self.may_loosen(file, key, at, "`mode`")) {
                    return;
                }
            }
            _ if tightens(&key, &entry.value, old.map(|old| &self.entries[old].value)) => {}
            _ if self.may_loosen(file, &key, at, &format!("`{}`", key.join("."))) => {}
            _ => return,
        }
        old.into_iter().for_each(|old| drop(self.entries.remove(old)));
        self.entries.push(entry.clone());
    }
}

/// Whether `new` is certain to allow no more than `old`. Whatever is not listed here could loosen.
fn tightens(key: &[&str], new: &Value, old: Option<&Value>) -> bool {
    let adds_restriction = matches!(
        key,
        ["secrets", "hide" | "names" | "key_names" | "config_names"]
            | ["paths", "protected" | "steering" | "credentials"]
            | ["environment", "hide"]
            | ["tools", "deny"]
    );
    let Some(old) = old else { return adds_restriction };
    let no_later_in = |strictest_first: &[&str]| {
        let rank = |value: &Value| strictest_first.iter().position(|name| value == name);
        rank(new) <= rank(old)
    };
    new == old
        || match key {
            ["limits", "handoff_retries" | "prove_seconds"] => new.as_u64() > old.as_u64(),
            // This holds for the whole daemon, so a lower one would be felt by other workspaces.
            ["limits", "connections"] => false,
            ["limits", "corrections"] => new.as_u64() < old.as_u64(),
            // Zero is no limit.
            ["limits", _] | ["network", "connections"] => {
                *new != 0 && (*old == 0 || new.as_u64() < old.as_u64())
            }
            ["mode"] => new == "strict",
            ["minimum_tier"] => no_later_in(&["overlay", "copy", "landlock"]),
            ["roles", _, "runs"] => {
                no_later_in(&["nothing", "inspection", "authorized", "probes", "anything"])
            }
            ["roles", _, "writes"] => new == "never",
            ["roles", _, "reads_log" | "whole_workspace" | "external_tools"] => *new == false,
            ["tools", "unknown"] => new == "deny",
            _ => false,
        }
}
