//! `policy show`: one line for each value, so that `grep` finds where it comes from.

use portero_ledger::{inert_json, redact};
use portero_policy::layers::Entry;
use portero_policy::visible;
use serde_json::{Value, json};

use super::BROKEN;
use super::files::Files;
use crate::failure::Failure;
use crate::output::{print, say};

pub fn run(files: &Files, as_json: bool) -> Result<u8, Failure> {
    let loaded =
        files.store.current(Some(&files.workspace)).map_err(|message| Failure { exit: BROKEN, message })?;
    let policy = &loaded.policy;
    let mut entries: Vec<_> = policy.entries().iter().collect();
    entries.sort_by_key(|entry| &entry.key);
    if as_json {
        let report = json!({ "hash": policy.hash(), "entries": entries, "ignored": policy.ignored(), "problems": loaded.problems });
        return print(&format!("{}\n", inert_json(&report.to_string()))).map(|()| 0);
    }
    loaded.problems.iter().for_each(|problem| say(problem));
    let mut lines = vec![format!("# policy {}", policy.hash())];
    lines.extend(loaded.sources.iter().map(|source| {
        let state = if source.trusted { "" } else { " (not trusted)" };
        format!("# {} layer: {}{state}", format!("{:?}", source.layer).to_lowercase(), visible(&source.name))
    }));
    lines.extend(policy.ignored().iter().map(|note| format!("# {note}")));
    lines.extend(entries.into_iter().map(line));
    print(&(lines.join("\n") + "\n")).map(|()| 0)
}

pub fn line(entry: &Entry) -> String {
    let operator = if entry.in_list { "+=" } else { "=" };
    let setting = format!("{} {operator} {}", entry.key.join("."), as_toml(&entry.value));
    let setting = if entry.key.starts_with(&["environment".into(), "set".into()]) {
        redact(&setting)
    } else {
        setting.into()
    };
    visible(&format!("{setting:<60}  # {}", entry.origin))
}

fn as_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(as_toml).collect::<Vec<_>>().join(", ")),
        Value::Object(table) => {
            let pairs: Vec<_> =
                table.iter().map(|(key, value)| format!("{key} = {}", as_toml(value))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}
