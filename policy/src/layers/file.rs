//! One policy file, checked on its own and cut into entries that remember their place.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::suggestion;
use super::{Entry, Layer, Origin, Problem, Source};
use crate::glob::{Glob, expand_braces};
use crate::judge::command_entry;
use crate::pattern::Pattern;
use crate::rules::{Rule, RuleText};
use crate::settings::{
    Agents, Environment, LedgerSettings, Lend, Limits, Mode, Models, Network, Paths, Secrets, Tools,
};
use crate::{Role, Tier};

/// A Portero policy file. Lists add to those of earlier layers, and single values replace theirs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Portero policy")]
struct Shape {
    /// The version of this format.
    #[schemars(range(min = 1, max = 1))]
    version: Option<u32>,
    /// The ids of built-in rules to switch off.
    disable: Vec<String>,
    /// Keys or sections that no later layer may loosen, such as `network` or `limits.memory_mb`.
    lock: Vec<String>,
    /// How the commands of workers and verifiers are judged.
    mode: Option<Mode>,
    /// The weakest tier on which commands may run.
    minimum_tier: Option<Tier>,
    rule: Vec<RuleText>,
    /// New roles, and changes to existing ones.
    roles: BTreeMap<String, Role>,
    limits: Limits,
    paths: Paths,
    secrets: Secrets,
    environment: Environment,
    lend: Vec<Lend>,
    ledger: LedgerSettings,
    network: Network,
    agents: Agents,
    tools: Tools,
    /// The models of each runtime.
    models: BTreeMap<String, Models>,
}

/// The JSON Schema of a policy file.
pub fn schema() -> Value {
    let mut schema = schemars::schema_for!(Shape).to_value();
    drop_defaults(&mut schema);
    schema
}

static SCHEMA: LazyLock<Value> = LazyLock::new(schema);

/// `node` of the schema, or what it refers to.
fn defined(node: &'static Value) -> &'static Value {
    node["$ref"].as_str().and_then(|to| SCHEMA.pointer(to.trim_start_matches('#'))).unwrap_or(node)
}

/// The schema of the key `name` in the table that `node` describes.
fn member(node: &'static Value, name: &str) -> Option<&'static Value> {
    let any_name = Some(&node["additionalProperties"]).filter(|any| any.is_object());
    node["properties"].get(name).or(any_name).map(defined)
}

/// A key that is left out keeps the earlier layer's value, not the zero that the types suggest.
fn drop_defaults(schema: &mut Value) {
    if let Some(object) = schema.as_object_mut() {
        object.shift_remove("default");
        object.values_mut().for_each(drop_defaults);
    }
}

/// A file's bytes as text, without a byte order mark or carriage returns.
pub fn text_of(bytes: &[u8]) -> Result<String, String> {
    let encoding = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => Some("UTF-32"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] => Some("UTF-16"),
        _ => None,
    };
    if let Some(encoding) = encoding {
        return Err(format!("its encoding is {encoding}; save it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        format!("line {line} is in another encoding than UTF-8; save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub(super) struct File {
    pub layer: Layer,
    pub trusted: bool,
    /// In the order of the text. Each rule is one too.
    pub entries: Vec<Entry>,
    pub rules: Vec<Rule>,
}

struct Reader<'a> {
    source: &'a Source,
    name: Arc<str>,
    line_starts: Vec<usize>,
    entries: Vec<Entry>,
    problems: Vec<Problem>,
}

impl File {
    pub fn read(source: &Source) -> Result<Self, Vec<Problem>> {
        let breaks = source.text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = [0].into_iter().chain(breaks).collect();
        let name = source.name[..].into();
        let mut reader = Reader { source, name, line_starts, entries: Vec::new(), problems: Vec::new() };
        let table = DeTable::parse(&source.text).map_err(|error| vec![reader.explain(&error)])?;
        // A later version may have keys that this one would call unknown.
        if let Some(version) = table.get_ref().get("version").filter(|version| json(version.get_ref()) != 1) {
            let message = "this Portero reads version 1 of the policy format: version must be the number 1";
            return Err(vec![Problem::error(&reader.origin(version.span()), message)]);
        }
        if source.layer != Layer::BuiltIn {
            reader.check_tables(&SCHEMA, table.get_ref()).map_err(|problem| vec![problem])?;
        }
        let shape = Shape::deserialize(toml::de::Deserializer::from(table.clone()));
        let shape = shape.map_err(|error| vec![reader.explain(&error)])?;
        reader.flatten(&mut Vec::new(), table.get_ref());
        let tables = table.get_ref().get("rule").and_then(|rules| rules.get_ref().as_array());
        let rules = shape
            .rule
            .into_iter()
            .zip(tables.into_iter().flatten())
            .map(|(text, table)| reader.rule(text, table));
        let rules = rules.collect();
        let Reader { mut entries, mut problems, .. } = reader;
        entries.sort_by_key(|entry| (entry.origin.line, entry.origin.column));
        problems.extend(
            entries.iter().filter_map(|entry| Some(Problem::error(&entry.origin, check(entry).err()?))),
        );
        problems.sort_by_key(|problem| problem.at.line);
        if problems.is_empty() {
            Ok(Self { layer: source.layer, trusted: source.trusted, entries, rules })
        } else {
            Err(problems)
        }
    }
}

impl Reader<'_> {
    fn origin(&self, span: Range<usize>) -> Origin {
        let start = self.source.text.floor_char_boundary(span.start);
        let line = self.line_starts.partition_point(|&line_start| line_start <= start);
        let column = 1 + self.source.text[self.line_starts[line - 1]..start].chars().count();
        Origin { layer: self.source.layer, file: self.name.clone(), line, column }
    }

    /// Puts serde's words in a policy's terms, and suggests the name that was meant.
    fn explain(&self, error: &toml::de::Error) -> Problem {
        let said = error.message().trim_end();
        let mut names = said.split('`').skip(1).step_by(2);
        let message = match (said.split(" `").next(), names.next()) {
            (
                Some("unknown field"),
                Some(key @ ("version" | "disable" | "lock" | "mode" | "minimum_tier")),
            ) => {
                format!("unknown key `{key}` in this section; it belongs above the first section")
            }
            (Some(kind @ ("unknown field" | "unknown variant")), Some(word)) => {
                let what = if kind == "unknown field" { "key" } else { "value" };
                match suggestion(word, names.clone()) {
                    hint if hint.is_empty() => {
                        format!("unknown {what} `{word}`; expected {}", names.collect::<Vec<_>>().join(", "))
                    }
                    hint => format!("unknown {what} `{word}`{hint}"),
                }
            }
            _ => [
                ("missing field", "missing key"),
                ("a sequence", "a list"),
                ("u64", "a whole number"),
                ("u32", "a whole number"),
            ]
            .iter()
            .fold(said.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours)),
        };
        let at = self.origin(error.span().unwrap_or_default());
        // A wrong type is reported at the value, so name the key that stands before it.
        let line = self.source.text.lines().nth(at.line - 1).and_then(|line| line.split_once('='));
        match line.filter(|(key, _)| key.len() < at.column) {
            Some((key, _)) => Problem::error(&at, format!("{}: {message}", key.trim())),
            None => Problem::error(&at, message),
        }
    }

    /// Serde takes a list for a section, field by field, and a table for a word. No lock would see those.
    fn check_tables(&self, node: &'static Value, table: &DeTable) -> Result<(), Problem> {
        for (name, value) in table {
            let (name, Some(node)) = (name.get_ref(), member(node, name.get_ref())) else { continue };
            let (node, items) = match value.get_ref() {
                DeValue::Array(items) if node["type"] == "array" => (defined(&node["items"]), &items[..]),
                _ => (node, std::slice::from_ref(value)),
            };
            for item in items {
                let wrong = match (item.get_ref(), node["type"].as_str()) {
                    (DeValue::Table(table), Some("object")) => {
                        self.check_tables(node, table)?;
                        continue;
                    }
                    (DeValue::Table(_), Some("array")) if node["items"]["$ref"].is_string() => {
                        format!("a table, expected a list of them; write [[{name}]]")
                    }
                    (DeValue::Table(_), _) => "a table, expected a value".into(),
                    (DeValue::Array(_), Some("object")) => "a list, expected a table".into(),
                    _ => continue,
                };
                return Err(Problem::error(
                    &self.origin(item.span()),
                    format!("{name}: invalid type: {wrong}"),
                ));
            }
        }
        Ok(())
    }

    fn flatten(&mut self, key: &mut Vec<String>, table: &DeTable) {
        for (name, value) in table {
            key.push(name.get_ref().to_string());
            let entry = |value: &Spanned<DeValue>, in_list| Entry {
                key: key.clone(),
                value: json(value.get_ref()),
                in_list,
                origin: self.origin(value.span()),
            };
            match value.get_ref() {
                DeValue::Table(table) => self.flatten(key, table),
                DeValue::Array(items) => {
                    self.entries.extend(items.iter().map(|item| entry(item, true)).collect::<Vec<_>>())
                }
                _ => self.entries.push(entry(value, false)),
            }
            key.pop();
        }
    }

    /// The places of the value of `key` in `table`, or of each of its items.
    fn places(&self, table: &Spanned<DeValue>, key: &str) -> Vec<Origin> {
        let Some(value) = table.get_ref().get(key) else { return Vec::new() };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| &items[..]);
        items.iter().map(|item| self.origin(item.span())).collect()
    }

    fn patterns(&mut self, texts: &[String], places: Vec<Origin>) -> Vec<Pattern> {
        let parsed = texts.iter().zip(places).filter_map(|(text, at)| {
            let report =
                |problem| self.problems.push(Problem::error(&at, format!("bad pattern `{text}`: {problem}")));
            Pattern::parse(text).map_err(report).ok()
        });
        parsed.collect()
    }

    fn rule(&mut self, text: RuleText, table: &Spanned<DeValue>) -> Rule {
        let origin = self.origin(table.span());
        if text.id.is_empty() || text.id.contains(|c: char| c.is_whitespace() || crate::acts_on_terminal(c)) {
            self.problems.push(Problem::error(&origin, format!("the id `{}` must be one word", text.id)));
        }
        if text.command.as_slice().is_empty() {
            self.problems.push(Problem::error(&origin, format!("the rule `{}` has no command", text.id)));
        }
        Rule {
            patterns: self.patterns(text.command.as_slice(), self.places(table, "command")),
            except: self.patterns(&text.except, self.places(table, "except")),
            example_origins: [self.places(table, "match"), self.places(table, "not_match")].concat(),
            disabled: false,
            origin,
            text,
        }
    }
}

fn json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text[..].into(),
        DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Array(items) => items.iter().map(|item| json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().to_string(), json(value.get_ref()))).collect()
        }
        DeValue::Float(_) | DeValue::Datetime(_) => Value::Null,
    }
}

fn check_lend(lend: &Lend) -> Result<(), String> {
    for pattern in &lend.commands {
        Pattern::parse(pattern)
            .map_err(|problem| format!("lend.commands: bad pattern `{pattern}`: {problem}"))?;
    }
    if lend.check.is_empty() && !lend.whole_grant && !(lend.commands.is_empty() && lend.roles.is_empty()) {
        return Ok(());
    }
    command_entry(&lend.check).map_err(|problem| format!("lend.check: {problem}"))
}

/// What the types alone don't catch.
fn check(entry: &Entry) -> Result<(), String> {
    let (text, key) = (entry.text(), entry.key.join("."));
    let is_on_host = text.starts_with('/') || text.starts_with("~/");
    let bad_glob = |reason| format!("{key}: bad glob `{text}`: {reason}");
    match entry.path()[..] {
        ["paths", "readable" | "caches" | "skills" | "credentials"] | ["secrets", "hide"] if is_on_host => {
            expand_braces(text).map(drop).map_err(bad_glob)
        }
        ["paths", "readable" | "caches" | "skills" | "credentials"] => {
            Err(format!("{key}: `{text}` must start with / or ~/"))
        }
        ["paths", _] | ["secrets", "hide" | "show" | "packages"] => {
            Glob::parse(text).map(drop).map_err(bad_glob)
        }
        ["secrets", _]
            if text.split('/').any(|name| ["", ".", "..", "**", "~"].contains(&name))
                && text.contains('/') =>
        {
            Err(format!("{key}: `{text}` must be a name; paths go in secrets.hide"))
        }
        ["secrets", _] | ["environment", "hide" | "pass"] => expand_braces(text).map(drop).map_err(bad_glob),
        ["environment", "set", name]
            if name.is_empty() || name.contains(['=', '\0']) || text.contains('\0') =>
        {
            Err(format!("{key} cannot be a variable"))
        }
        ["roles", _, "allow"] => {
            command_entry(text).map_err(|problem| format!("{key}: bad pattern `{text}`: {problem}"))
        }
        ["lend"] => check_lend(&Lend::deserialize(&entry.value).unwrap_or_default()),
        ["limits", "memory_mb" | "processes" | "request_bytes" | "nesting" | "connections"]
            if entry.value == 0 =>
        {
            Err(format!("{key} must be at least 1"))
        }
        // The largest would overflow once it is turned into bytes or milliseconds.
        ["limits" | "ledger", _] if entry.value.as_u64() > Some(u32::MAX.into()) => {
            Err(format!("{key} must be at most {}", u32::MAX))
        }
        ["lock"] => check_lock(text),
        _ => Ok(()),
    }
}

/// A lock on a misspelled key would hold nothing.
fn check_lock(key: &str) -> Result<(), String> {
    let mut node = &*SCHEMA;
    for name in key.split('.') {
        node = member(node, name).ok_or_else(|| {
            let known =
                node["properties"].as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
            format!("lock: unknown key `{key}`{}", suggestion(name, known))
        })?;
    }
    Ok(())
}
