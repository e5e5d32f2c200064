//! `init --relaxed` and `--agent`: set keys in the project's policy, or in the user's.

use std::path::Path;

use portero_policy::Policy;
use portero_policy::layers::{Entry, Layer, Source};
use portero_policy_files::{PolicyFile, Store};
use toml_edit::DocumentMut;

use crate::runtimes::adapter::plan::Plan;
use crate::runtimes::adapter::settings;

/// The path of a key, and its text.
pub type Setting<'a> = (Vec<&'a str>, &'a str);

/// Adds the edit to `plan`, and gives the file with its new text. Without a `project`, that is the user's.
pub fn plan(
    plan: &mut Plan,
    store: &Store,
    project: Option<&Path>,
    wanted: &[Setting],
) -> Result<(PolicyFile, String), String> {
    let (mut files, mut sources) = (store.files(project), Vec::new());
    for file in &files {
        let text = file.read().map_err(|why| format!("{}: {why}", file.path.display()))?;
        sources.push(store.source(file, &text.unwrap_or_default()));
    }
    let load = |sources: &[Source]| Policy::load(sources).map_err(|problems| problems[0].to_string());
    let before = load(&sources)?;
    let (file, own) = files.pop().zip(sources.last_mut()).ok_or("there is no policy file")?;

    let mut document: DocumentMut = own.text.parse().map_err(|error| format!("{}: {error}", own.name))?;
    for (key, value) in wanted {
        settings::set_text(&mut document, key, value)
            .map_err(|why| format!("cannot merge into {}: {why}", own.name))?;
    }
    let text = document.to_string();
    plan.put(file.path.clone(), Some(text.clone()))?;
    (own.text, own.trusted) = (text[..].into(), true);
    let after = load(&sources)?;
    for (key, value) in wanted {
        if !after.entries().iter().any(|entry| entry.key == *key && entry.value == *value) {
            let name = format!("`{}`", key.join("."));
            let lock = after.ignored().iter().find(|problem| problem.message.starts_with(&name));
            return Err(lock.map_or(format!("{name} is locked"), |problem| problem.message.clone()));
        }
    }
    // Trust covers a whole file, and the user has asked for only some lines of it.
    let is_gained = |entry: &Entry| {
        wanted.iter().all(|(key, _)| entry.key != *key)
            && !before.entries().iter().any(|old| (&old.key, &old.value) == (&entry.key, &entry.value))
    };
    if file.layer == Layer::Project && after.entries().iter().any(is_gained) {
        return Err(format!(
            "{} loosens the policy in other ways, and is not trusted. Read it, and run `portero policy trust` first",
            file.path.display()
        ));
    }
    Ok((file, text))
}
