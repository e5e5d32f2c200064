//! A handoff in JSON.

use serde_json::{Map, Value};

use super::claim::{Claim, Word};
use super::fields::{Field, Fields, Item};
use crate::delegation::text;

/// The object that the text is, fenced or not, with at most a few lines around it.
pub(super) fn object(text: &str) -> Option<Map<String, Value>> {
    let (start, end) = (text.find('{')?, text.rfind('}')?);
    let around = text[..start].lines().chain(text[end + 1..].lines());
    let is_alone = around.filter(|line| !line.trim().is_empty() && text::fence(line).is_none()).count() <= 2;
    serde_json::from_str(text.get(start..=end).filter(|json| is_alone && json.len() >= text.len() / 2)?).ok()
}

/// The first of `keys` that holds a string.
pub(super) fn string<'j>(object: &'j Map<String, Value>, keys: &str) -> Option<&'j str> {
    keys.split(' ').find_map(|key| object.get(key)?.as_str())
}

pub(super) fn fields(text: &str) -> Option<Fields> {
    let mut fields = Fields::default();
    add(&object(text)?, &mut fields);
    Some(fields)
}

fn add(object: &Map<String, Value>, fields: &mut Fields) {
    for (key, value) in object {
        match (Field::named(key), value) {
            (Some(Field::Interaction), Value::Object(inner)) => add(inner, fields),
            (None, Value::Object(inner)) if object.len() == 1 => add(inner, fields),
            (Some(field), _) => fields.add(field, items(value)),
            (None, _) => {}
        }
    }
}

const SUBJECTS: &str = "command cmd comando path file ruta archivo phase";

fn items(value: &Value) -> Vec<Item> {
    match value {
        Value::Array(values) => values.iter().flat_map(items).collect(),
        Value::Object(object) => match string(object, SUBJECTS) {
            Some(subject) => vec![about(subject, value)],
            None => object.iter().map(|(subject, value)| about(subject, value)).collect(),
        },
        Value::String(text) => vec![Item::new(text.clone())],
        Value::Null => Vec::new(),
        other => vec![Item::new(other.to_string())],
    }
}

fn about(subject: &str, value: &Value) -> Item {
    let said = value.as_object().and_then(|object| string(object, "result outcome status change evidence"));
    let said = said.or(value.as_str()).unwrap_or_default();
    let mut claim = Claim::read(said);
    claim.exit_code = value["exit_code"].as_i64().and_then(|code| code.try_into().ok()).or(claim.exit_code);
    let passed = value["passed"].as_bool().or(value.as_bool()).or(claim.exit_code.map(|code| code == 0));
    claim.word = claim.word.or(passed.map(|passed| if passed { Word::Passed } else { Word::Failed }));
    Item::about(subject, said, claim)
}
