//! Reading the runtimes' settings files. Every error names the file.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toml_edit::DocumentMut;

/// `None` if there is no such file.
pub fn text(path: &Path) -> Result<Option<String>, String> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// A JSON object, empty if the file is missing or blank.
pub fn json(path: &Path) -> Result<Value, String> {
    object(path, &text(path)?.unwrap_or_default())
}

/// The same, where comments and trailing commas are allowed.
pub fn commented_json(path: &Path) -> Result<Value, String> {
    commented_object(path, &text(path)?.unwrap_or_default())
}

pub fn commented_object(path: &Path, text: &str) -> Result<Value, String> {
    object(path, &plain_json(text))
}

pub fn toml(path: &Path) -> Result<DocumentMut, String> {
    let parsed = text(path)?.unwrap_or_default().parse();
    parsed.map_err(|error: toml_edit::TomlError| {
        format!("cannot parse {}: {}", path.display(), error.message())
    })
}

/// Sets the text at the path `key`, and makes the tables above it. A line that already says so stays as it is.
pub fn set_text(document: &mut DocumentMut, key: &[&str], text: &str) -> Result<(), String> {
    let Some((last, tables)) = key.split_last() else { return Ok(()) };
    let mut table: &mut dyn toml_edit::TableLike = document.as_table_mut();
    for name in tables {
        let mut inner = toml_edit::Table::new();
        inner.set_implicit(true);
        table = table
            .entry(name)
            .or_insert(inner.into())
            .as_table_like_mut()
            .ok_or_else(|| format!("{name} is not a table"))?;
    }
    if table.get(last).and_then(|value| value.as_str()) != Some(text) {
        table.insert(last, toml_edit::value(text));
    }
    Ok(())
}

pub fn object(path: &Path, text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(format!("cannot parse {}: it holds no JSON object", path.display())),
        Err(_) if text.trim().is_empty() => Ok(json!({})),
        Err(error) => Err(format!("cannot parse {}: {error}", path.display())),
    }
}

fn plain_json(mut rest: &str) -> String {
    let mut plain = String::new();
    let (mut in_string, mut escaped) = (false, false);
    while let Some(c) = rest.chars().next() {
        if !in_string && (rest.starts_with("//") || rest.starts_with("/*")) {
            let end = if rest.starts_with("//") { "\n" } else { "*/" };
            let (comment, after) = rest[2..].split_once(end).unwrap_or_default();
            plain.extend(comment.chars().chain(end.chars()).filter(|&c| c == '\n'));
            rest = after;
            continue;
        }
        if !in_string && matches!(c, '}' | ']') && plain.trim_end().ends_with(',') {
            plain.remove(plain.trim_end().len() - 1);
        }
        in_string ^= c == '"' && !escaped;
        escaped = in_string && c == '\\' && !escaped;
        plain.push(c);
        rest = &rest[c.len_utf8()..];
    }
    plain
}

/// The lines of a transcript, as far as it can be read.
pub fn lines(path: &Path) -> impl Iterator<Item = String> + use<> {
    let file = portero_tree::disk::open_regular(path).into_iter();
    file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
}

/// The same as JSON, with null for a line that is none.
pub fn records(path: &Path) -> impl Iterator<Item = Value> + use<> {
    lines(path).map(|line| serde_json::from_str(&line).unwrap_or_default())
}

pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|end| end == extension)).collect();
    files.sort();
    files
}

/// The items of a JSON array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Sets `settings[section][key]`. An empty list takes the key away, and a section that this empties.
pub fn set_list(settings: &mut Value, section: &str, key: &str, list: Vec<Value>) {
    let remove =
        |object: &mut Value, key: &str| object.as_object_mut().map(|entries| entries.shift_remove(key));
    if !list.is_empty() {
        settings[section][key] = list.into();
    } else if remove(&mut settings[section], key).is_none() || settings[section] == json!({}) {
        remove(settings, section);
    }
}

/// The list `settings[section][key]`, which may be missing.
pub fn list<'a>(settings: &'a Value, section: &str, key: &str) -> Result<&'a [Value], String> {
    match (&settings[section], &settings[section][key]) {
        (Value::Null | Value::Object(_), listed @ (Value::Null | Value::Array(_))) => Ok(items(listed)),
        _ => Err(format!("{section}.{key} is not a list")),
    }
}

/// Makes `wanted` the only one of our entries in that list.
pub fn set_entry(
    settings: &mut Value,
    [section, key]: [&str; 2],
    is_ours: impl Fn(&str) -> bool,
    wanted: Option<&str>,
) -> Result<(), String> {
    let (ours, mut others): (Vec<_>, Vec<_>) =
        list(settings, section, key)?.iter().cloned().partition(|entry| entry.as_str().is_some_and(&is_ours));
    if ours != wanted.as_slice() {
        others.extend(wanted.map(Value::from));
        set_list(settings, section, key, others);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_trailing_commas_go_but_strings_stay() {
        let text = "{ // note\n \"a\": \"http://x/*\\\\\", /* é */ \"b\": [\"\\\",]\",],\n}";
        let parsed: Value = serde_json::from_str(&plain_json(text)).unwrap();
        assert_eq!(parsed, json!({"a": "http://x/*\\", "b": ["\",]"]}));
    }
}
