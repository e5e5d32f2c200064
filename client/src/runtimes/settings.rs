//! Reading the runtimes' settings files. Every error names the file.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toml_edit::DocumentMut;

use super::Runtime;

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
    object(path, &plain_json(&text(path)?.unwrap_or_default()))
}

pub fn toml(path: &Path) -> Result<DocumentMut, String> {
    let parsed = text(path)?.unwrap_or_default().parse();
    parsed.map_err(|error: toml_edit::TomlError| {
        format!("cannot parse {}: {}", path.display(), error.message())
    })
}

fn object(path: &Path, text: &str) -> Result<Value, String> {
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

/// Claude Code's settings files, from the weakest to the strongest.
pub fn claude_files(project: &Path) -> Vec<PathBuf> {
    let (folder, managed) = (Runtime::Claude.project_folder(project), Path::new("/etc/claude-code"));
    let mut files = Vec::from_iter(Runtime::Claude.user_folder().map(|user| user.join("settings.json")));
    files.extend([folder.join("settings.json"), folder.join("settings.local.json")]);
    files.push(managed.join("managed-settings.json"));
    files.extend(files_in(&managed.join("managed-settings.d"), "json"));
    files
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
