//! Records as text. Whatever comes from a record passes through `visible`.

use jiff::tz::TimeZone;
use portero_ledger::{Entry, Kind, Line, Summary};
use portero_policy::visible;
use serde_json::{Map, Value, json};

use super::filter::warnings;
use crate::output::shorten;

const NAME_WIDTH: usize = 15;
/// On a terminal, what is shown of a command that has a reason after it.
const COMMAND_WIDTH: usize = 60;
/// Widths are fixed, so that rows can be printed as they are read.
const COLUMNS: [(&str, usize); 10] = [
    ("TIME", 19),
    ("HOST", 12),
    ("ID", 7),
    ("GRANT", 6),
    ("NAME", NAME_WIDTH),
    ("ROLE", 8),
    ("VERDICT", 9),
    ("EXIT", 4),
    ("RULE", 16),
    ("COMMAND", 0),
];

pub struct Table {
    zone: TimeZone,
    with_host: bool,
}

impl Table {
    pub fn new(with_host: bool) -> Self {
        Self { zone: TimeZone::system(), with_host }
    }

    pub fn heading(&self) -> String {
        self.align(COLUMNS.map(|(name, _)| Some(name)))
    }

    pub fn row(&self, line: &Line, state: Option<&str>, columns: Option<usize>) -> String {
        let record = &line.summary;
        let time = format!("{:.0}", self.zone.to_datetime(record.time)).replace('T', " ");
        let verdict = record.verdict.map(|verdict| verdict.to_string());
        let (outcome, subject) = match record.event {
            Kind::Request => {
                (verdict, Some(with_reason(record, columns.map_or(usize::MAX, |_| COMMAND_WIDTH))))
            }
            Kind::Start => (Some(state.unwrap_or("start").to_owned()), record.command.clone()),
            event => (verdict.or(Some(event.to_string())), line.entry().as_ref().map(subject)),
        };
        let exit_code = record.exit_code.map(|code| code.to_string());
        let name = record.name.as_ref().or(record.agent_type.as_ref()).map(|name| shorten(name, NAME_WIDTH));
        let row = self.align([
            Some(&time),
            Some(&record.host),
            record.id.as_deref(),
            record.grant.as_deref(),
            name.as_deref(),
            record.role.as_deref(),
            outcome.as_deref(),
            exit_code.as_deref(),
            record.rule.as_deref(),
            subject.as_deref(),
        ]);
        // On a narrow terminal a row wraps, rather than losing its command.
        shorten(&row, columns.map_or(usize::MAX, |columns| columns * 220_usize.div_ceil(columns)))
    }

    fn align(&self, cells: [Option<&str>; COLUMNS.len()]) -> String {
        let cells = cells.into_iter().zip(COLUMNS).filter(|(_, (name, _))| self.with_host || *name != "HOST");
        let padded = cells.map(|(cell, (_, width))| format!("{:width$}", visible(cell.unwrap_or("-"))));
        padded.collect::<Vec<_>>().join(" ")
    }

    /// Every field of a request; one row for each of its connections.
    pub fn in_full(&self, line: &Line, state: Option<&str>) -> String {
        if line.summary.event == Kind::Connection {
            return self.row(line, None, None);
        }
        let mut fields: Map<String, Value> = serde_json::from_str(&line.json).unwrap_or_default();
        fields.extend(state.map(|state| ("state".into(), state.into())));
        let mut text = String::new();
        for (key, value) in fields.iter().filter(|(key, _)| !matches!(key.as_str(), "v" | "prev")) {
            let values = match value {
                Value::Null => continue,
                Value::Array(items) => items.iter().map(plain).collect(),
                Value::Object(members) => {
                    members.iter().map(|(key, value)| format!("{key}: {}", plain(value))).collect()
                }
                _ => vec![plain(value)],
            };
            for (index, value) in values.iter().enumerate() {
                text += &format!(
                    "{:12} {}\n",
                    if index == 0 { visible(key) } else { String::new() },
                    visible(value)
                );
            }
        }
        text
    }
}

/// A request's command, then why it did not simply run, and the rules that warned of it.
fn with_reason(record: &Summary, width: usize) -> String {
    let command = record.command.as_deref().unwrap_or("-");
    let warned = warnings(record).iter().map(|rule| format!("warn: rule {rule}"));
    let remarks = Vec::from_iter(warned.chain(record.bare_reason().map(Into::into)));
    if remarks.is_empty() {
        command.into()
    } else {
        format!("{}  # {}", shorten(command, width), remarks.join("; "))
    }
}

/// What a record other than a request's is about.
pub fn subject(entry: &Entry) -> String {
    let mut parts: Vec<String> = [&entry.command, &entry.reason].into_iter().flatten().cloned().collect();
    parts.extend(entry.changes.iter().take(20).map(|change| change.path.to_string()));
    if entry.changes.len() > 20 {
        parts.push(format!("and {} more", entry.changes.len() - 20));
    }
    let authority = json!(entry.authority);
    let members = authority.as_object().into_iter().flatten().chain(&entry.detail);
    let members = members.filter(|(key, _)| !matches!(key.as_str(), "role" | "token_id"));
    parts.extend(members.map(|(key, value)| format!("{key}: {}", plain(value))));
    parts.join("; ")
}

fn plain(value: &Value) -> String {
    match (value, value["kind"].as_str(), value["path"].as_str()) {
        (Value::String(text), ..) => text.clone(),
        (Value::Array(items), ..) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        (_, Some(kind), Some(path)) => format!("{kind} {path}"),
        _ => value.to_string(),
    }
}
