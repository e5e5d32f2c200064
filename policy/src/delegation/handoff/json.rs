//! A handoff in JSON, rewritten as the lines that the other readers know.

use serde_json::{Map, Value};

use crate::delegation::text::{self, among};

/// Keys whose value is what an object in a list is about.
const SUBJECTS: &str = "command cmd comando path file ruta archivo spec id item phase label option";

/// `None` unless the text is a JSON object, fenced or not, with at most a few lines around it.
pub(super) fn as_lines(text: &str) -> Option<String> {
    let (start, end) = (text.find('{')?, text.rfind('}')?);
    let object: Map<String, Value> = serde_json::from_str(text.get(start..=end)?).ok()?;
    let around = text[..start].lines().chain(text[end + 1..].lines());
    if around.filter(|line| !line.trim().is_empty() && text::fence(line).is_none()).count() > 2
        || end - start < text.len() / 2
    {
        return None;
    }
    let mut lines = String::new();
    match object.values().next() {
        Some(Value::Object(inner)) if object.len() == 1 && inner.contains_key("status") => {
            fields(inner, 0, &mut lines)
        }
        _ => fields(&object, 0, &mut lines),
    }
    Some(lines)
}

fn fields(object: &Map<String, Value>, depth: usize, lines: &mut String) {
    let margin = if depth == 0 { String::new() } else { format!("{}- ", "  ".repeat(depth)) };
    for (key, value) in object {
        match value {
            Value::Array(items) => {
                lines.push_str(&format!("{margin}{key}:\n"));
                lines.extend(
                    items.iter().map(|item| format!("{}- {}\n", "  ".repeat(depth + 1), inline(item))),
                );
            }
            Value::Object(inner) if depth == 0 => {
                lines.push_str(&format!("{key}:\n"));
                fields(inner, 1, lines);
            }
            _ => lines.push_str(&format!("{margin}{key}: {}\n", inline(value))),
        }
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => text::squeeze(text),
        Value::Null => "none".to_owned(),
        Value::Array(items) => items.iter().map(inline).collect::<Vec<_>>().join(", "),
        Value::Object(object) => {
            let subject = SUBJECTS.split(' ').find_map(|key| object.get_key_value(key));
            let others = object.iter().filter(|(key, _)| subject.is_none_or(|subject| subject.0 != *key));
            let detail = |(key, value): (&String, &Value)| match value {
                Value::Bool(holds) => format!("{}{key}", if *holds { "" } else { "not " }),
                _ if among(key, "result verdict status change outcome evidence") => inline(value),
                _ => format!("{key}: {}", inline(value)),
            };
            let details = others.map(detail).collect::<Vec<_>>().join("; ");
            match subject {
                Some((key, subject)) if among(key, "spec id item phase") => {
                    format!("{}: {details}", inline(subject))
                }
                Some((_, subject)) => format!("`{}`: {details}", inline(subject)),
                None => details,
            }
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
